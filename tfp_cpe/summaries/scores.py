"""The records of how well a posterior predicts held-out data."""

import math
from typing import Self

import numpy as np

from tfp_cpe.metrics.curve import Curve
from tfp_cpe.summaries.base import Measured, Number, Record

COVERAGE_LEVELS = (0.5, 0.95, 0.99)


class StoredCurve(Record, frozen=True):
    """A `Curve` of `tfp_cpe.metrics`. Where a summary lists curves by their names, it has none of its own."""

    name: str = ""
    x: list[Number]
    y: list[Number]
    stderr: list[Number]

    @classmethod
    def of(cls, curve: Curve) -> Self:
        return cls(name=curve.name, x=curve.x.tolist(), y=curve.y.tolist(), stderr=curve.stderr.tolist())

    def curve(self, name: str | None = None) -> Curve:
        return Curve(name or self.name, np.array(self.x), np.array(self.y), np.array(self.stderr))


class Predictions(Record, frozen=True):
    """Some targets of a regression with one output, and the values that were predicted for them."""

    observed: list[Number]
    predicted: list[Number]


class Scores(Record, frozen=True):
    """The held-out scores of the chosen posterior, or of a baseline.

    Attributes:
        role: `chosen`, or the name of the baseline.
        gain: For a baseline, how much lower the chosen posterior's loss is.
    """

    role: str
    bayes_test: Measured | None = None
    accuracy: Measured | None = None
    auc: Measured | None = None
    rmse: Measured | None = None
    coverage: Measured | None = None
    gain: Measured | None = None


class SizeBand(Record, frozen=True):
    """The held-out examples whose predicted means lie from `lowest` to `highest`.

    Attributes:
        predicted, observed: The mean of their predictions, and of their targets.
        coverage: The share of the targets in the central intervals, for each of `COVERAGE_LEVELS`.
    """

    count: int
    lowest: Number
    highest: Number
    predicted: Number
    observed: Measured | None
    coverage: list[Number]


class ColumnImportance(Record, frozen=True):
    """How far the test error rises when a column is shuffled: the loss, or the squared error over the variance."""

    name: str
    rise: Measured | None


class ScoredOn(Record, frozen=True):
    """The part of the data that some scores are from, and how many examples it has."""

    part: str
    examples: int


class OverSeeds(Record, frozen=True):
    """A score's mean and sd over the seeds."""

    mean: Number = math.nan
    sd: Number = math.nan


class Histogram(Record, frozen=True):
    """The shares of the test examples, and of any outside examples, whose uncertainty lies between the edges."""

    edges: list[Number]
    test: list[Number]
    ood: list[Number] | None = None


class MethodScores(Record, frozen=True):
    """One method of a comparison. Its scores, curves and histograms are listed by their names."""

    method: str
    converged: bool = True
    scores: dict[str, OverSeeds]
    curves: dict[str, StoredCurve] = {}
    histograms: dict[str, Histogram] = {}

    def score(self, name: str) -> OverSeeds:
        """Return the score of that name, which is NaN if it wasn't measured."""
        return self.scores.get(name, OverSeeds())

    @property
    def loss(self) -> float:
        return self.score("nll").mean
