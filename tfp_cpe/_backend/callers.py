"""The model on whose behalf a loss or an optimizer is called.

Keras tells neither of them, and a plain model needs no callback of ours. So only the call stack knows.
"""

import inspect
from collections.abc import Iterator, Sequence
from types import FrameType

import keras


def model_using(loss: keras.losses.Loss) -> keras.Model | None:
    """Return the model that was compiled with `loss` and is now calling it, if there is one."""
    for frame in _frames():
        if frame.f_code.co_varnames[:1] != ("self",):
            continue
        caller = frame.f_locals.get("self")
        if isinstance(caller, keras.Model) and loss in keras.tree.flatten(vars(caller).get("loss")):
            return caller
    return None


def models_of_callers(variables: Sequence[keras.Variable]) -> Iterator[keras.Layer]:
    """Yield the models or layers that hold some of the `variables`, and that a caller has a name for.

    That is `self` in `model.fit`. In a training loop of the user's own, it is a variable or an attribute of `self`.
    """
    wanted = set(map(id, variables))
    for frame in _frames():
        attributes = getattr(frame.f_locals.get("self"), "__dict__", {})
        for value in [*frame.f_locals.values(), *attributes.values(), *frame.f_globals.values()]:
            # `isinstance` would ask a lazy module for its class, and so import it.
            if issubclass(type(value), keras.Layer) and not wanted.isdisjoint(map(id, value.weights)):
                yield value


def _frames() -> Iterator[FrameType]:
    """The frames of the call stack, from the innermost out."""
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back
