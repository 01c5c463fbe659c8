"""Evaluating all the draws of a small network at once, since one call costs more than its arithmetic."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.tracing import traced
from tfp_cpe.aliases import Tensor
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.prediction import Prediction
from tfp_cpe.posteriors.evaluation import Evaluation, OfOneDraw

MOST_WEIGHTS = 2**21  # Of all the draws together.


class StackedNetwork:
    """A dense network as a function of a stack, which is a matrix with a row of weights for each draw.

    Args:
        outputs: The network at one draw's weights. Those that are not floats only count its noise, and play no part.
    """

    def __init__(self, variables: Sequence[keras.Variable], outputs: Callable[..., Tensor]) -> None:
        self._variables = variables
        self._of_one = outputs
        self._floats = [index for index, own in enumerate(variables) if own.dtype == "float32"]
        self._sizes = [math.prod(variables[index].shape) for index in self._floats]
        self._compiled_outputs = traced(self._outputs, reduce_retracing=True)
        self._likelihood: Likelihood | None = None
        self._steps: dict[Any, Any] = {}

    def takes(self, num_draws: int) -> bool:
        return num_draws > 1 and num_draws * sum(self._sizes) <= MOST_WEIGHTS

    def stack(self, draws: Iterable[Sequence[Tensor]]) -> Tensor:
        rows = [np.concatenate([np.ravel(draw[index]) for index in self._floats]) for draw in draws]
        return tf.constant(np.array(rows, np.float32))

    def outputs(self, stack: Tensor, examples: Examples, batch_size: int) -> Array:
        """[draws, examples, ...]."""
        found = examples.map(lambda batch: [self._compiled_outputs(stack, batch.x).numpy().swapaxes(0, 1)], batch_size)
        return np.ascontiguousarray(found[0].swapaxes(0, 1), np.float64)

    def evaluate(
        self, stack: Tensor, likelihood: Likelihood, examples: Examples, batch_size: int, keeps_means: bool
    ) -> Evaluation:
        has_targets = examples.y is not None
        step = self._step_for(likelihood, 6 if keeps_means else 5 if has_targets else 3)
        found = examples.map(lambda batch: [own.numpy() for own in step(stack, *batch.parts)], batch_size)
        mean, aleatoric, epistemic, *rest = found
        tails = rest[0] if has_targets and rest[0].size else None
        by_draw = [np.ascontiguousarray(own.swapaxes(0, 1)) for own in rest[1:]]
        log_p, means = (*by_draw, None, None)[:2]
        return Evaluation(Prediction(mean, aleatoric, epistemic, None), tails, log_p, means)

    def _step_for(self, likelihood: Likelihood, count: int) -> Any:
        """A function that gives the first `count` results of `_averages`."""
        if self._likelihood is None or self._likelihood.get_config() != likelihood.get_config():
            self._likelihood = likelihood
            self._steps = {}
        if count not in self._steps:
            self._steps[count] = traced(
                lambda *given: self._averages(likelihood, *given)[:count], reduce_retracing=True
            )
        return self._steps[count]

    def _outputs(self, stack: Tensor, x: Any) -> Tensor:
        parts = zip(tf.split(stack, self._sizes, axis=1), self._floats, strict=True)
        others = [tf.zeros(own.shape, own.dtype) for own in self._variables]

        def of_one(draw: Sequence[Tensor]) -> Tensor:
            drawn = dict(zip(self._floats, draw, strict=True))
            return self._of_one([drawn.get(index, own) for index, own in enumerate(others)], x)

        tensors = [tf.reshape(part, (-1, *self._variables[index].shape)) for part, index in parts]
        return tf.vectorized_map(of_one, tensors, warn=False)

    def _averages(self, likelihood: Likelihood, stack: Tensor, x: Any, *targets: Tensor | None) -> list[Tensor]:
        """The prediction's three parts, the mean tails, and each draw's log-likelihoods and means, by example."""
        count = tf.shape(stack)[0]
        outputs = self._outputs(stack, x)
        y, weights = (None if own is None else tf.tile(own, [count, *[1] * (own.shape.rank - 1)]) for own in targets)
        draws = OfOneDraw.of(likelihood, tf.reshape(outputs, (-1, *outputs.shape[2:])), y, weights)

        def by_example(part: Tensor) -> Tensor:
            by_draw = tf.reshape(part, tf.concat([[count, -1], tf.shape(part)[1:]], 0))
            return tf.transpose(by_draw, [1, 0, *range(2, part.shape.rank + 1)])

        log_p, means, aleatoric, tails = map(by_example, draws[:4])
        mean, variance = tf.nn.moments(means, [1])
        aleatoric = tf.reduce_mean(aleatoric, axis=1)
        epistemic = likelihood.epistemic(mean, variance, aleatoric, None)
        return [mean, aleatoric, epistemic, tf.reduce_mean(tails, axis=1), log_p, means]
