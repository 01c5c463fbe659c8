"""Telling our networks from the user's, since only of ours is it known that they suit standardised inputs."""

import functools
import weakref

import keras

from tfp_cpe.models.hub import pretrained

_made_here = weakref.WeakSet[keras.Model]()


def ours(model: keras.Model) -> keras.Model:
    """Remember that this package made a `model`, and return it."""
    _made_here.add(model)
    return model


def is_ours(model: object) -> bool:
    """Whether `model` is one of the functions of `tfp_cpe.models`, or a network that one of them made.

    A pretrained network is not: its weights and its scaling are someone else's.
    """
    if isinstance(model, keras.Model):
        return model in _made_here
    function = model.func if isinstance(model, functools.partial) else model
    module = str(getattr(function, "__module__", ""))
    return module.startswith("tfp_cpe.models.") and function is not pretrained
