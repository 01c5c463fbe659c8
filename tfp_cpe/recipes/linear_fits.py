"""The CPE paper's figure 1: what each linear model predicts, and its losses against λ."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
from matplotlib.figure import Figure

from tfp_cpe.recipes import fourier
from tfp_cpe.report.figures.curves import CURVE_STYLES, tidy_lambda_axis
from tfp_cpe.report.figures.measures import line_style
from tfp_cpe.report.figures.png import write_png
from tfp_cpe.report.terminal import Terminal


def run(settings: SimpleNamespace, folder: Path, terminal: Terminal) -> None:
    studies, train, _ = fourier.sweep_models(settings, folder)
    x = np.linspace(-1, 1, 200)
    lams = sorted(settings.lams)
    shown = sorted({lams[0], min(lams, key=lambda lam: abs(np.log(lam))), lams[-1]})
    figure = Figure((1 + 3.2 * len(studies), 6.4), layout="constrained")
    grid = figure.subplots(2, len(studies), squeeze=False)
    for (fits, losses), (name, study) in zip(grid.T, studies.items(), strict=True):
        for index, lam in enumerate(shown):
            prediction = study.posterior(lam).predict(fourier.basis(x, settings.models[name]["features"]))
            mean = prediction.mean.ravel()
            sd = np.sqrt(prediction.epistemic.ravel())
            colour = line_style(index)["color"]
            fits.plot(x, mean, color=colour, label=f"λ = {lam:g}, ± 1 sd")
            fits.fill_between(x, mean - sd, mean + sd, color=colour, alpha=0.12, linewidth=0)
        fits.plot(x, fourier.basis(x, settings.true_features).sum(axis=1), "k--", linewidth=1, label="truth")
        fits.plot(*train, "ko", markersize=4, label="training data")
        fits.set(title=name, xlabel="x")
        fits.spines[["top", "right"]].set_visible(False)
        for loss in ("gibbs_train", "bayes_test"):
            losses.plot(study.table["lam"], study.table[loss], markersize=4, **CURVE_STYLES[loss])
        tidy_lambda_axis(losses, lams)
    grid[0, 0].set_ylabel("y")
    grid[1, 0].set_ylabel("loss (nats per example)")
    handles = [handle for axes in grid[:, 0] for handle in axes.get_legend_handles_labels()[0]]
    figure.legend(handles=handles, loc="outside lower center", ncols=2 * len(studies), frameon=False)
    write_png(folder / "fits.png", figure)


def seconds(settings: SimpleNamespace) -> float:
    return len(settings.models) * len(settings.lams)
