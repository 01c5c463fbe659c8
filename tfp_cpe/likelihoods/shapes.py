"""Whether the shapes of a network's outputs, of their distribution and of the targets agree."""

from typing import TYPE_CHECKING, Any

import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend.masks import position_weights
from tfp_cpe.aliases import Distribution, Shape, Tensor
from tfp_cpe.checks import InputError

if TYPE_CHECKING:
    from tfp_cpe.likelihoods.base import Likelihood

_TYPICAL_OUTPUT = 0.5  # It is valid as a logit, a probability, a rate and a scale.


def by_example(values: NDArray[Any]) -> NDArray[Any]:
    """Return an array as [examples, positions]."""
    return values.reshape(len(values), -1)


def typical_outputs(shape: Shape, dtype: str | tf.DType) -> Tensor:
    """Return outputs that any likelihood takes. An axis of unknown length gets the length 1."""
    return tf.constant(_TYPICAL_OUTPUT, dtype, [length or 1 for length in shape])


def are_alike(first: Shape, second: Shape) -> bool:
    """Whether two shapes are equal but for a last axis of length 1. An unknown length matches any."""
    return _match(first, second) or _match((*first, 1), second) or _match(first, (*second, 1))


def weights_by_position(likelihood: "Likelihood", outputs: Tensor, weights: Tensor | None = None) -> Tensor | None:
    """Return the mask of the `outputs` times the `weights`, if their shapes suit the targets. None without either."""
    return position_weights(outputs, weights, likelihood.positions(tuple(outputs.shape)))


def checked_distribution(likelihood: "Likelihood", outputs: Tensor) -> Distribution:
    """Return the distribution for a batch of `outputs`, if it has one value for each position of the targets."""
    name = type(likelihood).__name__
    width = outputs.shape[-1]
    if width is not None and width % likelihood.outputs_per_target != 0:
        raise InputError(
            f"{name} needs {likelihood.outputs_per_target} outputs for each target, but the model has {width}. "
            "Change its last layer."
        )
    distribution = likelihood.distribution(outputs)
    positions = likelihood.positions(tuple(outputs.shape))
    shape = distribution.batch_shape + distribution.event_shape
    if not shape.is_compatible_with(positions):
        raise InputError(
            f"The `distribution` of {name} is over the shape {shape}, but the targets have {positions}. Slice the "
            "outputs so that they keep their axes, as in `outputs[..., :1]`, and check `outputs_per_target` and the "
            "model's last layer."
        )
    return distribution


def check_target_shape(likelihood: "Likelihood", data_name: str, target_shape: Shape, output_shape: Shape) -> None:
    """Refuse a data set unless each target of an example has as many outputs as the likelihood needs."""
    positions = likelihood.positions((1, *output_shape))[1:]
    if not are_alike(target_shape, positions):
        count = "one output" if likelihood.outputs_per_target == 1 else f"{likelihood.outputs_per_target} outputs"
        raise InputError(
            f"{type(likelihood).__name__} needs {count} for each target, but an example in `{data_name}` has targets "
            f"of shape {target_shape} and outputs of shape {output_shape}. Change the model's last layer, "
            "or the likelihood."
        )


def _match(first: Shape, second: Shape) -> bool:
    return tf.TensorShape(first).is_compatible_with(second)
