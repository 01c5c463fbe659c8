"""What a sweep needs from an inference method."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import keras

from tfp_cpe.checks import InputError, known_name, positive_number
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.gathering import as_examples
from tfp_cpe.core.likelihoods import Likelihood, as_likelihood
from tfp_cpe.core.posterior import Posterior
from tfp_cpe.core.priors import Prior, as_prior
from tfp_cpe.core.probing import check_examples, check_model, outputs_of_first
from tfp_cpe.core.stream import Stream

DIVERGED = "Training diverged. Lower `learning_rate`, or standardise the data."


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

    def refuse_sampler(self) -> None:
        if self.optimizer is not None and "num_data" in self.optimizer[1]:
            raise InputError(f"{self.optimizer[0].__name__} is a sampler. Use it with the method 'sgld'.")


@dataclass(frozen=True)
class Target:
    """The tempered posterior to find: p(θ|D) ∝ p(D|θ)^λ · p(θ).

    Attributes:
        train: What ℓ is measured on. Under augmentation, one augmented copy of each example.
        augmented: Then the originals, and the function of a batch, a key and a count that training applies to them.
        is_centred: Whether the prior is centred on the weights that the fit starts from.
    """

    train: Examples
    prior: Prior
    likelihood: Likelihood
    lam: float
    augmented: tuple[Examples, Callable[..., Any]] | None = None
    is_centred: bool = False

    def require_whole_data(self, method: str) -> None:
        if isinstance(self.train, Stream):
            raise InputError(f"The method {method!r} needs all its data in memory. Pass arrays, or use 'mfvi'.")
        if self.augmented is not None:
            raise InputError(f"The method {method!r} takes no batches, so it can't augment them. Leave `augment` out.")

    @classmethod
    def checked(cls, model: keras.Model, train: Any, prior: Any, likelihood: Any, lam: Any) -> Self:
        """From a user's arguments, if they fit each other and the model."""
        if not isinstance(model, keras.Model):
            raise InputError(f"`model` must be a Keras model. Received: {model!r}.")
        examples, likelihood = as_examples("train", train, model), as_likelihood(likelihood)
        check_examples("train", model, likelihood, examples)
        likelihood.distribution(likelihood.parameters(outputs_of_first("train", model, examples)))  # It may be unset.
        for notice in check_model(model, likelihood, examples):
            warnings.warn(notice, stacklevel=3)
        return cls(examples, as_prior(prior), likelihood, positive_number("lam", lam))


@dataclass(frozen=True)
class Run:
    """What a sweep tells a method about one fit.

    Attributes:
        seed: Fixes batch order and noise. Fits at different λ share it, so that their differences are paired.
        num_draws: How many draws the posterior must offer.
        report: Takes the share of the work that is done.
        scratch: A folder that lasts until the posterior has been measured and saved.
        validation: For a method that `needs_validation`.
        checkpoints: A folder that outlasts a crash, if there is one.
    """

    seed: int
    num_draws: int
    report: Callable[[float], None]
    scratch: Path
    validation: Examples | None = None
    checkpoints: Path | None = None

    def checkpoint(self, stage: str) -> Path | None:
        """Where one of the fit's training runs saves itself."""
        return self.checkpoints and self.checkpoints / stage


@dataclass(frozen=True)
class Fit:
    """A method's result.

    Attributes:
        posterior: None if the fit diverged.
        kl: KL(posterior ‖ prior) in nats, over `num_weights` weights, if the method knows it.
        steps: How many training steps it took.
        trouble: Why the fit has not converged, and what to try. None if it has.
        figures: The method's own columns of the results table.
        history: The training loss, over equal stretches of those steps.
    """

    posterior: Posterior | None
    kl: float = math.nan
    num_weights: int = 0
    steps: int = 0
    trouble: str | None = None
    figures: dict[str, float] = field(default_factory=dict)
    history: Sequence[float] = ()


class Method(ABC):
    """A way to find a tempered posterior.

    Attributes:
        revision: Rises with each release in which the same arguments can give another fit. Every fit records it.
        is_full_batch: Whether it calls the model as in inference, on all the data, so that no layer augments.
        closed_form: Whether it needs neither training nor draws.
        is_bayesian: Whether it aims at that posterior at all. If not, λ only weakens its weight decay.
        keeps_dropout: Whether the model's Dropout stays on in training.
    """

    revision: ClassVar[int] = 1
    is_full_batch: ClassVar[bool] = False
    closed_form: ClassVar[bool] = False
    is_bayesian: ClassVar[bool] = True
    keeps_dropout: ClassVar[bool] = False

    @property
    def options(self) -> tuple[str, ...]:
        """The fields of a dataclass that a user may set."""
        return ()

    @property
    def needs_validation(self) -> bool:
        return False

    def with_options(self: Any, name: str, options: Mapping[str, Any]) -> "Method":
        if options and not self.options:
            raise InputError(f"The method {name!r} has no options. Give its name alone.")
        for option in options:
            known_name(f"option of {name}", option, self.options)
        return replace(self, **options) if options else self

    @abstractmethod
    def check(self, model: keras.Model, target: Target, training: Training) -> list[str]:
        """Refuse what the method can't do, and return notices of what it will leave out."""

    @abstractmethod
    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        """Fit a model whose weights are fresh, and which is the method's to change."""
