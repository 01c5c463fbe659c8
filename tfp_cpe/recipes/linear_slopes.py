"""The CPE paper's figure 4: the linear models' slopes from draws, beside their closed forms."""

import math
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from tfp_cpe.methods.exact.closed_form import Regression
from tfp_cpe.metrics.covariance import bayes_slope_statistic, gibbs_slope_statistic
from tfp_cpe.metrics.estimate import Estimate, Statistic
from tfp_cpe.recipes import fourier
from tfp_cpe.report.figures.curves import CURVE_STYLES, tidy_lambda_axis
from tfp_cpe.report.figures.png import write_png
from tfp_cpe.report.terminal import Terminal
from tfp_cpe.storage.atomic import write_whole

_LOSSES = ("gibbs_train", "bayes_test")
_CHUNK = 500  # Test examples at a time, which bounds the memory.


def run(settings: SimpleNamespace, folder: Path, terminal: Terminal) -> None:
    studies, train, test = fourier.sweep_models(settings, folder)
    figure = Figure((1 + 3.2 * len(studies), 6.4), layout="constrained")
    rows = []
    grid = figure.subplots(2, len(studies), squeeze=False)
    for (losses, slopes), (name, study) in zip(grid.T, studies.items(), strict=True):
        table = study.table
        model = settings.models[name]
        sampled = [_sampled_slopes(study.posterior(lam), model, train, test, settings) for lam in table["lam"]]
        for loss, estimates in zip(_LOSSES, zip(*sampled, strict=True), strict=True):
            style = CURVE_STYLES[loss]
            exact = table[f"cov_d_{loss}"]
            values = [e.value for e in estimates]
            errors = np.array([e.stderr for e in estimates])
            losses.plot(table["lam"], table[loss], **style | {"marker": ""})
            slopes.plot(table["lam"], exact, **style | {"marker": ""})
            slopes.errorbar(table["lam"], values, 1.96 * errors, **style | {"ls": "", "label": "from draws"}, ms=4)
            rows += [(name, loss, *row) for row in zip(table["lam"], exact, values, errors, strict=True)]
        losses.set_title(name)
        slopes.axhline(0, color="0.2", linewidth=0.7)
        slopes.set_yscale("symlog", linthresh=0.1)
        for axes in (losses, slopes):
            tidy_lambda_axis(axes, table["lam"])
    grid[0, 0].set_ylabel("loss (nats per example)")
    grid[1, 0].set_ylabel(r"slope $d\,/\,d\lambda$")
    figure.legend(*grid[1, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    write_png(folder / "slopes.png", figure)
    columns = ["model", "loss", "lam", "closed_form", "sampled", "sampled_se"]
    write_whole(folder / "slopes.csv", pd.DataFrame(rows, columns=columns).to_csv(index=False))

    means = pd.DataFrame([{"model": name, **_over_training_sets(settings, name)} for name in settings.models])
    write_whole(folder / "mean_slopes.csv", means.to_csv(index=False))
    terminal.say(
        f"\ndB/dλ at λ = 1 over {settings.training_sets:,} training sets:\n{means.round(4).to_string(index=False)}"
    )


def seconds(settings: SimpleNamespace) -> float:
    return len(settings.models) * len(settings.lams) * (1 + settings.num_draws * settings.test_size * 2e-7)


def _sampled_slopes(
    posterior: Any, model: dict[str, Any], train: Any, test: Any, settings: SimpleNamespace
) -> list[Estimate]:
    """Slopes from draws, with only their Monte Carlo errors, since the closed form has the same examples."""
    weights = posterior.distribution().sample(settings.num_draws, seed=(settings.seed, 0)).numpy()[:, 0]

    def log_likelihoods(x: Any, y: Any) -> Any:
        return stats.norm.logpdf(
            y.T, weights @ fourier.basis(x, model["features"]).T, math.sqrt(model["noise_variance"])
        )

    fit = log_likelihoods(*train)
    starts = range(0, len(test[0]), _CHUNK)
    parts = [bayes_slope_statistic(fit, log_likelihoods(*(array[i : i + _CHUNK] for array in test))) for i in starts]
    without_draw = np.average([part.without_draw for part in parts], 0, [len(part.by_example) for part in parts])
    bayes = Statistic(np.concatenate([part.by_example for part in parts]), without_draw)
    return [Estimate(slope.value, slope.monte_carlo_error) for slope in (gibbs_slope_statistic(fit, fit), bayes)]


def _over_training_sets(settings: SimpleNamespace, name: str) -> dict[str, float]:
    """One training set of five points can show either sign. Each has test data of its own, so they are independent."""
    model = settings.models[name]
    rng = np.random.default_rng([settings.seed, 1])
    slopes = []
    for _ in range(settings.training_sets):
        sets = (fourier.sample(settings, size, rng) for size in (settings.train_size, settings.test_size))
        train, test = ((fourier.basis(x, model["features"]), y) for x, y in sets)
        posterior = Regression.fit(*train, math.sqrt(model["prior_variance"]), model["noise_variance"], lam=1)
        slopes.append(posterior.losses(train, *test)[3].mean())
    mean = Statistic(np.array(slopes)).estimate()
    return {"mean": mean.value, "stderr": mean.stderr, "share_cold": float(np.mean(np.less(slopes, 0)))}
