"""The CPE paper's figure 1: what each linear model predicts, and its losses against λ."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfp_cpe.recipes.fourier import FourierSettings, LinearModel, Points, basis, sweep_models
from tfp_cpe.recipes.workspace import Workspace
from tfp_cpe.report.figures.curves import BAYES_TEST, GIBBS_TRAIN, tidy_lambda_axis
from tfp_cpe.report.figures.measures import line_style
from tfp_cpe.report.figures.png import write_png
from tfp_cpe.study.results import Study

Settings = FourierSettings


def run(settings: Settings, workspace: Workspace) -> None:
    """Sweep each model, and draw `fits.png`."""
    train, test = settings.sample(np.random.default_rng(settings.seed))
    studies = sweep_models(settings, train, test, workspace.folder)

    figure = Figure((1 + 3.2 * len(studies), 6.4), layout="constrained")
    fits_row, losses_row = figure.subplots(2, len(studies), squeeze=False)
    for column, (model, study) in enumerate(studies.items()):
        _draw_fits(fits_row[column], model, study, train, settings)
        _draw_losses(losses_row[column], study, settings.lams)
    fits_row[0].set_ylabel("y")
    losses_row[0].set_ylabel("loss (nats per example)")
    fit_handles, _ = fits_row[0].get_legend_handles_labels()
    loss_handles, _ = losses_row[0].get_legend_handles_labels()
    handles = fit_handles + loss_handles
    figure.legend(handles=handles, loc="outside lower center", ncols=2 * len(studies), frameon=False)
    write_png(workspace.folder / "fits.png", figure)


def seconds(settings: Settings) -> float:
    """Estimate how long `run` takes."""
    return len(settings.models) * len(settings.lams)


def _draw_fits(axes: Axes, model: LinearModel, study: Study, train: Points, settings: Settings) -> None:
    """Draw the predictions at the lowest λ, at the one nearest to 1 and at the highest, over the truth and the data."""
    x = np.linspace(-1, 1, 200)
    lams = sorted(settings.lams)
    nearest_to_one = min(lams, key=lambda lam: abs(np.log(lam)))
    for index, lam in enumerate(sorted({lams[0], nearest_to_one, lams[-1]})):
        prediction = study.posterior(lam).predict(basis(x, model.features))
        mean = prediction.mean.ravel()
        sd = np.sqrt(prediction.epistemic.ravel())
        colour = line_style(index).color
        axes.plot(x, mean, color=colour, label=f"λ = {lam:g}, ± 1 sd")
        axes.fill_between(x, mean - sd, mean + sd, color=colour, alpha=0.12, linewidth=0)
    axes.plot(x, settings.truth(x), "k--", linewidth=1, label="truth")
    axes.plot(train.x, train.y, "ko", markersize=4, label="training data")
    axes.set(title=model.name, xlabel="x")
    axes.spines[["top", "right"]].set_visible(False)


def _draw_losses(axes: Axes, study: Study, lams: list[float]) -> None:
    for loss in (GIBBS_TRAIN, BAYES_TEST):
        axes.plot(study.table.lam, study.table[loss.name], label=loss.label, **loss.style.keywords())
    tidy_lambda_axis(axes, lams)
