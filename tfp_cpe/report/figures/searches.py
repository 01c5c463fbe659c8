"""The figures of `fit` and `explain`: the candidates, and what each change does to the effect."""

import textwrap
from collections.abc import Sequence

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfp_cpe.metrics.decision import FLAT_MARGIN
from tfp_cpe.report.figures.measures import as_text
from tfp_cpe.report.titles import BASELINE_METHODS, method_title, variant_title
from tfp_cpe.summaries.base import Measured
from tfp_cpe.summaries.runs import ExplanationSummary, ScoredCandidate, SelectionSummary

_MARKED = "#D55E00"
_OTHER = "#0072B2"
_WIDE = 50  # In characters, for the rows' names.
_NARROW = 26
_MOST_COLUMNS = 12
_FAULTS = {"biased-means": "biased means", "wild-means": "wild means", "thin-tails": "thin tails"}


def draw_candidates(summary: SelectionSummary, figure: Figure) -> Figure:
    """Fill `figure` with how far each candidate is behind the chosen one."""
    scored = [(candidate.behind, candidate) for candidate in summary.candidates if candidate.behind is not None]
    scored.sort(key=lambda pair: pair[0].value)
    lags = [lag for lag, _ in scored]
    candidates = [candidate for _, candidate in scored]
    methods = {candidate.method for candidate in candidates} - {*BASELINE_METHODS}
    names = [_name_of(candidate, with_method=len(methods) > 1) for candidate in candidates]

    figure.set_size_inches(7, 1 + _height_of_rows(names, _WIDE))
    figure.set_layout_engine("constrained")
    axes = figure.add_subplot()
    _draw_rows(axes, lags, [candidate.is_best for candidate in candidates])
    _name_rows(axes, names, _WIDE)
    if any(lag.value > 1 for lag in lags):  # One bad candidate would hide the rest's differences.
        axes.set_xscale("symlog", linthresh=0.1)
        axes.xaxis.set_major_locator(ticker.SymmetricalLogLocator(linthresh=0.1, base=10))
        axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("validation loss above the chosen one's (nats)")
    return figure


def draw_columns(summary: SelectionSummary, figure: Figure) -> Figure:
    """Fill `figure` with the columns that matter most."""
    columns = summary.columns
    shown = columns[:_MOST_COLUMNS]
    names = [column.name[: 2 * _NARROW] for column in shown]
    figure.set_size_inches(6, 1 + _height_of_rows(names, _NARROW))
    figure.set_layout_engine("constrained")
    axes = figure.add_subplot()
    _draw_rows(axes, [column.rise for column in shown], [False] * len(shown))
    _name_rows(axes, names, _NARROW)
    is_regression = summary.scores[0].rmse is not None
    label = "rise in the squared error, over the targets' variance" if is_regression else "rise in the loss (nats)"
    if len(shown) < len(columns):
        label += f"\nThese are the first {len(shown)} of {len(columns)} columns."
    axes.set_xlabel(label)
    return figure


def draw_causes(summary: ExplanationSummary, figure: Figure) -> Figure:
    """Fill `figure` with the slope at λ = 1 by each method and after each change, and with what a change gains."""
    names = [f"as it is, by {method_title(panel.method)}" for panel in summary.panels[:2]]
    marks = [False, summary.cause == "approximation"]
    for change in summary.changes:
        names.append(change.change if change.converged else f"{change.change} (not converged)")
        marks.append(change.removes_effect)

    figure.set_size_inches(7, 1.3 + _height_of_rows(names, _NARROW))
    figure.set_layout_engine("constrained")
    columns = figure.subplots(1, 2 if summary.changes else 1, sharey=True, squeeze=False)[0]
    slopes = columns[0]
    slopes.axvspan(-FLAT_MARGIN, FLAT_MARGIN, color="0.92", zorder=0)
    _draw_rows(slopes, [panel.slope_at_one for panel in summary.panels], marks)
    _name_rows(slopes, names, _NARROW)
    slopes.set_xlabel("slope of the test loss at λ = 1\n← cold          warm →")
    if summary.changes:
        gains = columns[1]
        _draw_rows(gains, [None, None, *(change.gain for change in summary.changes)], marks)
        gains.set_xlabel("gain in test loss at λ = 1 (nats)\n← worse          better →")
    return figure


def _name_of(candidate: ScoredCandidate, *, with_method: bool) -> str:
    name = variant_title(candidate) if with_method else candidate.title
    if candidate.method not in BASELINE_METHODS:
        name += f", λ\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{candidate.lam:g}"
    if candidate.faults:
        name += f" ({', '.join(dict.fromkeys(_FAULTS[code] for code in candidate.faults))})"
    return name


def _height_of_rows(names: Sequence[str], width: int) -> float:
    """The inches in which no two names touch, though each may be as tall as the tallest."""
    most_lines = max((len(textwrap.wrap(name, width)) for name in names), default=1)
    return len(names) * (0.12 + 0.16 * most_lines)


def _draw_rows(axes: Axes, estimates: Sequence[Measured | None], marks: Sequence[bool]) -> None:
    for row, (estimate, is_marked) in enumerate(zip(estimates, marks, strict=True)):
        if estimate is not None:
            colour = _MARKED if is_marked else _OTHER
            axes.plot([estimate.low, estimate.high], [row, row], color=colour, linewidth=1.6)
            axes.plot(estimate.value, row, "D" if is_marked else "o", color=colour, markersize=6)
    axes.axvline(0, color="0.3", linewidth=0.8)
    axes.set_ylim(len(estimates) - 0.5, -0.5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="0.94", linewidth=0.6)
    axes.locator_params(axis="x", nbins=5)
    axes.set_axisbelow(True)


def _name_rows(axes: Axes, names: Sequence[str], width: int) -> None:
    axes.set_yticks(range(len(names)), [as_text(textwrap.fill(name, width)) for name in names], fontsize=9)
