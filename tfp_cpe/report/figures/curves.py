"""The figure of a sweep: the losses against λ, and their slopes beneath."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.axis import LAMBDA, Axis
from tfp_cpe.report.figures.measures import as_text, line_style
from tfp_cpe.report.titles import panel_titles, verdict_heading

# Okabe and Ito's colours, with a marker and a dash pattern each for print in grey.
CURVE_STYLES: dict[str, Json] = {
    "gibbs_train": {"label": r"$\hat{G}$: Gibbs, training", "color": "#0072B2", "marker": "s", "ls": "--"},
    "gibbs_test": {"label": r"$G$: Gibbs, test", "color": "#009E73", "marker": "^", "ls": "-."},
    "bayes_test": {"label": r"$B$: Bayes, test", "color": "#D55E00", "marker": "o", "ls": "-"},
}
_VALIDATION: Json = {"label": r"$B$: Bayes, validation", "color": "#CC79A7", "marker": "D", "ls": "-"}
_BEST: Json = {"marker": "*", "markersize": 12, "color": "black", "mfc": "#F0E442", "mew": 0.7, "ls": ""}
_UNCONVERGED: Json = {"marker": "x", "markersize": 8, "color": "black", "ls": ""}
_OVERLAID = "bayes_test", "gibbs_train"
_MAX_COLUMNS = 5


def draw_curves(summary: Json, figure: Figure) -> Figure:
    """Fill `figure` with a column for each panel of a run's summary."""
    panels = summary["panels"]
    if summary.get("kind") == "tuning":
        return _draw_search(summary, figure)
    bands = math.ceil(len(panels) / _MAX_COLUMNS)
    columns = math.ceil(len(panels) / bands)
    figure.set_size_inches(2.0 + 3.2 * columns, 0.6 + 5.2 * bands)
    figure.set_layout_engine("constrained")
    grid = figure.add_gridspec(2 * bands, columns, height_ratios=[3, 2] * bands)

    for index, (panel, title) in enumerate(zip(panels, panel_titles(panels, method=False), strict=True)):
        band, column = divmod(index, columns)
        losses = figure.add_subplot(grid[2 * band, column])
        slopes = figure.add_subplot(grid[2 * band + 1, column], sharex=losses)
        _draw_panels([panel], losses, slopes)
        heading = f"{textwrap.fill(title, 40)}\n{panel['method']}: {verdict_heading(panel)}"
        losses.set_title(heading, fontsize=10, parse_math=False)
        for axes in (losses, slopes) if column else ():
            axes.set_ylabel("")

    handles: list[Any] = [Line2D([], [], markersize=4, **style) for style in CURVE_STYLES.values()]
    if any(panel["best_lam"] is not None for panel in panels):
        handles.append(Line2D([], [], label=f"best {Axis.of(panels[0]).math} on validation data", **_BEST))
    if any(point["converged"] is False for panel in panels for point in panel["curves"]):
        handles.append(Line2D([], [], label="not converged", **_UNCONVERGED))
    handles.append(Patch(color="0.5", alpha=0.3, linewidth=0, label=panels[0].get("band", "95% interval")))
    legend_columns = 2 if columns == 1 else 3 if columns == 2 else len(handles)
    figure.legend(handles=handles, loc="outside lower center", ncols=legend_columns, frameon=False, fontsize=9)
    return figure


def draw_overlay(summary: Json, figure: Figure) -> Figure:
    """Fill `figure` with all the panels on the same axes."""
    figure.set_size_inches(6.0, 6.0)
    figure.set_layout_engine("constrained")
    return draw_on(summary, *figure.subplots(2, sharex=True, height_ratios=[3, 2]))


def draw_on(summary: Json, losses: Axes, slopes: Axes | None = None) -> Figure:
    """Draw all the panels on the given axes, with a legend, and return their figure."""
    _draw_panels(summary["panels"], losses, slopes)
    losses.legend(frameon=False, fontsize=8)
    return losses.figure  # type: ignore[return-value]


def _draw_search(summary: Json, figure: Figure) -> Figure:
    (panel,) = summary["panels"]
    (title,) = panel_titles(summary["panels"])
    figure.set_size_inches(5.2, 4.2)
    figure.set_layout_engine("constrained")
    axes = figure.add_subplot()
    points = panel["curves"]
    lams = np.array([point["lam"] for point in points])
    _draw_curve(axes, lams, [point["bayes_validation"] for point in points], _VALIDATION)
    if any(point.get("bayes_test") for point in points):
        _draw_curve(axes, lams, [point["bayes_test"] for point in points], CURVE_STYLES["bayes_test"] | {"ls": ":"})
    for point in (point for point in points if point["bayes_validation"]):
        if point["lam"] == panel["best_lam"]:
            axes.plot(point["lam"], point["bayes_validation"]["value"], label=r"best $\lambda$", **_BEST)
        if not point["converged"]:
            axes.plot(point["lam"], point["bayes_validation"]["value"], label="not converged", **_UNCONVERGED)
    if panel["interval"]:
        axes.axvspan(*panel["interval"], color="0.92", zorder=0, label=r"its 95% interval")
    tidy_lambda_axis(axes, np.union1d(lams, panel["interval"] or []))
    axes.set_ylabel("loss (nats per example)")
    heading = f"{textwrap.fill(title, 50)}\n{panel['method']}: {verdict_heading(panel)}"
    axes.set_title(heading, fontsize=10, parse_math=False)
    by_label = {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(by_label.values(), by_label, loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return figure


def _draw_panels(panels: list[Json], losses: Axes, slopes: Axes | None) -> None:
    """One panel's losses differ in colour. Several panels do, and then each shows only Ĝ and B."""
    differ_in_method_alone = len(set(panel_titles(panels, method=False))) == 1
    names = [panel["method"] for panel in panels] if differ_in_method_alone else panel_titles(panels)
    axis = Axis.of(panels[0])
    for index, (panel, name) in enumerate(zip(panels, names, strict=True)):
        points = panel["curves"]
        styles = CURVE_STYLES
        if len(panels) > 1:
            own = {"color": line_style(index)["color"], "marker": line_style(index)["marker"]}
            styles = {
                key: styles[key] | own | {"label": f"{styles[key]['label']} ({as_text(name)})"} for key in _OVERLAID
            }
        lams = np.array([point[axis.column] for point in points])
        for key, style in styles.items():
            _draw_curve(losses, lams, [point.get(key) for point in points], style)
            if slopes:
                _draw_curve(slopes, lams, [point.get(f"d_{key}") for point in points], style)
        for point in (point for point in points if point.get("bayes_test")):
            marks = [_BEST] * (point["lam"] == panel["best_lam"]) + [_UNCONVERGED] * (point["converged"] is False)
            for mark in marks:
                losses.plot(point[axis.column], point["bayes_test"]["value"], **mark)

    tidy_lambda_axis(losses, lams, axis)
    losses.set_ylabel("loss (nats per example)")
    losses.text(1, 0.99, f" {axis.math} = 1", transform=losses.get_xaxis_transform(), va="top", fontsize=9, color="0.3")
    if slopes:
        tidy_lambda_axis(slopes, lams, axis)
        slopes.set_ylabel(rf"refit slope $d\,/\,d${axis.math}")
        slopes.axhline(0, color="0.2", linewidth=0.7)
        if losses.get_shared_x_axes().joined(losses, slopes):
            losses.set_xlabel("")
            losses.tick_params(labelbottom=False)
        if len(lams) < 3:
            slopes.text(
                0.5, 0.75, f"slopes need three values of {axis.symbol}", ha="center", transform=slopes.transAxes
            )
    if not any(panel["is_bayesian"] for panel in panels):
        (slopes or losses).set_xlabel(r"$\lambda$ (weaker weight decay →)")


def tidy_lambda_axis(axes: Axes, lams: Any, axis: Axis = LAMBDA) -> None:
    axes.set_xscale("log")
    axes.set_xlabel(axis.label)
    ticks = sorted({*lams, 1.0})
    if len(ticks) <= 8 and (np.diff(np.log(ticks)) > np.log(ticks[-1] / ticks[0]) / 10).all():
        axes.xaxis.set_major_locator(ticker.FixedLocator(ticks))
    else:
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if ticks[-1] < 300 * ticks[0] else (1,)))
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:.4g}"))
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.axvline(1, color="0.4", linewidth=0.9, linestyle=":")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="0.92", linewidth=0.6)
    axes.set_axisbelow(True)


def with_spread_of_seeds(panel: Json, table: Any) -> Json:
    """A panel whose bands are ± the sd over its seeds, as in the CPE paper. With one seed they stay as they are."""
    if table["seed"].nunique() == 1:
        return panel
    names = [prefix + name for name in CURVE_STYLES for prefix in ("", "d_")]
    points = []
    for point, (_, sd) in zip(panel["curves"], table.groupby("lam")[names].std().iterrows(), strict=True):
        values = {name: point[name]["value"] for name in names if point[name] is not None}
        points.append(point | {n: {"value": v, "low": v - sd[n], "high": v + sd[n]} for n, v in values.items()})
    return panel | {"curves": points, "band": "± sd over seeds"}


def _draw_curve(axes: Axes, lams: Any, estimates: list[Json | None], style: Json) -> None:
    value, low, high = (
        np.array([estimate and estimate[key] for estimate in estimates], dtype=float)
        for key in ("value", "low", "high")
    )
    axes.plot(lams, value, markersize=4, linewidth=1.4, **style)
    if np.isfinite(value).sum() > 1:
        axes.fill_between(lams, low, high, color=style["color"], alpha=0.18, linewidth=0)
    else:  # A band needs two points.
        axes.vlines(lams, low, high, color=style["color"], alpha=0.3, linewidth=7)
