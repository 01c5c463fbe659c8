"""The SWAG paper's figure 2: a small network on y = x³ + noise, and each method's uncertainty beyond the data."""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

import tfp_cpe as cpe
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.recipes.swag_paper import SwagSettings
from tfp_cpe.recipes.workspace import Workspace
from tfp_cpe.report.figures.png import write_png
from tfp_cpe.study.results import Comparison

_POSTERIORS = ["laplace", "swag-diagonal", "swag-low-rank", "swag-hessian"]
_TEST_SIZE = 200
_BLUE = "#0072B2"
_ORANGE = "#D55E00"


@dataclass(frozen=True, kw_only=True)
class Settings(SwagSettings):
    """The data, the network's hidden layers, and its training."""

    train_size: int
    noise_scale: float
    hidden: list[int]
    epochs: int
    batch_size: int
    learning_rate: float
    num_draws: int
    seed: int


def run(settings: Settings, workspace: Workspace) -> None:
    """Compare the methods, and draw `cubic.png`."""
    rng = np.random.default_rng(settings.seed)
    train = _sample(settings.train_size, settings.noise_scale, rng)
    validation = _sample(settings.train_size, settings.noise_scale, rng)
    test = _sample(_TEST_SIZE, settings.noise_scale, rng)
    with random_state_kept():
        comparison = cpe.compare(
            cpe.models.mlp((1,), 1, hidden=settings.hidden),
            train,
            test,
            validation=validation,
            methods=settings.with_options(["swa", *_POSTERIORS], scale_prior=False),
            prior=settings.prior_for(settings.train_size),
            likelihood=cpe.likelihoods.Gaussian(settings.noise_scale),
            seeds=[settings.seed],
            num_draws=settings.num_draws,
            epochs=settings.epochs,
            batch_size=settings.batch_size,
            learning_rate=settings.learning_rate,
            baselines=False,
            workers=workspace.workers,
            executor=workspace.executor,
            out=workspace.folder / "comparison",
        )
    write_png(workspace.folder / "cubic.png", _draw(comparison, train, settings))


def seconds(settings: Settings) -> float:
    """Estimate how long `run` takes."""
    return 20 + settings.epochs / 30


def _sample(size: int, noise_scale: float, rng: np.random.Generator) -> tuple[Array, Array]:
    x = rng.uniform(-4, 4, (size, 1))
    return x, x**3 + rng.normal(0, noise_scale, x.shape)


def _draw(comparison: Comparison, train: tuple[Array, Array], settings: Settings) -> Figure:
    x = np.linspace(-6, 6, 200)
    swa_mean = comparison.posterior("swa").predict(x[:, None]).mean
    figure = Figure((13, 3.8), layout="constrained")
    row = figure.subplots(1, len(_POSTERIORS), sharey=True)
    for axes, name in zip(row, _POSTERIORS, strict=True):
        prediction = comparison.posterior(name).predict(x[:, None], num_draws=settings.num_draws, seed=settings.seed)
        mean = prediction.mean.ravel()
        sd = np.sqrt(prediction.epistemic.ravel())
        for count in (1, 2, 3):
            label = "± 1, 2 and 3 sd of the draws" if count == 1 else None
            axes.fill_between(x, mean - count * sd, mean + count * sd, color=_BLUE, alpha=0.14, lw=0, label=label)
        axes.plot(x, x**3, "k--", linewidth=1, label="truth")
        axes.plot(x, swa_mean, color=_ORANGE, label="SWA")
        axes.plot(x, mean, color=_BLUE, label="model average")
        axes.plot(*train, "ko", markersize=3, label="training data")
        axes.set(title=name, xlabel="x", ylim=(-200, 200))
        axes.spines[["top", "right"]].set_visible(False)
    row[0].set_ylabel("y")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    return figure
