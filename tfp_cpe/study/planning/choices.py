"""The user's models, priors, likelihoods, methods and augmentations, checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import keras

from tfp_cpe.checks import InputError
from tfp_cpe.data.own_augmentation import AugmentChoice
from tfp_cpe.likelihoods.base import Likelihood, as_likelihood
from tfp_cpe.methods.catalog import MethodChoice, choose_method, is_one_choice
from tfp_cpe.models.origin import is_ours
from tfp_cpe.priors import Prior
from tfp_cpe.priors.term import as_prior
from tfp_cpe.study.options import Options
from tfp_cpe.study.planning.variant import Model, NamedMethod

MethodChoices = MethodChoice | Sequence[MethodChoice] | Mapping[str, MethodChoice]


@dataclass(frozen=True)
class Choices:
    """Each combination of these lists is a panel.

    Attributes:
        likelihoods: None stands for that which the targets call for.
        has_default_prior: Whether the prior is our choice, which gives way to that of variational layers.
    """

    methods: list[NamedMethod]
    models: list[Model]
    priors: list[Prior]
    likelihoods: list[Likelihood | None]
    augments: list[AugmentChoice]
    has_default_prior: bool

    @classmethod
    def of(cls, options: Options, methods: MethodChoices) -> Self:
        likelihoods = _as_list("likelihood", options.likelihood)
        return cls(
            methods=_named_methods(methods),
            models=checked_models(options.model, warm_start=bool(options.warm_start)),
            priors=[as_prior(prior) for prior in _as_list("prior", options.prior)],
            likelihoods=[None if given is None else as_likelihood(given) for given in likelihoods],
            augments=_as_list("augment", options.augment),
            has_default_prior=options.prior is None,
        )


def checked_models(given: Model | Sequence[Model] | None, *, warm_start: bool) -> list[Model]:
    models = _as_list("model", given)
    for model in models:
        is_mere_layer = isinstance(model, keras.Layer) and not isinstance(model, keras.Model)
        if is_mere_layer or not callable(model):
            raise InputError(f"`model` must be a Keras model, or a function that makes one. Received: {model!r}.")
        may_be_trained = bool(model.weights) if isinstance(model, keras.Model) else not is_ours(model)
        if warm_start and not may_be_trained:
            raise InputError("`warm_start` needs a model with trained weights, such as one from a .keras file.")
    return models


def refuse_lists(command: str, options: Options, method: MethodChoice | None = None) -> None:
    """Refuse lists, for a command that takes one value where `sweep` takes several."""
    singles = (options.model, options.prior, options.likelihood, options.augment)
    if is_one_choice(method) and not any(isinstance(value, list | tuple) for value in singles):
        return
    takes = "one model, one prior, one likelihood and one `augment`"
    if command != "compare":
        takes = f"one method, {takes}"
    message = f"`{command}` takes {takes}. Call it once for each."
    if isinstance(options.augment, list | tuple):
        message += " To chain layers, put them in a `keras.Sequential`."
    raise InputError(message)


def _named_methods(given: MethodChoices) -> list[NamedMethod]:
    if isinstance(given, Mapping) and given:
        return [NamedMethod(str(label), *choose_method(choice)) for label, choice in given.items()]
    listed = [given] if is_one_choice(given) else _as_list("method", given)
    methods = [NamedMethod(name, name, method) for name, method in map(choose_method, listed)]
    if len({method.name for method in methods}) < len(methods):
        raise InputError("Each method may appear only once with the same options. Remove the repeats.")
    return methods


def _as_list(name: str, value: Any) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    if not values:
        raise InputError(f"`{name}` is an empty list. Give it at least one entry.")
    return values
