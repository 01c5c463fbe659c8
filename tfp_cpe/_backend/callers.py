"""The model on whose behalf a loss is being called."""

import inspect

import keras


def model_using(loss: keras.losses.Loss) -> keras.Model | None:
    """Keras tells a loss nothing of its model, and a plain model needs no callback of ours. So ask the call stack."""
    frame = inspect.currentframe()
    while frame is not None:
        is_method = frame.f_code.co_varnames[:1] == ("self",)
        owner = frame.f_locals.get("self") if is_method else None
        if isinstance(owner, keras.Model):
            compiled = keras.tree.flatten(vars(owner).get("loss"))
            if any(loss == candidate for candidate in compiled):
                return owner
        frame = frame.f_back
    return None
