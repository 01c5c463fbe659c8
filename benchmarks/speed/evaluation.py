"""One draw's pass over 4,000 images, against the plain network's `predict`."""

import argparse

import keras

import tfp_cpe as cpe
from benchmarks.speed.turns import take_turns
from tfp_cpe.posteriors.base import BATCH_SIZE

_DRAWS = 3


def run(arguments: argparse.Namespace) -> None:
    for network in (cpe.models.small_cnn, cpe.models.large_cnn):
        _compare(network((28, 28, 1), 10), arguments.rounds)


def _compare(plain: keras.Model, rounds: int) -> None:
    x, y = cpe.data.demo().train
    posterior = cpe.MeanField(cpe.to_variational(plain), cpe.likelihoods.Categorical())
    contenders = {
        "plain predict": lambda: [plain.predict(x, batch_size=BATCH_SIZE, verbose=0) for _ in range(_DRAWS)],
        "log_likelihoods": lambda: posterior.log_likelihoods((x, y), num_draws=_DRAWS),
    }
    take_turns(f"A draw, {plain.name}", contenders, ["plain predict"], rounds, _DRAWS)
