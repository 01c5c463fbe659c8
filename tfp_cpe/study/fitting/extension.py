"""Extending a grid until the Bayes loss on validation data has turned."""

from collections.abc import Sequence

from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.analysis.reliability import falling_end
from tfp_cpe.study.fitting.dispatch import Dispatcher
from tfp_cpe.study.fitting.grid import fit_panels
from tfp_cpe.study.planning.plan import Plan

_MAX_ROUNDS = 6
_FITS_PER_ROUND = 2
_LEAST_FACTOR = 2
_MOST_FACTOR = 4


def fit_until_turned(plan: Plan, dispatcher: Dispatcher, lams: Sequence[float], *, with_points: bool) -> list[Panel]:
    """`fit_panels`, on a grid that grows at each end where some panel's validation loss is still falling."""
    panels = fit_panels(plan, dispatcher, lams, with_points=with_points)
    for _ in range(_MAX_ROUNDS):
        further = [lam for end in {*map(falling_end, panels)} if end for lam in _beyond(lams, end)]
        if not further:
            break
        lams = sorted([*lams, *map(plan.request.axis.rounded, further)])
        panels = fit_panels(plan, dispatcher, lams, with_points=with_points)
    return panels


def _beyond(lams: Sequence[float], end: float) -> list[float]:
    """The next values past one end, at about the grid's own spacing there."""
    ratio, direction = (lams[-1] / lams[-2], 1) if end == lams[-1] else (lams[1] / lams[0], -1)
    factor = min(max(round(ratio), _LEAST_FACTOR), _MOST_FACTOR)
    return [end * float(factor) ** (direction * step) for step in range(1, _FITS_PER_ROUND + 1)]
