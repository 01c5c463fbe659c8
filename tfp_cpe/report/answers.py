"""What a run comes to, in words, for the top of its page and of its output on the terminal."""

import math
import shlex
from dataclasses import dataclass, field
from typing import NamedTuple

from tfp_cpe.metrics.axis import Axis
from tfp_cpe.metrics.estimate import Estimate
from tfp_cpe.report.tables import LOSS_MEANING, Table, cell, in_targets_units, percentage, score_table, strongest_first
from tfp_cpe.report.titles import BASELINE_METHODS, method_title, panel_titles, tone_of, variant_title
from tfp_cpe.summaries.panels import Curves, Point
from tfp_cpe.summaries.runs import (
    AnySummary,
    ComparisonSummary,
    CurvesSummary,
    DescribedVariant,
    ExplanationSummary,
    SearchSummary,
    SelectionSummary,
    Winner,
)

_CAUSES = {
    "approximation": "the approximation",
    "prior": "the prior",
    "likelihood": "the likelihood",
    "augmentation": "the augmentation",
    "model size": "the size of the model",
    "unknown": "unknown",
}
_BASELINES = {
    "linear": "a linear model",
    "boosting": "boosted trees",
    "plain": "the plain network",
    "untouched": "your network as given",
    "constant": "the constant",
}
_RMSE = "root mean squared error (RMSE)"
_CHOSEN_ON = {
    "validation": "It predicted the validation data best.",
    "test": "With no validation data, the test data made this choice, so a small lead may be chance.",
}


@dataclass(frozen=True)
class Answer:
    """A heading, the paragraphs that back it, any table, and the flags that pick its posterior.

    Attributes:
        tone: `cold`, `warm`, `flat` or `tuned`, for its colour.
        flags: For `predict`. None if there is no posterior to use.
    """

    heading: str
    paragraphs: list[str]
    tone: str = "tuned"
    table: Table | None = None
    flags: list[str] | None = field(default_factory=list)

    def command(self, folder: str) -> str | None:
        """Return the command that predicts with the posterior, for a run in that folder."""
        if self.flags is None:
            return None
        return shlex.join(["tfp-cpe", "predict", folder, *self.flags, "--data", "NEW_DATA", "--out", "predictions.csv"])


class _Validated(NamedTuple):
    """A point that has a validation loss, and the index of its panel."""

    panel: int
    point: Point
    loss: float


def answer_of(summary: AnySummary) -> Answer | None:
    """Return None for a run that gives no ground for a choice, such as one without validation data."""
    match summary:
        case SelectionSummary():
            return _of_selection(summary)
        case ExplanationSummary():
            return _of_explanation(summary)
        case ComparisonSummary():
            return _of_comparison(summary)
        case _:
            return _of_curves(summary)


def meaning_of(axis: Axis) -> str:
    if axis.tempers_prior:
        return "T is the temperature of the posterior: 1 is Bayes's own, and a cold one, below 1, is narrower."
    return "λ is the power on the likelihood: 1 is Bayes's own, and a cold posterior, above 1, trusts the data more."


def _of_selection(summary: SelectionSummary) -> Answer:
    chosen = summary.chosen
    heading = "Keep your network as it is" if chosen.method == "as-given" else f"Use the {chosen.title}"
    how = _why_chosen(summary)
    if _role_of(chosen) is None:
        how = f"It is fitted by {method_title(chosen.method)} at {_power_in_words(chosen.lam)}. {how}".strip()
    elif chosen.method != "as-given":
        how += " It is a single fit, so its predictions have no epistemic uncertainty."
    flags: list[str] | None = [] if chosen.posterior else None
    return Answer(heading, [how, _scores_in_words(summary)], table=score_table(summary.scores), flags=flags)


def _why_chosen(summary: SelectionSummary) -> str:
    others = [entry for entry in summary.candidates if not entry.is_best]
    if not others:
        return ""
    if all(entry.loss is None for entry in others if _role_of(entry) is None) and _role_of(summary.chosen):
        return "The fit of every posterior failed, and `results.csv` says why."
    ahead = [entry for entry in others if entry.behind is not None and entry.behind.high < 0]
    if not ahead:
        return f"Of {len(summary.candidates)} candidates, none predicted the validation data clearly better."
    if all(entry.faults for entry in ahead):
        return "Some candidates had a lower loss, but were passed over for biased means or thin tails."
    return f"It is the best of {len(summary.candidates)} candidates that could be fitted again without a fault."


def _role_of(variant: DescribedVariant) -> str | None:
    """Its role among the baselines, or None for a posterior."""
    if variant.method == "as-given":
        return "untouched"
    return variant.method if variant.method in BASELINE_METHODS else None


def _of_explanation(summary: ExplanationSummary) -> Answer:
    chosen = summary.chosen
    use = f"Of the posteriors here, use the {variant_title(chosen)}, at λ = {chosen.lam:g}."
    is_in_the_model = summary.cause not in ("none", "unknown", "approximation")
    return Answer(
        _heading_of(summary),
        [summary.explanation, f"{use} {_scores_in_words(summary)}"],
        tone=summary.verdict if is_in_the_model else "flat",
        table=score_table(summary.scores),
        flags=[] if chosen.posterior else None,
    )


def _heading_of(summary: ExplanationSummary) -> str:
    if summary.cause == "none":
        return "There is nothing to mend"
    if summary.reason in ("few-examples", "few-fits", "sampler-unconverged"):
        return "It is too early to tell"
    return "The cause is " + " or ".join(_CAUSES[cause] for cause in [summary.cause, *summary.also])


def _of_curves(summary: CurvesSummary) -> Answer | None:
    validated = []
    for index, panel in enumerate(summary.panels):
        for point in panel.curves:
            if point.bayes_validation is not None:
                validated.append(_Validated(index, point, point.bayes_validation.value))
    if not validated:
        return None
    converged = [candidate for candidate in validated if candidate.point.converged]
    best = min(converged or validated, key=lambda candidate: candidate.loss)
    panel = summary.panels[best.panel]

    num_branches = sum(candidate.point.is_branch for candidate in validated)
    why = _why_best(len(converged) + num_branches, len(validated))
    paragraphs = [f"{meaning_of(panel.axis)} {why}"]
    gain = _gain_over_one(panel, best.point)
    if gain is not None:
        paragraphs.append(gain)
    if not best.point.converged:
        paragraphs.append("That fit had not converged, so read the warnings before you rely on it.")
    if summary.baselines == []:
        paragraphs.append("To see it beside simpler models, run it again with `--baselines`, or `baselines=True`.")

    heading = f"Use {panel.axis.name(best.point.lam)}"
    if len(summary.panels) > 1:
        heading += f" with {panel_titles(summary.panels)[best.panel]}"
    table = score_table(summary.baselines) if summary.baselines else None
    return Answer(heading, paragraphs, tone_of(panel), table)


def _why_best(num_converged: int, num_validated: int) -> str:
    if 0 < num_converged < num_validated:
        return "Of the fits that converged, this one predicted the validation data best."
    if num_validated > 1:
        return "This value predicted the validation data best."
    return "No other value was scored on the validation data, so another may predict better."


def _gain_over_one(panel: Curves, best: Point) -> str | None:
    """A sentence on how the test scores change from λ = 1 to the best λ, if both were measured."""
    at_one = next((point for point in panel.curves if abs(point.lam - 1) < 1e-9), None)
    if at_one is None or at_one is best or at_one.bayes_test is None or best.bayes_test is None:
        return None
    of_loss = f"the loss goes from {cell(at_one.bayes_test)} to {cell(best.bayes_test)}"
    if panel.test_gain is not None:
        of_loss += f", a gain of {cell(panel.test_gain, with_error=True)}"
    moves = [of_loss]
    if at_one.accuracy and best.accuracy:
        moves.append(f"the accuracy from {percentage(at_one.accuracy)} to {percentage(best.accuracy)}")
    if at_one.rmse and best.rmse:
        moves.append(f"the {_RMSE} from {in_targets_units(at_one.rmse)} to {in_targets_units(best.rmse)}")
    return f"On the test data, against {panel.axis.symbol} = 1, {', and '.join(moves)}. {LOSS_MEANING}"


def _of_comparison(summary: ComparisonSummary) -> Answer | None:
    scored = [entry for entry in summary.methods if not math.isnan(entry.loss)]
    if not scored:
        return None
    ranked = sorted(scored, key=lambda entry: entry.loss)
    winner = summary.winner or Winner(method=ranked[0].method, chosen_on="test")
    loss = next((entry.loss for entry in ranked if entry.method == winner.method), math.nan)
    runner_up = next((entry for entry in ranked if entry.method != winner.method), None)
    if runner_up is None:
        beside = ""
        why = "No other method was scored, so another may predict better."
    else:
        beside = f", against {runner_up.loss:.3f} for {runner_up.method}"
        why = _CHOSEN_ON[winner.chosen_on]
    paragraphs = [f"Its loss on the test data is {loss:.3f}{beside}. {LOSS_MEANING}", why]
    table = score_table(summary.baselines) if summary.baselines else None
    return Answer(f"Use {winner.method}", paragraphs, table=table, flags=["--method", winner.method])


def _power_in_words(lam: float) -> str:
    meaning = "as Bayes's rule has it"
    if lam != 1:
        meaning = f"so that it trusts the data {'more' if lam > 1 else 'less'}"
    return f"λ = {lam:g} (λ is the power on the likelihood, {meaning})"


def _scores_in_words(summary: SearchSummary) -> str:
    chosen = summary.scores[0]
    if chosen.bayes_test is None:
        return "It has no scores, since its fit failed."
    scored_on = summary.scored_on
    scores = f"On {scored_on.examples:,} {scored_on.part} examples its loss is {cell(chosen.bayes_test)}"
    if chosen.accuracy:
        scores += f", and its accuracy is {percentage(chosen.accuracy)}"
    if chosen.rmse:
        scores += f", and its {_RMSE} is {in_targets_units(chosen.rmse)}"
    said = [f"{scores}."]
    against = _against_strongest_baseline(summary)
    if against is not None:
        said.append(against)
    if chosen.coverage:
        said.append(f"Its 95% intervals hold {percentage(chosen.coverage)} of the targets.")
    if scored_on.part != "test":
        said.append("These scores are from the data that chose it, before it was fitted again on all the data.")
    return " ".join(said)


def _against_strongest_baseline(summary: SearchSummary) -> str | None:
    others = [scores for scores in summary.scores[1:] if scores.role != _role_of(summary.chosen)]
    strongest = next(iter(strongest_first(others)), None)
    if strongest is None or strongest.gain is None:
        return None
    gain = strongest.gain
    side = "behind" if gain.value > 0 else "ahead"
    by = Estimate(abs(gain.value), gain.stderr)
    is_clear = gain.low > 0 or gain.high < 0
    doubt = "" if is_clear else ", which is within the noise"
    return f"The strongest baseline, {_BASELINES[strongest.role]}, is {side} by {by} nats{doubt}."
