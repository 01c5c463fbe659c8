"""Extending a grid until the Bayes loss on validation data has turned."""

from collections.abc import Sequence

from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.analysis.reliability import falling_end

MOST_EXTENSIONS = 6
_FITS_PER_END = 2
_LEAST_FACTOR = 2
_MOST_FACTOR = 4


def further_lams(panels: Sequence[Panel]) -> list[float]:
    """Return the next values past each end of the panels' grid at which a validation loss is still falling."""
    lams = panels[0].lams
    ends = {end for end in map(falling_end, panels) if end is not None}
    return [panels[0].axis.rounded(lam) for end in ends for lam in _beyond(lams, end)]


def _beyond(lams: Sequence[float], end: float) -> list[float]:
    """The next values past one end, at about the grid's own spacing there."""
    is_cold_end = end == lams[-1]
    spacing = lams[-1] / lams[-2] if is_cold_end else lams[1] / lams[0]
    factor = float(min(max(round(spacing), _LEAST_FACTOR), _MOST_FACTOR))
    direction = 1 if is_cold_end else -1
    return [end * factor ** (direction * step) for step in range(1, _FITS_PER_END + 1)]
