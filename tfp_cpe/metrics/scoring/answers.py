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
from tfp_cpe.metrics.scoring.detection import auc_statistic
from tfp_cpe.metrics.scoring.entropy import NUM_THRESHOLDS, accuracy_below
from tfp_cpe.metrics.scoring.positions import CurvePoint, Positions
from tfp_cpe.metrics.scoring.regression import coverage_by_level, root_of_mean

_LEVELS = np.append(np.arange(1, 10) / 10, [0.95, 0.99])


@dataclass(frozen=True)
class Answers:
    """Answers for real targets or counts. Each array is [examples, positions].

    Attributes:
        confidence: The level of the narrowest central interval that holds the target. NaN if there are no intervals.
        weights: Where the model has a mask or the data has weights.
        squares: The squared errors. Version 0.1 didn't store them.
        residuals: The targets less their predicted means. Version 0.2 didn't store them.
        means, variances: The predicted ones, where a sweep has kept them.
        clusters: If examples depend on each other, the independent unit that each belongs to.
    """

    confidence: Array
    weights: Array | None = None
    squares: Array | None = None
    means: Array | None = None
    variances: Array | None = None
    clusters: NDArray[np.intp] | None = None
    residuals: Array | None = None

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
        return folds[0]._with_arrays_of(folds, order)

    def _with_arrays_of(self, folds: Sequence[Self], order: NDArray[Any]) -> Self:
        """A copy that holds the joined arrays of the `folds`. A subclass adds its own."""
        return replace(
            self,
            confidence=_joined([fold.confidence for fold in folds], order),
            weights=_joined_if_kept([fold.weights for fold in folds], order),
            squares=_joined_if_kept([fold.squares for fold in folds], order),
            residuals=_joined_if_kept([fold.residuals for fold in folds], order),
            means=_joined_if_kept([fold.means for fold in folds], order),
            variances=_joined_if_kept([fold.variances for fold in folds], order),
            clusters=_joined_if_kept([fold.clusters for fold in folds], order),
        )

    def statistics(self) -> dict[str, Statistic]:
        """The scores, by their names in the results table."""
        if self.squares is None:
            return {}
        positions = self.positions
        rmse = root_of_mean(positions.mean(positions.select(self.squares)))
        if not self._has_intervals():
            return {"rmse": rmse}
        return {"rmse": rmse, "coverage": positions.mean(positions.select(self.confidence) <= 0.95)}

    def calibration(self) -> Curve | None:
        """The curve that a sweep's report shows, with few points so that it suits little data."""
        if not self._has_intervals():
            return None
        positions = self.positions
        levels_needed = positions.select(self.confidence)
        points = (CurvePoint(x=level, members=True, hits=levels_needed <= level) for level in _LEVELS)
        return positions.share_curve("coverage_curve", points)

    def curves(self) -> list[Curve]:
        """The curves that a comparison shows."""
        if not self._has_intervals():
            return []
        positions = self.positions
        return [coverage_by_level(positions, positions.select(self.confidence))]

    def _has_intervals(self) -> bool:
        return not np.isnan(self.positions.select(self.confidence)).any()


@dataclass(frozen=True, kw_only=True)
class ClassAnswers(Answers):
    """Answers for classes, where `confidence` is the top class's probability and `squares` holds Brier scores."""

    is_correct: NDArray[Any]
    labels: NDArray[Any]
    entropy: Array | None = None
    num_classes: int = 2

    @property
    def classes(self) -> NDArray[Any] | None:
        if self.labels.shape[1] == 1 and self.weights is None:
            return self.labels[:, 0]
        return None

    @property
    def uncertainty_thresholds(self) -> Array:
        longest = (self.positions.weights > 0).sum(axis=1).max()
        return np.linspace(0, longest * math.log(self.num_classes), NUM_THRESHOLDS)

    def _with_arrays_of(self, folds: Sequence[Self], order: NDArray[Any]) -> Self:
        return replace(
            super()._with_arrays_of(folds, order),
            is_correct=_joined([fold.is_correct for fold in folds], order),
            labels=_joined([fold.labels for fold in folds], order),
            entropy=_joined_if_kept([fold.entropy for fold in folds], order),
        )

    def statistics(self) -> dict[str, Statistic]:
        positions = self.positions
        confidence = positions.select(self.confidence)
        is_correct = positions.select(self.is_correct)
        scores = {
            "accuracy": positions.mean(is_correct),
            "ece": ece_statistic(positions, confidence, is_correct),
            "ece_equal_mass": ece_statistic(positions, confidence, is_correct, binning="mass"),
        }
        if self.squares is not None:
            scores["brier"] = positions.mean(positions.select(self.squares))
        if self.num_classes == 2 and self.classes is not None and np.ptp(self.classes):
            says_second = self.is_correct[:, 0] == (self.classes == 1)
            of_second = np.where(says_second, confidence, 1 - confidence)
            scores["auc"] = auc_statistic(of_second, self.classes == 1)
        return scores

    def calibration(self, num_bins: int | None = None) -> Curve:
        positions = self.positions
        confidence = positions.select(self.confidence)
        is_correct = positions.select(self.is_correct)
        if not num_bins:
            num_bins = min(max(len(confidence) // 20, 2), 10)
        return binned_accuracy("reliability_curve", positions, confidence, is_correct, num_bins, "mass")

    def curves(self) -> list[Curve]:
        positions = self.positions
        entropy = positions.select(self.confidence if self.entropy is None else self.entropy)
        is_correct = positions.select(self.is_correct)
        return [
            self.calibration(10),
            binned_accuracy("accuracy_by_entropy", positions, entropy, is_correct, 10, "mass"),
            accuracy_below(positions, entropy, is_correct, self.num_classes),
        ]


def _joined(by_fold: Sequence[NDArray[Any]], order: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate(by_fold)[order]


def _joined_if_kept(by_fold: Sequence[NDArray[Any] | None], order: NDArray[Any]) -> NDArray[Any] | None:
    """The folds' arrays as one, or None if any fold lacks its array."""
    kept = [array for array in by_fold if array is not None]
    if len(kept) < len(by_fold):
        return None
    return _joined(kept, order)
