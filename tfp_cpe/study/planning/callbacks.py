"""The user's own Keras callbacks, of which each fit gets copies."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import keras

from tfp_cpe.checks import InputError

Callbacks: TypeAlias = Sequence[keras.callbacks.Callback] | Callable[[str], Sequence[keras.callbacks.Callback]]


def callbacks_for(given: Any, key: str) -> list[keras.callbacks.Callback]:
    """Fresh callbacks for the fit of that name, so that no fit depends on those before it."""
    made = given(key) if callable(given) else given or []
    if not isinstance(made, list | tuple) or not all(isinstance(own, keras.callbacks.Callback) for own in made):
        raise InputError(
            "`callbacks` must be a list of Keras callbacks, or a function that is given a fit's name and returns such "
            f"a list. Received: {made!r}."
        )
    try:  # One that has been used before holds its model.
        return list(made) if callable(given) else [copy.deepcopy(own, {id(own.model): None}) for own in made]
    except TypeError as error:
        raise InputError(
            f"Each fit needs its own copy of the `callbacks`, but one can't be copied ({error}). Pass a function that "
            "makes them, as in `lambda name: [CSVLogger(name + '.csv')]`."
        ) from None
