"""From a panel to what the folder of a sweep or a search holds: rows of the table, and an entry of the summary."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.decision import find_one, verdict, verdict_stencil
from tfp_cpe.metrics.estimate import paired_difference
from tfp_cpe.notices import Notice, notice, sentences
from tfp_cpe.report.titles import method_title
from tfp_cpe.runs.folder import estimate_to_json
from tfp_cpe.study.analysis import breakdown, modes, reliability
from tfp_cpe.study.analysis.outliers import Rows, find_outliers, outlier_warning
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.analysis.residuals import Evidence, likelihood_warnings
from tfp_cpe.study.fitting.outcome import Outcome
from tfp_cpe.study.summaries import scores

if TYPE_CHECKING:
    from tfp_cpe.study.planning.plan import Plan


@dataclass(frozen=True)
class Subject:
    """What a panel is about, as far as its summary needs to know.

    Attributes:
        described: The setting's columns of the table.
        rows: For each part of the data, how the user knows its examples.
        warnings: Those that follow from the method, or from other panels.
        noise_sd: That of a likelihood with Gaussian noise of one size.
        parameter, doubts: The likelihood's free parameter in words, and warnings of how it was learned.
    """

    described: Json
    rows: Mapping[str, Rows]
    is_bayesian: bool = True
    closed_form: bool = False
    is_chain: bool = False
    is_regression: bool = False
    noise_source: str = "given"
    warnings: Sequence[Notice] = ()
    noise_sd: float | None = None
    doubts: Sequence[Notice] = ()
    parameter: str | None = None
    evidence: Evidence = field(default_factory=Evidence)
    is_approximation: bool = False

    @classmethod
    def of(cls, plan: "Plan", panels: Sequence[Panel], index: int) -> Self:
        setting = plan.settings[index]
        panel = panels[index]
        method = setting.method
        of_method = method.is_bayesian, method.closed_form, method.is_chain
        traits = *of_method, not setting.likelihood.is_classification, setting.noise_source
        described = setting.describe()
        likelihood = setting.likelihood
        return cls(
            *(described, plan.data.rows, *traits),
            warnings=reliability.method_warnings(panel, method),
            noise_sd=described["noise_scale"] if "light tails" in likelihood.assumptions else None,
            doubts=reliability.doubtful_estimates(likelihood, setting.noise_source),
            parameter=likelihood.parameter_in_words,
            evidence=Evidence.of(likelihood.assumptions, plan.data.splits[0].data, plan.data.num_folds),
            is_approximation=method.is_approximation,
        )


def table_rows(index: int, subject: Subject, panel: Panel) -> list[Json]:
    """A row for each λ and seed. Its errors cover examples and draws."""
    rows = []
    for lam, single in itertools.product(panel.lams, panel.by_seed()):
        (fit,) = single.fits[lam]
        row = {"panel": index, **subject.described, **panel.axis.columns(lam)}
        row |= {"seed": fit.seed, "num_draws": fit.num_draws}
        for name, estimate in single.estimates(lam).items():
            row |= {name: estimate.value, f"{name}_se": estimate.stderr}
        row |= {"kl": fit.kl, **fit.status, "collapsed": reliability.is_collapsed(single, lam), **fit.figures}
        times = {"steps": fit.steps, "seconds": round(fit.seconds, 2)}
        rows.append(row | times | {"posterior": fit.file if fit.has_posterior else None})
    return rows


def with_verdict(subject: Subject, panel: Panel) -> Json:
    """A sweep's panel: `measurements`, and the verdict."""
    one = find_one(panel.lams)
    entry = measurements(subject, panel)
    judged = verdict(
        panel.lams,
        [panel.slopes(lam) for lam in panel.lams],
        converged=all(reliability.is_converged(panel, lam) for lam in verdict_stencil(panel.lams)),
        collapsed=one is not None and reliability.is_collapsed(panel, one),
    )
    axis = panel.axis
    has_interval = judged.reason in (None, "too noisy")
    has_sign = judged.reason is None
    approximation = method_title(subject.described["method"]) if subject.is_approximation else None
    caveats = {
        "of-the-approximation": has_sign and subject.is_approximation,
        "one-seed": has_interval and len(panel.by_seed()) == 1 and not subject.closed_form,
        "noise-taken-as-known": has_sign and subject.noise_source != "given",
        "not-bayesian": has_sign and not subject.is_bayesian,
        "rows-may-decide": has_interval and entry["outliers"],
    }
    is_finite_run = subject.is_chain and judged.reason == "not converged" and math.isfinite(judged.slope.value)
    said = [notice("finite-run", slope=axis.slope(judged.slope)).along(axis)] * is_finite_run + [
        notice(code, parameter=subject.parameter) for code, holds in caveats.items() if holds
    ]
    slope_warnings = reliability.slope_warnings(panel) if subject.is_bayesian else []
    # A chain's steps differ with λ by design, so that its duration doesn't.
    of_lengths = modes.mode_notices(panel, judged) if subject.is_chain else reliability.length_warnings(panel)
    warnings = *entry["warnings"], *slope_warnings, *of_lengths, *reliability.edge_warnings(panel)
    entry["warnings"] = [own.along(axis) for own in warnings]
    return entry | {
        "verdict": judged.label,
        "reason": judged.reason,
        "explanation": sentences(judged.sentence_along(axis, subject.is_bayesian, approximation), *said),
        "slope_at_one": estimate_to_json(axis.slope(judged.slope)),
        "effect": estimate_to_json(judged.effect),
        "is_negligible": has_sign and judged.is_negligible,
        "slopes_disagree": bool(slope_warnings),
        "is_finite_run": is_finite_run,
        "slopes_by_chain": [axis.power * slope for slope in modes.slopes_by_chain(panel)],
    }


def measurements(subject: Subject, panel: Panel) -> Json:
    """The curves as means over the seeds, and the reasons to distrust them."""
    outliers = find_outliers(panel, subject.rows, subject.is_regression)
    # Wild rows explain a noise scale that doesn't fit.
    of_noise = [outlier_warning(entry, subject.is_regression) for entry in outliers]
    of_noise = (
        of_noise or [*subject.doubts] or reliability.noise_warnings(panel, subject.noise_sd, subject.noise_source)
    )
    of_noise += likelihood_warnings(panel.outcomes, subject.evidence)
    of_fits = reliability.convergence_warnings(panel) + reliability.collapse_warnings(panel)
    of_fits += reliability.rare_draw_warnings(panel)
    one = find_one(panel.lams)
    best = panel.best_lam()
    losses = [panel.statistics("bayes_test", lam) for lam in (best, one) if lam and "test" in subject.rows]
    shown = panel.fits[best or one or panel.lams[0]][0]
    return {
        **subject.described,
        "is_bayesian": subject.is_bayesian,
        "is_approximation": subject.is_approximation,
        "swept": panel.axis.column,
        "best_lam": best,
        "test_gain": estimate_to_json(paired_difference(*losses)) if losses[1:] else None,
        "predictions": scores.predictions(shown, subject.rows.get("test") or subject.rows.get("validation")),
        "warnings": [*subject.warnings, *of_fits, *of_noise],
        "outliers": outliers,
        "stationarity": [
            {"lams": pair, "ratio": panel.stationarity(*pair)}
            for pair in itertools.pairwise(panel.lams)
            if not (subject.closed_form or panel.axis.tempers_prior)
            and any(math.isfinite(panel.kl(lam)) for lam in panel.lams)
        ],
        "chains": [panel.axis.columns(fit.lam) | _chain_entry(fit) for fit in panel.outcomes if "ess" in fit.figures],
        "by_class": breakdown.by_class(panel, subject.rows),
        "curves": [
            {
                **panel.axis.columns(lam),
                "converged": reliability.is_converged(panel, lam),
                "kl": panel.kl(lam),
                **{name: estimate_to_json(estimate) for name, estimate in panel.estimates(lam).items()},
                "steps": fits[0].steps,
                "history": [float(f"{loss:.5g}") for loss in fits[0].history],
                "calibration": breakdown.calibration(fits),
            }
            for lam, fits in panel.fits.items()
        ],
    }


def _chain_entry(fit: Outcome) -> Json:
    tensors = [
        {
            "name": name,
            "size": t.size,
            "kinetic": estimate_to_json(t.kinetic),
            "configurational": estimate_to_json(t.configurational),
        }
        for name, t in fit.temperatures.items()
    ]
    return {"seed": fit.seed, **fit.figures, "tensors": tensors}
