"""A sweep's arguments, checked and spelled out before any training."""

import contextlib
import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import keras
import numpy as np

from tfp_cpe._lazy import random_state_kept
from tfp_cpe.checks import InputError, positive_number, whole_number
from tfp_cpe.core.behaviour import check_repeatable, lost_mask_notices, random_in_training, unseeded_noise_notices
from tfp_cpe.core.copying import overridden_steps
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.likelihoods import Bernoulli, Categorical, Gaussian, Likelihood, as_likelihood
from tfp_cpe.core.method import Method, Target, Training
from tfp_cpe.core.penalties import dropout_suspended
from tfp_cpe.core.preprocessing import Preprocessing
from tfp_cpe.core.priors import Prior, as_prior
from tfp_cpe.core.probing import check_examples, check_indices, counted_targets, outputs_of_first
from tfp_cpe.data.augmentation import Augmentation
from tfp_cpe.layers.weight import gaussian_weights, is_variational
from tfp_cpe.methods.mfvi.natural_gradient import NaturalGradient
from tfp_cpe.report.titles import augment_label
from tfp_cpe.study.blueprint import Blueprint, Start
from tfp_cpe.study.intake import Intake, Split
from tfp_cpe.study.preparation import built_copy, final_squash, prepare, scales_its_inputs

Model: TypeAlias = keras.Model | Callable[[Any, int], keras.Model]

NUM_FOLDS = 4  # For estimating a noise scale.


@dataclass(frozen=True)
class Setting:
    """One combination of model, prior, likelihood and augmentation: a panel of the figure.

    Attributes:
        random_layers: The model's own layers that augment or add noise in training.
        noise_source: For a Gaussian's noise scale: `given`, `estimated`, or `unreliable` for a doubtful estimate.
    """

    model: str
    blueprint: Blueprint
    prior: Prior
    likelihood: Likelihood
    augmentation: Augmentation | None
    preprocessing: Preprocessing
    num_weights: int
    random_layers: tuple[str, ...] = ()
    noise_source: str = "given"

    def target(self, train: Examples, lam: float) -> Target:
        train = replace(train, has_training_noise=bool(self.random_layers))
        target = Target(train, self.prior, self.likelihood, lam, is_centred=self.blueprint.start.centre_prior)
        if self.augmentation is None:
            return target
        return replace(target, train=self.augmentation.once(train), augmented=(train, self.augmentation))

    @property
    def augment(self) -> str:
        """The augmentation that the user asked for, beside any in the model."""
        return self.augmentation.name if self.augmentation else "none"

    @property
    def lacks_noise_scale(self) -> bool:
        return isinstance(self.likelihood, Gaussian) and self.likelihood.noise_scale is None

    def describe(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "prior": repr(self.prior),
            "prior_scale": self.prior.scale,
            "likelihood": type(self.likelihood).__name__,
            "gamma": getattr(self.likelihood, "gamma", None),
            "noise_scale": getattr(self.likelihood, "noise_scale", None),
            "augment": augment_label(self.augment, in_model=bool(self.random_layers)),
            "num_weights": self.num_weights,
        }


@dataclass(frozen=True)
class Choices:
    """Lists, of which each combination is a setting.

    Attributes:
        models: Each a Keras model, or a function of an input shape and a number of outputs that makes one.
        likelihoods: None stands for that which the targets call for.
    """

    models: list[Any]
    priors: list[Prior]
    likelihoods: list[Likelihood | None]
    augments: list[str]
    start: Start

    @classmethod
    def of(cls, model: Any, prior: Any, likelihood: Any, augment: Any, start: Start) -> Self:
        models, priors = _as_list("model", model), [as_prior(prior) for prior in _as_list("prior", prior)]
        if bad := [model for model in models if not isinstance(model, keras.Model) and not _is_maker(model)]:
            raise InputError(f"`model` must be a Keras model, or a function that makes one. Received: {bad[0]!r}.")
        if start.warm_start and not all(isinstance(model, keras.Model) and model.weights for model in models):
            raise InputError("`warm_start` needs a model with trained weights, such as one from a .keras file.")
        likelihoods = [one and as_likelihood(one) for one in _as_list("likelihood", likelihood)]
        return cls(models, priors, likelihoods, _as_list("augment", augment), start)


@random_state_kept()
def plan_settings(
    choices: Choices, method: Method, training: Training, intake: Intake, split: Split
) -> tuple[list[Setting], list[str]]:
    """Every combination for one split, and notices of what was changed in the models or is left out by the method."""
    train, start = split.data["train"], choices.start
    augmentations = [Augmentation.named(name, train) for name in choices.augments]
    given = [_made(model, train, intake.num_outputs) for model in choices.models]
    built = [built_copy(model, train) for model in given]
    settings, notices = [], []
    for index, (model, output_shape) in enumerate(built):
        is_name_shared = sum(other.name == model.name for other, _ in built) > 1
        name = f"{model.name}-{index + 1}" if is_name_shared else model.name
        targets = counted_targets("train", model, train, outputs_of_first("train", model, train))
        inferred = intake.likelihood or infer_likelihood(targets, output_shape)
        random_layers, about_behaviour = _behaviour(given[index], model, train, method)
        notices += [f"{name}: {notice}" for notice in about_behaviour]
        chosen = [likelihood or inferred for likelihood in choices.likelihoods]
        if choices.likelihoods == [None]:
            if isinstance(inferred, Gaussian) and final_squash(model) is not None:
                raise InputError(
                    f"{name} ends in a softmax or sigmoid, but the targets are not 0s and 1s. Recode the labels, or "
                    "pass `likelihood=Gaussian()` for regression."
                )
            task = f" over {output_shape[-1]} classes" if isinstance(inferred, Categorical) else ""
            notices.append(f"{name}: The likelihood is {type(inferred).__name__}{task}, judging by the targets.")
        if split.preprocessing.mean and scales_its_inputs(model):
            notices.append(f"{name}: It scales inputs that are standardised already. Pass `--no-standardise`.")
        if start.warm_start and split.preprocessing.classes:
            notices.append(f"{name}: Its outputs are taken for the classes {list(split.preprocessing.classes)}.")
        _check_width(name, output_shape, split.preprocessing.classes)
        prepared = {}
        for logits in {likelihood.takes_logits for likelihood in chosen}:
            options = {"keep_dropout": method.keeps_dropout, "freeze_batchnorm": start.freeze_batchnorm}
            copy, changes = prepare(model, train, logits=logits, units=split.units, **options)
            prepared[logits] = copy, Blueprint.of(copy, train, start, method.keeps_dropout), changes
        for prior, likelihood, augmentation in itertools.product(choices.priors, chosen, augmentations):
            copy, blueprint, changes = prepared[likelihood.takes_logits]
            for part, examples in split.data.items():
                check_examples(part, copy, likelihood, examples)
                check_indices(part, copy, examples)
            made = name, blueprint, prior, likelihood, augmentation, split.preprocessing
            settings.append(Setting(*made, _num_weights(copy), random_layers))
            left_out = method.check(copy, settings[-1].target(train, lam=1.0), training)
            notices += [f"{name}: {notice}" for notice in changes + left_out]
    if any(setting.lacks_noise_scale for setting in settings) and not _is_noise_estimable(train):
        raise InputError(
            f"Estimating the noise needs at least {2 * NUM_FOLDS} training examples whose targets vary. "
            "Pass `Gaussian(noise_scale=...)`."
        )
    return settings, list(dict.fromkeys(notices))


def _behaviour(
    given: keras.Model, built: keras.Model, train: Examples, method: Method
) -> tuple[tuple[str, ...], list[str]]:
    """The layers that will add noise to the training data, and notices of what the model does beside its function."""
    x = train.at_hand[:8].x
    with dropout_suspended(built) if not method.keeps_dropout else contextlib.nullcontext():
        notices = check_repeatable(built, x)
    notices += lost_mask_notices(built, x) if train.weights is None else []
    if steps := overridden_steps(given):
        notices.append(f"It trains as a stock Keras model does, without your own {' and '.join(steps)}.")
    if not (names := tuple(random_in_training(built, x))):
        return (), notices
    if method.is_full_batch:
        return (), [*notices, f"This method calls it as in inference, where {', '.join(names)} adds no noise."]
    notices.append(f"Training is random through {', '.join(names)}, so Ĝ is measured with that noise too.")
    return names, notices + unseeded_noise_notices(built, x)


def _num_weights(model: keras.Model) -> int:
    """Of the network: a variational layer holds a scale beside each."""
    scales = {id(gaussian.log_scale) for gaussian in gaussian_weights(model)} if is_variational(model) else set()
    return sum(math.prod(weight.shape) for weight in model.trainable_weights if id(weight) not in scales)


def _is_maker(model: Any) -> bool:
    return callable(model) and not isinstance(model, keras.Layer)


def _made(model: Any, train: Examples, num_outputs: int) -> Any:
    if isinstance(model, keras.Model):
        return model
    return model(keras.tree.map_structure(lambda part: part.shape[1:], train.at_hand.x), num_outputs)


def _check_width(name: str, output_shape: tuple[int, ...], classes: Sequence[Any]) -> None:
    if classes and output_shape[-1:] not in [(len(classes),), *([(1,), ()] if len(classes) == 2 else [])]:
        raise InputError(
            f"{name} has outputs of shape {output_shape}, but the data has {len(classes)} classes: "
            f"{list(classes[:12])}. Give it an output for each."
        )


def infer_likelihood(targets: Any, output_shape: tuple[int, ...]) -> Likelihood:
    """Categorical for class indices or one-hot rows, Bernoulli for other 0s and 1s, and otherwise Gaussian."""
    if targets[0].size != np.prod(output_shape):
        return Categorical()
    if not np.isin(targets, (0, 1)).all():
        return Gaussian()
    is_one_hot = targets.ndim > 1 and targets.shape[-1] > 1 and (targets.sum(axis=-1) == 1).all()
    return Categorical() if is_one_hot else Bernoulli()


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
        optimizer, rate = (type(built), config), config.pop("learning_rate")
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


def _is_noise_estimable(train: Examples) -> bool:
    return len(train) >= 2 * NUM_FOLDS and train.y.var(axis=0).any()


def _as_list(name: str, value: Any) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    if not values:
        raise InputError(f"`{name}` is an empty list. Give it at least one entry.")
    return values
