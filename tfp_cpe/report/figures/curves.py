"""The figure of a sweep: the losses against λ, and their slopes beneath."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.axis import LAMBDA, Axis
from tfp_cpe.report.figures.measures import LineStyle, as_text, line_style
from tfp_cpe.report.titles import figure_heading, panel_titles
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
_BRANCH: Json = {"marker": "o", "markersize": 10, "color": "0.3", "mfc": "none", "mew": 0.8, "ls": ""}
LOSS_BY_NAME = {loss.name: loss for loss in (*LOSSES, _BAYES_VALIDATION)}
_MAX_COLUMNS = 5
_NARROW = 3.5  # The inches for one panel under which it gets small type.
_SMALL_TYPE = 8
_LETTERS_PER_INCH = 13


class Look(NamedTuple):
    """A caller's choices for a figure. None leaves one to us.

    Attributes:
        losses: The curves to draw.
        labels: What to call each panel. These may hold matplotlib's math.
        width: That of the whole figure, in inches.
    """

    losses: Sequence[Loss] | None = None
    labels: Sequence[str] | None = None
    width: float | None = None


def draw_curves(
    panels: Sequence[Curves], figure: Figure, band: str = "95% interval", look: Look | None = None
) -> Figure:
    """Fill `figure` with a column for each panel. The legend calls the bands around the curves `band`."""
    look = look or Look()
    if isinstance(panels[0], TunedCurves):
        return _draw_search(panels[0], figure, look)
    rows = math.ceil(len(panels) / _MAX_COLUMNS)
    columns = math.ceil(len(panels) / rows)
    width = look.width or 2.0 + 3.2 * columns
    is_narrow = look.width is not None and width / columns < _NARROW
    figure.set_size_inches(width, 0.6 + (3.4 if is_narrow else 5.2) * rows)
    figure.set_layout_engine("constrained")
    grid = figure.add_gridspec(2 * rows, columns, height_ratios=[3, 2] * rows)

    for index, (panel, title) in enumerate(zip(panels, panel_titles(panels, method=False), strict=True)):
        row, column = divmod(index, columns)
        losses = figure.add_subplot(grid[2 * row, column])
        slopes = figure.add_subplot(grid[2 * row + 1, column], sharex=losses)
        _draw_panels([panel], losses, slopes, look)
        if look.labels is None:
            letters = round(min(40, _LETTERS_PER_INCH * width / columns))
            losses.set_title(figure_heading(title, panel, letters), fontsize=10, parse_math=False)
        else:
            losses.set_title(look.labels[index], fontsize=10)
        if column > 0:
            losses.set_ylabel("")
            slopes.set_ylabel("")

    shown = look.losses or LOSSES
    handles = [Line2D([], [], label=loss.label, **loss.style.keywords()) for loss in shown]
    _add_legend(figure, [*handles, *_marks(panels, shown, band)], is_narrow=is_narrow)
    return figure


def draw_overlay(panels: Sequence[Curves], figure: Figure, look: Look | None = None) -> Figure:
    """Fill `figure` with all the panels on the same axes."""
    look = look or Look()
    width = look.width or 6.0
    figure.set_size_inches(width, max(width, 4.2))
    figure.set_layout_engine("constrained")
    losses, slopes = figure.subplots(2, sharex=True, height_ratios=[3, 2])
    _add_legend(figure, _draw_panels(panels, losses, slopes, look), is_narrow=width < _NARROW)
    return figure


def draw_on(panels: Sequence[Curves], losses: Axes, slopes: Axes | None = None, *, look: Look) -> Figure:
    """Draw all the panels on the given axes, with a legend, and return their figure."""
    handles = _draw_panels(panels, losses, slopes, look)
    losses.legend(handles=handles, frameon=False, fontsize=_SMALL_TYPE)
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


def _add_legend(figure: Figure, handles: Sequence[Artist], *, is_narrow: bool) -> None:
    """Put the legend beneath, in as many columns as fit. A narrow figure gets small type throughout."""
    size = _SMALL_TYPE if is_narrow else 9
    for num_columns in range(len(handles), 0, -1):
        legend = figure.legend(
            handles=handles, loc="outside lower center", ncols=num_columns, frameon=False, fontsize=size
        )
        if num_columns == 1 or legend.get_window_extent().width < figure.bbox.width:
            break
        legend.remove()
    if is_narrow:
        for axes in figure.axes:
            axes.tick_params(labelsize=size)
            for text in (axes.title, axes.xaxis.label, axes.yaxis.label, *axes.texts):
                text.set_fontsize(size)


def _marks(panels: Sequence[Curves], shown: Sequence[Loss], band: str) -> list[Artist]:
    """The legend's entries for all but the curves."""
    handles: list[Artist] = []
    if any(panel.best_lam is not None for panel in panels):
        handles.append(Line2D([], [], label=f"best {panels[0].axis.math} (validation)", **_BEST))
    points = [point for panel in panels for point in panel.curves if point.measure(_marked(shown).name)]
    if any(point.converged is False and not point.is_branch for point in points):
        handles.append(Line2D([], [], label="not converged", **_UNCONVERGED))
    if any(point.is_branch for point in points):
        handles.append(Line2D([], [], label="a short branch", **_BRANCH))
    handles.append(Patch(color="0.5", alpha=0.3, linewidth=0, label=band))
    return handles


def _draw_search(panel: TunedCurves, figure: Figure, look: Look) -> Figure:
    width = look.width or 5.2
    figure.set_size_inches(width, 1.6 + width / 2)
    figure.set_layout_engine("constrained")
    axes = figure.add_subplot()
    shown = [_BAYES_VALIDATION]
    if any(point.bayes_test for point in panel.curves):
        shown.append(BAYES_TEST._replace(style=replace(BAYES_TEST.style, linestyle=":")))
    shown = list(look.losses or shown)
    for loss in shown:
        measured = [point for point in panel.curves if point.measure(loss.name) or not point.is_branch]
        _draw_loss(axes, [point.lam for point in measured], [point.measure(loss.name) for point in measured], loss)
    _mark_points(axes, panel, shown[0])
    handles = [*axes.get_legend_handles_labels()[0], *_marks([panel], shown[:1], "95% interval")]
    if panel.interval:
        label = r"95% interval of the best $\lambda$"
        handles.append(axes.axvspan(*panel.interval, color="0.92", zorder=0, label=label))
    tidy_lambda_axis(axes, np.union1d([point.lam for point in panel.curves], panel.interval or []))
    axes.set_ylabel("loss (nats per example)")
    if look.labels is None:
        (title,) = panel_titles([panel])
        axes.set_title(figure_heading(title, panel, 50), fontsize=10, parse_math=False)
    else:
        axes.set_title(look.labels[0], fontsize=10)
    _add_legend(figure, handles, is_narrow=width < _NARROW)
    return figure


def _draw_panels(panels: Sequence[Curves], losses: Axes, slopes: Axes | None, look: Look) -> list[Artist]:
    """Return the entries of their legend."""
    axis = panels[0].axis
    for panel, shown in zip(panels, _losses_to_show(panels, look), strict=True):
        places = [axis.value(point.lam) for point in panel.curves]
        for loss in shown:
            _draw_loss(losses, places, [point.measure(loss.name) for point in panel.curves], loss)
            if slopes is not None and loss.name != _BAYES_VALIDATION.name:
                _draw_loss(slopes, places, [point.measure(f"d_{loss.name}") for point in panel.curves], loss)
        _mark_points(losses, panel, _marked(shown))

    if len(panels) == 1 and look.labels is not None:
        losses.set_title(look.labels[0], fontsize=10)
    tidy_lambda_axis(losses, places, axis)
    losses.set_ylabel("loss (nats per example)")
    losses.text(1, 0.99, f" {axis.math} = 1", transform=losses.get_xaxis_transform(), va="top", fontsize=9, color="0.3")
    if slopes is not None:
        _label_slopes(slopes, losses, places, axis)
    if not any(panel.is_bayesian for panel in panels):
        (slopes or losses).set_xlabel(r"$\lambda$ (weaker weight decay →)")
    return [*losses.get_legend_handles_labels()[0], *_marks(panels, shown, "95% interval")]


def _losses_to_show(panels: Sequence[Curves], look: Look) -> list[Sequence[Loss]]:
    """For each panel, its losses. Those of one panel differ in colour. Several panels do, and show only B and Ĝ."""
    if len(panels) == 1:
        return [look.losses or LOSSES]
    differ_in_method_alone = len(set(panel_titles(panels, method=False))) == 1
    titles = [panel.method for panel in panels] if differ_in_method_alone else panel_titles(panels)
    losses = look.losses or (BAYES_TEST, GIBBS_TRAIN)
    by_panel: list[Sequence[Loss]] = []
    for index, name in enumerate(look.labels or map(as_text, titles)):
        of_panel = line_style(index)
        shown = []
        for loss in losses:
            style = replace(loss.style, color=of_panel.color, marker=of_panel.marker)
            shown.append(Loss(loss.name, name if len(losses) == 1 else f"{loss.label} ({name})", style))
        by_panel.append(shown)
    return by_panel


def _marked(shown: Sequence[Loss]) -> Loss:
    """The curve that gets the marks, which is B on test data if that is shown."""
    return next((loss for loss in shown if loss.name == BAYES_TEST.name), shown[0])


def _mark_points(axes: Axes, panel: Curves, loss: Loss) -> None:
    """Mark the best point on the curve of a `loss`, and those that have not converged."""
    for point in panel.curves:
        measured = point.measure(loss.name)
        if measured is None:
            continue
        place = panel.axis.value(point.lam)
        if point.lam == panel.best_lam:
            axes.plot(place, measured.value, **_BEST)
        if point.converged is False:
            axes.plot(place, measured.value, **(_BRANCH if point.is_branch else _UNCONVERGED))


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
