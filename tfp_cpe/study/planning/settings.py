"""The settings of an experiment: every combination of method, model, prior, likelihood and augmentation, checked."""

import contextlib
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras

from tfp_cpe._backend.bounds import UNBOUNDED
from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.aliases import Json, Shape
from tfp_cpe.checks import InputError
from tfp_cpe.data.augmentation import Augmentation
from tfp_cpe.data.own_augmentation import augmentation_of
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.layers.weight import gaussian_weights, is_variational
from tfp_cpe.likelihoods.base import Likelihood, Units
from tfp_cpe.likelihoods.inference import Task
from tfp_cpe.methods.dropout.method import MCDropout
from tfp_cpe.metrics.axis import LAMBDA, Axis
from tfp_cpe.networks import behaviour
from tfp_cpe.networks.copying import overridden_steps
from tfp_cpe.networks.layer_state import is_users
from tfp_cpe.networks.lost_masks import refuse_counted_padding, restore_mask
from tfp_cpe.networks.penalties import dropout_suspended
from tfp_cpe.networks.probing import check_examples, check_head, check_indices, counted_targets, outputs_of_first
from tfp_cpe.notices import Notice, as_notice, distinct, notice
from tfp_cpe.priors import Prior
from tfp_cpe.priors.base import weight_infos
from tfp_cpe.priors.learned import start_of
from tfp_cpe.priors.tempered import Tempered
from tfp_cpe.report.titles import augment_label
from tfp_cpe.study.planning.data import Split
from tfp_cpe.study.planning.model_template import ModelTemplate
from tfp_cpe.study.planning.preparation import built_copy, final_squash, prepare, scales_its_inputs
from tfp_cpe.study.planning.prior_check import prior_notices
from tfp_cpe.study.planning.request import Model, Request
from tfp_cpe.training.method import Method, Target

NUM_FOLDS = 4  # For learning a likelihood's free parameter.


@dataclass(frozen=True)
class Setting:
    """All that defines a fit but its data, λ and seed: a panel of a sweep's figure, or a row of a comparison.

    Attributes:
        label, model: What the results call the method and the model.
        random_layers: The model's own layers that augment or add noise in training.
        noise_source: Where the likelihood's free parameter came from: `given`, `estimated`, or `unreliable` for a
            doubtful estimate.
        axis: Says whether λ is the prior's power too.
    """

    label: str
    method: Method
    model: str
    template: ModelTemplate
    prior: Prior
    likelihood: Likelihood
    augmentation: Augmentation | None
    preprocessing: Preprocessing
    num_weights: int
    random_layers: tuple[str, ...] = ()
    noise_source: str = "given"
    axis: Axis = LAMBDA

    def target(self, train: Examples, lam: float) -> Target:
        train = replace(train, has_training_noise=bool(self.random_layers))
        temperature = self.axis.value(lam) if self.axis.tempers_prior else 1.0
        target = Target(train, self.prior, self.likelihood, lam, temperature=temperature)
        if self.augmentation is None:
            return target
        return replace(target, train=self.augmentation.once(train), augmented=(train, self.augmentation))

    def for_learning(self) -> "Setting":
        """The setting of the fits that learn about the model: one member of an ensemble, and a prior that it takes."""
        method = next(iter(self.method.member_methods), self.method)
        return replace(self, method=method, prior=self.prior if method.learns_prior else start_of(self.prior))

    @property
    def augment(self) -> str:
        """The augmentation that the user asked for, beside any in the model."""
        return self.augmentation.name if self.augmentation else "none"

    @property
    def custom_objects(self) -> dict[str, Any]:
        """The user's own classes and functions, which loading a posterior needs."""
        own = (type(part) for part in (self.prior, self.likelihood) if is_users(part))
        return self.template.custom_objects | {keras.saving.get_registered_name(kind): kind for kind in own}

    def describe(self) -> Json:
        """The setting's columns of the results table."""
        return {
            "method": self.label,
            "model": self.model,
            "prior": repr(self.prior),
            "prior_scale": self.prior.standard_deviation,
            "likelihood": self.likelihood.label,
            "gamma": self.likelihood.gamma,
            "noise_scale": None if isinstance(self.likelihood.noise_scale, list) else self.likelihood.noise_scale,
            "augment": augment_label(self.augment, in_model=bool(self.random_layers)),
            "num_weights": self.num_weights,
        }


@random_state_kept()
def plan_settings(request: Request, task: Task, split: Split) -> tuple[list[Setting], list[Notice]]:
    """One split's settings, method by method, and notices of what was changed in the models or is left out."""
    train = split.data["train"]
    labels = [own.label for own in request.methods]
    found: list[tuple[Setting, list[Notice]]] = []
    by_width = [
        {width: made(model, train, width) for width in _widths(model, request, task)} for model in request.models
    ]
    names = [next(iter(own.values())).name for own in by_width]
    for index, (model, models) in enumerate(zip(request.models, by_width, strict=True)):
        name = f"{names[index]}-{index + 1}" if names.count(names[index]) > 1 else names[index]
        own: list[tuple[Setting, list[Notice]]] = []
        for width, likelihoods in _widths(model, request, task).items():
            own += _of_model(name, models[width], replace(request, likelihoods=likelihoods), task, split)
        own.sort(key=lambda pair: _place(pair[0], request))
        found += [(setting, [one.about(model=name) for one in said]) for setting, said in own]
    settings = sorted((setting for setting, _ in found), key=lambda setting: labels.index(setting.label))
    is_estimable = len(train) >= 2 * NUM_FOLDS and train.y.var(axis=0).any()
    lacking = [setting.likelihood.free_parameter for setting in settings if setting.likelihood.is_incomplete]
    if lacking and not is_estimable:
        raise InputError(
            f"Estimating the noise needs at least {2 * NUM_FOLDS} training examples whose targets vary. "
            f"Pass `{lacking[0]}`."
        )
    notices = []
    for one in distinct(one for _, own in found for one in own):
        holders = [label for label in labels if any(setting.label == label and one in own for setting, own in found)]
        notices.append(one if holders == labels else one.about(methods=holders))
    return settings, notices


def _widths(model: Model, request: Request, task: Task) -> dict[int, list[Any]]:
    """The likelihoods by the outputs that they need. A function that makes models is called for each number."""
    first = request.likelihoods[0]
    groups = dict[int, list[Any]]()
    for own in request.likelihoods:
        width = task.num_outputs
        if first and own and not isinstance(model, keras.Model):
            width = width * own.outputs_per_target // first.outputs_per_target
        groups.setdefault(width, []).append(own)
    return groups


def _place(setting: Setting, request: Request) -> tuple[int, ...]:
    """Where its prior and its likelihood stand in the user's lists. An inferred likelihood is in none."""
    lists = (setting.prior, request.priors), (setting.likelihood, request.likelihoods)
    return tuple(next((index for index, own in enumerate(given) if own is chosen), 0) for chosen, given in lists)


def _of_model(
    name: str, given: keras.Model, request: Request, task: Task, split: Split
) -> Iterator[tuple[Setting, list[Notice]]]:
    train = split.data["train"]
    classes = list(split.preprocessing.classes)
    start = request.start
    augmentations = _told_apart([augmentation_of(choice, train, split.preprocessing) for choice in request.augments])
    model, output_shape = built_copy(given, train)
    if train.weights is None:
        keeps_weights = start.warm_start or any(not layer.trainable and layer.weights for layer in all_layers(model))
        restore_mask(model, train.at_hand[:8].x, may_change_outputs=not keeps_weights)
        refuse_counted_padding(model, train)
    targets = counted_targets("train", model, train, outputs_of_first("train", model, train))
    likelihoods = [own or task.likelihood_for(targets, output_shape) for own in request.likelihoods]
    # A posterior's likelihood may be set for the head of its model. Here the copies give what it takes by default.
    likelihoods = [likelihood.for_head(UNBOUNDED) for likelihood in likelihoods]
    notices = []
    if request.likelihoods == [None]:
        if not likelihoods[0].is_classification and final_squash(model) is not None:
            raise InputError(
                f"{name} ends in a softmax or sigmoid, but the targets are not 0s and 1s. Recode the labels, or "
                "pass `likelihood=Gaussian()` for regression."
            )
        over = f" over {output_shape[-1]} classes" if likelihoods[0].positions((1, 2)) == (1,) else ""
        notices.append(notice("likelihood-inferred", likelihood=type(likelihoods[0]).__name__ + over))
    notices += [notice("scaled-twice")] * bool(split.preprocessing.mean and scales_its_inputs(model))
    notices += [notice("order-of-classes", classes=classes)] * bool(start.warm_start and classes)
    notices += [notice("own-steps", steps=steps)] if (steps := overridden_steps(given)) else []
    _check_width(name, output_shape, classes)

    copies: dict[Hashable, tuple[keras.Model, ModelTemplate, list[Notice]]] = {}

    def prepared(
        likelihood: Likelihood, units: Units | None, keeps_dropout: bool
    ) -> tuple[keras.Model, ModelTemplate, list[Notice]]:
        """A copy of the model, shared by all the likelihoods that need the same."""
        logits = likelihood.is_classification
        log_outputs = tuple(likelihood.log_outputs(output_shape[-1] if output_shape else 1))
        key = logits, log_outputs, units, keeps_dropout
        if key not in copies:
            copy, changes = prepare(
                model,
                train,
                logits=logits,
                keep_dropout=keeps_dropout,
                freeze_batchnorm=start.freeze_batchnorm,
                units=units,
                likelihood=likelihood if any(log_outputs) else None,
            )
            copies[key] = copy, ModelTemplate.of(copy, train, start, keeps_dropout), changes
        return copies[key]

    for label, _, method in request.methods:
        random_layers, of_behaviour = _behaviour(model, train, method)
        for prior, likelihood, augmentation in itertools.product(request.priors, likelihoods, augmentations):
            units = _units(likelihood, targets, output_shape) if split.scales_targets else None
            copy, template, changes = prepared(likelihood, units, method.keeps_dropout)
            check_head(copy, likelihood, train.at_hand[:8].x)
            for part, examples in split.data.items():
                check_examples(part, copy, likelihood, examples)
                check_indices(part, copy, examples)
            likelihood.check_moments(output_shape)
            if start.centre_prior:
                prior = prior.centred_on(copy)
            chosen = label, method, name, template, prior, likelihood, augmentation, split.preprocessing
            setting = Setting(*chosen, _num_weights(copy), random_layers, axis=request.axis)
            target = replace(setting, prior=start_of(prior)).target(train, lam=1.0)
            left_out = [*map(as_notice, method.check(copy, target, request.training))]
            left_out += [notice("no-callbacks")] * bool(request.callbacks and not method.takes_callbacks)
            for weight in weight_infos(copy) if request.temperatures else ():  # It refuses tails that don't fade.
                Tempered(target.prior, max(request.temperatures)).for_weight(weight)
            is_checked = method.is_bayesian and not split.rows  # One fold's notices would say nothing new.
            of_prior = prior_notices(copy, prior, likelihood, train) if is_checked else []
            yield setting, [*notices, *of_behaviour, *changes, *left_out, *of_prior]


def _told_apart(augmentations: list[Augmentation | None]) -> list[Augmentation | None]:
    """Number those that would have the same name, such as two functions or two layers of one class."""
    names = [own and own.name for own in augmentations]
    return [
        replace(own, name=f"{own.name}-{index + 1}") if own and names.count(own.name) > 1 else own
        for index, own in enumerate(augmentations)
    ]


def _units(likelihood: Likelihood, targets: Any, output_shape: Shape) -> Units | None:
    if likelihood.is_classification:
        return None
    likelihood.check_targets("train", targets, output_shape)
    return likelihood.output_units(targets.reshape(len(targets), *likelihood.positions((1, *output_shape))[1:] or [1]))


def _behaviour(model: keras.Model, train: Examples, method: Method) -> tuple[tuple[str, ...], list[Notice]]:
    """The layers that will add noise to the training data, and notices of what the model does beside its function."""
    x = train.at_hand[:8].x
    # In MC dropout a draw sets the noise of the Dropout layers, even of those that are called with `training=True`.
    is_dropout_free = method.keeps_dropout and not isinstance(method, MCDropout)
    with contextlib.nullcontext() if is_dropout_free else dropout_suspended(model):
        behaviour.check_repeatable(model, x)
    names = behaviour.random_in_training(model, x)
    if not names:
        return (), []
    if method.is_full_batch:
        return (), [notice("no-training-noise", layers=names)]
    behaviour.refuse_unseeded_noise(model, x)
    return tuple(names), [notice("training-noise", layers=names)]


def _num_weights(model: keras.Model) -> int:
    """Count the network's weights, without the scale that a variational layer holds beside each."""
    scales = {id(gaussian.log_scale) for gaussian in gaussian_weights(model)} if is_variational(model) else set()
    return sum(math.prod(weight.shape) for weight in model.trainable_weights if id(weight) not in scales)


def made(model: Model, train: Examples, num_outputs: int) -> keras.Model:
    """The model itself, or what a function makes for those examples."""
    if not isinstance(model, keras.Model):
        model = model(keras.tree.map_structure(lambda part: part.shape[1:], train.at_hand.x), num_outputs)
    if not isinstance(model, keras.Model):
        raise InputError(f"`model` must be a Keras model, or a function that makes one. It made {model!r}.")
    return model


def _check_width(name: str, output_shape: Shape, classes: Sequence[Any]) -> None:
    if classes and output_shape[-1:] not in [(len(classes),), *([(1,), ()] if len(classes) == 2 else [])]:
        raise InputError(
            f"{name} has outputs of shape {output_shape}, but the data has {len(classes)} classes: "
            f"{list(classes[:12])}. Give it an output for each."
        )
