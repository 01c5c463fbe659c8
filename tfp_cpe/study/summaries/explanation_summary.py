"""From what `explain` fitted to what its folder holds: rows of the table, and its summary."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.estimate import Estimate, paired_difference
from tfp_cpe.notices import Notice, distinct, notice, sentences
from tfp_cpe.report.titles import method_title
from tfp_cpe.runs.folder import estimate_to_json
from tfp_cpe.study.analysis import attribution
from tfp_cpe.study.analysis.attribution import Effect
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.analysis.reliability import is_converged
from tfp_cpe.study.summaries import sweep_summary
from tfp_cpe.study.summaries.scores import NEGLIGIBLE_NATS

if TYPE_CHECKING:
    from tfp_cpe.study.planning.plan import Plan

# Their places among the panels. Those of the changes follow.
MFVI = 0
SAMPLER = 1
# A panel's other warnings are about a single sweep, and fold away with its curves.
_OF_THE_ANSWER = "not-converged", "collapsed", "noise-unreliable", "wild-targets", "wild-labels", "differs-across-modes"


def entry_of(plan: "Plan", panel: Panel) -> Json:
    """As that of a sweep's panel."""
    return sweep_summary.with_verdict(sweep_summary.Subject.of(plan, [panel], 0), panel)


def table_rows(plans: Sequence["Plan"], panels: Sequence[Panel]) -> list[Json]:
    return [
        row
        for index, (plan, panel) in enumerate(zip(plans, panels, strict=True))
        for row in sweep_summary.table_rows(index, sweep_summary.Subject.of(plan, [panel], 0), panel)
    ]


def share_of_mfvi(by_mfvi: Panel, by_sampler: Panel) -> Estimate:
    """How much of MFVI's slope is its own: that slope less the sampler's, on the same examples."""
    return paired_difference(attribution.slopes_at_one(by_sampler), attribution.slopes_at_one(by_mfvi))


def slopes_sentence(entries: Sequence[Json], share: Estimate) -> Notice | None:
    if not math.isfinite(share.value):
        return None
    mfvi, sampler = (Estimate(own["value"], own["stderr"]) for own in (e["slope_at_one"] for e in entries[:2]))
    low, high = share.interval()
    return notice(
        "two-slopes",
        mfvi=mfvi,
        sampler=sampler,
        name=method_title(entries[SAMPLER]["method"]),
        share=share.value,
        low=low,
        high=high,
    )


def recommended(panels: Sequence[Panel]) -> tuple[int, float]:
    """The panel and the λ to use: the sampler's at 1, unless another is clearly better on validation data."""
    losses = {
        (index, lam): panel.mean("bayes_validation", lam).value
        for index, panel in enumerate(panels)
        for lam in panel.lams
    }
    usual = (SAMPLER, 1.0)
    sound = {place: loss for place, loss in losses.items() if math.isfinite(loss)}
    converged = [(index, lam) for index, lam in sound if is_converged(panels[index], lam)]
    best = min(converged or sound, key=sound.__getitem__, default=usual)
    if usual not in sound:
        return best
    is_clear = attribution.is_better(*(panels[i].statistics("bayes_validation", lam) for i, lam in (best, usual)))
    return best if is_clear else usual


def summary(entries: Sequence[Json], panels: Sequence[Panel], effects: Sequence[Effect], has_run_out: bool) -> Json:
    by_sampler = entries[SAMPLER]
    share = share_of_mfvi(panels[MFVI], panels[SAMPLER])
    effect = attribution.strongest(effects)
    state = {"has_run_out": has_run_out, "is_luck": attribution.may_be_luck(panels[SAMPLER])}
    cause, reason = attribution.name_cause(entries[MFVI], by_sampler, share, effect, **state)
    slope = by_sampler["slope_at_one"] or {}
    values = {
        "name": method_title(by_sampler["method"]),
        "verdict": by_sampler["verdict"],
        "of_mfvi": entries[MFVI]["verdict"],
    }
    values["luck"] = attribution.gain_by_luck(panels[SAMPLER])
    values["most"] = math.log(2) * max(abs(slope.get(end) or 0) for end in ("low", "high"))
    values |= {"change": _words(effect), "cause": cause} if effect else {}
    rival = _against_tempering(effects, panels[SAMPLER]) if reason in ("removed", "not-removed") else None
    warnings = [own for own in by_sampler["warnings"] if own.code in _OF_THE_ANSWER]
    warnings += [notice("mfvi-unsound")] * (entries[MFVI]["reason"] not in (None, "too noisy"))
    warnings += [notice("change-unsound", change=_words(own)) for own in effects if not own.is_converged]
    return {
        "verdict": by_sampler["verdict"],
        "cause": cause,
        "reason": reason,
        "explanation": sentences(notice(f"cause-{reason}", **values), rival and rival[0]),
        "diagnosis": sentences(slopes_sentence(entries, share)),
        "share": estimate_to_json(share),
        "tempering": rival and rival[1],
        "changes": [
            {"factor": own.factor, "change": _words(own), "panel": SAMPLER + 1 + index}
            | {"slope_change": estimate_to_json(own.slope_change()), "gain": estimate_to_json(own.gain())}
            | {"removes_effect": own.removes_effect, "converged": own.is_converged}
            for index, own in enumerate(effects)
        ],
        "panels": list(entries),
        "warnings": distinct(warnings),
    }


def _words(effect: Effect) -> str:
    return str(notice(effect.code, amount=effect.amount))


def _against_tempering(effects: Sequence[Effect], base: Panel) -> tuple[Notice, Json] | None:
    """Whether the best change at λ = 1 is as good as the best λ. Both are chosen on validation data."""
    sound = [own for own in effects if math.isfinite(own.gain("bayes_validation").value)]
    if not sound or (lam := base.best_lam()) is None:
        return None
    best = max(sound, key=lambda own: own.gain("bayes_validation").value)
    lead = paired_difference(best.after.statistics("bayes_test", 1.0), base.statistics("bayes_test", lam))
    low, high = lead.interval()
    code = "better" if low > 0 else "worse" if high < 0 and lead.value < -NEGLIGIBLE_NATS else "as-good"
    size = Estimate(abs(lead.value), lead.stderr)
    entry = {"lam": lam, "change": _words(best), "lead": estimate_to_json(lead), "is_as_good": code != "worse"}
    return notice(f"change-{code}", change=_words(best), lam=lam, lead=size), entry
