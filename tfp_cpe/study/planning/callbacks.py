"""The user's own Keras callbacks, of which each fit gets copies."""

import copy
from collections.abc import Callable, Sequence
from typing import TypeAlias

import keras

from tfp_cpe.checks import InputError

Callbacks: TypeAlias = Sequence[keras.callbacks.Callback] | Callable[[str], Sequence[keras.callbacks.Callback]]


def callbacks_for(given: Callbacks, key: str) -> list[keras.callbacks.Callback]:
    """Return fresh callbacks for the fit of that name, so that no fit depends on those before it."""
    made = given(key) if callable(given) else given or []
    if not isinstance(made, list | tuple) or not all(isinstance(entry, keras.callbacks.Callback) for entry in made):
        raise InputError(
            "`callbacks` must be a list of Keras callbacks, or a function that is given a fit's name and returns such "
            f"a list. Received: {made!r}."
        )
    if callable(given):
        return list(made)
    try:
        # One that has been used before holds its model, which is left out of the copy.
        return [copy.deepcopy(callback, {id(callback.model): None}) for callback in made]
    except TypeError as error:
        raise InputError(
            f"Each fit needs its own copy of the `callbacks`, but one can't be copied ({error}). Pass a function that "
            "makes them, as in `lambda name: [CSVLogger(name + '.csv')]`."
        ) from None
