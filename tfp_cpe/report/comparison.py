"""The table and the figures of a comparison of methods."""

import math
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.curve import Curve
from tfp_cpe.report.figures import measures
from tfp_cpe.report.titles import panel_titles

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
KEY = (
    "NLL is the loss, RMSE the root mean squared error, ECE the gap between confidence and accuracy, and AUROC how "
    "well uncertainty tells outside examples, from 0.5 for chance to 1. Any ± is the sd over the seeds."
)
_LEFT_OUT_OF_TEXT = ("brier", "fpr95")
_UNCERTAINTIES = {
    "entropy": "entropy (nats)",
    "mutual_information": "mutual information (nats)",
    "predictive_sd": "predictive sd",
}


def table_rows(summary: Json) -> list[list[str]]:
    """The headings, and then each method's means ± sd over the seeds."""
    names = [name for name in _measured(summary) if name not in _LEFT_OUT_OF_TEXT]

    def cell(name: str, score: Json | None) -> str:
        if score is None or score["mean"] is None:
            return "n/a"
        spec = ".0f" if name == "seconds" else ".3f" if abs(score["mean"]) < 10 else ".3g"
        return f"{score['mean']:{spec}}" + ("" if score["sd"] is None else f" ± {score['sd']:{spec}}")

    rows = [[m["method"], *(cell(name, m["scores"].get(name)) for name in names)] for m in summary["methods"]]
    return [["method", *(_HEADINGS[name] for name in names)], *rows]


def draw_scores(summary: Json, figure: Figure) -> Figure:
    names = _measured(summary)
    methods = summary["methods"]
    spread = "mean ± sd over seeds" if len(summary["settings"]["seeds"]) > 1 else "one seed"
    grid = _grid(figure, f"{title(summary)}: {spread}", len(names), 4, (2.6, 0.9 + 0.24 * len(methods)), margin=2)
    for axes, name in zip(grid, names, strict=True):
        scores = {method["method"]: method["scores"].get(name) or {"mean": None, "sd": None} for method in methods}
        pairs = {label: (np.float64(s["mean"]), s["sd"] or 0) for label, s in scores.items()}
        measures.draw_intervals(axes, {label: (mean, mean - sd, mean + sd) for label, (mean, sd) in pairs.items()})
        axes.set_xlabel(_HEADINGS[name])
        axes.tick_params(labelleft=axes.get_subplotspec().is_first_col())
        if name in ("nll", "rmse") and _spans_decades([mean for mean, _ in pairs.values()]):
            axes.set_xscale("log")
            _label_plainly(axes.xaxis)
    return figure


def draw_curves(summary: Json, figure: Figure) -> Figure:
    methods = summary["methods"]
    names = list(dict.fromkeys(name for method in methods for name in method["curves"]))
    grid = _grid(figure, f"{title(summary)}, with 95% intervals", len(names), 4, (3.4, 3.4), margin=0.5)
    for axes, name in zip(grid, names, strict=True):
        curves = {i: _curve(name, m["curves"][name]) for i, m in enumerate(methods) if name in m["curves"]}
        if name == "nll_by_draws":
            curves = _within_sight(axes, curves)
        for index, curve in curves.items():
            measures.draw_curve(axes, curve, index)
    handles = [
        Line2D([], [], label=measures.as_text(m["method"]), **measures.line_style(i)) for i, m in enumerate(methods)
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=min(len(names) + 1, 5), frameon=False, fontsize=9)
    return figure


def draw_uncertainty(summary: Json, figure: Figure) -> Figure:
    cells = [(method["method"], *item) for method in summary["methods"] for item in method["histograms"].items()]
    grid = _grid(figure, f"{title(summary)}: uncertainty of each example", len(cells), 6, (2.4, 2.0), margin=0.5)
    legend = {}
    for axes, (label, name, histogram) in zip(grid, cells, strict=True):
        parts = [part for part in ("test", "ood") if part in histogram]
        handles = measures.draw_histograms(axes, histogram["edges"], [histogram[part] for part in parts])
        legend = dict(zip(("test data", "out of distribution"), handles, strict=False))
        axes.set(xlabel=_UNCERTAINTIES[name], ylabel="share" if axes.get_subplotspec().is_first_col() else "")
        axes.set_title(label.replace(",", ",\n"), fontsize=9, parse_math=False)
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=2, frameon=False)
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


def _measured(summary: Json) -> list[str]:
    return [name for name in _HEADINGS if any(name in method["scores"] for method in summary["methods"])]


def title(summary: Json) -> str:
    return f"{panel_titles([summary['setting']])[0]}, λ = {summary['settings']['lam']:g}"


def _curve(name: str, stored: Json) -> Curve:
    return Curve(name, *(np.array(stored[part], np.float64) for part in ("x", "y", "stderr")))


def _grid(figure: Figure, title: str, count: int, most: int, size: tuple[float, float], margin: float) -> list[Any]:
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
