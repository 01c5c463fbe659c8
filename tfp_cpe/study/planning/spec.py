"""`FitSpec`: all that defines one fit."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import keras

from tfp_cpe.data.augmentation import Augmentation
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.metrics.axis import LAMBDA, Axis
from tfp_cpe.networks.layer_state import is_users
from tfp_cpe.priors import Prior
from tfp_cpe.priors.learned import start_of
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.planning.callbacks import Callbacks
from tfp_cpe.study.planning.model_template import ModelTemplate
from tfp_cpe.study.planning.parts import Parts
from tfp_cpe.training.method import Method, Target, Training

# Where a likelihood's free parameter came from. A doubtful estimate is `unreliable`.
ParameterSource = Literal["given", "estimated", "unreliable"]


@dataclass(frozen=True)
class Member:
    """A finished member of an ensemble, with its posterior's file. That is read only when it is sent to a worker."""

    result: FitResult
    file: Path | bytes

    def content(self) -> bytes:
        return self.file if isinstance(self.file, bytes) else self.file.read_bytes()

    def __reduce__(self) -> tuple[Any, ...]:
        return Member, (self.result, self.content())


@dataclass(frozen=True, kw_only=True)
class FitSpec:
    """Everything that a worker needs for one fit. Related fits are made from it by `dataclasses.replace`.

    Attributes:
        key: Names the fit in its folder.
        title: Names it in the progress report.
        template, num_weights: The model.
        has_training_noise: Whether the model's own layers augment or add noise in training.
        parts: The training data, and those parts to measure on.
        preprocessing: What turned the user's data into those, which the posterior will do too.
        axis: Says whether λ is the prior's power too.
        max_seconds: The time after which its training is cut short, as far as the method allows.
        num_draws: None stands for as many as the losses need.
        measures: The `losses` and scores, the `profile` of the likelihood's free parameter on `test`, or `nothing`.
        measures_slopes: Whether to measure the loss on training data and the slopes, which need that.
        is_comparison: Whether to measure the scores by draws and the uncertainties.
        measures_columns: Whether to measure how much each column of a table matters.
        saves_posterior: Whether the run folder gets it.
        shared_run: Specs in which this is equal and not None differ only in methods that can share one training run.
        members: For an ensemble, once those are fitted.
    """

    key: str = "fit"
    title: str = "a fit"

    template: ModelTemplate
    num_weights: int
    has_training_noise: bool = False
    prior: Prior
    likelihood: Likelihood
    parameter_source: ParameterSource = "given"
    method: Method
    lam: float = 1.0
    axis: Axis = LAMBDA
    seed: int = 0

    parts: Parts[Examples]
    preprocessing: Preprocessing
    augmentation: Augmentation | None = None
    training: Training
    callbacks: Callbacks = ()
    max_seconds: float = math.inf

    num_draws: int | None = None
    measures: Literal["losses", "profile", "nothing"] = "losses"
    measures_slopes: bool = True
    is_comparison: bool = False
    measures_columns: bool = False
    saves_posterior: bool = False
    shared_run: Hashable = None
    members: Sequence[Member] = ()

    def target(self) -> Target:
        """Return the density that the method is to approximate."""
        train = replace(self.parts.train, has_training_noise=self.has_training_noise)
        target = Target(train, self.prior, self.likelihood, self.lam, temperature=self.axis.temperature(self.lam) or 1)
        if self.augmentation is None:
            return target
        return replace(target, train=self.augmentation.once(train), augmented=(train, self.augmentation))

    def auxiliary(self, key: str, title: str, parts: Parts[Examples]) -> Self:
        """Return a spec like this one for a fit that only serves the others."""
        return replace(
            self,
            key=key,
            title=title,
            parts=parts,
            saves_posterior=False,
            measures_slopes=True,
            is_comparison=False,
            measures_columns=False,
            shared_run=None,
        )

    def for_learning(self) -> Self:
        """Return the spec that learns a noise scale or a prior for the other fits.

        Of an ensemble it takes one member. A method that can't learn a `Learned` prior gets that prior's start.
        """
        method = next(iter(self.method.member_methods), self.method)
        return replace(self, method=method, prior=self.prior if method.learns_prior else start_of(self.prior))

    @property
    def parts_for_training(self) -> Parts[Examples]:
        """Those that a method may look at."""
        return Parts(self.parts.train, validation=self.parts.validation)

    @property
    def file(self) -> str:
        """Where in the run folder its posterior goes, if it is saved."""
        return f"posteriors/{self.key}.posterior"

    @property
    def custom_objects(self) -> dict[str, Any]:
        """The user's own classes and functions, which loading its posterior needs."""
        classes = [type(part) for part in (self.prior, self.likelihood) if is_users(part)]
        return self.template.custom_objects | {keras.saving.get_registered_name(kind): kind for kind in classes}
