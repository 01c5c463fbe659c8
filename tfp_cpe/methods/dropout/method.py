"""Monte Carlo dropout as a method of `sweep`."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import keras

from tfp_cpe.checks import InputError, fraction, positive_number
from tfp_cpe.methods.dropout.posterior import DropoutMasks, sampled_layers
from tfp_cpe.networks.copying import inputs_of
from tfp_cpe.networks.penalties import dropout_rates
from tfp_cpe.notices import Notice, notice
from tfp_cpe.training.descent import Descent, DescentMethod
from tfp_cpe.training.method import Fit, Run, Target, Training

_RATE = 0.1


@dataclass(frozen=True)
class MCDropout(DescentMethod):
    """SGD with Dropout, which then stays on in prediction (Gal and Ghahramani, 2016).

    Attributes:
        rate: For a model with no Dropout, that of the layers which are added.
    """

    rate: float | None = None

    is_bayesian = False
    keeps_dropout = True

    def __post_init__(self) -> None:
        if self.rate is not None:
            fraction("rate", positive_number("rate", self.rate))

    @property
    def training_key(self) -> Hashable:
        return None

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        notices = super().check(model, target, training)
        sampled = sampled_layers(model)
        if sampled and self.rate is not None:
            raise InputError(
                "The model has Dropout layers of its own, whose rates are used. Leave out the option rate."
            )
        if not sampled:
            names = [layer.name for layer in _receivers(model)]
            notices.append(notice("dropout-added", rate=self.rate or _RATE, layers=names))
        unsampled = [layer.name for layer, _ in dropout_rates(model) if layer not in sampled]
        if unsampled:
            distinct = list(dict.fromkeys(unsampled))  # A recurrent layer has two rates.
            notices.append(notice("dropout-unsampled", layers=distinct))
        return notices

    def fit_together(
        self, methods: Sequence[Self], model: keras.Model, target: Target, training: Training, run: Run
    ) -> Iterator[Fit]:
        if not sampled_layers(model):
            model = _with_dropout(model, self.rate or _RATE)
        return super().fit_together(methods, model, target, training, run)

    def make_posterior(self, descent: Descent, target: Target, run: Run) -> Fit:
        return replace(descent.fit, posterior=DropoutMasks(descent.model, target.likelihood))


def _receivers(model: keras.Model) -> list[keras.Layer]:
    """The Dense layers whose inputs are hidden units, and not the data."""
    with_kernels = [layer for layer in model.layers if _has_kernel(layer)]
    dense = [layer for layer in with_kernels[1:] if isinstance(layer, keras.layers.Dense)]
    if not dense:
        raise InputError(
            "The method 'mc-dropout' needs a Dropout layer, or a Dense layer after a hidden one to put that before. "
            "Add one to the model."
        )
    return dense


def _has_kernel(layer: keras.Layer) -> bool:
    if isinstance(layer, keras.layers.Normalization):  # It has weights too, but only scales the data.
        return False
    return any(weight.ndim > 1 for weight in layer.weights)


def _with_dropout(model: keras.Model, rate: float) -> keras.Model:
    """A model of the same layers and weights, with Dropout before each of its `_receivers`."""
    receivers = _receivers(model)

    def call(layer: keras.Layer, *arguments: Any, **options: Any) -> Any:
        if layer in receivers:
            dropout = keras.layers.Dropout(rate, dtype=layer.dtype_policy)
            return layer(dropout(*arguments), **options)
        return layer(*arguments, **options)

    graph = keras.Model(inputs_of(model), model.outputs[0], name=model.name)
    return keras.models.clone_model(graph, clone_function=lambda layer: layer, call_function=call)
