"""Timing a few gradients of the user's network, to scale the estimates of `cost` to this machine."""

import time
from typing import NamedTuple

import keras
import loky
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.tracing import traced
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.aliases import Inputs, Tensor
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.study.search import cost

_SECONDS_PER_GRADIENT = 0.03
_FEWEST_ROWS = 16
_MOST_ROWS = 4000
_TURNS = 3


class _Times(NamedTuple):
    """The seconds that a call took: on the clock, and summed over all its threads."""

    wall: float
    cpu: float


@random_state_kept()
def measure_speed(model: keras.Model, train: Examples, workers: int) -> cost.Speed:
    """Return the speed of each of that many workers, which share this machine's cores."""
    size = cost.Size.of(model)
    expected = size.gradient + size.frozen_pass
    num_rows = int(np.clip(_SECONDS_PER_GRADIENT / expected, _FEWEST_ROWS, _MOST_ROWS))
    train = train.at_hand
    x = keras.tree.map_structure(tf.constant, train[np.arange(num_rows) % len(train)].x)

    def gradient(x: Inputs) -> Tensor:
        with tf.GradientTape() as tape, keras.StatelessScope():
            outputs = model(x, training=False)
        slopes = tape.gradient(outputs, [weight.value for weight in model.trainable_weights])
        return tf.linalg.global_norm(slopes)

    compiled = traced(gradient)

    def timed() -> _Times:
        start = _Times(time.perf_counter(), time.process_time())
        compiled(x).numpy()
        return _Times(time.perf_counter() - start.wall, time.process_time() - start.cpu)

    first = timed()
    quickest = min(timed() for _ in range(_TURNS))
    seconds = max(quickest.wall, quickest.cpu * workers / loky.cpu_count())
    tracing = max(first.wall - quickest.wall, 0)
    return cost.Speed(arithmetic=seconds / (num_rows * expected), tracing=tracing / size.tracing)
