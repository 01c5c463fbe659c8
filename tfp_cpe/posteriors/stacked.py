"""Evaluating all the draws of a small network at once, since one call costs more than its arithmetic."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe._backend.tracing import is_dense, is_known_to_compile, traced_for_any_batch
from tfp_cpe.aliases import Inputs, Tensor
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.prediction import Prediction
from tfp_cpe.networks.layer_state import is_users
from tfp_cpe.posteriors.average import Moments
from tfp_cpe.posteriors.evaluation import Evaluation, OfOneDraw

MOST_WEIGHTS = 2**21  # Of all the draws together.


def can_stack(model: keras.Model, likelihood: Likelihood) -> bool:
    """Whether a model is dense, gives logits and not probabilities, and has a likelihood of ours."""
    if is_users(likelihood):
        return False
    # Keras attaches the logits to their probabilities, and stacking would lose them.
    activations = [getattr(layer, "activation", None) for layer in all_layers(model)]
    if keras.activations.softmax in activations or keras.activations.sigmoid in activations:
        return False
    if likelihood.is_classification and not is_known_to_compile(model):
        return False  # One of `keras.ops`, which is no layer, may give probabilities too.
    return is_dense(model)


class _Results(NamedTuple):
    """What all draws give together, with the examples on the first axis. `log_p` and `means` have the draws next."""

    mean: Array
    aleatoric: Array
    epistemic: Array
    tails: Array | None = None
    log_p: Array | None = None
    means: Array | None = None


class StackedNetwork:
    """A dense network as a function of a stack, which is a matrix with a row of weights for each draw.

    Args:
        variables: The model's weights. Those that are not floats only count its noise, and play no part.
        outputs: The network, as a function of one draw and a batch of inputs.
    """

    def __init__(self, variables: Sequence[keras.Variable], outputs: Callable[..., Tensor]) -> None:
        self._variables = variables
        self._outputs_of_draw = outputs
        self._positions = [position for position, variable in enumerate(variables) if variable.dtype == "float32"]
        self._sizes = [math.prod(variables[position].shape) for position in self._positions]
        self._compiled_outputs = traced_for_any_batch(self._outputs)
        self._likelihood: Likelihood | None = None
        self._steps: dict[bool, Callable[..., list[Tensor]]] = {}  # By whether they keep each draw's means.

    def takes(self, num_draws: int) -> bool:
        """Whether that many draws are worth stacking, and fit in a stack."""
        return num_draws > 1 and num_draws * sum(self._sizes) <= MOST_WEIGHTS

    def stack(self, draws: Iterable[Sequence[Tensor]]) -> Tensor:
        """Return the stack of some `draws`."""
        rows = []
        for draw in draws:
            rows.append(np.concatenate([np.ravel(draw[position]) for position in self._positions]))
        return tf.constant(np.array(rows, np.float32))

    def outputs(self, stack: Tensor, examples: Examples, batch_size: int) -> Array:
        """Return the network's outputs, [draws, examples, ...]."""

        def of_batch(batch: Examples) -> list[NDArray[Any]]:
            return [self._compiled_outputs(stack, batch.x).numpy().swapaxes(0, 1)]

        (by_example,) = examples.map(of_batch, batch_size)
        return np.ascontiguousarray(by_example.swapaxes(0, 1), np.float64)

    def evaluate(
        self, stack: Tensor, likelihood: Likelihood, examples: Examples, batch_size: int, keeps_means: bool
    ) -> Evaluation:
        """Return the model average of the draws in `stack`."""
        step = self._step_for(likelihood, keeps_means)

        def of_batch(batch: Examples) -> list[NDArray[Any]]:
            return [tensor.numpy() for tensor in step(stack, *batch.parts)]

        results = _Results(*examples.map(of_batch, batch_size))
        has_tails = results.tails is not None and results.tails.size > 0
        return Evaluation(
            prediction=Prediction(results.mean, results.aleatoric, results.epistemic),
            tails=results.tails if has_tails else None,
            log_likelihoods=_by_draw(results.log_p),
            means=_by_draw(results.means),
        )

    def _step_for(self, likelihood: Likelihood, keeps_means: bool) -> Callable[..., list[Tensor]]:
        """Return `_step` as a traced function of a stack and a batch. Traces last while the likelihood is the same."""
        if self._likelihood is None or self._likelihood.get_config() != likelihood.get_config():
            self._likelihood = likelihood
            self._steps = {}
        if keeps_means not in self._steps:
            step = functools.partial(self._step, likelihood, keeps_means)
            self._steps[keeps_means] = traced_for_any_batch(step)
        return self._steps[keeps_means]

    def _step(
        self,
        likelihood: Likelihood,
        keeps_means: bool,
        stack: Tensor,
        x: Inputs,
        y: Tensor | None,
        position_weights: Tensor | None,
    ) -> list[Tensor]:
        """Return the leading fields of `_Results` for a batch, as many as are needed."""
        # The likelihood sees all the draws' outputs as one long batch.
        num_draws = tf.shape(stack)[0]
        outputs = self._outputs(stack, x)
        outputs = tf.reshape(outputs, (-1, *outputs.shape[2:]))
        joined = OfOneDraw.of(likelihood, outputs, _repeated(y, num_draws), _repeated(position_weights, num_draws))

        def split_draws(tensor: Tensor) -> Tensor:
            return tf.reshape(tensor, tf.concat([[num_draws, -1], tf.shape(tensor)[1:]], 0))

        def by_example(tensor: Tensor) -> Tensor:
            return tf.transpose(split_draws(tensor), [1, 0, *range(2, tensor.shape.rank + 1)])

        moments = Moments.of(split_draws(joined.mean), split_draws(joined.aleatoric))
        prediction = moments.prediction(likelihood, mask=None)
        results = [prediction.mean, prediction.aleatoric, prediction.epistemic]
        if y is not None or keeps_means:
            results.append(tf.reduce_mean(split_draws(joined.tails), axis=0))
            results.append(by_example(joined.log_p))
        if keeps_means:
            results.append(by_example(joined.mean))
        return results

    def _outputs(self, stack: Tensor, x: Inputs) -> Tensor:
        zeros = [tf.zeros(variable.shape, variable.dtype) for variable in self._variables]

        def of_draw(floats: Sequence[Tensor]) -> Tensor:
            weights = list(zeros)
            for position, tensor in zip(self._positions, floats, strict=True):
                weights[position] = tensor
            return self._outputs_of_draw(weights, x)

        tensors = []
        for position, columns in zip(self._positions, tf.split(stack, self._sizes, axis=1), strict=True):
            tensors.append(tf.reshape(columns, (-1, *self._variables[position].shape)))
        return tf.vectorized_map(of_draw, tensors, warn=False)


def _repeated(batch: Tensor | None, times: Tensor) -> Tensor | None:
    """Tile a batch along its first axis."""
    if batch is None:
        return None
    other_axes = [1] * (batch.shape.rank - 1)
    return tf.tile(batch, [times, *other_axes])


def _by_draw(by_example: Array | None) -> Array | None:
    """Turn [examples, draws, ...] into [draws, examples, ...]."""
    if by_example is None:
        return None
    return np.ascontiguousarray(by_example.swapaxes(0, 1))
