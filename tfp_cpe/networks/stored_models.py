"""Models from posterior files that don't say that their head was read.

Such a posterior was fitted with the likelihood acting on the outputs as they are, and must predict what it did.
"""

import weakref

import keras

_AS_STORED: weakref.WeakSet[keras.Model] = weakref.WeakSet()


def take_as_stored(model: keras.Model) -> None:
    """Have posteriors take this model's outputs as they are, whatever its head does."""
    _AS_STORED.add(model)


def is_as_stored(model: keras.Model) -> bool:
    """Whether `take_as_stored` was called on it."""
    return model in _AS_STORED
