"""A model average's answers on held-out data, with enough kept of each to score them after pooling several folds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.estimate import Array, Statistic
from tfp_cpe.metrics.scoring.calibration import ece_statistic
from tfp_cpe.metrics.scoring.classes import binned_accuracy
from tfp_cpe.metrics.scoring.entropy import NUM_THRESHOLDS, accuracy_below
from tfp_cpe.metrics.scoring.positions import Positions
from tfp_cpe.metrics.scoring.regression import coverage_by_level, root_of_mean

_LEVELS = np.append(np.arange(1, 10) / 10, 0.95)


@dataclass(frozen=True)
class Answers:
    """Answers for real targets or counts. Each array is [examples, positions].

    Attributes:
        confidence: The level of the narrowest central interval that holds the target. NaN if there are no intervals.
        weights: Where the model has a mask or the data has weights.
        squares: The squared errors. Version 0.1 didn't store them.
        means, variances: The predicted ones, where a sweep has kept them.
        clusters: If examples depend on each other, the independent unit that each belongs to.
    """

    confidence: Array
    weights: Array | None = None
    squares: Array | None = None
    means: Array | None = None
    variances: Array | None = None
    clusters: NDArray[np.intp] | None = None

    @property
    def positions(self) -> Positions:
        return Positions(self.confidence.shape, self.weights, self.clusters)

    @property
    def classes(self) -> NDArray[Any] | None:
        """The class of each example, if each has exactly one."""
        return None

    @property
    def uncertainty_thresholds(self) -> Array | None:
        """Where to try the threshold that flags an outside example, if its uncertainty has a known range."""
        return None

    @classmethod
    def joined(cls, folds: Sequence[Self], order: NDArray[Any]) -> Self:
        """The answers of several folds, with their examples put in that order."""
        names = [name for name, part in vars(folds[0]).items() if isinstance(part, np.ndarray)]
        parts = {name: [getattr(fold, name) for fold in folds] for name in names}
        whole = {
            name: None if any(a is None for a in own) else np.concatenate(own)[order] for name, own in parts.items()
        }
        return replace(folds[0], **whole)  # type: ignore[arg-type]

    def statistics(self) -> dict[str, Statistic]:
        """The scores, by their names in the results table."""
        if self.squares is None:
            return {}
        scores = {"rmse": root_of_mean(self.positions.mean(self._counted(self.squares)))}
        return scores | ({"coverage": self.positions.mean(self._counted() <= 0.95)} if self.calibration() else {})

    def calibration(self) -> Curve | None:
        """The curve that a sweep's report shows, with few points so that it suits little data."""
        if np.isnan(needed := self._counted()).any():
            return None
        return self.positions.share_curve("coverage_curve", ((level, True, needed <= level) for level in _LEVELS))

    def curves(self) -> list[Curve]:
        """The curves that a comparison shows."""
        return [coverage_by_level(self.positions, self._counted())] if self.calibration() else []

    def _counted(self, values: NDArray[Any] | None = None) -> NDArray[Any]:
        return self.positions.select(self.confidence if values is None else values)


@dataclass(frozen=True, kw_only=True)
class ClassAnswers(Answers):
    """Answers for classes, where `confidence` is the top class's probability and `squares` holds Brier scores."""

    is_correct: NDArray[Any]
    labels: NDArray[Any]
    entropy: Array | None = None
    num_classes: int = 2

    @property
    def classes(self) -> NDArray[Any] | None:
        return self.labels[:, 0] if self.labels.shape[1] == 1 and self.weights is None else None

    @property
    def uncertainty_thresholds(self) -> Array:
        longest = (self.positions.weights > 0).sum(axis=1).max()
        return np.linspace(0, longest * math.log(self.num_classes), NUM_THRESHOLDS)

    def statistics(self) -> dict[str, Statistic]:
        positions = self.positions
        answers = (self._counted(), self._counted(self.is_correct))
        scores = {"accuracy": positions.mean(answers[1]), "ece": ece_statistic(positions, *answers)}
        scores["ece_equal_mass"] = ece_statistic(positions, *answers, binning="mass")
        return scores | ({} if self.squares is None else {"brier": positions.mean(self._counted(self.squares))})

    def calibration(self, num_bins: int | None = None) -> Curve:
        confidence = self._counted()
        is_correct = self._counted(self.is_correct)
        num_bins = num_bins or min(max(len(confidence) // 20, 2), 10)
        return binned_accuracy("reliability_curve", self.positions, confidence, is_correct, num_bins, "mass")

    def curves(self) -> list[Curve]:
        answers = self.positions, self._counted(self.entropy), self._counted(self.is_correct)
        by_entropy = binned_accuracy("accuracy_by_entropy", *answers, 10, "mass")
        return [self.calibration(10), by_entropy, accuracy_below(*answers, self.num_classes)]
