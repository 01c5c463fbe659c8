"""Figures by which to judge a panel's fits: their predictions and calibration, and the course of their training."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.axis import Axis
from tfp_cpe.metrics.curve import Curve
from tfp_cpe.report.figures import measures
from tfp_cpe.report.figures.curves import CURVE_STYLES


def draw_calibration(stored: Mapping[str, Json]) -> Figure | None:
    """Draw the calibration curves of a summary, by their labels."""
    if not stored:
        return None
    curves = {
        label: Curve(own["name"], *(np.array(own[key], float) for key in ("x", "y", "stderr")))
        for label, own in stored.items()
    }
    figure = Figure((4.4, 3.4), layout="constrained")
    measures.plot(curves, figure.add_subplot())
    return figure


def draw_predictions(stored: Json | None) -> Figure | None:
    """Draw a regression's predictions against their targets."""
    if not stored:
        return None
    figure = Figure((4.4, 3.4), layout="constrained")
    axes = figure.add_subplot()
    pairs = np.array([stored["predicted"], stored["observed"]], float)
    axes.plot(*[[np.nanmin(pairs), np.nanmax(pairs)]] * 2, color="0.6", linewidth=0.8)
    axes.plot(*pairs, "o", color=measures.line_style(0)["color"], markersize=3.5, alpha=0.5, markeredgewidth=0)
    axes.set(xlabel="predicted", ylabel="observed")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def draw_training(panel: Json) -> Figure | None:
    """The first seed's loss, on a scale that shows how it ends."""
    courses = {p["lam"]: np.array(p["history"], float) for p in panel["curves"] if len(p["history"]) > 1}
    courses = {lam: course for lam, course in courses.items() if np.isfinite(course).all()}
    if not courses:
        return None
    figure = Figure((4.4, 3.4), layout="constrained")
    axes = figure.add_subplot()
    for index, (lam, course) in enumerate(courses.items()):
        shares = np.arange(1, len(course) + 1) / len(course)
        style: Json = measures.line_style(index) | {"marker": ""}
        axes.plot(shares, course, label=Axis.of(panel).name(lam), **style)
    low = min(course.min() for course in courses.values())
    high = max(np.quantile(course, 0.85) for course in courses.values())
    if high > low:
        axes.set_ylim(low - 0.05 * (high - low), high + 0.5 * (high - low))
    axes.set(xlabel="share of training", ylabel="training objective (nats per example)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=8, ncols=3, loc="upper right")
    return figure


def draw_losses_by_epoch(table: Any, axes: Axes) -> None:
    """Draw the table of `LossCurves`."""
    for name, style in CURVE_STYLES.items():
        values = table[name]
        half_width = 1.96 * table[f"{name}_se"]
        axes.plot(table["epoch"], values, markersize=4, markevery=max(len(table) // 15, 1), linewidth=1.4, **style)
        band = values - half_width, values + half_width
        axes.fill_between(table["epoch"], *band, color=style["color"], alpha=0.18, linewidth=0)
    axes.set(xlabel="epoch", ylabel="loss (nats per example)")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
