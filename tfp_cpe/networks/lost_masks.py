"""Masks of padding that a layer drops on the way to the outputs, as Keras 3.16's recurrent layers do."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend.keras_internals import all_layers, mask_of
from tfp_cpe.aliases import Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.networks.layer_calls import Call, recording_calls
from tfp_cpe.networks.random_layers import outputs_at_means
from tfp_cpe.notices import notice

_BATCH_SIZE = 256


class LostMask(NamedTuple):
    """The last layer that is given the mask, and that mask."""

    layer: keras.Layer
    mask: Tensor


def lost_mask(model: keras.Model, x: Tensor) -> LostMask | None:
    """Where the mask ends, if the outputs for the batch `x` have a position for each token and no mask."""
    with recording_calls(all_layers(model)[1:]) as calls:
        outputs = outputs_at_means(model, x)
    if not _lacks_mask(outputs):
        return None
    masked_calls = [call for call in calls if _takes_mask(call, outputs.shape[:-1])]
    if not masked_calls:
        return None
    last = masked_calls[-1]
    mask = _input_mask(last)
    if keras.tree.flatten(last.outputs)[0].shape[:-1] != mask.shape:
        return None  # A layer that sums a sequence up, as an encoder does, has used the mask and not lost it.
    # A wrapper or a nested model loses the mask by a layer inside it.
    inside = all_layers(last.layer)
    for call in reversed(masked_calls):
        if call.layer in inside and not call.layer.supports_masking:
            return LostMask(call.layer, mask)
    return LostMask(last.layer, mask)


def restore_mask(model: keras.Model, x: Tensor, *, may_change_outputs: bool) -> None:
    """Have the layers of our own copy of a model pass on a mask that they drop, if it then reaches the outputs.

    Args:
        may_change_outputs: A later layer, such as a second LSTM, computes something else once it sees the mask. That
            does no harm to weights that are still to be trained.
    """
    lost = lost_mask(model, x)
    if lost is None:
        return
    probes = [x, keras.tree.map_structure(_half_padded, x)]
    before = [outputs_at_means(model, probe) for probe in probes]
    changed = []
    while lost is not None and not lost.layer.supports_masking:
        lost.layer.supports_masking = True
        changed.append(lost.layer)
        lost = lost_mask(model, x)
    after = [outputs_at_means(model, probe) for probe in probes]
    is_same = all(np.allclose(old, new, rtol=1e-4, atol=1e-5) for old, new in zip(before, after, strict=True))
    if lost is not None or not (is_same or may_change_outputs):
        for layer in changed:
            layer.supports_masking = False


def weights_for_lost_mask(model: keras.Model, x: Tensor, outputs: Any) -> Tensor | None:
    """Weights of 0 for the padding in the batch `x`, if the `outputs` that the model gave for it have lost its mask."""
    if x is None or not _lacks_mask(outputs):
        return None
    lost = lost_mask(model, x)
    return None if lost is None else tf.cast(lost.mask, outputs.dtype)


def refuse_counted_padding(model: keras.Model, examples: Examples) -> None:
    """Refuse examples whose padding would count in the losses, since they have no weights and the mask is lost."""
    if examples.y is None or examples.weights is not None:
        return
    if lost_mask(model, examples.at_hand[:8].x) is None:
        return
    for batch in examples.at_hand.batches(_BATCH_SIZE):
        lost = lost_mask(model, batch.x)
        if lost is not None and not np.all(lost.mask):
            raise InputError(str(notice("mask-lost", layer=lost.layer.name)))


def _lacks_mask(outputs: Any) -> bool:
    """Whether the outputs have several positions for each example, and no mask for them."""
    return not keras.tree.is_nested(outputs) and mask_of(outputs) is None and (outputs.shape.rank or 0) >= 3


def _takes_mask(call: Call, positions: tf.TensorShape) -> bool:
    """Whether the layer was given a mask with a value for each of the outputs' positions."""
    mask = _input_mask(call)
    return mask is not None and mask.shape == positions


def _input_mask(call: Call) -> Any:
    return mask_of(keras.tree.flatten(call.inputs)[0])


def _half_padded(sequences: Any) -> NDArray[Any]:
    """The sequences with 0 in their second halves, since a batch with no padding wouldn't show what a mask changes."""
    padded = np.array(sequences)
    if padded.ndim > 1 and padded.dtype != object:
        middle = (padded.shape[1] + 1) // 2
        padded[:, middle:] = 0
    return padded
