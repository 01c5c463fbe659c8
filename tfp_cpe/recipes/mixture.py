"""The SWAG paper's figure 1: Gaussians fitted to a mixture in one dimension.

The formula there is ambiguous. We read it as (N(x|0, 0.1²) + N(x|1, 0.15²))^(1/200), whose width suits the paper's
starting points from N(0, 3²). The power 200 would leave one spike.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy import special, stats

from tfp_cpe.checks import InputError
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.recipes.workspace import Workspace
from tfp_cpe.report.figures.measures import line_style
from tfp_cpe.report.figures.png import write_png
from tfp_cpe.storage.atomic import write_whole

_GRID = np.linspace(-8, 10, 3601)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The mixture, and the runs of gradient descent on it.

    Attributes:
        means, scales, power: The density is the sum of those Gaussians, to that power.
        steps, kept_steps: The length of a run, and how many of its last iterates SWAG keeps.
        starts, start_scale: The number of starting points, and the sd that they are drawn with.
        rates: The learning rates to choose from.
    """

    means: list[float]
    scales: list[float]
    power: float
    steps: int
    kept_steps: int
    starts: int
    start_scale: float
    rates: list[float]
    seed: int


class _Energy(NamedTuple):
    """−ln p(x) up to a constant, and its first two derivatives."""

    value: Array
    slope: Array
    curvature: Array


class _Descent(NamedTuple):
    """A run of gradient descent. Its `misfit` is the mean squared error in the log density of its Gaussian."""

    misfit: float
    rate: float
    start: float


class _Moments(NamedTuple):
    mean: float
    sd: float


def run(settings: Settings, workspace: Workspace) -> None:
    """Fit the Gaussians, and write `gaussians.csv` and `mixture.png`."""
    log_density = -_energy(settings, _GRID).value
    log_density -= special.logsumexp(log_density) + math.log(_GRID[1] - _GRID[0])
    starts = np.random.default_rng(settings.seed).normal(0, settings.start_scale, settings.starts)
    best = min(_median_descent(settings, starts, rate, log_density) for rate in settings.rates)
    if math.isinf(best.misfit):
        raise InputError("SGD stands still or diverges at every one of `rates`. Try rates just under divergence.")
    gaussians = _gaussians(settings, best, mode=_GRID[log_density.argmax()])

    moments = {"truth": _moments_of(log_density), **gaussians}
    table = pd.DataFrame(moments.values(), index=pd.Index(moments, name="method"))
    write_whole(workspace.folder / "gaussians.csv", table.to_csv())
    workspace.terminal.say(f"\nThe chosen learning rate is {best.rate:g}.\n{table.round(3).to_string()}")
    write_png(workspace.folder / "mixture.png", _draw(log_density, gaussians))


def seconds(settings: Settings) -> float:
    """Estimate how long `run` takes."""
    return 1


def _energy(settings: Settings, x: ArrayLike) -> _Energy:
    x = np.asarray(x)[..., None]
    means = np.array(settings.means)
    scales = np.array(settings.scales)
    log_parts = stats.norm.logpdf(x, means, scales)
    slopes = (x - means) / scales**2
    shares = special.softmax(log_parts, axis=-1)
    slope = np.sum(shares * slopes, axis=-1)
    curvature = np.sum(shares * (1 / scales**2 - slopes**2), axis=-1) + slope**2
    return _Energy(
        value=-settings.power * special.logsumexp(log_parts, axis=-1),
        slope=settings.power * slope,
        curvature=settings.power * curvature,
    )


def _iterates(settings: Settings, starts: Array, rate: float) -> Array:
    """The iterates [steps, starts]. The gradient has no noise, so only a nearly unstable rate keeps them moving."""
    path = [starts]
    for _ in range(settings.steps):
        path.append(path[-1] - rate * _energy(settings, path[-1]).slope)
    return np.array(path[-settings.kept_steps :])


@np.errstate(all="ignore")
def _median_descent(settings: Settings, starts: Array, rate: float, log_density: Array) -> _Descent:
    """The run of median misfit among the starts. A mean would be ruled by any run that comes to rest."""
    iterates = _iterates(settings, starts, rate)
    fitted = stats.norm.logpdf(_GRID[:, None], iterates.mean(axis=0), iterates.std(axis=0))
    squares = (fitted.T - log_density) ** 2
    misfits = np.where(np.isnan(squares).any(axis=1), math.inf, squares.mean(axis=1))
    median = np.argsort(misfits)[len(starts) // 2]
    return _Descent(misfits[median], rate, starts[median])


def _gaussians(settings: Settings, descent: _Descent, mode: float) -> dict[str, _Moments]:
    """Each method's Gaussian, by the method's name."""
    iterates = _iterates(settings, np.array([descent.start]), descent.rate)
    swag = _Moments(iterates.mean(), iterates.std())
    curvature_at_mean = _energy(settings, swag.mean).curvature
    curvature_at_mode = _energy(settings, mode).curvature
    return {
        "SWAG": swag,
        "SWAG-Hessian": _Moments(swag.mean, float(swag.sd / abs(curvature_at_mean))),
        "Laplace": _Moments(mode, float(curvature_at_mode**-0.5)),
    }


def _moments_of(log_density: Array) -> _Moments:
    density = np.exp(log_density)
    mean = np.average(_GRID, weights=density)
    variance = np.average((_GRID - mean) ** 2, weights=density)
    return _Moments(float(mean), float(variance**0.5))


def _draw(log_density: Array, gaussians: dict[str, _Moments]) -> Figure:
    figure = Figure((5.5, 4), layout="constrained")
    peak = log_density.max()
    axes = figure.add_subplot(xlabel="x", ylabel="log density", ylim=(peak - 8, peak + 1))
    axes.plot(_GRID, log_density, "k", linewidth=2.5, label="truth")
    for index, (name, gaussian) in enumerate(gaussians.items()):
        fitted = stats.norm.logpdf(_GRID, gaussian.mean, gaussian.sd)
        axes.plot(_GRID, fitted, label=name, markevery=300, **line_style(index).keywords())
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure
