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

# Folds take turns, each with a model of its own.
_MOST_MODELS = 12
_MOST_WEIGHTS = 10**6
_origins = weakref.WeakKeyDictionary[keras.Model, str]()


@dataclass
class Kept:
    """A model, and what earlier fits have traced on it."""

    model: keras.Model
    trainer: Any = None
    posterior: Any = None


class _Shelf(threading.local):
    """The threads of a Dask worker fit side by side."""

    def __init__(self) -> None:
        self.kept: dict[bytes, Kept] = {}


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
    parts = keras.tree.flatten(constants)
    if source not in _origins or any(is_users(own) for own in parts if hasattr(own, "get_config")):
        return Kept(model)
    shelf = _shelf.kept
    key = cloudpickle.dumps((_origins[source], constants, devices.choices()))
    kept = shelf[key] = shelf.pop(key, Kept(model))
    for variable, fresh in zip(kept.model.variables, model.variables, strict=True):
        variable.assign(fresh)
    while len(shelf) > 1 and (len(shelf) > _MOST_MODELS or sum(map(_size, shelf.values())) > _MOST_WEIGHTS):
        del shelf[next(iter(shelf))]
    return kept


def forget_kept() -> None:
    _shelf.kept.clear()


def _size(kept: Kept) -> int:
    return sum(math.prod(weight.shape) for weight in kept.model.weights)
