"""The test results in parts: by class, by confidence, and by the size of the prediction."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from tfp_cpe.metrics.curve import Curve, mean_curve
from tfp_cpe.metrics.estimate import Estimate, Statistic, combine, pool
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.planning.parts import Parts
from tfp_cpe.study.planning.rows import Rows
from tfp_cpe.summaries.base import Measured
from tfp_cpe.summaries.panels import ClassResults
from tfp_cpe.summaries.scores import COVERAGE_LEVELS, SizeBand, StoredCurve

_IMBALANCE = 1.5
_MOST_CLASSES = 100
_FALSE_ALARMS = 0.001
_NUM_BANDS = 5
_SMALLEST_BAND = 20


def by_class(panel: Panel, rows: Parts[Rows]) -> list[ClassResults]:
    """For imbalanced classes, return each one's recall and B at every λ, and its dB/dλ at λ = 1.

    The errors cover examples and seeds. Those of draws are not kept for each class.
    """
    answers = next((fit.answers for fit in panel.results if fit.answers), None)
    if answers is None or answers.classes is None:
        return []
    labels, counts = np.unique(answers.classes, return_counts=True)
    if len(labels) > _MOST_CLASSES or not (is_imbalanced(counts) or is_imbalanced(_counts_in_all_parts(rows))):
        return []
    slopes = [combine([panel.axis.power], [slope]) for slope in panel.slopes_at_one()]
    results = []
    for label, count in zip(labels, counts, strict=True):
        is_of_class = answers.classes == label
        of_class = ClassResults(
            label=int(label),
            count=int(count),
            recall=[_among(seeds, is_of_class) for seeds in panel.curve("accuracy")],
            bayes_test=[_among(seeds, is_of_class) for seeds in panel.curve("bayes_test")],
            slope_at_one=_among(slopes, is_of_class),
        )
        results.append(of_class)
    return results


def is_imbalanced(counts: NDArray[Any]) -> bool:
    """Return whether the classes' counts differ by much, and by more than sampling from equal classes would give."""
    return bool(counts.max() >= _IMBALANCE * counts.min() and stats.chisquare(counts).pvalue < _FALSE_ALARMS)


def calibration(fits: Sequence[FitResult]) -> StoredCurve | None:
    """Return accuracy by confidence, or the intervals' coverage by their level, as a mean over the seeds."""
    curves = []
    for fit in fits:
        curve = fit.answers.calibration() if fit.answers else None
        if curve is None:
            return None
        curves.append(curve)
    mean = mean_curve(curves)
    return StoredCurve.of(Curve(mean.name, mean.x.round(4), mean.y.round(4), mean.stderr.round(4)))


def by_size(fit: FitResult) -> list[SizeBand]:
    """For a regression of one target, return the results of all examples, and then of each fifth by prediction."""
    answers = fit.answers
    if answers is None or answers.means is None or answers.residuals is None or answers.weights is not None:
        return []
    if answers.means.shape[1] > 1 or not np.isfinite(answers.confidence).all():
        return []
    means = answers.means[:, 0]
    targets = Statistic(means + answers.residuals[:, 0], clusters=answers.clusters)
    groups = [np.ones(len(means), bool)]
    if len(means) >= _NUM_BANDS * _SMALLEST_BAND and np.ptp(means) > 0:
        edges = np.quantile(means, np.arange(1, _NUM_BANDS) / _NUM_BANDS)
        band_of_example = np.searchsorted(edges, means)
        groups += [band_of_example == band for band in np.unique(band_of_example)]
    bands = []
    for is_member in groups:
        band = SizeBand(
            count=int(is_member.sum()),
            lowest=float(means[is_member].min()),
            highest=float(means[is_member].max()),
            predicted=float(means[is_member].mean()),
            observed=Measured.of(targets.among(is_member).estimate()),
            coverage=[float(np.mean(answers.confidence[is_member] <= level)) for level in COVERAGE_LEVELS],
        )
        bands.append(band)
    return bands


def _counts_in_all_parts(rows: Parts[Rows]) -> NDArray[Any]:
    # In folds every part comes from `train`, which must count once.
    by_argument = {part.part: part.targets for part in rows.by_name().values() if part.targets is not None}
    counts = Counter(tuple(np.ravel(target)) for targets in by_argument.values() for target in targets)
    return np.array(list(counts.values()))


def _among(seeds: Sequence[Statistic], is_chosen: NDArray[np.bool_]) -> Measured | None:
    """The mean of the seeds' statistic over some examples, if each seed has a term for every example."""
    if not seeds or any(len(seed.by_example) != len(is_chosen) for seed in seeds):
        return None
    estimate = pool([seed.among(is_chosen) for seed in seeds])
    return Measured.of(estimate if is_chosen.sum() > 1 else Estimate(estimate.value, np.nan))
