"""The wall time to F ≤ 1.20 on the reference task, with tracing and without the time to measure F.

F is always measured on all the training data, with a new draw for each batch. A constant rate is checked as it
goes. An annealed fit is only good at its end, so it is rerun longer until it gets there, and that run counts.
"""

import argparse
import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras

import tfp_cpe as cpe
from benchmarks.speed import peers
from benchmarks.speed.turns import print_table
from tfp_cpe.methods.mfvi.method import MFVI
from tfp_cpe.study.planning.procedure import plan_training
from tfp_cpe.training.batches import endless_batches
from tfp_cpe.training.method import Run, Target

_GOAL, _PASSES, _CHECK_STEPS = 1.20, 3, 400
_TUNED_RATE = 0.01  # The best of 0.005, 0.01, 0.02 and 0.04 under cosine decay, on another seed.

Result = tuple[float, int, float]  # Seconds, steps and F.


def run(arguments: argparse.Namespace) -> None:
    target = peers.target(lam=1)
    contenders = {
        "ours, ScaledAdam": functools.partial(_shortest, functools.partial(_ours, None), 12),
        "ours, NaturalGradient": functools.partial(_shortest, functools.partial(_ours, "natural-gradient"), 12),
        "tfp.layers, Adam 1e-3": _constant,
        "tfp.layers, tuned Adam": functools.partial(_shortest, _tuned, 40),
    }
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    print()
    for seed, (name, contender) in itertools.product(range(arguments.seeds), contenders.items()):
        taken, steps, free_energy = contender(target, seed)
        seconds[name].append(taken)
        print(f"{name}, seed {seed}: F = {free_energy:.3f} after {steps} steps and {taken:.1f} s")
    times = {name: np.array(by_seed) for name, by_seed in seconds.items()}
    print_table(f"To F ≤ {_GOAL}, in s", times, ["ours, ScaledAdam"])


def _shortest(fit: Callable[[Target, int, int], Result], epochs: int, target: Target, seed: int) -> Result:
    while (result := fit(target, seed, epochs))[2] > _GOAL:
        epochs = round(epochs * 4 / 3)
    return result


def _ours(optimizer: str | None, target: Target, seed: int, epochs: int) -> Result:
    """As a sweep fits it."""
    keras.utils.set_random_seed(seed)
    start, training = time.perf_counter(), plan_training(epochs, None, optimizer, None)
    fit = MFVI().fit(cpe.models.small_cnn((28, 28, 1), 10), target, training, Run(seed, 0, lambda _: None, None))
    seconds = time.perf_counter() - start
    return seconds, fit.steps, _free_energy(fit.posterior._model, target)


def _constant(target: Target, seed: int) -> Result:
    tf_keras.utils.set_random_seed(seed)
    model, seconds = peers.tfp_layers(cpe.models.small_cnn((28, 28, 1), 10)), 0.0
    for checks in itertools.count(1):
        seconds += _train(model, target, 1000 * seed + checks, _CHECK_STEPS)
        if (free_energy := _free_energy(model, target)) <= _GOAL:
            break
    return seconds, checks * _CHECK_STEPS, free_energy


def _tuned(target: Target, seed: int, epochs: int) -> Result:
    tf_keras.utils.set_random_seed(seed)
    steps = epochs * peers.NUM_DATA // peers.BATCH_SIZE
    rate = tf_keras.optimizers.schedules.CosineDecay(_TUNED_RATE, steps)
    model = peers.tfp_layers(cpe.models.small_cnn((28, 28, 1), 10), rate=rate)
    return _train(model, target, seed, steps), steps, _free_energy(model, target)


def _train(model: Any, target: Target, seed: int, steps: int) -> float:
    batches, start = endless_batches(target, peers.BATCH_SIZE, seed), time.perf_counter()
    model.fit(batches, steps_per_epoch=steps, verbose=0)
    return time.perf_counter() - start


def _free_energy(model: Any, target: Target) -> float:
    @tf.function(autograph=False)
    def loss(x: Any, y: Any) -> Any:
        return target.likelihood(y, model(x)) + tf.add_n(model.losses)

    batches = list(target.train.batches(peers.BATCH_SIZE))
    return float(np.mean([loss(batch.x, batch.y) for batch in batches * _PASSES]))
