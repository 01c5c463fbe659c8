"""One training step through stock `fit`. All contenders get the same network, batch size, oneDNN and threads."""

import argparse
import contextlib
import os
import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np

import tfp_cpe as cpe
from benchmarks.speed import peers
from benchmarks.speed.turns import Contender, in_own_process, take_turns
from tfp_cpe.inputs.gathering import as_examples
from tfp_cpe.layers.weight import is_variational
from tfp_cpe.methods.mfvi.method import use_local_noise

_STEPS, _RESNET_STEPS = 20, 2


def run(arguments: argparse.Namespace) -> None:
    for network in ("small_cnn", "large_cnn"):
        model, data = getattr(cpe.models, network)((28, 28, 1), 10), cpe.data.demo().train
        batches = peers.batches(data, peers.BATCH_SIZE, _STEPS)
        local = _variational(model)
        use_local_noise(local, as_examples("train", data))
        contenders = _ours(model, batches) | {
            "ours, NaturalGradient": _turn(_variational(model), batches, cpe.NaturalGradient()),
            "ours, ScaledAdam, local noise in Dense": _turn(local, batches, cpe.ScaledAdam()),
            "tfp.layers": _turn(peers.tfp_layers(model), batches),
        }
        with contextlib.ExitStack() as processes:
            untouched = {name: value for name, value in os.environ.items() if name != "TF_ENABLE_ONEDNN_OPTS"}
            command = [sys.executable, "-m", "benchmarks.speed.out_of_the_box", network, _STEPS]
            contenders["tfp.layers, out of the box"] = processes.enter_context(in_own_process(command, untouched))
            if arguments.peers:
                sys.path.append(str(next(arguments.peers.glob("lib/*/site-packages"))))
                contenders["keras-proba"] = _turn(peers.keras_proba(model), batches)
                command = [arguments.peers / "bin/python", Path(__file__).with_name("torch_peer.py"), network, _STEPS]
                contenders["bayesian-torch"] = processes.enter_context(in_own_process(command))
            take_turns(f"MFVI step, {model.name}", contenders, ["plain Adam", "tfp.layers"], arguments.rounds, _STEPS)

    images = np.random.default_rng(0).normal(size=(96, 32, 32, 3)).astype("float32")
    contenders = _ours(
        cpe.models.resnet18((32, 32, 3), 10), peers.batches((images, np.arange(96) % 10), 32, _RESNET_STEPS)
    )
    take_turns("MFVI step, resnet18 at batch 32", contenders, ["plain Adam"], arguments.rounds, _RESNET_STEPS)


def _ours(plain: keras.Model, batches: Any) -> dict[str, Contender]:
    return {
        "plain Adam": _turn(keras.models.clone_model(plain), batches, "adam"),
        "ours, ScaledAdam": _turn(_variational(plain), batches, cpe.ScaledAdam()),
        "ours, tied, ScaledAdam": _turn(_variational(plain, "tied"), batches, cpe.ScaledAdam()),
        "ours, Keras's Adam": _turn(_variational(plain), batches, "adam"),
    }


def _variational(plain: keras.Model, scales: str = "free") -> keras.Model:
    return cpe.to_variational(plain, prior=cpe.priors.Normal(peers.PRIOR_SCALE), scales=scales)


def _turn(model: Any, batches: Any, optimizer: Any = None) -> Contender:
    if optimizer is not None:
        model.compile(optimizer, cpe.likelihoods.Categorical())
    callbacks = []
    if optimizer and is_variational(model):
        callbacks.append(cpe.TemperedELBO(peers.NUM_DATA, epoch_is_one_pass=False))
    return lambda: model.fit(batches, callbacks=callbacks, shuffle=False, verbose=0)
