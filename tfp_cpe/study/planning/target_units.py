"""The fixed last layer that gives a network's outputs the targets' units, within what its head can reach."""

import keras
import numpy as np

from tfp_cpe._backend.bounds import Bounds
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods.base import Likelihood, Units
from tfp_cpe.networks import copying
from tfp_cpe.networks.probing import extreme_outputs


def units_layer(
    model: keras.Model, head: Bounds, train: Examples, units: Units, likelihood: Likelihood | None
) -> keras.Layer | None:
    """The layer to put after `model` and after any `Unlink`, or None if the head fixes the range of every output.

    An output that can be any number is shifted and scaled. One that is bounded on one side, as by a ReLU, is only
    scaled, since a shift would move that bound. One that is bounded on both sides is in the targets' units already.

    Args:
        head: The bounds of the outputs of `model`.
        units: From `Likelihood.output_units`.
    """
    offset, scale = np.asarray(units, float)
    if offset.ndim:
        head = head.widened(offset.size)
    is_log = np.array(likelihood.log_outputs(head.lower.size) if likelihood else [False])
    has_lower = np.isfinite(head.lower)
    has_upper = np.isfinite(head.upper)
    if not (has_lower | has_upper).any() and _is_unbounded(model, train):
        return keras.layers.Rescaling(scale.tolist(), offset.tolist(), dtype="float32")
    _refuse_unreachable(model, head, offset, is_log)
    if (has_lower & has_upper).all():
        return None
    # Beside a bounded output the graph is to be trusted. With none, an activation such as GELU has hidden its bound.
    is_free = ~has_lower & ~has_upper & (has_lower | has_upper).any()
    # To add to a logarithm is to multiply the positive output.
    is_shifted = is_free | (is_log & ~has_upper)
    one_sided_scale = np.where(is_log | (has_lower & has_upper), 1.0, np.hypot(offset, scale))
    scale = np.where(is_shifted, scale, one_sided_scale)
    # Scaling moves a bound that is not 0, so a floor such as softplus + 1 is put back where it was.
    bound = np.where(has_lower, head.lower, np.where(has_upper, head.upper, 0.0))
    offset = np.where(is_shifted, offset, bound * (1 - scale))
    return keras.layers.Rescaling(scale.tolist(), offset.tolist(), dtype="float32")


def _refuse_unreachable(model: keras.Model, head: Bounds, means: np.ndarray, is_log: np.ndarray) -> None:
    is_outside = ~is_log & ((means < head.lower) | (means > head.upper))
    if is_outside.any():
        column = int(np.argmax(is_outside))
        mean = np.broadcast_to(means, is_outside.shape)[column]
        raise InputError(
            f"The outputs of {model.name!r} lie between {head.lower[column]:g} and {head.upper[column]:g}, but the "
            f"targets' mean is {mean:.3g}. Remove the model's last activation, or scale the targets into that range."
        )


def _is_unbounded(model: keras.Model, train: Examples) -> bool:
    activation = getattr(copying.operations(model)[-1], "activation", None)
    if activation is not None:
        return activation is keras.activations.linear
    outputs = extreme_outputs(model, train)
    return bool(outputs.min() < -2 and outputs.max() > 2)
