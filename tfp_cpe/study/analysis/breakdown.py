"""The test results in parts: by class, and by confidence."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.curve import mean_curve
from tfp_cpe.metrics.decision import find_one
from tfp_cpe.metrics.estimate import UNDEFINED, Estimate, Statistic, combine, pool
from tfp_cpe.metrics.refit import refit_statistics
from tfp_cpe.runs.folder import estimate_to_json
from tfp_cpe.study.analysis.outliers import Rows
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.fitting.outcome import Outcome

_IMBALANCE = 1.5
_MOST_CLASSES = 100
_FALSE_ALARMS = 0.001


def by_class(panel: Panel, rows: Mapping[str, Rows]) -> list[Json]:
    """For imbalanced classes: each one's recall and B at every λ, and its dB/dλ at λ = 1.

    The errors cover examples and seeds. Those of draws are not kept for each class.
    """
    answers = next((fit.answers for fits in panel.fits.values() for fit in fits if fit.answers), None)
    if answers is None or (labels := answers.classes) is None:
        return []
    classes, counts = np.unique(labels, return_counts=True)
    parts = {own.part: own.targets for own in rows.values() if own.targets is not None}.values()
    everywhere = np.array([*Counter(tuple(np.ravel(target)) for part in parts for target in part).values()])
    if len(classes) > _MOST_CLASSES or not (is_imbalanced(counts) or is_imbalanced(everywhere)):
        return []
    one = find_one(panel.lams)
    slopes = [] if one is None else refit_statistics(panel.lams, panel.curve("bayes_test"), one)
    slopes = [combine([panel.axis.power], [own]) for own in slopes]

    def within(statistics: Sequence[Statistic | None], rows: Any) -> dict[str, float] | None:
        parts = [s.among(rows) for s in statistics if s and len(s.by_example) == len(rows)]
        estimate = pool(parts) if parts and len(parts) == len(statistics) else UNDEFINED
        return estimate_to_json(estimate if rows.sum() > 1 else Estimate(estimate.value, np.nan))

    def curve(name: str, rows: Any) -> list[Any]:
        return [within([fit.statistics.get(name) for fit in fits], rows) for fits in panel.fits.values()]

    return [
        {
            "class": int(label),
            "count": int(rows.sum()),
            "recall": curve("accuracy", rows),
            "bayes_test": curve("bayes_test", rows),
            "slope_at_one": within(slopes, rows),
        }
        for label in classes
        for rows in [labels == label]
    ]


def is_imbalanced(counts: Any) -> bool:
    """Whether the classes' counts differ by much, and by more than sampling from equal classes would give."""
    return bool(counts.max() >= _IMBALANCE * counts.min() and stats.chisquare(counts).pvalue < _FALSE_ALARMS)


def calibration(fits: Sequence[Outcome]) -> Json | None:
    """Accuracy by confidence, or for regression the intervals' coverage by their level, as a mean over the seeds."""
    curves = [curve for fit in fits if fit.answers and (curve := fit.answers.calibration())]
    if len(curves) < len(fits):
        return None
    curve = mean_curve(curves)
    return {"name": curve.name, **{part: getattr(curve, part).round(4).tolist() for part in ("x", "y", "stderr")}}
