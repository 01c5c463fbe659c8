"""What a likelihood does with its outputs, found by trying it on made-up ones, since a subclass declares nothing."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from tfp_cpe.aliases import Shape
from tfp_cpe.likelihoods.shapes import typical_outputs
from tfp_cpe.metrics.estimate import Array

if TYPE_CHECKING:
    from tfp_cpe.likelihoods.base import Likelihood

_TRIAL_OUTPUTS = -2.0, 0.5, 3.0


def has_inverse_link(likelihood: "Likelihood", inverse_link: Callable[[Array], Array], width: int) -> bool:
    """Whether the expected target is that function of the output, for a network with `width` outputs."""
    if likelihood.outputs_per_target != 1:
        return False
    outputs = np.repeat(np.array(_TRIAL_OUTPUTS)[:, None], width, axis=1)
    try:
        with tf.init_scope():
            mean = np.asarray(likelihood.completed().mean(tf.constant(outputs)))
    except (NotImplementedError, TypeError, ValueError, tf.errors.InvalidArgumentError):
        return False  # It has no mean, or is meant for other outputs, such as positive ones.
    return mean.shape == outputs.shape and np.allclose(mean, inverse_link(outputs))


def has_moments(likelihood: "Likelihood", output_shape: Shape) -> bool:
    """Whether the targets have a finite mean and a variance, given the shape of one example's outputs."""
    completed = likelihood.completed()
    outputs = typical_outputs((1, *output_shape), "float64")
    try:
        if not np.isfinite(completed.mean(outputs)).all():
            return False
        return not np.isnan(completed.aleatoric(outputs)).any()
    except NotImplementedError:
        return False
