"""Keeping a traced model for the next fit of the same kind, since tracing takes longer than a small model trains."""

import math
import threading
import weakref
from dataclasses import dataclass
from typing import Any

import cloudpickle
import keras

from tfp_cpe._backend import devices
from tfp_cpe.networks.layer_state import is_users
from tfp_cpe.networks.programs import Slot
from tfp_cpe.posteriors.base import Posterior

# Folds take turns, each with a model of its own.
_MOST_MODELS = 12
_MOST_WEIGHTS = 10**6
_origins = weakref.WeakKeyDictionary[keras.Model, str]()


@dataclass
class Kept:
    """A model, and what earlier fits have traced on it.

    Attributes:
        trainer: Whatever the method trains it with: a `Trainer`, or a sampler.
        posterior: The last fit's, whose traces the next one can take over.
        place: Where the model was cut for a sampler, as in `Reduced`.
    """

    model: keras.Model
    trainer: Any = None
    posterior: Posterior | None = None
    place: tuple[Slot, ...] = ()


class _Shelf(threading.local):
    """The kept models of one thread, with the last used at the end. The threads of a Dask worker fit side by side."""

    def __init__(self) -> None:
        self.kept: dict[bytes, Kept] = {}

    def take(self, key: bytes, model: keras.Model) -> Kept:
        """Return what is kept under `key`, or else keep `model` there. Drop the longest unused to make room."""
        kept = self.kept.pop(key, Kept(model))
        self.kept[key] = kept
        while len(self.kept) > 1 and self._is_overfull():
            oldest = next(iter(self.kept))
            del self.kept[oldest]
        return kept

    def _is_overfull(self) -> bool:
        return len(self.kept) > _MOST_MODELS or sum(map(_num_weights, self.kept.values())) > _MOST_WEIGHTS


_shelf = _Shelf()


def mark_origin(model: keras.Model, origin: str) -> None:
    """Say that all the models with this `origin` differ in their variables alone."""
    _origins[model] = origin


def kept_like(model: keras.Model, source: keras.Model, *constants: Any) -> Kept:
    """An earlier twin of `model`, with every variable set to that of `model`. If there is none, `model` itself.

    Args:
        source: The model that it was made from.
        constants: All else that a trace holds. A user's own object may have state of its own, so it rules twins out.
    """
    if source not in _origins or _has_users_object(constants):
        return Kept(model)
    key = cloudpickle.dumps((_origins[source], constants, devices.choices()))
    kept = _shelf.take(key, model)
    for variable, fresh in zip(kept.model.variables, model.variables, strict=True):
        variable.assign(fresh)
    return kept


def forget_kept() -> None:
    """Drop this thread's kept models."""
    _shelf.kept.clear()


def _has_users_object(constants: tuple[Any, ...]) -> bool:
    configurable = [constant for constant in keras.tree.flatten(constants) if hasattr(constant, "get_config")]
    return any(map(is_users, configurable))


def _num_weights(kept: Kept) -> int:
    return sum(math.prod(weight.shape) for weight in kept.model.weights)
