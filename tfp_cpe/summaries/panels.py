"""The records of a panel: one setting's curves over λ, with its verdict or its best λ."""

import math
from typing import Any

import pydantic

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.axis import Axis
from tfp_cpe.metrics.decision import is_within_margin
from tfp_cpe.summaries.base import Measured, Number, Prose, Record, WithWarnings
from tfp_cpe.summaries.scores import Predictions, StoredCurve


class Described(Record, frozen=True):
    """A setting. Of log-likelihoods that another framework made, only the first two fields are known.

    Attributes:
        prior: As it is written in Python.
        prior_title: The same in words.
    """

    method: str = ""
    model: str
    prior: str | None = None
    prior_title: str | None = None
    prior_scale: Number = math.nan
    likelihood: str | None = None
    gamma: float | None = None
    noise_scale: float | None = None
    augment: str = "none"
    num_weights: int | None = None

    def columns(self) -> Json:
        """Return the setting's columns of the results table."""
        return self.model_dump(include=Described.model_fields.keys() - {"prior_title"})


class Point(Record, frozen=True):
    """What was measured at one λ, pooled over the seeds. `docs/formats.md` explains each measure.

    Attributes:
        converged: None where that is unknown.
        is_branch: Whether it is a short branch of another fit, which served only to choose λ.
        steps, history: The first seed's, and its training loss over equal stretches of them.
    """

    lam: float
    temperature: float | None = None
    converged: bool | None = None
    is_branch: bool = False
    kl: Number = math.nan
    gibbs_train: Measured | None = None
    gibbs_test: Measured | None = None
    bayes_test: Measured | None = None
    bayes_validation: Measured | None = None
    accuracy: Measured | None = None
    ece: Measured | None = None
    loss_covariance: Measured | None = None
    ece_equal_mass: Measured | None = None
    brier: Measured | None = None
    rmse: Measured | None = None
    coverage: Measured | None = None
    free_energy: Measured | None = None
    d_gibbs_train: Measured | None = None
    d_gibbs_test: Measured | None = None
    d_bayes_test: Measured | None = None
    cov_d_gibbs_train: Measured | None = None
    cov_d_gibbs_test: Measured | None = None
    cov_d_bayes_test: Measured | None = None
    steps: int = 0
    history: list[Number] = []
    calibration: StoredCurve | None = None

    def measure(self, name: str) -> Measured | None:
        """Return the measure that has this name in the results table."""
        return getattr(self, name)


class TensorTemperatures(Record, frozen=True):
    """The temperatures that a chain measured in one tensor of weights."""

    name: str
    size: int
    kinetic: Measured | None
    configurational: Measured | None


class Chain(Record, frozen=True, extra="allow"):
    """A sampled fit. Its further fields are the sampler's own `figures`."""

    lam: float
    temperature: float | None = None
    seed: int
    tensors: list[TensorTemperatures] = []

    @property
    def figures(self) -> dict[str, Any]:
        return self.model_extra or {}


class ClassResults(Record, frozen=True):
    """The test results of one class, with an entry for each λ."""

    label: int = pydantic.Field(validation_alias="class", serialization_alias="class")
    count: int
    recall: list[Measured | None]
    bayes_test: list[Measured | None]
    slope_at_one: Measured | None


class Outliers(Record, frozen=True):
    """The rows that rule the loss on one part of the data, and their share of its spread."""

    part: str
    rows: list[Any]
    targets: list[Any]
    share: Number


class Stationarity(Record, frozen=True):
    """A ratio between the fits at two values of λ, which is near 1 if both minimise F."""

    lams: tuple[float, float]
    ratio: Number


class Curves(Described, WithWarnings, frozen=True):
    """A setting's measurements, and the reasons to distrust them.

    Attributes:
        swept: The column of the axis that the slopes are taken along.
        test_gain: How much lower the test loss is at the best λ than at 1.
    """

    is_bayesian: bool = True
    is_approximation: bool = False
    swept: str = "lam"
    best_lam: float | None = None
    test_gain: Measured | None = None
    predictions: Predictions | None = None
    outliers: list[Outliers] = []
    stationarity: list[Stationarity] = []
    chains: list[Chain] = []
    by_class: list[ClassResults] = []
    curves: list[Point]
    explanation: Prose = ""

    @property
    def axis(self) -> Axis:
        return Axis.named(self.swept)


class JudgedCurves(Curves, frozen=True):
    """A panel of a sweep, with its verdict and its diagnosis.

    Attributes:
        reason: Why the verdict is inconclusive, if it is.
        gap: How far Ĝ at λ = 1 is above `point_loss`, the training loss of a point fit.
    """

    verdict: str
    reason: str | None = None
    slope_at_one: Measured | None = None
    effect: Measured | None = None
    is_negligible: bool = False
    slopes_disagree: bool = False
    is_finite_run: bool = False
    slopes_by_chain: list[Number] = []
    point_loss: Number = math.nan
    gap: Measured | None = None
    diagnosis: Prose | None = None

    @property
    def is_sound(self) -> bool:
        """Whether its slope can be trusted, though it may be too noisy for a verdict."""
        return self.reason in (None, "too noisy")

    @property
    def has_negligible_sign(self) -> bool:
        """Whether it is cold or warm, but with a slope too small to matter."""
        slope = self.slope_at_one
        return self.verdict in ("cold", "warm") and slope is not None and is_within_margin(slope.low, slope.high)


class TunedCurves(Curves, frozen=True):
    """The panel of a search for the best λ.

    Attributes:
        optimum: `clear`, `flat` or `at a bound`, or None if every fit diverged.
        interval: Where the best λ lies, at 95%.
        gain: How much lower the validation loss is there than at λ = 1.
    """

    optimum: str | None = None
    interval: tuple[float, float] | None = None
    gain: Measured | None = None
