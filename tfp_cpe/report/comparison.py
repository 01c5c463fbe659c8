"""The table and the figures of a comparison of methods."""

import math
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tfp_cpe.metrics.curve import Curve
from tfp_cpe.report.figures import measures
from tfp_cpe.report.tables import Table
from tfp_cpe.report.titles import panel_titles
from tfp_cpe.summaries.runs import ComparisonSummary
from tfp_cpe.summaries.scores import OverSeeds

_HEADINGS = {
    "accuracy": "accuracy",
    "rmse": "RMSE",
    "nll": "NLL",
    "ece": "ECE",
    "brier": "Brier score",
    "coverage": "95% coverage",
    "auroc": "OOD AUROC",
    "fpr95": "OOD FPR95",
    "seconds": "seconds",
}
_KEY = (
    "NLL is the loss, RMSE the root mean squared error, ECE the gap between confidence and accuracy, and AUROC how "
    "well uncertainty tells outside examples, from 0.5 for chance to 1. Any ± is the sd over the seeds."
)
_LEFT_OUT_OF_TEXT = ("brier", "fpr95")
_UNCERTAINTIES = {
    "entropy": "entropy (nats)",
    "mutual_information": "mutual information (nats)",
    "predictive_sd": "predictive sd",
}


def method_table(summary: ComparisonSummary) -> Table:
    """Return each method's means ± sd over the seeds."""
    names = [name for name in _measured(summary) if name not in _LEFT_OUT_OF_TEXT]
    rows = [[entry.method, *(_cell(name, entry.score(name)) for name in names)] for entry in summary.methods]
    return Table(["method", *(_HEADINGS[name] for name in names)], rows, _KEY)


def title(summary: ComparisonSummary) -> str:
    return f"{panel_titles([summary.setting])[0]}, λ = {summary.settings.lam:g}"


def draw_scores(summary: ComparisonSummary, figure: Figure) -> Figure:
    """Fill `figure` with each score of each method."""
    names = _measured(summary)
    spread = "mean ± sd over seeds" if len(summary.settings.seeds) > 1 else "one seed"
    size = (2.6, 0.9 + 0.24 * len(summary.methods))
    grid = _grid(figure, f"{title(summary)}: {spread}", len(names), most=4, size=size, margin=2)
    for axes, name in zip(grid, names, strict=True):
        intervals = {}
        for entry in summary.methods:
            score = entry.score(name)
            sd = 0 if math.isnan(score.sd) else score.sd
            intervals[entry.method] = (score.mean, score.mean - sd, score.mean + sd)
        measures.draw_intervals(axes, intervals)
        axes.set_xlabel(_HEADINGS[name])
        axes.tick_params(labelleft=axes.get_subplotspec().is_first_col())
        if name in ("nll", "rmse") and _spans_decades([entry.score(name).mean for entry in summary.methods]):
            axes.set_xscale("log")
            _label_plainly(axes.xaxis)
    return figure


def draw_curves(summary: ComparisonSummary, figure: Figure) -> Figure:
    """Fill `figure` with the methods' calibration, and their scores by the number of draws and by uncertainty."""
    methods = summary.methods
    names = list(dict.fromkeys(name for entry in methods for name in entry.curves))
    grid = _grid(figure, f"{title(summary)}, with 95% intervals", len(names), most=4, size=(3.4, 3.4), margin=0.5)
    for axes, name in zip(grid, names, strict=True):
        curves = {index: entry.curves[name].curve(name) for index, entry in enumerate(methods) if name in entry.curves}
        if name == "nll_by_draws":
            curves = _within_sight(axes, curves)
        for index, curve in curves.items():
            measures.draw_curve(axes, curve, index)
    handles = [
        Line2D([], [], label=measures.as_text(entry.method), **measures.line_style(index).keywords())
        for index, entry in enumerate(methods)
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=min(len(names) + 1, 5), frameon=False, fontsize=9)
    return figure


def draw_uncertainty(summary: ComparisonSummary, figure: Figure) -> Figure:
    """Fill `figure` with a histogram for each method and each kind of uncertainty."""
    cells = [(entry, kind) for entry in summary.methods for kind in entry.histograms]
    heading = f"{title(summary)}: uncertainty of each example"
    grid = _grid(figure, heading, len(cells), most=6, size=(2.4, 2.0), margin=0.5)
    handles = []
    for axes, (entry, kind) in zip(grid, cells, strict=True):
        histogram = entry.histograms[kind]
        shares = [histogram.test] if histogram.ood is None else [histogram.test, histogram.ood]
        handles = measures.draw_histograms(axes, histogram.edges, shares)
        axes.set(xlabel=_UNCERTAINTIES[kind], ylabel="share" if axes.get_subplotspec().is_first_col() else "")
        axes.set_title(entry.method.replace(",", ",\n"), fontsize=9, parse_math=False)
    labels = ["test data", "out of distribution"][: len(handles)]
    figure.legend(handles, labels, loc="outside lower center", ncols=2, frameon=False)
    return figure


FIGURES = {"scores": draw_scores, "curves": draw_curves, "uncertainty": draw_uncertainty}


def _within_sight(axes: Axes, losses: dict[int, Curve]) -> dict[int, Curve]:
    """The curves that come within 10 times the lowest loss. Any other would flatten all the rest."""
    values = np.concatenate([curve.y for curve in losses.values()])
    if not _spans_decades(values):
        return losses
    lowest = np.nanmin(values)
    kept = {index: curve for index, curve in losses.items() if (curve.y < 10 * lowest).any()}
    if _spans_decades(np.concatenate([curve.y for curve in kept.values()])):
        axes.set(yscale="log", ylim=(0.8 * lowest, 10 * lowest))
        _label_plainly(axes.yaxis)
    if len(kept) < len(losses):
        axes.set_title(f"{len(losses) - len(kept)} off the scale", fontsize=9)
    return kept


def _measured(summary: ComparisonSummary) -> list[str]:
    return [name for name in _HEADINGS if any(name in entry.scores for entry in summary.methods)]


def _cell(name: str, score: OverSeeds) -> str:
    if math.isnan(score.mean):
        return "n/a"
    spec = ".3f" if abs(score.mean) < 10 else ".3g"
    if name == "seconds":
        spec = ".0f"
    return f"{score.mean:{spec}}" if math.isnan(score.sd) else f"{score.mean:{spec}} ± {score.sd:{spec}}"


def _grid(figure: Figure, title: str, count: int, *, most: int, size: tuple[float, float], margin: float) -> list[Any]:
    """Add `count` axes of one `size` in inches, with at most `most` in a row."""
    rows = max(math.ceil(count / most), 1)
    columns = math.ceil(count / rows)
    figure.set_size_inches(max(margin + size[0] * columns, 6), 1 + size[1] * rows)
    figure.set_layout_engine("constrained")
    figure.suptitle(title, fontsize=11, parse_math=False)
    return [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _spans_decades(values: Any) -> bool:
    """Whether one poor method would squeeze all the others into a corner of a linear axis."""
    finite = np.asarray(values)[np.isfinite(values)]
    return bool(finite.size and finite.min() > 0 and finite.max() > 8 * finite.min())


def _label_plainly(axis: Any) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(ticker.NullFormatter())
