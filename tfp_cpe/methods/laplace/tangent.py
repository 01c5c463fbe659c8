"""A network's first-order change with its weights."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from tfp_cpe._backend.devices import without_cudnn
from tfp_cpe._backend.tracing import traced
from tfp_cpe.aliases import Tensor
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.networks.layer_calls import probe_batch
from tfp_cpe.random_streams import RandomStream

NO_TANGENT = (
    "TensorFlow can't differentiate this model's backward pass, as with bilinear resizing, so its tangent would be "
    "wrong. Use `linearised=False`, or `last_layer=True`."
)
_ZERO = tf.UnconnectedGradients.ZERO


class Tangent(NamedTuple):
    """A network f to first order around the weights θ*: f(θ* + offset) ≈ f(θ*) + J·offset.

    Attributes:
        outputs: What the model itself returns at θ*.
        at_mode, change: f(θ*) and J·offset.
    """

    outputs: Tensor
    at_mode: Tensor
    change: Tensor


def linearise(
    model: keras.Model,
    mode: Sequence[Tensor],
    offsets: dict[int, Tensor],
    x: Tensor,
    likelihood: Likelihood | None = None,
) -> Tangent:
    """The tangent at the inputs `x`, given all of the model's weights, and offsets for some by their position.

    Jᵀu is linear in u, so its gradient in u gives J. TensorFlow's own forward mode fails on recurrent layers.

    Args:
        likelihood: Take f to be its parameters, such as what goes into a final softmax.
    """
    mode = [tf.identity(value) for value in mode]
    moved = [mode[position] for position in offsets]
    with tf.GradientTape(watch_accessed_variables=False) as outer:
        with tf.GradientTape(watch_accessed_variables=False) as inner:
            inner.watch(moved)
            with keras.StatelessScope(list(zip(model.weights, mode, strict=True))), without_cudnn(model):
                outputs = model(x, training=False)
            at_mode = outputs if likelihood is None else likelihood.parameters(outputs, outputs.dtype)
        direction = tf.zeros_like(at_mode)
        outer.watch(direction)
        gradients = inner.gradient(at_mode, moved, direction, _ZERO)
        product = _inner_product(gradients, list(offsets.values()))
    change = outer.gradient(product, direction, unconnected_gradients=_ZERO)
    return Tangent(outputs, at_mode, change)


def has_tangent(model: keras.Model, variables: Sequence[keras.Variable], train: Examples) -> bool:
    """Whether ⟨u, J·v⟩ = ⟨Jᵀu, v⟩. Some operations' second gradients are missing, and count as 0 in silence."""
    position_of = {id(weight): position for position, weight in enumerate(model.weights)}
    positions = [position_of[id(variable)] for variable in variables]

    def products_agree() -> Tensor:
        x = probe_batch(train)
        with tf.GradientTape() as tape, keras.StatelessScope():
            outputs = model(x, training=False)
        direction = tf.cast(RandomStream.PROBES.generator().normal(size=outputs.shape), outputs.dtype)
        gradients = tape.gradient(outputs, [variable.value for variable in variables], direction, _ZERO)
        gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
        offsets = _balanced_offsets(gradients)
        mode = [weight.value for weight in model.weights]
        tangent = linearise(model, mode, dict(zip(positions, offsets, strict=True)), x)
        expected = _inner_product(gradients, offsets)
        found = _inner_product([direction], [tangent.change])
        return tf.abs(found - expected) <= 0.1 + 0.01 * expected

    try:
        return bool(traced(products_agree)())
    except (LookupError, NotImplementedError):
        return False


def _balanced_offsets(gradients: Sequence[Tensor]) -> list[Tensor]:
    """For each gradient, an offset whose inner product with it is 1, so that no tensor can go missing unseen.

    A gradient that is only rounding error, such as that of attention's key bias, gets the offset 0.
    """
    squares = [tf.reduce_sum(gradient * gradient) for gradient in gradients]
    rounding = 1e-9 * tf.reduce_max([tf.cast(square, tf.float64) for square in squares])
    offsets = []
    for gradient, square in zip(gradients, squares, strict=True):
        is_real = tf.cast(square, tf.float64) > rounding
        offsets.append(tf.where(is_real, tf.math.divide_no_nan(gradient, square), 0))
    return offsets


def _inner_product(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    """The inner product of two lists of tensors, in float64."""
    terms = []
    for left, right in zip(first, second, strict=True):
        term = tf.reduce_sum(tf.convert_to_tensor(left) * right)
        terms.append(tf.cast(term, tf.float64))
    return tf.add_n(terms)
