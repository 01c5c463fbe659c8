"""The figure of a sweep: the losses against λ, and their slopes beneath."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.axis import LAMBDA, Axis
from tfp_cpe.report.figures.measures import LineStyle, as_text, line_style
from tfp_cpe.report.titles import panel_titles, verdict_heading
from tfp_cpe.summaries.base import Measured
from tfp_cpe.summaries.panels import Curves, TunedCurves


class Loss(NamedTuple):
    """A loss by its `name` in the results, and how a figure shows it."""

    name: str
    label: str
    style: LineStyle


# Okabe and Ito's colours, with a marker and a dash pattern each for print in grey.
GIBBS_TRAIN = Loss("gibbs_train", r"$\hat{G}$: Gibbs, training", LineStyle("#0072B2", "s", "--"))
GIBBS_TEST = Loss("gibbs_test", r"$G$: Gibbs, test", LineStyle("#009E73", "^", "-."))
BAYES_TEST = Loss("bayes_test", r"$B$: Bayes, test", LineStyle("#D55E00", "o", "-"))
LOSSES = (GIBBS_TRAIN, GIBBS_TEST, BAYES_TEST)
_BAYES_VALIDATION = Loss("bayes_validation", r"$B$: Bayes, validation", LineStyle("#CC79A7", "D", "-"))
_BEST: Json = {"marker": "*", "markersize": 12, "color": "black", "mfc": "#F0E442", "mew": 0.7, "ls": ""}
_UNCONVERGED: Json = {"marker": "x", "markersize": 8, "color": "black", "ls": ""}
_MAX_COLUMNS = 5


def draw_curves(panels: Sequence[Curves], figure: Figure, band: str = "95% interval") -> Figure:
    """Fill `figure` with a column for each panel. The legend calls the bands around the curves `band`."""
    if isinstance(panels[0], TunedCurves):
        return _draw_search(panels[0], figure)
    rows = math.ceil(len(panels) / _MAX_COLUMNS)
    columns = math.ceil(len(panels) / rows)
    figure.set_size_inches(2.0 + 3.2 * columns, 0.6 + 5.2 * rows)
    figure.set_layout_engine("constrained")
    grid = figure.add_gridspec(2 * rows, columns, height_ratios=[3, 2] * rows)

    for index, (panel, title) in enumerate(zip(panels, panel_titles(panels, method=False), strict=True)):
        row, column = divmod(index, columns)
        losses = figure.add_subplot(grid[2 * row, column])
        slopes = figure.add_subplot(grid[2 * row + 1, column], sharex=losses)
        _draw_panels([panel], losses, slopes)
        heading = f"{textwrap.fill(title, 40)}\n{panel.method}: {verdict_heading(panel)}"
        losses.set_title(heading, fontsize=10, parse_math=False)
        if column > 0:
            losses.set_ylabel("")
            slopes.set_ylabel("")

    handles = _legend(panels, band)
    legend_columns = columns + 1 if columns <= 2 else len(handles)
    figure.legend(handles=handles, loc="outside lower center", ncols=legend_columns, frameon=False, fontsize=9)
    return figure


def draw_overlay(panels: Sequence[Curves], figure: Figure) -> Figure:
    """Fill `figure` with all the panels on the same axes."""
    figure.set_size_inches(6.0, 6.0)
    figure.set_layout_engine("constrained")
    return draw_on(panels, *figure.subplots(2, sharex=True, height_ratios=[3, 2]))


def draw_on(panels: Sequence[Curves], losses: Axes, slopes: Axes | None = None) -> Figure:
    """Draw all the panels on the given axes, with a legend, and return their figure."""
    _draw_panels(panels, losses, slopes)
    losses.legend(frameon=False, fontsize=8)
    return losses.figure  # type: ignore[return-value]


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


def _legend(panels: Sequence[Curves], band: str) -> list[Any]:
    handles: list[Any] = [Line2D([], [], label=loss.label, **loss.style.keywords()) for loss in LOSSES]
    if any(panel.best_lam is not None for panel in panels):
        handles.append(Line2D([], [], label=f"best {panels[0].axis.math} on validation data", **_BEST))
    if any(point.converged is False for panel in panels for point in panel.curves):
        handles.append(Line2D([], [], label="not converged", **_UNCONVERGED))
    handles.append(Patch(color="0.5", alpha=0.3, linewidth=0, label=band))
    return handles


def _draw_search(panel: TunedCurves, figure: Figure) -> Figure:
    figure.set_size_inches(5.2, 4.2)
    figure.set_layout_engine("constrained")
    axes = figure.add_subplot()
    lams = [point.lam for point in panel.curves]
    _draw_loss(axes, lams, [point.bayes_validation for point in panel.curves], _BAYES_VALIDATION)
    test_losses = [point.bayes_test for point in panel.curves]
    if any(test_losses):
        _draw_loss(axes, lams, test_losses, BAYES_TEST._replace(style=replace(BAYES_TEST.style, linestyle=":")))
    for point in panel.curves:
        if point.bayes_validation is None:
            continue
        if point.lam == panel.best_lam:
            axes.plot(point.lam, point.bayes_validation.value, label=r"best $\lambda$", **_BEST)
        if not point.converged:
            axes.plot(point.lam, point.bayes_validation.value, label="not converged", **_UNCONVERGED)
    if panel.interval:
        axes.axvspan(*panel.interval, color="0.92", zorder=0, label="its 95% interval")
    tidy_lambda_axis(axes, np.union1d(lams, panel.interval or []))
    axes.set_ylabel("loss (nats per example)")
    (title,) = panel_titles([panel])
    heading = f"{textwrap.fill(title, 50)}\n{panel.method}: {verdict_heading(panel)}"
    axes.set_title(heading, fontsize=10, parse_math=False)
    by_label = {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(by_label.values(), by_label, loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return figure


def _draw_panels(panels: Sequence[Curves], losses: Axes, slopes: Axes | None) -> None:
    axis = panels[0].axis
    for panel, shown in zip(panels, _losses_to_show(panels), strict=True):
        places = [axis.value(point.lam) for point in panel.curves]
        for loss in shown:
            _draw_loss(losses, places, [point.measure(loss.name) for point in panel.curves], loss)
            if slopes is not None:
                _draw_loss(slopes, places, [point.measure(f"d_{loss.name}") for point in panel.curves], loss)
        _mark_points(losses, panel)

    tidy_lambda_axis(losses, places, axis)
    losses.set_ylabel("loss (nats per example)")
    losses.text(1, 0.99, f" {axis.math} = 1", transform=losses.get_xaxis_transform(), va="top", fontsize=9, color="0.3")
    if slopes is not None:
        _label_slopes(slopes, losses, places, axis)
    if not any(panel.is_bayesian for panel in panels):
        (slopes or losses).set_xlabel(r"$\lambda$ (weaker weight decay →)")


def _losses_to_show(panels: Sequence[Curves]) -> list[Sequence[Loss]]:
    """For each panel, its losses. Those of one panel differ in colour. Several panels do, and show only B and Ĝ."""
    if len(panels) == 1:
        return [LOSSES]
    differ_in_method_alone = len(set(panel_titles(panels, method=False))) == 1
    names = [panel.method for panel in panels] if differ_in_method_alone else panel_titles(panels)
    by_panel: list[Sequence[Loss]] = []
    for index, name in enumerate(names):
        of_panel = line_style(index)
        shown = []
        for loss in (BAYES_TEST, GIBBS_TRAIN):
            style = replace(loss.style, color=of_panel.color, marker=of_panel.marker)
            shown.append(Loss(loss.name, f"{loss.label} ({as_text(name)})", style))
        by_panel.append(shown)
    return by_panel


def _mark_points(axes: Axes, panel: Curves) -> None:
    """Mark the best point on the curve of B, and those that have not converged."""
    for point in panel.curves:
        if point.bayes_test is None:
            continue
        place = panel.axis.value(point.lam)
        if point.lam == panel.best_lam:
            axes.plot(place, point.bayes_test.value, **_BEST)
        if point.converged is False:
            axes.plot(place, point.bayes_test.value, **_UNCONVERGED)


def _label_slopes(slopes: Axes, losses: Axes, places: Sequence[float], axis: Axis) -> None:
    tidy_lambda_axis(slopes, places, axis)
    slopes.set_ylabel(rf"refit slope $d\,/\,d${axis.math}")
    slopes.axhline(0, color="0.2", linewidth=0.7)
    if losses.get_shared_x_axes().joined(losses, slopes):
        losses.set_xlabel("")
        losses.tick_params(labelbottom=False)
    if len(places) < 3:
        slopes.text(0.5, 0.75, f"slopes need three values of {axis.symbol}", ha="center", transform=slopes.transAxes)


def _draw_loss(axes: Axes, places: Sequence[float], estimates: Sequence[Measured | None], loss: Loss) -> None:
    gap = (math.nan, math.nan, math.nan)
    values, lows, highs = np.transpose([(found.value, found.low, found.high) if found else gap for found in estimates])
    axes.plot(places, values, label=loss.label, **loss.style.keywords())
    if np.isfinite(values).sum() > 1:
        axes.fill_between(places, lows, highs, color=loss.style.color, alpha=0.18, linewidth=0)
    else:  # A band needs two points.
        axes.vlines(places, lows, highs, color=loss.style.color, alpha=0.3, linewidth=7)
