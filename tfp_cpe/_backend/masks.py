"""Masks and weights for each position, on tensors. `metrics.scoring.positions` has the same for arrays."""

import tensorflow as tf

from tfp_cpe._backend.keras_internals import mask_of
from tfp_cpe.aliases import Shape, Tensor
from tfp_cpe.metrics.scoring.positions import check_leading, without_trailing_ones


def position_weights(outputs: Tensor, weights: Tensor | None, shape: Shape) -> Tensor | None:
    """The mask of a model's `outputs` times `weights`, for leading axes of the positions' `shape`, or None."""
    mask = mask_of(outputs)
    if mask is not None:
        mask = _trimmed(tf.cast(mask, outputs.dtype), "The model's outputs carry a mask of", shape)
    if weights is None:
        return mask
    weights = _trimmed(tf.cast(weights, outputs.dtype), "The weights have", shape)
    if mask is None:
        return weights
    return leading(mask, weights) * leading(weights, mask)


def leading(weights: Tensor, like: Tensor) -> Tensor:
    """`weights` with axes of length 1 added, so that they broadcast against the leading axes of `like`."""
    new_axes = [tf.newaxis] * (len(like.shape) - len(weights.shape))
    return weights[(..., *new_axes)]


def zeroed(values: Tensor, weights: Tensor | None) -> Tensor:
    """`values`, with 0 wherever the weight is. Unlike a product, this also stops NaN and its gradient."""
    if weights is None:
        return values
    is_counted = leading(tf.cast(weights, tf.bool), values)
    return tf.where(is_counted, values, tf.zeros((), values.dtype))


def is_by_position(weights: Tensor | None) -> bool:
    """Whether there are weights, and more than one for each example."""
    return weights is not None and len(without_trailing_ones(tuple(weights.shape))) > 1


def _trimmed(weights: Tensor, what: str, shape: Shape) -> Tensor:
    """Check `weights` against the positions' `shape`, and drop their trailing axes of length 1."""
    given = tuple(weights.shape)
    check_leading(given, shape, what)
    trailing_axes = list(range(len(without_trailing_ones(given)), len(given)))
    return tf.squeeze(weights, trailing_axes) if trailing_axes else weights
