"""The arguments that `sweep`, `tune` and `compare` share, checked."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import keras

from tfp_cpe.aliases import Data, FilePath, Json
from tfp_cpe.checks import InputError, known_name, positive_number, whole_number
from tfp_cpe.data.folds import Splitter
from tfp_cpe.data.own_augmentation import AugmentChoice
from tfp_cpe.data.row_keys import KeyChoice
from tfp_cpe.layers.conversion import priors_of
from tfp_cpe.likelihoods.base import Likelihood, as_likelihood
from tfp_cpe.likelihoods.inference import for_named_targets
from tfp_cpe.methods.catalog import choose_method, is_one_choice
from tfp_cpe.methods.mfvi.natural_gradient import NaturalGradient
from tfp_cpe.metrics.axis import LAMBDA, TEMPERATURE, Axis
from tfp_cpe.metrics.covariance import MIN_DRAWS
from tfp_cpe.models.origin import is_ours
from tfp_cpe.priors import Prior
from tfp_cpe.priors.term import as_prior
from tfp_cpe.study.planning.callbacks import Callbacks, callbacks_for
from tfp_cpe.study.planning.model_template import Start
from tfp_cpe.training.method import Method, Training
from tfp_cpe.training.trainer import monitors_validation

Model: TypeAlias = keras.Model | Callable[[Any, int], keras.Model]


class NamedMethod(NamedTuple):
    """A method, the `label` that results give it, and the `name` with its options by which a folder knows it."""

    label: str
    name: str
    method: Method


@dataclass(frozen=True)
class Request:
    """What the user asked for. Each combination of the first five lists is a setting.

    Attributes:
        likelihoods: None stands for that which the targets call for.
        parts: The data as it was given: `train`, and `test`, `validation` and `ood`, each of which may be None.
        num_draws: None stands for as many as the losses need.
        has_default_prior: Whether the prior is our choice.
        is_start_open: Whether the user has not said if trained weights are to be kept.
        temperatures: The grid of a sweep in T. Otherwise it is empty.
    """

    methods: list[NamedMethod]
    models: list[Model]
    priors: list[Prior]
    likelihoods: list[Likelihood | None]
    augments: list[AugmentChoice]
    parts: dict[str, Data | None]
    standardise: bool | tuple[Any, Any] | None
    folds: int | Splitter | None
    start: Start
    training: Training
    seeds: list[int]
    num_draws: int | None
    workers: int | None
    executor: Any
    out: FilePath | None
    callbacks: Callbacks = ()
    temperatures: Sequence[float] = ()
    imputes: bool = False
    group: KeyChoice = None
    time: KeyChoice = None
    has_default_prior: bool = False
    is_start_open: bool = False

    @property
    def axis(self) -> Axis:
        return TEMPERATURE if self.temperatures else LAMBDA

    @classmethod
    def of(cls, given: Json) -> Self:
        """Check a command's arguments, which are given by their names in Python."""
        is_start_open = given["warm_start"] is None
        start = Start(False if is_start_open else given["warm_start"], given["centre_prior"], given["freeze_batchnorm"])
        models = _as_list("model", given["model"])
        methods = _named_methods(given.get("methods", given.get("method")))
        bad = [own for own in models if not callable(own) or (isinstance(own, keras.Layer) and not _is_model(own))]
        if bad:
            raise InputError(f"`model` must be a Keras model, or a function that makes one. Received: {bad[0]!r}.")
        if start.warm_start and not all(map(_may_be_trained, models)):
            raise InputError("`warm_start` needs a model with trained weights, such as one from a .keras file.")
        callbacks = callbacks_for(given.get("callbacks"), "check")
        temperatures = given.get("temperatures") or ()
        choosers = [f"The method {own.label!r}" for own in methods if own.method.needs_validation]
        choosers += [f"The callback {type(own).__name__}" for own in filter(monitors_validation, callbacks)]
        if temperatures and (others := [own.label for own in methods if not own.method.is_bayesian]):
            raise InputError(
                f"The method {others[0]!r} follows the posterior's mode, which no temperature moves. Use `lams`, or a "
                "method such as 'mfvi'."
            )
        if given["folds"] is not None and (given["test"] is not None or given["validation"] is not None):
            raise InputError("`folds` takes its test and validation parts from `train`. Pass all the data as `train`.")
        if given["folds"] is not None and choosers:
            raise InputError(
                f"{choosers[0]} needs validation data, which the last fit of `folds` lacks. Leave one out."
            )
        if given["validation"] is None and choosers:
            raise InputError(f"{choosers[0]} chooses on validation data. Pass `validation`.")
        if given["validation"] is None and start.warm_start and not given.get("splits_its_data"):
            raise InputError("`warm_start` needs `validation` and `test` data that the trained model has never seen.")
        likelihoods = [own and as_likelihood(own) for own in _as_list("likelihood", given["likelihood"])]
        train = given["train"]
        if isinstance(train, tuple | list) and train[1:] and "targets" in getattr(train[1], "attrs", ()):
            likelihoods = [for_named_targets(own, train[1]) if train[1].ndim > 1 else own for own in likelihoods]
        return cls(
            methods,
            models,
            [as_prior(prior) for prior in _as_list("prior", given["prior"])],
            likelihoods,
            _as_list("augment", given["augment"]),
            parts={name: given.get(name) for name in ("train", "test", "validation", "ood")},
            start=start,
            training=plan_training(given["epochs"], given["batch_size"], given["optimizer"], given["learning_rate"]),
            seeds=plan_seeds(given["seeds"]),
            num_draws=None if given["num_draws"] is None else whole_number("num_draws", given["num_draws"], MIN_DRAWS),
            has_default_prior=given.get("has_default_prior", given["prior"] is None),
            is_start_open=is_start_open,
            callbacks=given["callbacks"] if callable(given.get("callbacks")) else callbacks,
            temperatures=temperatures,
            imputes=known_name("`missing`", given.get("missing", "refuse"), ("refuse", "impute")) == "impute",
            **{name: given.get(name) for name in ("group", "time")},
            **{name: given[name] for name in ("standardise", "folds", "workers", "executor", "out")},
        )


def refuse_lists(command: str, given: Json) -> None:
    """Refuse lists, for a command that takes one value where `sweep` takes several."""
    has_list = any(isinstance(given[name], list | tuple) for name in ("model", "prior", "likelihood", "augment"))
    if has_list or not is_one_choice(given.get("method")):
        listed = "one method, " * ("method" in given) + "one model, one prior, one likelihood and one `augment`"
        chain = " To chain layers, put them in a `keras.Sequential`." * isinstance(given["augment"], list | tuple)
        raise InputError(f"{command} takes {listed}. Call it once for each.{chain}")


def prior_of_layers(models: Sequence[Model]) -> Prior | None:
    """The prior that the models' own variational layers have, if there are such layers."""
    priors = {repr(prior): prior for model in filter(_is_model, models) for prior in priors_of(model)}
    if len(priors) > 1:
        raise InputError(
            f"The model's layers have different priors ({', '.join(priors)}), but this command gives them all one. "
            "Pass that as `prior`, or train the model by `model.fit`."
        )
    return next(iter(priors.values()), None)


def _may_be_trained(model: Any) -> bool:
    return bool(model.weights) if _is_model(model) else not is_ours(model)


def _is_model(model: object) -> bool:
    return isinstance(model, keras.Model)


def _named_methods(given: Any) -> list[NamedMethod]:
    if isinstance(given, Mapping) and given:
        return [NamedMethod(str(label), *choose_method(choice)) for label, choice in given.items()]
    chosen = list(map(choose_method, [given] if is_one_choice(given) else _as_list("method", given)))
    if len(dict(chosen)) < len(chosen):
        raise InputError("Each method may appear only once with the same options. Remove the repeats.")
    return [NamedMethod(name, name, method) for name, method in chosen]


def plan_seeds(seeds: Any) -> list[int]:
    if not isinstance(seeds, Iterable):
        return list(range(whole_number("seeds", seeds)))
    listed = [whole_number("seeds", seed, minimum=0) for seed in seeds]
    if not listed or len(set(listed)) < len(listed):
        raise InputError(f"`seeds` must be a count, or a list of different seeds. Received: {listed}.")
    return listed


def plan_training(epochs: Any, batch_size: Any, optimizer: Any, learning_rate: Any) -> Training:
    if optimizer is not None:
        try:
            built = NaturalGradient() if optimizer == "natural-gradient" else keras.optimizers.get(optimizer)
        except (TypeError, ValueError):
            raise InputError(
                f"Unknown optimizer {optimizer!r}. Pass a Keras optimizer, or a name such as 'adam'."
            ) from None
        if built.weight_decay:
            raise InputError("The optimizer's `weight_decay` would act as a second prior. Set it to None.")
        config = built.get_config()
        optimizer = (type(built), config)
        rate = config.pop("learning_rate")
        if learning_rate is None:
            learning_rate = rate if isinstance(rate, numbers.Real) else keras.optimizers.schedules.deserialize(rate)
    if not isinstance(learning_rate, keras.optimizers.schedules.LearningRateSchedule | None):
        learning_rate = positive_number("learning_rate", learning_rate)
    return Training(
        epochs=None if epochs is None else whole_number("epochs", epochs),
        batch_size=None if batch_size is None else whole_number("batch_size", batch_size),
        optimizer=optimizer,
        learning_rate=learning_rate,
    )


def _as_list(name: str, value: Any) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    if not values:
        raise InputError(f"`{name}` is an empty list. Give it at least one entry.")
    return values
