"""Masks of padding that a layer drops on the way to the outputs, as Keras 3.16's recurrent layers do."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.keras_internals import all_layers, mask_of
from tfp_cpe.aliases import Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.networks.layer_calls import Call, recording_calls
from tfp_cpe.networks.random_layers import at_means
from tfp_cpe.notices import notice

_BATCH_SIZE = 256


class LostMask(NamedTuple):
    """The last layer that is given the mask, and that mask."""

    layer: keras.Layer
    mask: Tensor


def lost_mask(model: keras.Model, x: Tensor) -> LostMask | None:
    """Where the mask ends, if the outputs for the batch `x` have a position for each token and no mask."""
    with recording_calls(all_layers(model)[1:]) as calls:
        outputs = _outputs(model, x)
    if not _lacks_mask(outputs):
        return None
    takers = [call for call in calls if _takes_mask(call, outputs.shape[:-1])]
    if not takers:
        return None
    last = takers[-1]
    mask = mask_of(keras.tree.flatten(last.inputs)[0])
    if keras.tree.flatten(last.outputs)[0].shape[:-1] != mask.shape:
        return None  # A layer that sums a sequence up, as an encoder does, has used the mask and not lost it.
    # A wrapper or a nested model loses the mask by a layer inside it.
    inside = all_layers(last.layer)
    droppers = [call.layer for call in takers if call.layer in inside and not call.layer.supports_masking]
    return LostMask(droppers[-1] if droppers else last.layer, mask)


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
    before = [_outputs(model, probe) for probe in probes]
    changed = []
    while lost is not None and not lost.layer.supports_masking:
        lost.layer.supports_masking = True
        changed.append(lost.layer)
        lost = lost_mask(model, x)
    after = [_outputs(model, probe) for probe in probes]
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
    if examples.y is None or examples.weights is not None or lost_mask(model, examples.at_hand[:8].x) is None:
        return
    for batch in examples.at_hand.batches(_BATCH_SIZE):
        lost = lost_mask(model, batch.x)
        if lost is not None and not np.all(lost.mask):
            raise InputError(str(notice("mask-lost", layer=lost.layer.name)))


def _lacks_mask(outputs: Any) -> bool:
    """Whether the outputs have several positions for each example, and no mask for them."""
    return not keras.tree.is_nested(outputs) and mask_of(outputs) is None and (outputs.shape.rank or 0) >= 3


def _takes_mask(call: Call, positions: tf.TensorShape) -> bool:
    mask = mask_of(keras.tree.flatten(call.inputs)[0])
    return mask is not None and mask.shape == positions


def _outputs(model: keras.Model, x: Tensor) -> Any:
    with keras.StatelessScope(), at_means():
        return model(keras.tree.map_structure(tf.convert_to_tensor, x), training=False)


def _half_padded(part: Any) -> Any:
    """A batch may happen to hold no padding, and would then not show what the mask changes."""
    padded = np.array(part)
    if padded.ndim > 1 and padded.dtype != object:
        padded[:, (padded.shape[1] + 1) // 2 :] = 0
    return padded
