"""The SWAG paper's figure 2: a small network on y = x³ + noise, and each method's uncertainty beyond the data."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
from matplotlib.figure import Figure

import tfp_cpe as cpe
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.recipes import tables
from tfp_cpe.report.figures.png import write_png
from tfp_cpe.report.terminal import Terminal

_POSTERIORS = ["laplace", "swag-diagonal", "swag-low-rank", "swag-hessian"]
_HELD_OUT = 200


def run(settings: SimpleNamespace, folder: Path, terminal: Terminal) -> None:
    rng = np.random.default_rng(settings.seed)
    inputs = (rng.uniform(-4, 4, (size, 1)) for size in (settings.train_size, settings.train_size, _HELD_OUT))
    train, validation, test = ((x, x**3 + rng.normal(0, settings.noise_scale, x.shape)) for x in inputs)

    with random_state_kept():
        comparison = cpe.compare(
            cpe.models.mlp((1,), 1, hidden=settings.hidden),
            train,
            test,
            validation=validation,
            methods=tables.labelled(settings, ["swa", *_POSTERIORS], scale_prior=False),
            prior=tables.prior_of(settings.weight_decay, settings.train_size),
            likelihood=cpe.likelihoods.Gaussian(settings.noise_scale),
            seeds=[settings.seed],
            baselines=False,
            out=folder / "comparison",
            **{
                name: getattr(settings, name)
                for name in ("num_draws", "epochs", "batch_size", "learning_rate", "workers", "executor")
            },
        )

    x = np.linspace(-6, 6, 200)
    average = comparison.posterior("swa").predict(x[:, None]).mean
    figure = Figure((13, 3.8), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(_POSTERIORS), sharey=True), _POSTERIORS, strict=True):
        prediction = comparison.posterior(name).predict(x[:, None], num_draws=settings.num_draws, seed=settings.seed)
        mean = prediction.mean.ravel()
        sd = np.sqrt(prediction.epistemic.ravel())
        for count in (1, 2, 3):
            label = "± 1, 2 and 3 sd of the draws" if count == 1 else None
            axes.fill_between(x, mean - count * sd, mean + count * sd, color="#0072B2", alpha=0.14, lw=0, label=label)
        axes.plot(x, x**3, "k--", linewidth=1, label="truth")
        axes.plot(x, average, color="#D55E00", label="SWA")
        axes.plot(x, mean, color="#0072B2", label="model average")
        axes.plot(*train, "ko", markersize=3, label="training data")
        axes.set(title=name, xlabel="x", ylim=(-200, 200))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("y")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    write_png(folder / "cubic.png", figure)


def seconds(settings: SimpleNamespace) -> float:
    return 20 + settings.epochs / 30
