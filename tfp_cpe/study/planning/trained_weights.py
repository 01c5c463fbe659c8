"""The one question about a model that has been trained, which only its user can answer."""

from collections.abc import Sequence

import keras

from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.networks.trained import trained_layers

_MOST_NAMED = 3


def refuse_unanswered(models: Sequence[keras.Model], train: Examples) -> None:
    """Refuse a trained model, for a command that was not told whether to keep its weights."""
    for model in models:
        names = trained_layers(model, train.at_hand[:8].x)
        if not names:
            continue
        listed = ", ".join(map(repr, names[:_MOST_NAMED]))
        if len(names) > _MOST_NAMED:
            listed += f" and {len(names) - _MOST_NAMED} more layers"
        raise InputError(
            f"The model holds trained weights, in {listed}. To start from them, pass `warm_start=True`, with held-out "
            "data that the model has never seen. To discard them and start anew, pass `warm_start=False`. "
            "Starting values that you set by hand belong in the layer's initializer."
        )
