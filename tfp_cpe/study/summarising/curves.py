"""From a panel to what the folder of a sweep or a search holds: rows of the table, and a record of the summary."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.axis import Axis
from tfp_cpe.metrics.decision import Verdict, find_one, verdict, verdict_stencil
from tfp_cpe.metrics.estimate import paired_difference
from tfp_cpe.notices import Notice, notice, sentences
from tfp_cpe.report.titles import method_title
from tfp_cpe.study.analysis import breakdown, modes, reliability
from tfp_cpe.study.analysis.outliers import find_outliers, outlier_warning
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.analysis.residuals import Evidence, likelihood_warnings
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.planning.parts import Parts
from tfp_cpe.study.planning.rows import Rows
from tfp_cpe.study.summarising.scores import estimate_columns, predictions
from tfp_cpe.summaries.base import Measured
from tfp_cpe.summaries.panels import (
    Chain,
    Curves,
    Described,
    JudgedCurves,
    Outliers,
    Point,
    Stationarity,
    TensorTemperatures,
)

if TYPE_CHECKING:
    from tfp_cpe.study.planning.setting import Setting


@dataclass(frozen=True)
class Subject:
    """What a panel is about, as far as its summary needs to know. `diagnose` has one too, though it has no setting.

    Attributes:
        rows: For each part of the data, how the user knows its examples.
        method_warnings: What the method has against comparing its fits.
        noise_sd: That of a likelihood with Gaussian noise of one size.
        parameter, parameter_source, doubts: The likelihood's free parameter in words, where it came from, and
            warnings of how it was learned.
    """

    described: Described
    rows: Parts[Rows]
    is_bayesian: bool = True
    is_approximation: bool = False
    closed_form: bool = False
    is_chain: bool = False
    method_warnings: Sequence[Notice] = ()
    is_regression: bool = False
    noise_sd: float | None = None
    parameter: str | None = None
    parameter_source: str = "given"
    doubts: Sequence[Notice] = ()
    evidence: Evidence = field(default_factory=Evidence)

    @classmethod
    def of(cls, setting: "Setting", panel: Panel) -> Self:
        spec = setting.whole
        described = setting.describe()
        return cls(
            described,
            setting.dataset.rows,
            is_bayesian=spec.method.is_bayesian,
            is_approximation=spec.method.is_approximation,
            closed_form=spec.method.closed_form,
            is_chain=spec.method.is_chain,
            method_warnings=reliability.method_warnings(panel, spec.method),
            is_regression=not spec.likelihood.is_classification,
            noise_sd=described.noise_scale if "light tails" in spec.likelihood.assumptions else None,
            parameter=spec.likelihood.parameter_in_words,
            parameter_source=spec.parameter_source,
            doubts=reliability.doubtful_estimates(spec.likelihood, spec.parameter_source),
            evidence=Evidence.of(setting),
        )


def table_rows(panels: Sequence[Panel], records: Sequence[Described]) -> list[Json]:
    """Return a row for each panel, λ and seed. Its errors cover examples and draws."""
    rows = []
    for index, (panel, described) in enumerate(zip(panels, records, strict=True)):
        of_setting = {"panel": index, **described.columns()}
        for lam, of_seed in itertools.product(panel.lams, panel.by_seed()):
            rows.append(of_setting | _row(of_seed, lam))
    return rows


def measured_curves(subject: Subject, panel: Panel) -> Curves:
    """Return the curves as means over the seeds, with the reasons to distrust them."""
    outliers = find_outliers(panel, subject.rows, subject.is_regression)
    at_one = find_one(panel.lams)
    best = panel.best_lam()
    test_gain = None
    if best is not None and at_one is not None and subject.rows.test is not None:
        gain = paired_difference(panel.statistics("bayes_test", best), panel.statistics("bayes_test", at_one))
        test_gain = Measured.of(gain)
    shown = panel.fits[best or at_one or panel.lams[0]][0]
    return Curves(
        **dict(subject.described),
        is_bayesian=subject.is_bayesian,
        is_approximation=subject.is_approximation,
        swept=panel.axis.column,
        best_lam=best,
        test_gain=test_gain,
        predictions=predictions(shown, subject.rows.scored),
        warnings=_warnings(subject, panel, outliers),
        outliers=outliers,
        stationarity=[] if subject.closed_form else _stationarity(panel),
        chains=[_chain(fit, panel.axis) for fit in panel.results if "ess" in fit.figures],
        by_class=breakdown.by_class(panel, subject.rows),
        curves=[_point(panel, lam) for lam in panel.lams],
    )


def judged_curves(subject: Subject, panel: Panel) -> JudgedCurves:
    """Return `measured_curves` with the verdict."""
    axis = panel.axis
    at_one = find_one(panel.lams)
    found = verdict(
        panel.lams,
        [panel.slopes(lam) for lam in panel.lams],
        converged=all(map(panel.is_converged, verdict_stencil(panel.lams))),
        collapsed=at_one is not None and reliability.is_collapsed(panel, at_one),
    )
    curves = measured_curves(subject, panel)
    of_slopes = reliability.slope_warnings(panel) if subject.is_bayesian else []
    # A chain's steps differ with λ by design, so that its duration doesn't.
    of_lengths = modes.mode_notices(panel, found) if subject.is_chain else reliability.length_warnings(panel)
    warnings = [*curves.warnings, *of_slopes, *of_lengths, *reliability.edge_warnings(panel)]

    is_finite_run = subject.is_chain and found.reason == "not converged" and math.isfinite(found.slope.value)
    approximation = method_title(subject.described.method) if subject.is_approximation else None
    explanation = sentences(
        found.sentence_along(axis, subject.is_bayesian, approximation),
        notice("finite-run", slope=axis.slope(found.slope)).along(axis) if is_finite_run else None,
        *_caveats(subject, panel, found, has_outliers=bool(curves.outliers)),
    )
    return JudgedCurves(
        **dict(curves.replace(warnings=[warning.along(axis) for warning in warnings], explanation=explanation)),
        verdict=found.label,
        reason=found.reason,
        slope_at_one=Measured.of(axis.slope(found.slope)),
        effect=Measured.of(found.effect),
        is_negligible=found.reason is None and found.is_negligible,
        slopes_disagree=bool(of_slopes),
        is_finite_run=is_finite_run,
        slopes_by_chain=[axis.power * slope for slope in modes.slopes_by_chain(panel)],
    )


def _row(of_seed: Panel, lam: float) -> Json:
    (fit,) = of_seed.fits[lam]
    return {
        **of_seed.axis.columns(lam),
        "seed": fit.seed,
        "num_draws": fit.num_draws,
        **estimate_columns(of_seed.estimates(lam)),
        "kl": fit.kl,
        **fit.status_columns,
        "collapsed": reliability.is_collapsed(of_seed, lam),
        **fit.figures,
        "steps": fit.steps,
        "seconds": round(fit.seconds, 2),
        "posterior": fit.file if fit.has_posterior else None,
    }


def _warnings(subject: Subject, panel: Panel, outliers: Sequence[Outliers]) -> list[Notice]:
    # Only the first reason to doubt the noise scale is given, since wild rows explain one that doesn't fit.
    if outliers:
        of_noise = [outlier_warning(found, subject.is_regression) for found in outliers]
    elif subject.doubts:
        of_noise = list(subject.doubts)
    else:
        of_noise = reliability.noise_warnings(panel, subject.noise_sd, subject.parameter_source)
    return [
        *subject.method_warnings,
        *reliability.convergence_warnings(panel),
        *reliability.collapse_warnings(panel),
        *reliability.rare_draw_warnings(panel),
        *of_noise,
        *likelihood_warnings(panel.results, subject.evidence),
    ]


def _caveats(subject: Subject, panel: Panel, found: Verdict, *, has_outliers: bool) -> list[Notice]:
    has_sign = found.reason is None
    has_interval = has_sign or found.reason == "too noisy"
    holds_by_code = {
        "of-the-approximation": has_sign and subject.is_approximation,
        "one-seed": has_interval and len(panel.by_seed()) == 1 and not subject.closed_form,
        "noise-taken-as-known": has_sign and subject.parameter_source != "given",
        "not-bayesian": has_sign and not subject.is_bayesian,
        "rows-may-decide": has_interval and has_outliers,
    }
    return [notice(code, parameter=subject.parameter) for code, holds in holds_by_code.items() if holds]


def _stationarity(panel: Panel) -> list[Stationarity]:
    has_kl = any(math.isfinite(panel.kl(lam)) for lam in panel.lams)
    if panel.axis.tempers_prior or not has_kl:
        return []
    return [Stationarity(lams=pair, ratio=panel.stationarity(*pair)) for pair in itertools.pairwise(panel.lams)]


def _point(panel: Panel, lam: float) -> Point:
    fits = panel.fits[lam]
    measures: Json = {name: Measured.of(estimate) for name, estimate in panel.estimates(lam).items()}
    return Point(
        lam=lam,
        temperature=panel.axis.temperature(lam),
        converged=panel.is_converged(lam),
        is_branch=fits[0].is_branch,
        kl=panel.kl(lam),
        steps=fits[0].steps,
        history=[float(f"{loss:.5g}") for loss in fits[0].history],
        calibration=breakdown.calibration(fits),
        **measures,
    )


def _chain(fit: FitResult, axis: Axis) -> Chain:
    tensors = [
        TensorTemperatures(
            name=name,
            size=measured.size,
            kinetic=Measured.of(measured.kinetic),
            configurational=Measured.of(measured.configurational),
        )
        for name, measured in fit.temperatures.items()
    ]
    ours = {"lam": fit.lam, "temperature": axis.temperature(fit.lam), "seed": fit.seed, "tensors": tensors}
    return Chain.model_validate(fit.figures | ours)  # A user's sampler may give its figures any names.
