"""`Method`, and the values that a command and an inference method hand each other."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import keras

from tfp_cpe.aliases import Data, Json, Tensor
from tfp_cpe.checks import InputError, known_name, positive_number
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.gathering import as_examples
from tfp_cpe.inputs.stream import Stream
from tfp_cpe.layers.weight import refuse_variational
from tfp_cpe.likelihoods.base import Likelihood, as_likelihood
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.networks.probing import check_examples, check_model, likelihood_for
from tfp_cpe.notices import Notice, notice
from tfp_cpe.posteriors.base import Posterior
from tfp_cpe.posteriors.mixing import Temperatures
from tfp_cpe.priors import Prior
from tfp_cpe.priors.learned import Scales
from tfp_cpe.priors.tempered import Tempered
from tfp_cpe.priors.term import as_prior, prior_terms
from tfp_cpe.training.deadline import Deadline
from tfp_cpe.training.tempering import penalty_weight

DIVERGED = notice("diverged")
_PARTS_FOR_HOLDING_OUT = 5


@dataclass(frozen=True)
class Training:
    """The user's choices for training, which a `Method` is given. None leaves a choice to the method.

    Attributes:
        epochs: How many passes over the data to train for.
        batch_size: The examples in each step.
        optimizer: The class and config of a Keras optimizer, so that each fit builds its own.
        learning_rate: A number, or a Keras schedule.
        min_steps: For a method that chooses its own length: that of another fit, which this one must match.
        callbacks: The user's own Keras callbacks, in copies that belong to this fit.
        is_auxiliary: Whether the fit only serves to learn a parameter for others, so that a rougher one will do.
        stage: For a method that `can_branch`: a short `trunk` whose fit has its `learned_weights`, a short `branch`
            from such weights, or the `whole` fit.
    """

    epochs: int | None = None
    batch_size: int | None = None
    optimizer: tuple[Any, Json] | None = None
    learning_rate: float | keras.optimizers.schedules.LearningRateSchedule | None = None
    min_steps: int = 0
    callbacks: Sequence[keras.callbacks.Callback] = ()
    is_auxiliary: bool = False
    stage: Literal["whole", "trunk", "branch"] = "whole"

    def build_optimizer(self) -> keras.optimizers.Optimizer | None:
        """Return a new optimizer like the user's, or None if they chose none."""
        if self.optimizer is None:
            return None
        optimizer_class, config = self.optimizer
        return optimizer_class.from_config({**config, "learning_rate": self.learning_rate})

    def refuse_sampler(self) -> None:
        """Refuse `SGLD` as the optimizer of a method that seeks a minimum."""
        if self.optimizer is None:
            return
        optimizer_class, config = self.optimizer
        if "num_data" in config:
            raise InputError(f"{optimizer_class.__name__} is a sampler. Use it with the method 'sgld'.")


@dataclass(frozen=True)
class Target:
    """The tempered posterior to find: p(θ|D) ∝ p(D|θ)^λ · p(θ)^(1/T).

    Attributes:
        train: The training examples, with `x`, `y`, any `weights`, and rows that can be indexed. Under augmentation,
            one augmented copy of each.
        given_prior, likelihood, lam: p(θ), p(D|θ) and λ. A method reads `prior`, which has the power 1/T in it.
        augmented: The original examples, and the function of a batch, a key and a count that augments them.
        temperature: T. It is 1, except in a sweep of the temperature, where λ is 1/T too.
    """

    train: Examples
    given_prior: Prior
    likelihood: Likelihood
    lam: float
    augmented: tuple[Examples, Callable[..., Tensor]] | None = None
    temperature: float = 1.0

    @functools.cached_property
    def prior(self) -> Prior:
        """The density ∝ p(θ)^(1/T), around the centre of the given prior."""
        if self.temperature == 1:
            return self.given_prior
        return Tempered(self.given_prior, self.temperature).centred_like(self.given_prior)

    @property
    def penalty_weight(self) -> float:
        """1/(λN), the factor of −ln p(θ) in a loss that averages the negative log-likelihood over examples."""
        return penalty_weight(self.lam, len(self.train))

    def add_prior(self, model: keras.Model) -> None:
        """Add −ln p(θ)/(λN) to the loss of a plain `model`. Compiled with `likelihood`, it then descends to a mode."""
        terms = prior_terms(self.prior, model, factor=self.penalty_weight)
        for variable, term in zip(model.trainable_weights, terms, strict=True):
            variable.regularizer = term

    def with_rows_held_out(self, seed: int) -> tuple[Self, Examples]:
        """Return this target on four fifths of its examples, and the other fifth, which `seed` picks.

        Of a stream, both are taken from the sample that is in memory.
        """
        originals, augment = self.augmented or (self.train.at_hand, None)
        held_out = originals.folds(_PARTS_FOR_HOLDING_OUT, seed)[0]
        rest = originals.rows_outside(held_out)
        train = replace(self.train.at_hand[rest], has_training_noise=self.train.has_training_noise)
        augmented = None if augment is None else (originals[rest], augment)
        return replace(self, train=train, augmented=augmented), originals[held_out]

    def require_whole_data(self, method: str) -> None:
        """Refuse streamed or augmented data, on behalf of the `method` of that name."""
        if isinstance(self.train, Stream):
            raise InputError(f"The method {method!r} needs all its data in memory. Pass arrays, or use 'mfvi'.")
        if self.augmented is not None:
            raise InputError(f"The method {method!r} takes no batches, so it can't augment them. Leave `augment` out.")

    @classmethod
    def checked(cls, model: keras.Model, train: Data, prior: Prior | None, likelihood: Likelihood, lam: float) -> Self:
        """Return the target of a user's `train`, `prior`, `likelihood` and `lam`, if they suit `model`."""
        if not isinstance(model, keras.Model):
            raise InputError(f"`model` must be a Keras model. Received: {model!r}.")
        examples = as_examples("train", train, model)
        likelihood = as_likelihood(likelihood)
        check_examples("train", model, likelihood, examples)
        likelihood = likelihood_for(model, likelihood, examples.at_hand[:8].x)
        check_model(model, likelihood, examples)
        return cls(examples, as_prior(prior).for_model(model), likelihood, positive_number("lam", lam))


@dataclass(frozen=True)
class Run:
    """What a `Method` is told about one fit.

    Attributes:
        seed: Fixes batch order and noise. Fits at different λ share it, so that their differences are paired.
        num_draws: How many draws the posterior must offer.
        report: Takes the share of the work that is done.
        scratch: A folder that lasts until the posterior has been measured and saved. A sweep always has one.
        validation: For a method that `needs_validation`.
        checkpoints: A folder that outlasts a crash, if there is one.
        other_start: Given a number from 1 on, returns other fresh weights for the model, as `get_weights` would.
        members: The finished fits of the method's `member_methods`.
        may_add_draws: Whether `num_draws` is only the least number, since the user gave none.
        deadline: When `tfp_cpe.fit` needs the training to have ended. A method may ignore it.
    """

    seed: int
    num_draws: int
    report: Callable[[float], None]
    scratch: Path | None
    validation: Examples | None = None
    checkpoints: Path | None = None
    other_start: Callable[[int], list[Any]] | None = None
    members: Sequence["Fit"] = ()
    may_add_draws: bool = False
    deadline: Deadline = field(default_factory=Deadline)

    def checkpoint(self, stage: str) -> Path | None:
        """Return the folder in which the training run called `stage` may save itself, or None."""
        if self.checkpoints is None:
            return None
        return self.checkpoints / stage


@dataclass(frozen=True)
class Fit:
    """What a `Method` returns.

    Attributes:
        posterior: None if the fit diverged.
        kl, num_weights: KL(posterior ‖ prior) in nats, and how many weights it covers, if the method knows it.
        steps: How many training steps it took.
        trouble: Why the fit has not converged and what to try, as a sentence or a `Notice`. None if it has converged.
        figures: The method's own columns of the results table.
        history: The training loss, over equal stretches of those steps.
        temperatures: Each tensor's temperatures, for a chain that measures them.
        is_near_prior: Whether nothing shows that the posterior has left the prior. By default that follows from `kl`.
        prior_scales: What it has learned, if its prior was a `Learned` whose scales were still open.
        learned_weights: Its trainable weights, if other fits are to go on from them. See `Method.starting_from`.
    """

    posterior: Posterior | None
    kl: float = math.nan
    num_weights: int = 0
    steps: int = 0
    trouble: Notice | str | None = None
    figures: dict[str, float] = field(default_factory=dict)
    history: Sequence[float] = ()
    temperatures: Mapping[str, Temperatures] = field(default_factory=dict)
    is_near_prior: bool | None = None
    prior_scales: Scales = field(default_factory=dict)
    learned_weights: Sequence[Array] = ()


class Method(ABC):
    """A way to find a tempered posterior. `sweep`, `tune` and `compare` take an instance wherever they take a name.

    A subclass needs only `fit`. As a frozen dataclass, its fields are its options, and tell its runs apart.

    >>> import tfp_cpe as cpe
    >>> class Mode(Method):
    ...     is_bayesian = False
    ...     def fit(self, model, target, training, run):
    ...         target.add_prior(model)
    ...         model.compile("adam", target.likelihood)
    ...         model.fit(target.train.x, target.train.y, epochs=training.epochs or 100, verbose=0)
    ...         return cpe.Fit(cpe.Samples.from_weights(model, target.likelihood, [model.get_weights()]))
    >>> Mode().label
    'Mode'

    Attributes:
        revision: Rises with each release in which the same arguments can give another fit. Every fit records it.
        is_bayesian: Whether it aims at the tempered posterior. If not, λ only weakens its weight decay, and a verdict
            says nothing of a cold posterior effect.
        closed_form: Whether it needs neither training nor draws.
        is_full_batch: Whether each step calls the model as in inference, on all the data.
        is_chain: Whether its draws come from Markov chains. Those of a fit that has not converged are then reported
            as the result of a finite run.
        keeps_dropout: Whether the model's Dropout stays on in training.
        checks_draws: Whether to call `check_draws`, which costs a pass over the training data for each draw.
        learns_prior: Whether `fit` can learn the scales of a `Learned` prior. Otherwise it gets them from MFVI.
        learns_noise: Whether `fit` chooses a likelihood's free parameter by itself, so that none is learned for it.
        takes_callbacks: Whether `fit` calls `training.callbacks`.
    """

    revision: ClassVar[int] = 1
    is_bayesian: ClassVar[bool] = True
    closed_form: ClassVar[bool] = False
    is_full_batch: ClassVar[bool] = False
    is_chain: ClassVar[bool] = False
    keeps_dropout: ClassVar[bool] = False
    checks_draws: ClassVar[bool] = False
    learns_prior: ClassVar[bool] = False
    learns_noise: ClassVar[bool] = False
    takes_callbacks: ClassVar[bool] = False

    @abstractmethod
    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        """Find the posterior.

        Args:
            model: A built model whose weights are fresh, and which is the method's to change.
            target: The data, the prior, the likelihood and λ.
            training: The user's choices of length, batches and optimizer.
            run: The seed, the number of draws to offer, and where to report progress.
        """

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        """Raise `InputError` for a `model`, `target` or `training` that the method can't take, before any fit.

        Returns:
            Notices of what it will leave out.
        """
        refuse_variational(model.weights)
        return []

    def check_draws(self, fit: Fit, target: Target, train: Array, test: Array) -> Fit:
        """Return a `fit` of `target` with any trouble that its log-likelihoods on `train` and `test` data show."""
        return fit

    def check_fits(self, figures: Sequence[Mapping[str, float]]) -> list[Notice]:
        """Return reasons not to compare fits of one seed at different λ, given the `figures` of each."""
        return []

    def starting_from(self, weights: Sequence[Array]) -> "Method":
        """Return the method for the fits that go on from some `weights`: those of a learned prior, or of a trunk."""
        return self

    def can_branch(self, prior: Prior, num_weights: int, training: Training) -> bool:
        """Return whether branches of one trunk can rank λ, given `prior`, `num_weights` and `training`."""
        return False

    def with_care(self) -> "Method | None":
        """Return a slower method that is less likely to go wrong, if there is one."""
        return None

    @property
    def options(self) -> tuple[str, ...]:
        """The names of the fields that a user may set."""
        if not is_dataclass(self):
            return ()
        return tuple(option.name for option in fields(self))

    @property
    def label(self) -> str:
        """What the results call an instance that was passed as such: its class, and its options."""
        listed = ",".join(f"{name}={value}" for name, value in vars(self).items() if not name.startswith("_"))
        return f"{type(self).__name__}:{listed}".removesuffix(":")

    @property
    def is_approximation(self) -> bool:
        """Whether its posterior differs from the tempered one however long it runs, so that a verdict is about it."""
        return self.is_bayesian and not (self.closed_form or self.is_chain)

    @property
    def needs_validation(self) -> bool:
        """Whether `fit` uses `run.validation`."""
        return False

    @property
    def member_methods(self) -> Sequence["Method"]:
        """Methods that are fitted first, as ordinary fits with a seed each. `fit` then finds them in `run.members`."""
        return ()

    @property
    def training_key(self) -> Hashable:
        """Methods whose keys are equal, and not None, are fitted by one call of `fit_together`."""
        return None

    def fit_together(
        self, methods: Sequence[Any], model: keras.Model, target: Target, training: Training, run: Run
    ) -> Iterator[Fit]:
        """Yield the fit of each of the `methods`, given the `model`, `target`, `training` and `run` of `fit`."""
        yield self.fit(model, target, training, run)

    def with_options(self: Any, name: str, options: Mapping[str, Any]) -> "Method":
        """Return this method with other `options`. Errors call it `name`."""
        if not options:
            return self
        if not self.options:
            raise InputError(f"The method {name!r} has no options. Give its name alone.")
        for option in options:
            known_name(f"option of {name}", option, self.options)
        return replace(self, **options)
