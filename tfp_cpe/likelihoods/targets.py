"""Refusing targets that a likelihood can't have: in a whole data set, or batch by batch in training."""

from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend.masks import zeroed
from tfp_cpe.aliases import Shape, Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.likelihoods.shapes import weights_by_position

if TYPE_CHECKING:
    from tfp_cpe.likelihoods.base import Likelihood


def positive_targets(targets: Tensor) -> tuple[Tensor, str]:
    """Return `Likelihood.valid_targets` for a likelihood that takes their logarithms."""
    return tf.math.is_finite(targets) & (targets > 0), "numbers above 0"


def check_target_values(likelihood: "Likelihood", data_name: str, targets: NDArray[Any], output_shape: Shape) -> None:
    """Refuse a data set that has an impossible target, given the shape of one example's outputs."""
    is_valid, expected = likelihood.valid_targets(tf.constant(targets.astype(np.float64)), (1, *output_shape))
    invalid = np.argwhere(~np.asarray(is_valid))
    if invalid.size:
        index = tuple(invalid[0])
        noun = "label" if likelihood.is_classification else "target"
        raise InputError(
            f"Example {index[0]} of `{data_name}` has the {noun} {targets[index]}, but {type(likelihood).__name__} "
            f"needs {expected} for this model. Correct the targets, or change the likelihood or the model's last layer."
        )


def checked_losses(likelihood: "Likelihood", targets: Tensor, outputs: Tensor, *weights: Tensor) -> Tensor:
    """Return each example's negative log-likelihood. An impossible target fails the step, or under XLA gives NaN."""
    is_valid, expected = likelihood.valid_targets(targets, (1, *outputs.shape[1:]))
    has_bad_target = tf.reduce_any(zeroed(~is_valid, weights_by_position(likelihood, outputs, *weights)))
    message = f"{type(likelihood).__name__} needs {expected}, but a batch holds other targets. Correct them."
    with tf.control_dependencies([tf.raw_ops.Assert(condition=~has_bad_target, data=[message])]):
        losses = -likelihood.log_prob(targets, outputs, *weights)
    # XLA drops the assertion. A factor, unlike a term, also keeps the gradient from passing for a right one.
    return losses * tf.cast(tf.where(has_bad_target, np.nan, 1.0), losses.dtype)
