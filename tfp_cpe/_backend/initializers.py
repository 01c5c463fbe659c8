"""Fresh weights from initializers that were given a seed."""

import copy
import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras

from tfp_cpe._backend.keras_internals import seed_source

_LARGEST_SEED = 10**9
_lock = threading.RLock()  # The threads of a Dask worker build models side by side.


@contextmanager
def ignoring_initializer_seeds() -> Iterator[None]:
    """Make a seeded initializer draw from Keras's source of seeds, as one without a seed does.

    Otherwise every seed of a sweep, every chain and every member of an ensemble would start from the same weights. A
    layer may create its initializer inside `build`, where no config shows it, so only `add_weight` sees them all.
    """
    with _lock:
        add_weight = keras.Layer.add_weight
        thread = threading.get_ident()

        @functools.wraps(add_weight)
        def add_reseeded_weight(layer: keras.Layer, *arguments: Any, **options: Any) -> keras.Variable:
            if threading.get_ident() == thread:
                arguments = tuple(map(_reseeded, arguments))
                options = {name: _reseeded(value) for name, value in options.items()}
            return add_weight(layer, *arguments, **options)

        keras.Layer.add_weight = add_reseeded_weight
        try:
            yield
        finally:
            keras.Layer.add_weight = add_weight


def _reseeded(argument: object) -> object:
    """A copy with a fresh seed if the argument is an initializer that was given a seed, and otherwise the argument."""
    if not isinstance(argument, keras.Initializer) or not hasattr(argument, "seed"):
        return argument
    given_seed = argument.get_config().get("seed", argument.seed)
    if given_seed is None:
        return argument
    initializer = copy.copy(argument)
    initializer.seed = seed_source().randint(1, _LARGEST_SEED)
    return initializer
