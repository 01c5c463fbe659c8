"""The CPE paper's figure 4: the linear models' slopes from draws, beside their closed forms."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from tfp_cpe.methods.exact.closed_form import Regression
from tfp_cpe.metrics.covariance import bayes_slope_statistic, gibbs_slope_statistic
from tfp_cpe.metrics.estimate import Array, Statistic
from tfp_cpe.recipes.fourier import FourierSettings, LinearModel, Points, sweep_models
from tfp_cpe.recipes.workspace import Workspace
from tfp_cpe.report.figures.curves import BAYES_TEST, GIBBS_TRAIN, Loss, tidy_lambda_axis
from tfp_cpe.report.figures.png import write_png
from tfp_cpe.storage.atomic import write_whole
from tfp_cpe.study.results import Study

_LOSSES = (GIBBS_TRAIN, BAYES_TEST)
_CHUNK = 500  # Test examples at a time, which bounds the memory.


@dataclass(frozen=True, kw_only=True)
class Settings(FourierSettings):
    """The toy problem, the draws of each posterior, and how many training sets the mean slopes are over."""

    num_draws: int
    training_sets: int


class _Slope(NamedTuple):
    """A row of `slopes.csv`. The error is only that of the draws, since the closed form has the same examples."""

    model: str
    loss: str
    lam: float
    closed_form: float
    sampled: float
    sampled_se: float


class _MeanSlope(NamedTuple):
    """A row of `mean_slopes.csv`: dB/dλ at λ = 1 over many training sets, and the share where it is negative."""

    model: str
    mean: float
    stderr: float
    share_cold: float


def run(settings: Settings, workspace: Workspace) -> None:
    """Sweep each model, and write `slopes.png`, `slopes.csv` and `mean_slopes.csv`."""
    train, test = settings.sample(np.random.default_rng(settings.seed))
    studies = sweep_models(settings, train, test, workspace.folder)
    rows = []
    for model, study in studies.items():
        rows += _slopes_of(model, study, train, test, settings)
    slopes = pd.DataFrame(rows)
    write_png(workspace.folder / "slopes.png", _draw(studies, slopes))
    write_whole(workspace.folder / "slopes.csv", slopes.to_csv(index=False))

    means = pd.DataFrame([_over_training_sets(model, settings) for model in studies])
    write_whole(workspace.folder / "mean_slopes.csv", means.to_csv(index=False))
    heading = f"dB/dλ at λ = 1 over {settings.training_sets:,} training sets:"
    workspace.terminal.say(f"\n{heading}\n{means.round(4).to_string(index=False)}")


def seconds(settings: Settings) -> float:
    """Estimate how long `run` takes."""
    return len(settings.models) * len(settings.lams) * (1 + settings.num_draws * settings.test_size * 2e-7)


def _slopes_of(model: LinearModel, study: Study, train: Points, test: Points, settings: Settings) -> list[_Slope]:
    """The slopes of Ĝ at each λ, and then those of B."""
    gibbs_rows = []
    bayes_rows = []
    for fit in study.table.itertuples():
        posterior: Any = study.posterior(fit.lam)
        weights = posterior.distribution().sample(settings.num_draws, seed=(settings.seed, 0)).numpy()[:, 0]
        on_train = _log_likelihoods(model, weights, train)
        gibbs = gibbs_slope_statistic(on_train, on_train)
        bayes = _bayes_slope(model, weights, on_train, test)
        gibbs_rows.append(
            _Slope(model.name, GIBBS_TRAIN.name, fit.lam, fit.cov_d_gibbs_train, gibbs.value, gibbs.monte_carlo_error)
        )
        bayes_rows.append(
            _Slope(model.name, BAYES_TEST.name, fit.lam, fit.cov_d_bayes_test, bayes.value, bayes.monte_carlo_error)
        )
    return gibbs_rows + bayes_rows


def _log_likelihoods(model: LinearModel, weights: Array, points: Points) -> Array:
    """The log-likelihoods [draws, examples], given the weights [draws, features]."""
    features, targets = model.with_features(points)
    return stats.norm.logpdf(targets.T, weights @ features.T, math.sqrt(model.noise_variance))


def _bayes_slope(model: LinearModel, weights: Array, on_train: Array, test: Points) -> Statistic:
    parts = []
    for start in range(0, len(test.x), _CHUNK):
        rows = slice(start, start + _CHUNK)
        on_test = _log_likelihoods(model, weights, Points(test.x[rows], test.y[rows]))
        parts.append(bayes_slope_statistic(on_train, on_test))
    sizes = [len(part.by_example) for part in parts]
    without_draw = np.average([part.without_draw for part in parts], axis=0, weights=sizes)
    return Statistic(np.concatenate([part.by_example for part in parts]), without_draw)


def _over_training_sets(model: LinearModel, settings: Settings) -> _MeanSlope:
    """One training set of five points can show either sign. Each has test data of its own, so they are independent."""
    rng = np.random.default_rng([settings.seed, 1])
    slopes = []
    for _ in range(settings.training_sets):
        train, test = settings.sample(rng)
        features, targets = model.with_features(train)
        posterior = Regression.fit(features, targets, math.sqrt(model.prior_variance), model.noise_variance, lam=1)
        losses = posterior.losses((features, targets), *model.with_features(test))
        slopes.append(losses.bayes_slope.mean())
    mean = Statistic(np.array(slopes)).estimate()
    return _MeanSlope(model.name, mean.value, mean.stderr, share_cold=float(np.mean(np.less(slopes, 0))))


def _draw(studies: dict[LinearModel, Study], slopes: pd.DataFrame) -> Figure:
    figure = Figure((1 + 3.2 * len(studies), 6.4), layout="constrained")
    losses_row, slopes_row = figure.subplots(2, len(studies), squeeze=False)
    for loss_axes, slope_axes, (model, study) in zip(losses_row, slopes_row, studies.items(), strict=True):
        lams = study.table.lam
        for loss in _LOSSES:
            _draw_line(loss_axes, lams, study.table[loss.name], loss)
            _draw_slopes(slope_axes, slopes[(slopes.model == model.name) & (slopes.loss == loss.name)], loss)
        loss_axes.set_title(model.name)
        slope_axes.axhline(0, color="0.2", linewidth=0.7)
        slope_axes.set_yscale("symlog", linthresh=0.1)
        tidy_lambda_axis(loss_axes, lams)
        tidy_lambda_axis(slope_axes, lams)
    losses_row[0].set_ylabel("loss (nats per example)")
    slopes_row[0].set_ylabel(r"slope $d\,/\,d\lambda$")
    figure.legend(*slopes_row[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def _draw_line(axes: Axes, lams: pd.Series, values: pd.Series, loss: Loss) -> None:
    axes.plot(lams, values, label=loss.label, color=loss.style.color, linestyle=loss.style.linestyle)


def _draw_slopes(axes: Axes, slopes: pd.DataFrame, loss: Loss) -> None:
    """Draw the closed form as a line, and the slopes from draws as dots with 95% intervals."""
    _draw_line(axes, slopes.lam, slopes.closed_form, loss)
    axes.errorbar(
        slopes.lam,
        slopes.sampled,
        1.96 * slopes.sampled_se,
        label="from draws",
        color=loss.style.color,
        marker=loss.style.marker,
        markersize=loss.style.markersize,
        linestyle="",
    )
