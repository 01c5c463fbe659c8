"""What batching a sweep's six λ into one computation could gain, for `mlp` on a table and for the small CNN.

Both sides are one bare MFVI step, with our noise and no Keras around it. So the ratio is the most that it can gain.
"""

import argparse
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.speed.turns import Contender, take_turns
from tfp_cpe._backend.noise import quick_normal

_LAMS = 0.5, 1.0, 2.0, 4.0, 8.0, 16.0
_BATCH, _EXAMPLES, _RATE = 100, 1000, 0.01
_WIDTHS = 8, 50, 50, 1
_DENSE = [shape for m, n in itertools.pairwise(_WIDTHS) for shape in ((m, n), (1, n))]
_CONVOLUTIONS = [(5, 5, 1, 6), (5, 5, 6, 16)]
_HEAD = [(784, 120), (1, 120), (120, 10), (1, 10)]


def run(arguments: argparse.Namespace) -> None:
    cases = {"mlp, by XLA": (_dense, _DENSE, (8,), 200, True), "mlp": (_dense, _DENSE, (8,), 200, False)}
    cases["small CNN"] = _convolutional, _CONVOLUTIONS + _HEAD, (28, 28, 1), 2, False
    for name, (*network, steps, uses_xla) in cases.items():
        alone, together = (_block(*network, lams, steps, uses_xla) for lams in (_LAMS[:1], _LAMS))
        contenders = {"one by one": lambda alone=alone: [alone() for _ in _LAMS], "batched": together}
        take_turns(f"A step at six λ, {name}", contenders, ["one by one"], arguments.rounds, steps)


def _block(network: Callable[..., Any], shapes: Any, inputs: Any, lams: Any, steps: int, uses_xla: bool) -> Contender:
    """Steps of Adam on F, where every variable has a first axis for λ."""
    rng = np.random.default_rng(0)
    x = tf.constant(rng.normal(size=(_BATCH, *inputs)), tf.float32)
    means = [tf.Variable(rng.normal(0, 0.05, (len(lams), *shape)), dtype=tf.float32) for shape in shapes]
    log_scales = [tf.Variable(tf.fill(mean.shape, -4.0)) for mean in means]
    variables = means + log_scales
    moments = [(tf.Variable(tf.zeros_like(own)), tf.Variable(tf.ones_like(own))) for own in variables]

    def step(count: Any) -> Any:
        streams = itertools.count()
        with tf.GradientTape() as tape:
            gaussians = [(mean, tf.exp(own)) for mean, own in zip(means, log_scales, strict=True)]
            outputs = network(x, gaussians, lambda shape: quick_normal(shape, next(streams), count, tf.float32))
            kl = sum(
                tf.reduce_sum(tf.reshape((mean**2 + scale**2) / 2 - own, (len(lams), -1)), 1)
                for (mean, scale), own in zip(gaussians, log_scales, strict=True)
            )
            loss = tf.reduce_sum(tf.reduce_mean(outputs**2, (1, 2)) + kl / (tf.constant(lams) * _EXAMPLES))
        for variable, slope, (first, second) in zip(variables, tape.gradient(loss, variables), moments, strict=True):
            direction = first.assign(0.9 * first + 0.1 * slope)
            variable.assign_sub(_RATE * direction * tf.math.rsqrt(second.assign(0.99 * second + 0.01 * slope**2)))
        return [count + 1]

    loop = tf.function(lambda: tf.while_loop(lambda count: count < steps, step, [np.int64(0)]), jit_compile=uses_xla)
    return lambda: loop()[0].numpy()


def _dense(x: Any, gaussians: Sequence[Any], noise: Callable[..., Any]) -> Any:
    """By local reparameterization, with the same noise at every λ, as a sweep's paired fits have."""
    layers = list(zip(gaussians[::2], gaussians[1::2], strict=True))
    for depth, ((kernel, kernel_scale), (bias, bias_scale)) in enumerate(layers):
        x = tf.nn.relu(x) if depth else x
        variance = x**2 @ kernel_scale**2 + bias_scale**2
        x = x @ kernel + bias + tf.sqrt(variance) * noise(variance.shape[1:])
    return x


def _convolutional(x: Any, gaussians: Sequence[Any], noise: Callable[..., Any]) -> Any:
    """The λ share the first convolution's inputs. After it each has its own channels."""
    first, second = (mean + scale * noise(mean.shape[1:]) for mean, scale in gaussians[:2])
    pooled = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(x, tf.concat(tf.unstack(first), -1), 1, "SAME")), 2, 2, "VALID")
    # A grouped convolution has no gradient on a CPU.
    parts = zip(tf.split(pooled, first.shape[0], -1), tf.unstack(second), strict=True)
    hidden = tf.concat([tf.nn.conv2d(part, kernel, 1, "SAME") for part, kernel in parts], 0)
    hidden = tf.nn.max_pool2d(tf.nn.relu(hidden), 2, 2, "VALID")
    return _dense(tf.reshape(hidden, (first.shape[0], _BATCH, -1)), gaussians[2:], noise)
