"""From what `explain` fitted to its summary."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tfp_cpe.metrics.estimate import Estimate, paired_difference
from tfp_cpe.notices import Notice, distinct, notice, sentences
from tfp_cpe.report.titles import method_title
from tfp_cpe.study.analysis import attribution, breakdown
from tfp_cpe.study.analysis.attribution import Cause, Effect
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.planning.setting import Setting
from tfp_cpe.study.search.titles import describe
from tfp_cpe.study.summarising.curves import Subject, judged_curves
from tfp_cpe.study.summarising.scores import NEGLIGIBLE_NATS, predictions, scores_beside
from tfp_cpe.summaries.base import Measured
from tfp_cpe.summaries.panels import JudgedCurves
from tfp_cpe.summaries.runs import AgainstTempering, Chosen, ExplanationSummary, MeasuredChange
from tfp_cpe.summaries.scores import ScoredOn

_SAMPLER = 1  # Its place among the panels. MFVI's comes first, and those of the changes follow.
# A panel's other warnings are about a single sweep, and fold away with its curves.
_OF_THE_ANSWER = (
    "not-converged",
    "collapsed",
    "noise-unreliable",
    "wild-targets",
    "wild-labels",
    "differs-across-modes",
)


@dataclass(frozen=True)
class Fitted:
    """A setting, and its fits."""

    setting: Setting
    panel: Panel

    @cached_property
    def judged(self) -> JudgedCurves:
        return judged_curves(Subject.of(self.setting, self.panel), self.panel)


def slopes_sentence(by_mfvi: Fitted, by_sampler: Fitted) -> Notice | None:
    """Return a sentence on the two slopes and their difference, if both are known."""
    share = _share_of_mfvi(by_mfvi, by_sampler)
    of_mfvi = by_mfvi.judged.slope_at_one
    of_sampler = by_sampler.judged.slope_at_one
    if of_mfvi is None or of_sampler is None or not math.isfinite(share.value):
        return None
    low, high = share.interval()
    return notice(
        "two-slopes",
        mfvi=Estimate(of_mfvi.value, of_mfvi.stderr),
        sampler=Estimate(of_sampler.value, of_sampler.stderr),
        name=method_title(by_sampler.judged.method),
        share=share.value,
        low=low,
        high=high,
    )


def explanation_summary(
    fitted: Sequence[Fitted],
    effects: Sequence[Effect],
    baselines: Mapping[str, Sequence[FitResult]],
    *,
    has_run_out: bool,
    next_step: Notice | None = None,
) -> ExplanationSummary:
    """Name the cause, and recommend a posterior.

    Args:
        fitted: MFVI's panel, the sampler's, and then one for each of the `effects`.
        has_run_out: Whether some changes were left out for lack of time.
        next_step: What more time would have done for the sampler's slope.
    """
    by_mfvi, by_sampler, *_ = fitted
    share = _share_of_mfvi(by_mfvi, by_sampler)
    effect = attribution.strongest(effects)
    is_luck = attribution.may_be_luck(by_sampler.panel)
    rows = by_sampler.setting.dataset.rows.test
    assert rows is not None
    open_reason = None
    if attribution.is_vague(by_sampler.judged):
        open_reason = "few-examples" if attribution.is_noise_of_examples(by_sampler.panel) else "few-fits"
    cause = attribution.name_cause(
        by_mfvi.judged,
        by_sampler.judged,
        share,
        effect,
        has_run_out=has_run_out,
        is_luck=is_luck,
        open_reason=open_reason,
    )
    twins = attribution.twins_of(effect, effects) if effect is not None and cause.reason == "removed" else []
    explanation = [_cause_in_words(cause, by_mfvi, by_sampler, effect)]
    explanation += [notice("cause-also", change=twin.words) for twin in twins]
    if cause.reason == "few-examples":
        needed = attribution.examples_to_settle(by_sampler.judged, len(rows.names))
        explanation.append(notice("settled-by-examples", needed=needed, count=len(rows.names)))
    if cause.name == "unknown" and next_step is not None:
        explanation.append(next_step)
    rival = (
        _against_tempering(effects, by_sampler.panel) if cause.reason in ("removed", "outdone", "not-removed") else None
    )
    warnings = _warnings(by_mfvi, by_sampler, effects)
    if has_run_out and cause.reason in ("removed", "outdone"):
        warnings.append(notice("out-of-time"))

    index, lam = _recommended([entry.panel for entry in fitted])
    fits = fitted[index].panel.fits[lam]
    return ExplanationSummary(
        verdict=by_sampler.judged.verdict,
        cause=cause.name,
        also=list(dict.fromkeys(twin.factor for twin in twins)),
        reason=cause.reason,
        explanation=sentences(*explanation, _rival_in_words(rival)),
        diagnosis=sentences(slopes_sentence(by_mfvi, by_sampler)),
        share=Measured.of(share),
        tempering=rival,
        changes=[_measured(change, panel) for panel, change in enumerate(effects, _SAMPLER + 1)],
        panels=[entry.judged for entry in fitted],
        warnings=warnings,
        chosen=Chosen(**dict(describe(fitted[index].setting.variant, lam)), panel=index, posterior=fits[0].file),
        scored_on=ScoredOn(part="test", examples=len(rows.names)),
        scores=scores_beside(fits, baselines),
        calibration=breakdown.calibration(fits),
        predictions=predictions(fits[0], rows),
        by_size=breakdown.by_size(fits[0]),
    )


def _share_of_mfvi(by_mfvi: Fitted, by_sampler: Fitted) -> Estimate:
    """How much of MFVI's slope is its own: that slope less the sampler's, on the same examples."""
    return paired_difference(by_sampler.panel.slopes_at_one(), by_mfvi.panel.slopes_at_one())


def _recommended(panels: Sequence[Panel]) -> tuple[int, float]:
    """The panel and the λ to use: the sampler's at 1, unless another is clearly better on validation data."""
    losses = {}
    for index, panel in enumerate(panels):
        for lam in panel.lams:
            if math.isfinite(panel.validation_loss(lam)):
                losses[index, lam] = panel.validation_loss(lam)
    usual = (_SAMPLER, 1.0)
    converged = [(index, lam) for index, lam in losses if panels[index].is_converged(lam)]
    best = min(converged or losses, key=losses.__getitem__, default=usual)
    if usual not in losses:
        return best
    index, lam = best
    of_usual = panels[_SAMPLER].statistics("bayes_validation", 1.0)
    return best if attribution.is_better(panels[index].statistics("bayes_validation", lam), of_usual) else usual


def _cause_in_words(cause: Cause, by_mfvi: Fitted, by_sampler: Fitted, effect: Effect | None) -> Notice:
    slope = by_sampler.judged.slope_at_one
    steepest = 0.0 if slope is None else max(abs(slope.low), abs(slope.high))
    return notice(
        f"cause-{cause.reason}",
        name=method_title(by_sampler.judged.method),
        verdict=by_sampler.judged.verdict,
        of_mfvi=by_mfvi.judged.verdict,
        luck=attribution.gain_by_luck(by_sampler.panel),
        most=math.log(2) * steepest,
        change=None if effect is None else effect.words,
    )


def _warnings(by_mfvi: Fitted, by_sampler: Fitted, effects: Sequence[Effect]) -> list[Notice]:
    warnings = [warning for warning in by_sampler.judged.warnings if warning.code in _OF_THE_ANSWER]
    if not by_mfvi.judged.is_sound:
        warnings.append(notice("mfvi-unsound"))
    warnings += [notice("change-unsound", change=str(effect.words)) for effect in effects if not effect.is_converged]
    return distinct(warnings)


def _measured(effect: Effect, panel: int) -> MeasuredChange:
    return MeasuredChange(
        factor=effect.factor,
        change=str(effect.words),
        panel=panel,
        slope_change=Measured.of(effect.slope_change()),
        gain=Measured.of(effect.gain()),
        removes_effect=effect.removes_effect,
        converged=effect.is_converged,
    )


def _against_tempering(effects: Sequence[Effect], base: Panel) -> AgainstTempering | None:
    """Whether the best change at λ = 1 is as good as the best λ. Both are chosen on validation data."""
    sound = [effect for effect in effects if math.isfinite(effect.gain("bayes_validation").value)]
    lam = base.best_lam()
    if not sound or lam is None:
        return None
    best = max(sound, key=lambda effect: effect.gain("bayes_validation").value)
    lead = paired_difference(best.after.statistics("bayes_test", 1.0), base.statistics("bayes_test", lam))
    is_worse = lead.interval()[1] < 0 and lead.value < -NEGLIGIBLE_NATS
    return AgainstTempering(lam=lam, change=str(best.words), lead=Measured.of(lead), is_as_good=not is_worse)


def _rival_in_words(rival: AgainstTempering | None) -> Notice | None:
    if rival is None or rival.lead is None:
        return None
    code = "change-as-good" if rival.is_as_good else "change-worse"
    if rival.lead.low > 0:
        code = "change-better"
    return notice(code, change=rival.change, lam=rival.lam, lead=Estimate(abs(rival.lead.value), rival.lead.stderr))
