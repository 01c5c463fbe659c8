"""A sweep's arguments, checked and spelled out before any training."""

import itertools
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from tfp_cpe._lazy import random_state_kept
from tfp_cpe.checks import InputError, positive_number, whole_number
from tfp_cpe.core.examples import Examples, check_indices, outputs_of_first
from tfp_cpe.core.likelihoods import Bernoulli, Categorical, Gaussian, Likelihood, as_likelihood
from tfp_cpe.core.method import Method, Target, Training
from tfp_cpe.core.priors import Prior, as_prior
from tfp_cpe.data.augmentation import Augmentation
from tfp_cpe.study.blueprint import Blueprint, built_copy, final_squash, prepare

NUM_FOLDS = 4  # For estimating a noise scale.


@dataclass(frozen=True)
class Setting:
    """One combination of model, prior, likelihood and augmentation: a panel of the figure.

    Attributes:
        noise_source: For a Gaussian's noise scale: `given`, `estimated`, or `unreliable` for a doubtful estimate.
    """

    model: str
    blueprint: Blueprint
    prior: Prior
    likelihood: Likelihood
    augmentation: Augmentation | None = None
    noise_source: str = "given"

    def target(self, train: Examples, lam: float) -> Target:
        if self.augmentation is None:
            return Target(train, self.prior, self.likelihood, lam)
        return Target(self.augmentation.once(train), self.prior, self.likelihood, lam, (train, self.augmentation))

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
            "augment": self.augmentation.name if self.augmentation else "none",
        }


@random_state_kept()
def plan_settings(
    models: Any,
    priors: Any,
    likelihoods: Any,
    augments: Any,
    method: Method,
    training: Training,
    data: dict[str, Examples],
) -> tuple[list[Setting], list[str]]:
    """Every combination, and notices of what was changed in the models or is left out by the method."""
    models, priors = _as_list("model", models), [as_prior(prior) for prior in _as_list("prior", priors)]
    augmentations = [Augmentation.named(name, data["train"]) for name in _as_list("augment", augments)]
    settings, notices = [], []
    for index, given in enumerate(models):
        model, output_shape = built_copy(given, data["train"])
        is_name_shared = sum(getattr(other, "name", None) == given.name for other in models) > 1
        name = f"{given.name}-{index + 1}" if is_name_shared else given.name
        chosen = [
            infer_likelihood(data["train"].y, output_shape) if likelihood is None else as_likelihood(likelihood)
            for likelihood in _as_list("likelihood", likelihoods)
        ]
        if likelihoods is None:
            if isinstance(chosen[0], Gaussian) and final_squash(model) is not None:
                raise InputError(
                    f"{name} ends in a softmax or sigmoid, but the targets are not 0s and 1s. Recode the labels, or "
                    "pass `likelihood=Gaussian()` for regression."
                )
            notices.append(f"{name}: The likelihood is {type(chosen[0]).__name__}, judging by the targets.")
        prepared = {}
        for logits in {likelihood.takes_logits for likelihood in chosen}:
            copy, changes = prepare(model, data["train"], logits=logits, keep_dropout=method.keeps_dropout)
            prepared[logits] = copy, Blueprint.of(copy), changes
        for prior, likelihood, augmentation in itertools.product(priors, chosen, augmentations):
            copy, blueprint, changes = prepared[likelihood.takes_logits]
            for part, examples in data.items():
                likelihood.check_outputs(outputs_of_first(part, copy, examples))
                likelihood.check_targets(part, examples.y, output_shape)
                check_indices(part, copy, examples)
            settings.append(Setting(name, blueprint, prior, likelihood, augmentation))
            left_out = method.check(copy, settings[-1].target(data["train"], lam=1.0), training)
            notices += [f"{name}: {notice}" for notice in changes + left_out]
    if any(setting.lacks_noise_scale for setting in settings) and not _is_noise_estimable(data["train"]):
        raise InputError(
            f"Estimating the noise needs at least {2 * NUM_FOLDS} training examples whose targets vary. "
            "Pass `Gaussian(noise_scale=...)`."
        )
    return settings, list(dict.fromkeys(notices))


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
            built = keras.optimizers.get(optimizer)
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
