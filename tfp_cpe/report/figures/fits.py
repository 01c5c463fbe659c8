"""Figures by which to judge a panel's fits: their predictions and calibration, and the course of their training."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfp_cpe.report.figures import measures
from tfp_cpe.report.figures.curves import LOSSES
from tfp_cpe.summaries.panels import Curves
from tfp_cpe.summaries.scores import Predictions, StoredCurve

_SIZE = (4.4, 3.4)


def draw_calibration(curves: Mapping[str, StoredCurve]) -> Figure:
    """Draw calibration curves, by their labels."""
    figure = Figure(_SIZE, layout="constrained")
    measures.plot({label: stored.curve() for label, stored in curves.items()}, figure.add_subplot())
    return figure


def draw_predictions(predictions: Predictions) -> Figure:
    """Draw a regression's predictions against their targets."""
    figure = Figure(_SIZE, layout="constrained")
    axes = figure.add_subplot()
    pairs = np.array([predictions.predicted, predictions.observed])
    ends = [np.nanmin(pairs), np.nanmax(pairs)]
    axes.plot(ends, ends, color="0.6", linewidth=0.8)
    axes.plot(*pairs, "o", color=measures.line_style(0).color, markersize=3.5, alpha=0.5, markeredgewidth=0)
    axes.set(xlabel="predicted", ylabel="observed")
    axes.locator_params(nbins=4)  # Prices have long labels.
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def draw_training(panel: Curves) -> Figure | None:
    """Draw the first seed's training loss on a scale that shows how it ends, if the method has one."""
    points = [point for point in panel.curves if len(point.history) > 1 and np.isfinite(point.history).all()]
    if not points:
        return None
    figure = Figure(_SIZE, layout="constrained")
    axes = figure.add_subplot()
    for index, point in enumerate(points):
        shares = np.arange(1, len(point.history) + 1) / len(point.history)
        style = replace(measures.line_style(index), marker="")
        axes.plot(shares, point.history, label=panel.axis.name(point.lam), **style.keywords())
    low = min(min(point.history) for point in points)
    high = max(float(np.quantile(point.history, 0.85)) for point in points)
    if high > low:
        axes.set_ylim(low - 0.05 * (high - low), high + 0.5 * (high - low))
    axes.set(xlabel="share of training", ylabel="training objective (nats per example)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=8, ncols=3, loc="upper right")
    return figure


def draw_losses_by_epoch(table: pd.DataFrame, axes: Axes) -> None:
    """Draw the table of `LossCurves`."""
    for loss in LOSSES:
        values = table[loss.name]
        half_width = 1.96 * table[f"{loss.name}_se"]
        axes.plot(table.epoch, values, label=loss.label, markevery=max(len(table) // 15, 1), **loss.style.keywords())
        band = (values - half_width, values + half_width)
        axes.fill_between(table.epoch, *band, color=loss.style.color, alpha=0.18, linewidth=0)
    axes.set(xlabel="epoch", ylabel="loss (nats per example)")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
