"""The SWAG paper's figure 1: Gaussians fitted to a mixture in one dimension.

The formula there is ambiguous. We read it as (N(x|0, 0.1²) + N(x|1, 0.15²))^(1/200), whose width suits the paper's
starting points from N(0, 3²). The power 200 would leave one spike.
"""

import math
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special, stats

from tfp_cpe.checks import InputError
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.report.figures.measures import line_style
from tfp_cpe.report.figures.png import write_png
from tfp_cpe.report.terminal import Terminal
from tfp_cpe.storage.atomic import write_whole

_GRID = np.linspace(-8, 10, 3601)


def run(settings: SimpleNamespace, folder: Path, terminal: Terminal) -> None:
    truth = -_energy(settings, _GRID)[0]
    truth -= special.logsumexp(truth) + math.log(_GRID[1] - _GRID[0])
    starts = np.random.default_rng(settings.seed).normal(0, settings.start_scale, settings.starts)

    @np.errstate(all="ignore")
    def typical_run(rate: float) -> tuple[float, float, float]:
        """The median start's misfit, rate and start. A mean would be ruled by any run that comes to rest."""
        iterates = _iterates(settings, starts, rate)
        squares = (stats.norm.logpdf(_GRID[:, None], iterates.mean(axis=0), iterates.std(axis=0)).T - truth) ** 2
        misfits = np.where(np.isnan(squares).any(axis=1), math.inf, squares.mean(axis=1))
        median = np.argsort(misfits)[len(starts) // 2]
        return misfits[median], rate, starts[median]

    misfit, rate, start = min(map(typical_run, settings.rates))
    if math.isinf(misfit):
        raise InputError("SGD stands still or diverges at every one of `rates`. Try rates just under divergence.")
    iterates = _iterates(settings, np.array([start]), rate)
    mode = _GRID[truth.argmax()]
    mean = iterates.mean()
    sd = iterates.std()
    gaussians = {
        "SWAG": (mean, sd),
        "SWAG-Hessian": (mean, sd / abs(_energy(settings, mean)[2])),
        "Laplace": (mode, _energy(settings, mode)[2] ** -0.5),
    }
    true_mean = np.average(_GRID, weights=np.exp(truth))
    moments = {"truth": (true_mean, np.average((_GRID - true_mean) ** 2, weights=np.exp(truth)) ** 0.5), **gaussians}
    table = pd.DataFrame(moments, ["mean", "sd"]).T.rename_axis("method")
    write_whole(folder / "gaussians.csv", table.to_csv())
    terminal.say(f"\nThe chosen learning rate is {rate:g}.\n{table.round(3).to_string()}")

    figure = Figure((5.5, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="x", ylabel="log density", ylim=(truth.max() - 8, truth.max() + 1))
    axes.plot(_GRID, truth, "k", linewidth=2.5, label="truth")
    for index, (name, parameters) in enumerate(gaussians.items()):
        axes.plot(_GRID, stats.norm.logpdf(_GRID, *parameters), label=name, markevery=300, **line_style(index))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    write_png(folder / "mixture.png", figure)


def seconds(settings: SimpleNamespace) -> float:
    return 1


def _iterates(settings: SimpleNamespace, starts: Array, rate: float) -> Array:
    """The iterates [steps, starts]. The gradient has no noise, so only a nearly unstable rate keeps them moving."""
    path = [starts]
    for _ in range(settings.steps):
        path.append(path[-1] - rate * _energy(settings, path[-1])[1])
    return np.array(path[-settings.kept_steps :])


def _energy(settings: SimpleNamespace, x: Any) -> tuple[Any, Any, Any]:
    """−ln p(x) up to a constant, and its first two derivatives."""
    x = np.asarray(x)[..., None]
    means = np.array(settings.means)
    scales = np.array(settings.scales)
    log_parts = stats.norm.logpdf(x, means, scales)
    slopes = (x - means) / scales**2
    shares = special.softmax(log_parts, axis=-1)
    slope = np.sum(shares * slopes, axis=-1)
    curvature = np.sum(shares * (1 / scales**2 - slopes**2), axis=-1) + slope**2
    return -settings.power * special.logsumexp(log_parts, axis=-1), settings.power * slope, settings.power * curvature
