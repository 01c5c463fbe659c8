"""One SGLD step, through stock `fit` and as a sweep takes it, against a plain SGD step through stock `fit`."""

import argparse
import itertools
from typing import Any

import keras

import tfp_cpe as cpe
from benchmarks.speed import peers
from benchmarks.speed.turns import Contender, take_turns
from tfp_cpe.methods.sgld.self_tuning import Length, SelfTuningSampler

_STEPS = 40


def run(arguments: argparse.Namespace) -> None:
    data, prior = cpe.data.demo().train, cpe.priors.Normal(peers.PRIOR_SCALE)
    batches, settings = peers.batches(data, peers.BATCH_SIZE, _STEPS), {"num_data": peers.NUM_DATA, "prior": prior}
    for network in (cpe.models.small_cnn, cpe.models.large_cnn):
        model = network((28, 28, 1), 10)
        optimizers = {
            "plain SGD": keras.optimizers.SGD(1e-3),
            "SGLD": cpe.SGLD(1e-3, **settings),
            "SGLD, momentum": cpe.SGLD(1e-3, momentum=0.9, **settings),
        }
        contenders = {name: _by_fit(keras.models.clone_model(model), batches, own) for name, own in optimizers.items()}
        contenders["SGLD in a sweep"] = _in_a_sweep(model, data, settings)
        take_turns(f"SGLD step, {model.name}", contenders, ["plain SGD"], arguments.rounds, _STEPS)


def _by_fit(model: keras.Model, batches: Any, optimizer: keras.Optimizer) -> Contender:
    model.compile(optimizer, cpe.likelihoods.Categorical())
    return lambda: model.fit(batches, shuffle=False, verbose=0)


def _in_a_sweep(model: keras.Model, data: Any, settings: dict[str, Any]) -> Contender:
    target = cpe.Target.checked(model, data, settings["prior"], cpe.likelihoods.Categorical(), 1.0)
    options: dict[str, Any] = {"momentum": None, "cycles": 0, "is_small": False}
    sampler = SelfTuningSampler(model, target, peers.BATCH_SIZE, Length(32_000, False, 32), settings, **options)
    sampler.start(seed=0, caution=1)
    first = 0
    for stage in range(5):  # The descent, and the first stage with noise.
        sampler.move(first, steps := sampler.tune(stage))
        first += steps
    firsts = itertools.count(first, _STEPS)
    return lambda: sampler.move(next(firsts), _STEPS)
