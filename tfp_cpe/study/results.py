"""From a panel to what the run folder holds: rows of the table, and an entry of the summary."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from tfp_cpe.metrics.decision import find_one, verdict, verdict_stencil
from tfp_cpe.runs.folder import estimate_to_json
from tfp_cpe.study import breakdown, diagnostics
from tfp_cpe.study.outcome import Outcome
from tfp_cpe.study.outliers import Rows, find_outliers, outlier_warning
from tfp_cpe.study.panel import Panel
from tfp_cpe.study.revisions import revision_warnings


def table_rows(index: int, described: dict[str, Any], panel: Panel, method: str) -> list[dict[str, Any]]:
    """A row for each λ and seed. Its errors cover examples and draws."""
    rows = []
    for lam, single in itertools.product(panel.lams, panel.by_seed()):
        (fit,) = single.fits[lam]
        row = {"panel": index, "method": method, **described, "lam": lam, "seed": fit.seed}
        row["num_draws"] = fit.num_draws
        for name, estimate in single.estimates(lam).items():
            row |= {name: estimate.value, f"{name}_se": estimate.stderr}
        row |= {
            "kl": fit.kl,
            "converged": fit.trouble is None,
            "trouble": fit.trouble,
            "collapsed": diagnostics.is_collapsed(single, lam),
            **fit.figures,
            "steps": fit.steps,
            "seconds": round(fit.seconds, 2),
            "version": fit.version,
            "revision": fit.revision,
            "posterior": fit.file if fit.has_posterior else None,
        }
        rows.append(row)
    return rows


def summary_entry(
    described: dict[str, Any],
    panel: Panel,
    rows: Mapping[str, Rows],
    is_bayesian: bool,
    closed_form: bool,
    noise_source: str = "given",
) -> dict[str, Any]:
    """A sweep's panel: `measurements`, and the verdict."""
    one = find_one(panel.lams)
    judged = verdict(
        panel.lams,
        [panel.slopes(lam) for lam in panel.lams],
        converged=all(diagnostics.is_converged(panel, lam) for lam in verdict_stencil(panel.lams)),
        collapsed=one is not None and diagnostics.is_collapsed(panel, one),
    )
    explanation = judged._sentence(is_bayesian)
    if len(panel.by_seed()) == 1 and not closed_form and judged.reason in (None, "too noisy"):
        explanation += " With one seed, that interval leaves out training noise."
    if noise_source != "given" and judged.reason is None:
        explanation += " It takes the estimated noise scale as known."
    if not is_bayesian and judged.reason is None:
        explanation += " This method samples no tempered posterior, so that says nothing of a cold posterior effect."
    slope_warnings = diagnostics.slope_warnings(panel) if is_bayesian else []
    entry = measurements(described, panel, rows, is_bayesian, closed_form, noise_source)
    if entry["outliers"] and judged.reason in (None, "too noisy"):
        explanation += " A few rows may decide this, and the warnings name them."
    entry["warnings"] += [*slope_warnings, *diagnostics.length_warnings(panel), *diagnostics.edge_warnings(panel)]
    return entry | {
        "verdict": judged.label,
        "reason": judged.reason,
        "explanation": explanation,
        "slope_at_one": estimate_to_json(judged.slope),
        "effect": estimate_to_json(judged.effect),
        "is_negligible": judged.reason is None and judged.is_negligible,
        "slopes_disagree": bool(slope_warnings),
    }


def measurements(
    described: dict[str, Any],
    panel: Panel,
    rows: Mapping[str, Rows],
    is_bayesian: bool,
    closed_form: bool,
    noise_source: str,
) -> dict[str, Any]:
    """The curves as means over the seeds, and the reasons to distrust them."""
    noise_scale = described["noise_scale"]
    outliers = find_outliers(panel, rows, is_regression := noise_scale is not None)
    return {
        **described,
        "is_bayesian": is_bayesian,
        "best_lam": panel.best_lam(),
        "warnings": [
            *diagnostics.convergence_warnings(panel),
            *diagnostics.collapse_warnings(panel),
            *(
                [outlier_warning(entry, is_regression) for entry in outliers]
                or diagnostics.noise_estimate_warnings(noise_scale, noise_source)
                or diagnostics.noise_warnings(panel, noise_scale, noise_source)
            ),
            *([] if is_bayesian else diagnostics.rate_warnings(panel)),
        ],
        "outliers": outliers,
        "stationarity": [
            {"lams": pair, "ratio": panel.stationarity(*pair)}
            for pair in itertools.pairwise(panel.lams)
            if not closed_form and any(math.isfinite(panel.kl(lam)) for lam in panel.lams)
        ],
        "chains": [_chain_entry(fit) for fits in panel.fits.values() for fit in fits if "ess" in fit.figures],
        "by_class": breakdown.by_class(panel, rows),
        "curves": [
            {
                "lam": lam,
                "converged": diagnostics.is_converged(panel, lam),
                "kl": panel.kl(lam),
                **{name: estimate_to_json(estimate) for name, estimate in panel.estimates(lam).items()},
                "steps": fits[0].steps,
                "history": [float(f"{loss:.5g}") for loss in fits[0].history],
                "calibration": breakdown.calibration(fits),
            }
            for lam, fits in panel.fits.items()
        ],
    }


def mixed_revisions(panel: Panel, panels: Sequence[Panel]) -> list[str]:
    """A warning if any of the panel's fits is from an older revision than another fit of the run."""
    newest = max((fit.revision for own in panels for fit in own.outcomes if fit.has_posterior), default=0)
    has_seeds = len(panel.by_seed()) > 1
    return revision_warnings({f"λ = {f.lam:g}" + f", seed {f.seed}" * has_seeds: f for f in panel.outcomes}, newest)


def _chain_entry(fit: Outcome) -> dict[str, Any]:
    tensors = [
        {
            "name": name,
            "size": t.size,
            "kinetic": estimate_to_json(t.kinetic),
            "configurational": estimate_to_json(t.configurational),
        }
        for name, t in fit.temperatures.items()
    ]
    return {"lam": fit.lam, "seed": fit.seed, **fit.figures, "tensors": tensors}
