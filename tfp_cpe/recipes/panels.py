"""The CPE paper's panels: a sweep for each change of the prior, the likelihood or the augmentation."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure

import tfp_cpe as cpe
from tfp_cpe.aliases import Json
from tfp_cpe.checks import known_name
from tfp_cpe.data.sources import augmentation_for
from tfp_cpe.likelihoods import Categorical, Likelihood
from tfp_cpe.methods.catalog import METHODS
from tfp_cpe.priors import FanIn, Normal, Prior
from tfp_cpe.recipes.images import ImageSettings, estimate_seconds, load_data, network_for
from tfp_cpe.recipes.workspace import Workspace
from tfp_cpe.report.figures.curves import LOSSES, draw_curves
from tfp_cpe.report.figures.png import write_png
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.study.results import Study
from tfp_cpe.summaries.base import Measured
from tfp_cpe.summaries.panels import Curves
from tfp_cpe.summaries.runs import SweepSummary

_PRIORS: dict[str, Callable[..., Prior]] = {"normal": Normal, "fan-in": FanIn}


@dataclass(frozen=True, kw_only=True)
class Settings(ImageSettings):
    """The panels to sweep over `lams`, and the method with its `options`.

    Attributes:
        prior: The kind of prior, `normal` or `fan-in`. Each panel has one of the two scales.
        gamma: The factor on the logits in the panel `tempered-softmax`.
        max_steps: The limit of a chain that grows until it converges.
    """

    panels: list[str]
    lams: list[float]
    method: str
    options: Json
    optimizer: str | None
    prior: str = "normal"
    prior_scale: float
    narrow_prior_scale: float
    gamma: float
    max_steps: int | None = None


@dataclass(frozen=True)
class _Panel:
    prior: Prior
    likelihood: Likelihood
    augment: str = "none"


def run(settings: Settings, workspace: Workspace) -> None:
    """Sweep each panel in a folder of its own, and draw them side by side in `panels.png`."""
    panels = _chosen_panels(settings)
    data = load_data(settings)
    network = network_for(settings.model, data)
    terminal = workspace.terminal
    studies = []
    for name, panel in panels.items():
        terminal.say(f"\nPanel {name}", style="bold")
        study = cpe.sweep(
            network,
            data.train,
            data.test,
            validation=data.validation,
            prior=panel.prior,
            likelihood=panel.likelihood,
            augment=panel.augment,
            method=(settings.method, _method_options(settings)),
            lams=settings.lams,
            seeds=settings.seeds,
            num_draws=settings.num_draws,
            epochs=settings.epochs,
            batch_size=settings.batch_size,
            optimizer=settings.optimizer,
            learning_rate=settings.learning_rate,
            point_fit=False,
            workers=workspace.workers,
            executor=workspace.executor,
            out=workspace.folder / name,
        )
        studies.append(study)

    write_png(workspace.folder / "panels.png", _draw(studies, settings.method))
    terminal.say()
    for study in studies:
        terminal.say(repr(study))


def seconds(settings: Settings) -> float:
    """Estimate how long `run` takes."""
    fits = len(_chosen_panels(settings)) * len(settings.lams)
    return estimate_seconds(settings, runs=fits, posteriors=fits)


def with_spread_of_seeds(panel: Curves, table: pd.DataFrame) -> Curves:
    """Return the panel with bands of ± the sd over the seeds in its results `table`, as in the CPE paper."""
    names = [loss.name for loss in LOSSES] + [f"d_{loss.name}" for loss in LOSSES]
    sds_by_lam = table.groupby("lam")[names].std()
    points = []
    for point, (_, sds) in zip(panel.curves, sds_by_lam.iterrows(), strict=True):
        bands = {}
        for name, sd in sds.items():
            measured = point.measure(name)
            if measured is not None:
                bands[name] = Measured(value=measured.value, low=measured.value - sd, high=measured.value + sd)
        points.append(point.replace(**bands))
    return panel.replace(curves=points)


def _chosen_panels(settings: Settings) -> dict[str, _Panel]:
    prior_of = _PRIORS[known_name("prior", settings.prior, _PRIORS)]
    narrow = prior_of(scale=settings.narrow_prior_scale)
    standard = prior_of(scale=settings.prior_scale)
    panels = {
        "narrow-prior": _Panel(narrow, Categorical()),
        "tempered-softmax": _Panel(narrow, Categorical(settings.gamma)),
        "standard-prior": _Panel(standard, Categorical()),
        "standard-augmentation": _Panel(standard, Categorical(), augmentation_for(settings.data, "standard")),
        "fabricated-augmentation": _Panel(standard, Categorical(), "shuffle"),
    }
    return {name: panels[known_name("panel", name, panels)] for name in settings.panels}


def _method_options(settings: Settings) -> Json:
    """The `options`, with the recipe's `max_steps` if the method is a chain that grows until it converges."""
    is_chain = settings.method in METHODS and METHODS[settings.method].is_chain
    has_fixed_length = settings.epochs or settings.learning_rate or settings.options.get("summed_rate")
    if settings.max_steps and is_chain and not has_fixed_length:
        return {"max_steps": settings.max_steps, **settings.options}
    return settings.options


def _draw(studies: list[Study], method: str) -> Figure:
    panels = []
    for study in studies:
        summary = RunFolder(study.path).read_summary()
        assert isinstance(summary, SweepSummary)
        panel: Curves = summary.panels[0].replace(method=method)  # Without its options, which would crowd the title.
        if _has_several_seeds(study):
            panel = with_spread_of_seeds(panel, study.table)
        panels.append(panel)
    band = "± sd over seeds" if _has_several_seeds(studies[0]) else "95% interval"
    return draw_curves(panels, Figure(), band=band)


def _has_several_seeds(study: Study) -> bool:
    return study.table.seed.nunique() > 1
