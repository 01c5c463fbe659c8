"""Plots of the curves, estimates and uncertainties of `tfp_cpe.metrics`."""

import itertools
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from tfp_cpe.aliases import Json
from tfp_cpe.checks import InputError
from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.estimate import Estimate

# Okabe and Ito's colours. Markers and dashes tell more lines apart than colours can.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^v"
_DASHES = ("-", "--", ":")

_AXIS_LABELS = {
    "reliability_curve": ("confidence", "accuracy"),
    "accuracy_by_entropy": ("predictive entropy (nats)", "accuracy"),
    "accuracy_below_entropy": ("entropy threshold (nats)", "accuracy below the threshold"),
    "accuracy_by_draws": ("number of draws", "accuracy"),
    "nll_by_draws": ("number of draws", "NLL (nats per example)"),
    "coverage_curve": ("level of the interval", "share of targets inside"),
    "roc_curve": ("share of inside examples flagged", "share of outside examples flagged"),
    "detection_accuracy": ("threshold on uncertainty", "accuracy of detection"),
}
_WITH_DIAGONAL = ("reliability_curve", "coverage_curve", "roc_curve")


@dataclass(frozen=True)
class LineStyle:
    """How to draw one line, by matplotlib's names."""

    color: str
    marker: str
    linestyle: str
    markersize: float = 4
    linewidth: float = 1.4

    def keywords(self) -> Json:
        return asdict(self)


def plot(results: Any, axes: Axes | None = None) -> Axes:
    """Draw what a function of `tfp_cpe.metrics` returned, or a dict of such results by their labels.

    Curves become lines, and estimates become dots, both with 95% intervals. Arrays of a score for each example,
    such as entropies, become histograms.

    Args:
        results: A `Curve`, an `Estimate` or an array of scores, or a dict of one of those kinds.
        axes: Where to draw. By default a new pyplot figure.
    """
    labelled = {"": results}
    if isinstance(results, Mapping):
        labelled = {str(label): result for label, result in results.items()}
    kinds = {_kind(result) for result in labelled.values()}
    if len(kinds) != 1 or None in kinds:
        raise InputError(
            "`results` must be a Curve, an Estimate or a one-dimensional array of finite scores, or a dict of one "
            "kind of them. Draw different measures on different axes."
        )
    if axes is None:
        from matplotlib import pyplot  # Only here, since it picks a display backend.

        axes = pyplot.figure(layout="constrained").add_subplot()
    if kinds == {"estimate"}:
        draw_intervals(axes, {label: (found.value, *found.interval()) for label, found in labelled.items()})
        return axes
    if kinds == {"scores"}:
        edges = np.histogram_bin_edges(np.concatenate(list(labelled.values())), 30)
        shares = [np.histogram(scores, edges)[0] / len(scores) for scores in labelled.values()]
        handles = draw_histograms(axes, edges, shares)
    else:
        handles = [draw_curve(axes, curve, index) for index, curve in enumerate(labelled.values())]
    if any(labelled):
        axes.legend(handles, [as_text(label) for label in labelled], frameon=False, fontsize=9)
    return axes


def line_style(index: int) -> LineStyle:
    """Return the style of the line with that number in a figure."""
    return LineStyle(
        color=_COLOURS[index % len(_COLOURS)],
        marker=_MARKERS[index % len(_MARKERS)],
        linestyle=_DASHES[index // len(_COLOURS) % len(_DASHES)],
        markersize=3.5,
        linewidth=1.3,
    )


def draw_curve(axes: Axes, curve: Curve, index: int) -> Any:
    """Add one line with its band, and return its handle."""
    style = line_style(index)
    order = [place for place in np.argsort(curve.x) if np.isfinite(curve.y[place])]
    x = curve.x[order]
    y = curve.y[order]
    half_width = 1.96 * curve.stderr[order]
    if curve.name in _WITH_DIAGONAL and not axes.lines:
        axes.plot([0, 1], [0, 1], color="0.6", linewidth=0.8)
    if curve.name.endswith("_by_draws"):
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        if len(x) == 1:  # A point estimate is the level to beat.
            axes.axhline(y[0], color=style.color, linestyle=style.linestyle, linewidth=0.8)
    limits = (-np.inf, np.inf) if curve.name == "nll_by_draws" else (0, 1)
    band = np.clip([y - half_width, y + half_width], *limits)
    axes.fill_between(x, *band, color=style.color, alpha=0.1, linewidth=0)
    x_label, y_label = _AXIS_LABELS.get(curve.name, ("", curve.name))
    axes.set(xlabel=x_label, ylabel=y_label)
    _tidy(axes)
    return axes.plot(x, y, markevery=max(len(x) // 10, 1), **style.keywords())[0]


def draw_intervals(axes: Axes, intervals: Mapping[str, tuple[float, float, float]]) -> None:
    """A row for each label, with a dot at its value and a line from its low end to its high end."""
    for row, (value, low, high) in enumerate(intervals.values()):
        style = replace(line_style(row), linestyle="", markersize=5)
        axes.plot([low, high], [row, row], color=style.color, linewidth=1.5)
        axes.plot(value, row, **style.keywords())
    axes.set_yticks(range(len(intervals)), [as_text(label) for label in intervals])
    axes.set_ylim(len(intervals) - 0.5, -0.5)
    _tidy(axes)


def draw_histograms(axes: Axes, edges: Any, shares: list[Any]) -> list[Any]:
    axes.set_ylabel("share of examples")
    _tidy(axes)
    pairs = zip(shares, itertools.cycle(_COLOURS))
    return [axes.stairs(share, edges, fill=True, color=colour, alpha=0.5) for share, colour in pairs]


def as_text(label: str) -> str:
    """Keep matplotlib from reading a user's label as mathematics."""
    return label.replace("$", r"\$")


def _kind(result: Any) -> str | None:
    if isinstance(result, Curve):
        return result.name
    if isinstance(result, Estimate):
        return "estimate"
    scores = np.asarray(result)
    is_vector_of_numbers = scores.ndim == 1 and scores.size > 0 and scores.dtype.kind in "fiu"
    return "scores" if is_vector_of_numbers and np.isfinite(scores).all() else None


def _tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92", linewidth=0.6)
    axes.set_axisbelow(True)
