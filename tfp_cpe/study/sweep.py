"""`sweep`: fit at each λ, and judge whether tempering helps."""

from collections.abc import Sequence
from dataclasses import replace

from tfp_cpe.checks import InputError, boolean, lambda_grid
from tfp_cpe.methods.mfvi.method import MFVI
from tfp_cpe.metrics.axis import TEMPERATURE
from tfp_cpe.metrics.decision import find_one
from tfp_cpe.study.analysis.contrasts import contrasts
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.analysis.reliability import with_cross_checks
from tfp_cpe.study.analysis.underfitting import with_diagnosis
from tfp_cpe.study.baselines import best_beside_baselines
from tfp_cpe.study.command import command
from tfp_cpe.study.experiment import open_runner, publish, with_learned_parameters
from tfp_cpe.study.fitting.extension import MOST_EXTENSIONS, further_lams
from tfp_cpe.study.fitting.grid import fit_grids, grids_of
from tfp_cpe.study.options import DEFAULT_LAMS, LAMS_FOR_LARGE_NETWORKS, SweepOptions
from tfp_cpe.study.planning.choices import Choices
from tfp_cpe.study.planning.plan import plan_settings
from tfp_cpe.study.planning.procedure import Procedure
from tfp_cpe.study.planning.raw_data import RawData
from tfp_cpe.study.planning.setting import Setting, custom_objects_of, draws_asked_for, notices_of
from tfp_cpe.study.results import Study
from tfp_cpe.study.summarising.curves import Subject, judged_curves, table_rows
from tfp_cpe.study.summarising.next_steps import next_steps
from tfp_cpe.summaries.runs import RunSettings, SweepSummary

_MANY_WEIGHTS = 200_000


@command(SweepOptions)
def sweep(options: SweepOptions) -> Study:
    """Find out whether tempering helps a model, and at which λ.

    At each λ it fits the tempered posterior p(θ|D) ∝ p(D|θ)^λ · p(θ). It measures the Gibbs loss, which is that of a
    single draw, and the Bayes loss B, which is that of the model average. The verdict is `cold` if dB/dλ < 0 at λ = 1
    (Zhang, Wu, Ortega and Masegosa, "The Cold Posterior Effect Indicates Underfitting").

    Each fit works on a copy of the model, on which the prior is the only penalty. Lists for `method`, `model`, `prior`,
    `likelihood` and `augment` give a panel for each combination, and panels that differ in one of them are contrasted.

    >>> import numpy as np
    >>> import tfp_cpe as cpe
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(240, 3))
    >>> y = x @ [1.0, -2.0, 0.5] + rng.normal(size=240)
    >>> data = (x[:40], y[:40]), (x[40:], y[40:])
    >>> options = dict(prior=cpe.priors.Normal(0.2), likelihood=cpe.likelihoods.Gaussian(1.0), verbose=False)
    >>> cpe.sweep(cpe.models.linear, *data, lams=[0.5, 1, 2], method="exact", **options).verdict
    'cold'

    Returns:
        The verdict, the table of results, the figure and the posteriors.
    """
    lams, temperatures = _grid(options)
    extends = _extends(options, lams)
    with_points = boolean("point_fit", options.point_fit) and find_one(lams) is not None
    _require_held_out_data(options)
    settings = _settings(options, temperatures)
    if options.lams is None and not temperatures and all(map(_is_far_from_one, settings)):
        lams = lambda_grid(LAMS_FOR_LARGE_NETWORKS)

    with open_runner("sweep", options, settings, len(lams)) as runner:
        settings = with_learned_parameters(settings, runner)
        panels = fit_grids(grids_of(settings, lams, with_points=with_points), runner)
        for _ in range(MOST_EXTENSIONS if extends else 0):
            further = further_lams(panels)
            if not further:
                break
            lams = sorted([*lams, *further])
            panels = fit_grids(grids_of(settings, lams, with_points=with_points), runner)
        panels = [with_cross_checks(panel) for panel in panels]

        summary = _summary(settings, panels, extends)
        if len(settings) == 1:
            (judged,) = summary.panels
            is_open = options.standardise is None
            steps = next_steps(judged, settings[0], runner.frontend, was_extended=extends, is_scaling_ours=is_open)
            summary = summary.replace(next=steps)
        if options.baselines:
            summary = summary.replace(baselines=best_beside_baselines(settings, panels, runner))
        folder = publish(summary, table_rows(panels, summary.panels), settings[0], options, runner)
    return Study(folder, custom_objects=custom_objects_of(settings))


def _grid(options: SweepOptions) -> tuple[list[float], list[float]]:
    """The values of λ in rising order, and the temperatures that they stand for in a sweep in T."""
    if options.temperatures is None:
        return sorted(lambda_grid(DEFAULT_LAMS if options.lams is None else options.lams)), []
    if options.lams is not None:
        raise InputError("A sweep varies either λ or T. Leave out `lams` or `temperatures`.")
    temperatures = lambda_grid(options.temperatures, "temperatures", "T")
    return sorted(TEMPERATURE.rounded(1 / temperature) for temperature in temperatures), temperatures


def _is_far_from_one(setting: Setting) -> bool:
    """MFVI pays for every weight, so the best λ of a large network lies in the hundreds, and each fit is costly."""
    method = setting.whole.method
    return isinstance(method, MFVI) and not method.last_layer and setting.whole.num_weights > _MANY_WEIGHTS


def _can_choose(options: SweepOptions) -> bool:
    return options.validation is not None or options.folds is not None


def _extends(options: SweepOptions, lams: Sequence[float]) -> bool:
    if options.extend is None:
        return options.lams is None and options.temperatures is None and _can_choose(options)
    if boolean("extend", options.extend) and (len(lams) < 2 or not _can_choose(options)):
        raise InputError(
            "`extend` follows the validation loss along a grid. Pass `validation=(x, y)`, and at least two values."
        )
    return options.extend


def _require_held_out_data(options: SweepOptions) -> None:
    if options.test is None and options.folds is None:
        raise InputError("A verdict needs held-out data. Pass `test=(x, y)`, or `folds` to cross-validate.")
    if boolean("baselines", options.baselines) and not _can_choose(options):
        raise InputError(
            "`baselines` are scored beside the best λ, which validation data picks. Pass `validation=(x, y)`."
        )


def _settings(options: SweepOptions, temperatures: Sequence[float]) -> list[Setting]:
    choices = Choices.of(options, options.method)
    for named in choices.methods:
        if temperatures and not named.method.is_bayesian:
            raise InputError(
                f"The method {named.label!r} follows the posterior's mode, which no temperature moves. Use `lams`, or "
                "a method such as 'mfvi'."
            )
    raw = RawData.of(options)
    return plan_settings(choices, raw, replace(Procedure.of(options, choices.methods), temperatures=temperatures))


def _summary(settings: Sequence[Setting], panels: Sequence[Panel], extends: bool) -> SweepSummary:
    judged = []
    for setting, panel in zip(settings, panels, strict=True):
        judged.append(with_diagnosis(judged_curves(Subject.of(setting, panel), panel), panel))
    labels = list(dict.fromkeys(panel.method for panel in judged))
    lams = panels[0].lams
    recorded = RunSettings(
        method=labels if len(labels) > 1 else labels[0],
        lams=lams,
        temperatures=sorted(map(TEMPERATURE.value, lams)) if panels[0].axis.tempers_prior else None,
        extend=extends,
        num_draws=draws_asked_for(settings),
    )
    return SweepSummary(
        settings=recorded,
        notices=notices_of(settings),
        panels=judged,
        contrasts=contrasts(settings, panels, judged),
        baselines=[],
    )
