"""From the user's choices and data to a checked setting for each combination."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import keras

from tfp_cpe._backend.bounds import UNBOUNDED
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.checks import InputError
from tfp_cpe.data.own_augmentation import AugmentChoice, augmentation_of
from tfp_cpe.inputs.table_attrs import TableAttrs
from tfp_cpe.layers.conversion import priors_of
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.likelihoods.inference import for_named_targets
from tfp_cpe.models.origin import is_ours
from tfp_cpe.notices import Notice, notice
from tfp_cpe.priors import Pretrained, Prior
from tfp_cpe.priors.in_order import InOrder
from tfp_cpe.study.planning.choices import Choices
from tfp_cpe.study.planning.dataset import Dataset, prepare_dataset
from tfp_cpe.study.planning.model_template import Start
from tfp_cpe.study.planning.planner import Planner
from tfp_cpe.study.planning.preparation import final_squash
from tfp_cpe.study.planning.procedure import Procedure
from tfp_cpe.study.planning.raw_data import Demands, RawData
from tfp_cpe.study.planning.setting import Setting
from tfp_cpe.study.planning.trained_weights import refuse_unanswered
from tfp_cpe.study.planning.variant import Network, Variant, made


def plan_settings(choices: Choices, raw: RawData, procedure: Procedure, *, chooses_lam: bool = True) -> list[Setting]:
    """Return a setting for each combination of the choices, method by method, on one prepared dataset.

    Args:
        chooses_lam: Whether folds need a validation part.
    """
    choices = replace(choices, likelihoods=_for_table_of_targets(choices.likelihoods, raw.parts.train))
    dataset, users_models = _dataset_and_models(choices, raw, procedure, chooses_lam)
    planner = Planner(dataset, procedure)
    priors = _priors(choices, users_models, procedure.start)
    # Variants that share a training run must hold the same object, which `for_head` might otherwise copy.
    likelihoods = [None if given is None else given.for_head(UNBOUNDED) for given in choices.likelihoods]
    augments = list(zip(choices.augments, _augment_numbers(choices.augments, dataset), strict=True))
    networks = _networks(choices, planner)
    inferred = {network.key: _inferred_likelihood(network, planner) for network in networks if None in likelihoods}

    settings = []
    combinations = itertools.product(choices.methods, networks, priors, likelihoods, augments)
    for index, (method, network, prior, given, (augment, number)) in enumerate(combinations):
        likelihood, of_inference = inferred[network.key] if given is None else (given, [])
        name = f"method{index}" if procedure.is_comparison else f"panel{index}"
        title = method.label if procedure.is_comparison or len(choices.methods) > 1 else ""
        setting = planner.setting(Variant(network, prior, likelihood, method, augment, number), name, title)
        settings.append(replace(setting, notices=[*of_inference, *setting.notices]))
    if procedure.is_start_open:
        refuse_unanswered(users_models, dataset.train)
    return settings


def _for_table_of_targets(likelihoods: list[Likelihood | None], train: Any) -> list[Likelihood | None]:
    """The likelihoods with a noise scale for each target, if `tfp_cpe.data.load` read several from a table."""
    targets = train[1] if isinstance(train, tuple | list) and len(train) > 1 else None
    if targets is None or not TableAttrs.of(targets).targets or targets.ndim == 1:
        return likelihoods
    return [for_named_targets(likelihood, targets) for likelihood in likelihoods]


def _dataset_and_models(
    choices: Choices, raw: RawData, procedure: Procedure, chooses_lam: bool
) -> tuple[Dataset, list[keras.Model]]:
    """The dataset, and the models that were given or that the user's functions make. Ours make only fresh ones."""
    demands = Demands(
        models=choices.models,
        keras_models=[model for model in choices.models if isinstance(model, keras.Model)],
        likelihood=choices.likelihoods[0],
        has_default_prior=choices.has_default_prior,
        warm_start=procedure.start.warm_start,
        chooses_lam=chooses_lam,
    )
    dataset = prepare_dataset(raw, demands)
    users = [model for model in choices.models if isinstance(model, keras.Model) or not is_ours(model)]
    with random_state_kept():
        models = [made(model, dataset.train, dataset.task.num_outputs) for model in users]
    if len(models) > len(demands.keras_models):  # Only now is it known what a function makes, which decides scaling.
        dataset = prepare_dataset(raw, replace(demands, keras_models=models))
    return dataset, models


def _priors(choices: Choices, models: Sequence[keras.Model], start: Start) -> list[Prior]:
    """The user's priors. By default that of the models' variational layers, or under a warm start `Pretrained`."""
    if not choices.has_default_prior:
        return choices.priors
    of_layers = {repr(prior): prior for model in models for prior in priors_of(model)}
    if len(of_layers) > 1 or any(isinstance(prior, InOrder) for prior in of_layers.values()):
        raise InputError(
            f"The model's layers have different priors ({', '.join(of_layers):.200}). Pass the one to use as `prior`, "
            "which may be a dict by layer, or train the model by `model.fit`."
        )
    if of_layers:
        return list(of_layers.values())
    if start.warm_start and not start.centre_prior:
        return [Pretrained()]
    return choices.priors


def _networks(choices: Choices, planner: Planner) -> list[Network]:
    """Each model under its Keras name, which gets a number where several have it."""
    first = choices.likelihoods[0]
    outputs_per_target = 1 if first is None else first.outputs_per_target
    unnamed = [Network(f"model{index}", "", model) for index, model in enumerate(choices.models)]
    names = [planner.model(network, outputs_per_target).given.name for network in unnamed]
    networks = []
    for number, (network, name) in enumerate(zip(unnamed, names, strict=True), 1):
        networks.append(replace(network, name=f"{name}-{number}" if names.count(name) > 1 else name))
    return networks


@random_state_kept()
def _augment_numbers(augments: Sequence[AugmentChoice], dataset: Dataset) -> list[int | None]:
    """A number for each that shares its name with another, as two functions or two layers of one class do."""
    if len(augments) == 1:
        return [None]
    augmentations = [augmentation_of(choice, dataset.train, dataset.whole.preprocessing) for choice in augments]
    names = [None if augmentation is None else augmentation.name for augmentation in augmentations]
    return [number if names.count(name) > 1 else None for number, name in enumerate(names, 1)]


def _inferred_likelihood(network: Network, planner: Planner) -> tuple[Likelihood, list[Notice]]:
    """The likelihood that the targets call for under this network, and a notice of it."""
    model = planner.model(network, outputs_per_target=1)
    likelihood = planner.dataset.task.likelihood_for(model.targets, model.output_shape)
    if not likelihood.is_classification and final_squash(model.built) is not None:
        raise InputError(
            f"{network.name} ends in a softmax or sigmoid, but the targets are not 0s and 1s. Recode the labels, or "
            "pass `likelihood=Gaussian()` for regression."
        )
    words = type(likelihood).__name__
    is_over_classes = likelihood.positions((1, 2)) == (1,)
    if is_over_classes:
        words += f" over {model.output_shape[-1]} classes"
    return likelihood, [notice("likelihood-inferred", likelihood=words, model=network.name)]
