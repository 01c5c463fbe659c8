"""`ModelOnData`: one model on one split of the data, and the copies of it that its fits start from."""

import contextlib
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import keras

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.preprocessing import are_scaled
from tfp_cpe.layers.weight import gaussian_weights, is_variational
from tfp_cpe.likelihoods.base import Likelihood, Units
from tfp_cpe.methods.dropout.method import MCDropout
from tfp_cpe.models.hub import takes_pixels
from tfp_cpe.networks import behaviour
from tfp_cpe.networks.copying import overridden_steps
from tfp_cpe.networks.lost_masks import refuse_counted_padding, restore_mask
from tfp_cpe.networks.penalties import dropout_suspended
from tfp_cpe.networks.probing import check_examples, check_head, check_indices, counted_targets, outputs_of_first
from tfp_cpe.networks.trained import has_fresh_head
from tfp_cpe.notices import Notice, notice
from tfp_cpe.study.planning.dataset import Split
from tfp_cpe.study.planning.model_template import ModelTemplate, Start
from tfp_cpe.study.planning.preparation import built_copy, prepare, scales_its_inputs
from tfp_cpe.training.method import Method


@dataclass(frozen=True)
class PreparedCopy:
    """A copy on which the prior is the only penalty, its template, and notices of what was changed in it."""

    model: keras.Model
    template: ModelTemplate
    notices: list[Notice]

    @property
    def num_weights(self) -> int:
        """The network's weights, without the scale that a variational layer holds beside each."""
        gaussians = gaussian_weights(self.model) if is_variational(self.model) else []
        scales = {id(gaussian.log_scale) for gaussian in gaussians}
        return sum(math.prod(weight.shape) for weight in self.model.trainable_weights if id(weight) not in scales)


class ModelOnData:
    """Checks a model against the data. Copying and checking take seconds, so all its variants share them.

    Attributes:
        given: The user's model, which stays as it is.
        built: A copy of it that is built for the data, whose outputs for one example have the `output_shape`.
        targets: Those of the training data that count in the loss.
    """

    def __init__(self, given: keras.Model, split: Split, start: Start) -> None:
        self.given = given
        self._split = split
        self._start = start
        train = split.train
        self._x = train.at_hand[:8].x
        self.built, self.output_shape = built_copy(given, train)
        if train.weights is None:
            has_frozen_weights = any(not layer.trainable and layer.weights for layer in all_layers(self.built))
            restore_mask(self.built, self._x, may_change_outputs=not (start.warm_start or has_frozen_weights))
            refuse_counted_padding(self.built, train)
        self.targets = counted_targets("train", self.built, train, outputs_of_first("train", self.built, train))
        self._copies: dict[Hashable, PreparedCopy] = {}
        self._random_layers: dict[bool, list[str]] = {}

    def check(self, name: str) -> list[Notice]:
        """Refuse a model whose outputs don't suit the classes, and return notices that hold whatever the variant."""
        classes = list(self._split.preprocessing.classes)
        _check_width(name, self.output_shape, classes)
        if takes_pixels(self.given) and are_scaled(self._x):
            raise InputError(
                f"{name} takes pixels from 0 to 255 and normalises them itself, but these images are scaled already. "
                "Pass pixels, as `tfp_cpe.data.load(..., scale=False)` gives, and leave out `standardise`."
            )
        notices = []
        if self._split.preprocessing.mean and scales_its_inputs(self.built):
            notices.append(notice("scaled-twice"))
        if self._start.warm_start and classes and not has_fresh_head(self.built):
            notices.append(notice("order-of-classes", classes=classes))
        steps = overridden_steps(self.given)
        if steps:
            notices.append(notice("own-steps", steps=steps))
        return notices

    def training_noise(self, method: Method) -> tuple[bool, list[Notice]]:
        """Return whether the model's layers will add noise to the training data under `method`, and notices of that."""
        # In MC dropout a draw sets the noise of the Dropout layers, even of those that are called with `training=True`.
        is_dropout_free = method.keeps_dropout and not isinstance(method, MCDropout)
        if is_dropout_free not in self._random_layers:
            with contextlib.nullcontext() if is_dropout_free else dropout_suspended(self.built):
                behaviour.check_repeatable(self.built, self._x)
            self._random_layers[is_dropout_free] = behaviour.random_in_training(self.built, self._x)
        names = self._random_layers[is_dropout_free]
        if not names:
            return False, []
        if method.is_full_batch:
            return False, [notice("no-training-noise", layers=names)]
        behaviour.refuse_unseeded_noise(self.built, self._x)
        return True, [notice("training-noise", layers=names)]

    def copy_for(self, likelihood: Likelihood, *, keeps_dropout: bool) -> PreparedCopy:
        """Return the copy whose outputs `likelihood` takes, after checking both against every part of the data."""
        units = self._units(likelihood)
        log_outputs = tuple(likelihood.log_outputs(self.output_shape[-1] if self.output_shape else 1))
        key = (likelihood.is_classification, log_outputs, units, keeps_dropout)
        train = self._split.train
        if key not in self._copies:
            model, notices = prepare(
                self.built,
                train,
                logits=likelihood.is_classification,
                keep_dropout=keeps_dropout,
                freeze_batchnorm=self._start.freeze_batchnorm,
                units=units,
                likelihood=likelihood if any(log_outputs) else None,
            )
            self._copies[key] = PreparedCopy(model, ModelTemplate.of(model, train, self._start, keeps_dropout), notices)
        copy = self._copies[key]
        check_head(copy.model, likelihood, self._x)
        for name, examples in self._split.parts.by_name().items():
            check_examples(name, copy.model, likelihood, examples)
            check_indices(name, copy.model, examples)
        likelihood.check_moments(self.output_shape)
        return copy

    def _units(self, likelihood: Likelihood) -> Units | None:
        """How the last layer is to restore the targets' units, if the network predicts them standardised."""
        if likelihood.is_classification or not self._split.scales_targets:
            return None
        likelihood.check_targets("train", self.targets, self.output_shape)
        positions = likelihood.positions((1, *self.output_shape))[1:] or (1,)
        return likelihood.output_units(self.targets.reshape(len(self.targets), *positions))


def _check_width(name: str, output_shape: tuple[int, ...], classes: Sequence[Any]) -> None:
    if not classes:
        return
    has_one_logit = len(classes) == 2 and output_shape[-1:] in ((1,), ())
    if output_shape[-1:] != (len(classes),) and not has_one_logit:
        raise InputError(
            f"{name} has outputs of shape {output_shape}, but the data has {len(classes)} classes: "
            f"{list(classes[:12])}. Give it an output for each."
        )
