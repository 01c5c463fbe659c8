"""Training only the head of a network, on features that its frozen prefix gives once."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import keras
import tensorflow as tf

from tfp_cpe._backend.heads import head_of
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.stream import Stream
from tfp_cpe.networks.features import Extractor, is_remembering_features, remembering_features
from tfp_cpe.networks.frozen_prefix import Cut, find_cut
from tfp_cpe.networks.programs import Slot
from tfp_cpe.networks.random_layers import outputs_at_means
from tfp_cpe.training.method import Target

# These neither call the model, nor save it, nor change its frozen layers.
_HARMLESS_CALLBACKS = (
    keras.callbacks.CSVLogger,
    keras.callbacks.EarlyStopping,
    keras.callbacks.LearningRateScheduler,
    keras.callbacks.ReduceLROnPlateau,
    keras.callbacks.TerminateOnNaN,
)


@dataclass(frozen=True)
class Reduced:
    """A network and a target that have the same loss and the same weights as a given model and its target.

    Attributes:
        network, target: The model's head and a target of features, or else the given ones.
        validation: Any validation data, as the network takes it.
        place: Where the model was cut. Empty if it wasn't.
    """

    network: keras.Layer
    target: Target
    validation: Examples | None = None
    place: tuple[Slot, ...] = ()


def allowing_features(callbacks: Sequence[keras.callbacks.Callback] = ()) -> AbstractContextManager[None]:
    """Return a context for one fit, in which `on_features` cuts unless the user's `callbacks` need the whole model."""
    if all(type(callback) in _HARMLESS_CALLBACKS for callback in callbacks):
        return remembering_features()
    return nullcontext()


def on_features(model: keras.Model, target: Target, validation: Examples | None = None) -> Reduced:
    """Take the frozen prefix out of training a `model` on a `target` and any `validation` data, where that is exact."""
    uncut = Reduced(model, target, validation)
    if not is_remembering_features() or target.augmented is not None or isinstance(target.train, Stream):
        return uncut
    cut = find_cut(model, target.train, training=True)
    if cut is None or _hides_link(cut, model, target):
        return uncut
    extract = Extractor(cut)
    if not extract.has_room_for(target.train) or (validation is not None and not extract.has_room_for(validation)):
        return uncut
    weights = [tf.identity(weight.value) for weight in model.weights]
    train = extract(weights, target.train)
    if validation is not None:
        validation = extract(weights, validation)
    return Reduced(cut.head, replace(target, train=train), validation, cut.place)


def measured_on_features(model: keras.Model, target: Target) -> Reduced:
    """`on_features`, for passes by `as_seen_by`. Their noise follows from the inputs, so with any there is no cut."""
    if target.train.has_training_noise:
        return Reduced(model, target)
    return on_features(model, target)


def _hides_link(cut: Cut, model: keras.Model, target: Target) -> bool:
    """Whether the head alone doesn't show which outputs are positive, which the likelihood reads from the network."""
    likelihood = target.likelihood
    if likelihood.is_classification or not likelihood.has_link:
        return False
    x = target.train[:2].x
    of_head = likelihood.linked_outputs(head_of(cut.head, outputs_at_means(cut.prefix, x)))
    return of_head != likelihood.linked_outputs(head_of(model, x))
