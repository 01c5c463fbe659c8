"""`tune`: the λ that predicts best, without a grid."""

import math
from collections.abc import Iterable
from dataclasses import replace

from tfp_cpe.checks import InputError, boolean, lambda_grid, positive_number
from tfp_cpe.metrics.decision import find_one
from tfp_cpe.metrics.estimate import UNMEASURED
from tfp_cpe.notices import notice
from tfp_cpe.study.analysis import bracketing, reliability
from tfp_cpe.study.analysis.optimum import AT_A_BOUND, Optimum, find_optimum
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.baselines import best_beside_baselines
from tfp_cpe.study.command import command
from tfp_cpe.study.experiment import open_runner, publish, with_learned_parameters
from tfp_cpe.study.fitting.grid import Grid, fit_grids
from tfp_cpe.study.fitting.result import LOSSES, FitResult
from tfp_cpe.study.fitting.runner import Runner
from tfp_cpe.study.learning.trunks import branching, can_branch, lam_of_trunk
from tfp_cpe.study.options import DEFAULT_BOUNDS, TuneOptions
from tfp_cpe.study.planning.choices import Choices, refuse_lists
from tfp_cpe.study.planning.plan import plan_settings
from tfp_cpe.study.planning.procedure import Procedure
from tfp_cpe.study.planning.raw_data import RawData
from tfp_cpe.study.planning.setting import Setting, custom_objects_of, draws_asked_for, notices_of
from tfp_cpe.study.results import Tuning
from tfp_cpe.study.summarising.curves import Subject, measured_curves, table_rows
from tfp_cpe.summaries.base import Measured
from tfp_cpe.summaries.panels import Point, TunedCurves
from tfp_cpe.summaries.runs import RunSettings, TuningSummary

Bounds = tuple[float, float]

_WIDEST_BOUNDS = (1 / 4096, 65_536)
_WIDENING = 16
_MOST_WINNERS = 3


@command(TuneOptions)
def tune(options: TuneOptions) -> Tuning:
    """Find the λ whose posterior p(θ|D) ∝ p(D|θ)^λ · p(θ) has the lowest Bayes loss on validation data.

    The search starts at λ = 1, steps by factors of 4 until the loss rises again, and then halves that bracket in ln λ.
    For MFVI on a large network it compares short branches of one fit, and then fits only the best λ and λ = 1 in full.

    >>> import numpy as np
    >>> import tfp_cpe as cpe
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(240, 3))
    >>> y = x @ [1.0, -2.0, 0.5] + rng.normal(size=240)
    >>> data = (x[:40], y[:40]), (x[40:], y[40:])
    >>> options = dict(prior=cpe.priors.Normal(0.2), likelihood=cpe.likelihoods.Gaussian(1.0), verbose=False)
    >>> cpe.tune(cpe.models.linear, *data, method="exact", **options).best_lam > 1
    True

    Returns:
        The best λ with its interval, the table of results, and the posteriors.
    """
    bounds = _first_bounds(options)
    tolerance = positive_number("tolerance", options.tolerance)
    has_baselines = boolean("baselines", options.baselines)
    setting = _setting(options)

    with open_runner("tuning", options, [setting], len(_first_lams(setting, bounds))) as runner:
        (setting,) = with_learned_parameters([setting], runner)
        (searched,) = branching([setting], runner)
        first_lams = _first_lams(setting, bounds)
        while True:
            panel = _search(searched, runner, first_lams, bounds, tolerance)
            optimum = find_optimum(panel, bounds, tolerance)
            wider = _widened(bounds, panel) if optimum.kind == AT_A_BOUND and options.bounds is None else bounds
            if wider == bounds:
                break
            bounds = wider

        if searched is not setting and panel.best_lam() is not None:
            panel = _with_whole_fits(panel, setting, runner, tolerance)
            optimum = find_optimum(panel, bounds, tolerance)

        tuned = _tuned_curves(setting, panel, optimum)
        recorded = RunSettings(
            method=tuned.method,
            lams=panel.lams,
            bounds=bounds,
            tolerance=tolerance,
            num_draws=draws_asked_for([setting]),
        )
        baselines = best_beside_baselines([setting], [panel], runner) if has_baselines else []
        summary = TuningSummary(settings=recorded, notices=notices_of([setting]), panels=[tuned], baselines=baselines)
        rows = table_rows([panel], [tuned])
        for row in rows:
            for column in _lacking(row, setting):
                del row[column]
        folder = publish(summary, rows, setting, options, runner)
        if runner.frontend.terminal is None and optimum.kind == AT_A_BOUND:
            runner.frontend.announce([notice("falling-at-bound")])
    return Tuning(folder, custom_objects=custom_objects_of([setting]))


def _first_bounds(options: TuneOptions) -> Bounds:
    ends = lambda_grid(DEFAULT_BOUNDS if options.bounds is None else options.bounds)
    if len(ends) != 2 or ends[0] > ends[1]:
        raise InputError(f"`bounds` must be the lowest and the highest λ, such as (0.1, 100). Received: {ends}.")
    return ends[0], ends[1]


def _setting(options: TuneOptions) -> Setting:
    refuse_lists("tune", options, options.method)
    if options.validation is None and options.folds is None:
        raise InputError("λ is chosen on held-out data. Pass `validation=(x, y)`, or `folds` to cross-validate.")
    choices = Choices.of(options, options.method)
    (setting,) = plan_settings(choices, RawData.of(options), Procedure.of(options, choices.methods))
    if setting.dataset.rows.test is None:
        return replace(setting, notices=[*setting.notices, notice("no-test-data")])
    return setting


def _first_lams(setting: Setting, bounds: Bounds) -> list[float]:
    """Branches are cheap, so they start on both sides of their trunk as well."""
    lams = bracketing.first_lams(bounds)
    if can_branch(setting):
        trunk = lam_of_trunk(setting)
        lams += [lam for lam in (trunk / 4, trunk, 4 * trunk) if bounds[0] <= lam <= bounds[1]]
    return sorted(set(lams))


def _with_whole_fits(branches: Panel, setting: Setting, runner: Runner, tolerance: float) -> Panel:
    """The branches, with whole fits in their place at the best λ, and at λ = 1 to measure the gain against.

    A whole fit may overfit where its branch didn't, or fail to converge. The next best branch then gets its turn.
    """
    scored = [lam for lam in branches.lams if math.isfinite(branches.validation_loss(lam))]
    ranked = sorted(scored, key=branches.validation_loss)[:_MOST_WINNERS]
    lams = {lam for lam in branches.lams if lam == find_one(branches.lams)}
    lowest = math.inf
    for lam in ranked:
        if lowest <= branches.validation_loss(lam) + tolerance:
            break
        lams.add(lam)
        (whole,) = fit_grids([Grid(setting, sorted(lams))], runner, "Whole fits")
        whole = reliability.with_cross_checks(whole)
        lowest = min(map(whole.validation_loss, filter(whole.is_converged, lams)), default=math.inf)
    fits = {lam: [_without_test_scores(fit, setting) for fit in of_seeds] for lam, of_seeds in branches.fits.items()}
    return replace(branches, fits=fits | whole.fits)


def _without_test_scores(branch: FitResult, setting: Setting) -> FitResult:
    """Where there is test data, a branch's scores on validation data must not pass for its."""
    if setting.whole.parts.test is None or setting.whole.parts.validation is None:
        return branch
    statistics = dict.fromkeys(LOSSES, UNMEASURED) | {"bayes_validation": branch.bayes_validation}
    return replace(branch, statistics=statistics, answers=None, squared_error=UNMEASURED.by_example)


def _search(setting: Setting, runner: Runner, lams: list[float], bounds: Bounds, tolerance: float) -> Panel:
    while True:
        # The earlier fits are asked for too, since a new one may show that they need another rate or length.
        (panel,) = fit_grids([Grid(setting, sorted(lams))], runner)
        losses = {lam: panel.validation_loss(lam) for lam in panel.lams}
        losses = {lam: math.inf if math.isnan(loss) else loss for lam, loss in losses.items()}
        collapsed = [lam for lam in panel.lams if reliability.is_collapsed(panel, lam)]
        next_lam = bracketing.next_lam(losses, bounds, tolerance, collapsed)
        if next_lam is None:
            return reliability.with_cross_checks(panel)
        lams = [*lams, next_lam]


def _widened(bounds: Bounds, panel: Panel) -> Bounds:
    """The bounds, with the one moved out at which the best λ lies."""
    low, high = bounds
    if panel.best_lam() == low:
        return max(low / _WIDENING, _WIDEST_BOUNDS[0]), high
    return low, min(high * _WIDENING, _WIDEST_BOUNDS[1])


def _tuned_curves(setting: Setting, panel: Panel, optimum: Optimum) -> TunedCurves:
    curves = measured_curves(Subject.of(setting, panel), panel)
    blanks = dict.fromkeys(_lacking(Point.model_fields, setting))
    curves = curves.replace(
        curves=[point.replace(**blanks) for point in curves.curves], explanation=optimum.explanation
    )
    return TunedCurves(**dict(curves), optimum=optimum.kind, interval=optimum.interval, gain=Measured.of(optimum.gain))


def _lacking(measures: Iterable[str], setting: Setting) -> list[str]:
    """Of those names, the refit slopes, which need close fits, and any test losses for which validation stood in."""
    has_test = setting.dataset.rows.test is not None
    lacking = []
    for name in measures:
        needs_test = "_test" in name or name.startswith("loss_covariance")
        if name.startswith("d_") or (needs_test and not has_test):
            lacking.append(name)
    return lacking
