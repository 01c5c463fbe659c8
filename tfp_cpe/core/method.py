"""What a sweep needs from an inference method."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import keras

from tfp_cpe.core.examples import Examples
from tfp_cpe.core.likelihoods import Likelihood
from tfp_cpe.core.posterior import Posterior
from tfp_cpe.core.priors import Prior


@dataclass(frozen=True)
class Training:
    """The user's choices for training. None leaves a choice to the method.

    Attributes:
        optimizer: The class and config of a Keras optimizer, so that each fit builds its own.
        learning_rate: A number, or a Keras schedule.
        min_steps: For a method that chooses its own length: that of another fit, which this one must match.
    """

    epochs: int | None = None
    batch_size: int | None = None
    optimizer: tuple[Any, dict[str, Any]] | None = None
    learning_rate: Any = None
    min_steps: int = 0

    def build_optimizer(self) -> keras.optimizers.Optimizer | None:
        """A new optimizer like the user's, if they chose one."""
        if self.optimizer is None:
            return None
        optimizer_class, config = self.optimizer
        return optimizer_class.from_config({**config, "learning_rate": self.learning_rate})


@dataclass(frozen=True)
class Target:
    """The tempered posterior to find: p(θ|D) ∝ p(D|θ)^λ · p(θ)."""

    train: Examples
    prior: Prior
    likelihood: Likelihood
    lam: float


@dataclass(frozen=True)
class Run:
    """What a sweep tells a method about one fit.

    Attributes:
        seed: Fixes batch order and noise. Fits at different λ share it, so that their differences are paired.
        num_draws: How many draws the posterior must offer.
        report: Takes the share of the work that is done.
        scratch: A folder that lasts until the posterior has been measured and saved.
    """

    seed: int
    num_draws: int
    report: Callable[[float], None]
    scratch: Path


@dataclass(frozen=True)
class Fit:
    """A method's result.

    Attributes:
        posterior: None if the fit diverged.
        kl: KL(posterior ‖ prior) in nats, over `num_weights` weights, if the method knows it.
        steps: How many training steps it took.
        trouble: Why the fit has not converged, and what to try. None if it has.
        figures: The method's own columns of the results table.
    """

    posterior: Posterior | None
    kl: float = math.nan
    num_weights: int = 0
    steps: int = 0
    trouble: str | None = None
    figures: dict[str, float] = field(default_factory=dict)


class Method(ABC):
    """A way to find a tempered posterior.

    Attributes:
        closed_form: Whether it needs neither training nor draws.
    """

    closed_form: ClassVar[bool] = False

    @abstractmethod
    def check(self, model: keras.Model, prior: Prior, likelihood: Likelihood, training: Training) -> list[str]:
        """Refuse what the method can't do, and return notices of what it will leave out."""

    @abstractmethod
    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        """Fit a model whose weights are fresh, and which is the method's to change."""
