"""32 draws of a variational last layer on a frozen ResNet-18, against one plain pass over the same images."""

import argparse

import numpy as np

import tfp_cpe as cpe
from benchmarks.speed.turns import take_turns
from tfp_cpe.posteriors.base import BATCH_SIZE

_SHAPE = (32, 32, 3)
_IMAGES = 500
_DRAWS = 32


def run(arguments: argparse.Namespace) -> None:
    plain = cpe.models.resnet18(_SHAPE, 10)
    for layer in plain.layers[:-1]:
        layer.trainable = False
    x = np.random.default_rng(0).normal(size=(_IMAGES, *_SHAPE)).astype(np.float32)
    posterior = cpe.MeanField(cpe.to_variational(plain), cpe.likelihoods.Categorical())
    contenders = {
        "plain predict": lambda: plain.predict(x, batch_size=BATCH_SIZE, verbose=0),
        f"predict, {_DRAWS} draws": lambda: posterior.predict(x, num_draws=_DRAWS),
    }
    take_turns("An image, on a frozen ResNet-18", contenders, ["plain predict"], arguments.rounds, _IMAGES)
