"""What a run comes to, in words, for the top of its page and of its output on the terminal."""

import math
import shlex
from dataclasses import dataclass, field

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.axis import Axis
from tfp_cpe.report.tables import Rows, cell
from tfp_cpe.report.titles import is_negligible, method_title, panel_titles, variant_title

_ROLES = {
    "chosen": "this posterior",
    "linear": "linear model",
    "boosting": "boosted trees",
    "plain": "plain network",
    "untouched": "your network as given",
    "constant": "constant",
}
_CAUSES = {
    "none": "There is nothing to mend",
    "unknown": "The cause is unknown",
    "approximation": "The cause is the approximation",
    "prior": "The cause is the prior",
    "likelihood": "The cause is the likelihood",
    "augmentation": "The cause is the augmentation",
    "model size": "The cause is the size of the model",
}
_LOSS = "The loss is the mean negative log-likelihood of held-out examples, in nats, and lower is better."
_OF_A_CANDIDATE = "These scores are from the data that chose it, before it was fitted again on all the data."
_ONLY_VALUE = "No other value was scored on the validation data, so another may predict better."
_ONLY_METHOD = "No other method was scored, so another may predict better."
_CHOSEN_ON = {
    "validation": "It predicted the validation data best.",
    "test": "With no validation data, the test data made this choice, so a small lead may be chance.",
}
_TO_GET_BASELINES = "To see it beside simpler models, run it again with `--baselines`, or `baselines=True`."
_BASELINES = (
    "The constant ignores the inputs. The plain network is one set of weights, trained in the ordinary way. The "
    "gain is how much lower this posterior's loss is. Each ± is a standard error."
)


@dataclass(frozen=True)
class Answer:
    """A heading, the paragraphs that back it, any table with its key, and the flags that pick its posterior.

    Attributes:
        tone: `cold`, `warm`, `flat` or `tuned`, for its colour.
        flags: For `predict`. None if there is no posterior to use.
    """

    heading: str
    paragraphs: list[str]
    tone: str = "tuned"
    table: tuple[Rows, str] | None = None
    flags: list[str] | None = field(default_factory=list)

    def command(self, folder: str) -> str | None:
        if self.flags is None:
            return None
        return shlex.join(["tfp-cpe", "predict", folder, *self.flags, "--data", "NEW_DATA", "--out", "predictions.csv"])


def answer_of(summary: Json) -> Answer | None:
    """None for a run that gives no ground for a choice, such as one without validation data."""
    return _BY_KIND[summary["kind"]](summary)


def _of_selection(summary: Json) -> Answer:
    chosen = summary["chosen"]
    count = len(summary["candidates"])
    if chosen["method"] == "as-given":
        how = f"None of {count - 1} posteriors predicted the validation data clearly better."
        return Answer("Keep your network as it is", [how, _gains(summary)], table=score_rows(summary["scores"]))
    heading = f"Use the {variant_title(chosen, with_method=False)}"
    how = f"It is fitted by {method_title(chosen['method'])} at {_power(chosen['lam'])}."
    how += f" Of {count} candidates, none predicted the validation data clearly better." * (count > 1)
    paragraphs = [how, _gains(summary)]
    return Answer(heading, paragraphs, table=score_rows(summary["scores"]), flags=[] if chosen["posterior"] else None)


def _of_explanation(summary: Json) -> Answer:
    chosen = summary["chosen"]
    is_clear = summary["cause"] not in ("none", "unknown", "approximation")
    use = f"Of the posteriors here, use the {variant_title(chosen)}, at λ = {chosen['lam']:g}."
    paragraphs = [summary["explanation"], f"{use} {_gains(summary)}"]
    tone = summary["verdict"] if is_clear else "flat"
    flags: list[str] | None = [] if chosen["posterior"] else None
    return Answer(_CAUSES[summary["cause"]], paragraphs, tone, score_rows(summary["scores"]), flags)


def _of_curves(summary: Json) -> Answer | None:
    panels = summary["panels"]
    points = [(i, point) for i, own in enumerate(panels) for point in own["curves"] if point.get("bayes_validation")]
    if not points:
        return None
    converged = [(index, point) for index, point in points if point["converged"]]
    index, best = min(converged or points, key=lambda pair: pair[1]["bayes_validation"]["value"])
    panel = panels[index]
    axis = Axis.of(panels[0])
    place = f" with {panel_titles(panels)[index]}" * (len(panels) > 1)
    why = "This value predicted the validation data best." if len(points) > 1 else _ONLY_VALUE
    if 0 < len(converged) < len(points):
        why = "Of the fits that converged, this one predicted the validation data best."
    paragraphs = [f"{meaning_of(axis)} {why}"]
    one = next((own for own in panel["curves"] if abs(own["lam"] - 1) < 1e-9), None)
    if one and one is not best and one.get("bayes_test") and best.get("bayes_test"):
        gain = f", a gain of {cell(panel['test_gain'], True)}" if panel.get("test_gain") else ""
        moves = [f"the loss goes from {_pair(one, best, 'bayes_test')}{gain}"]
        moves += [f"the {name} from {_pair(one, best, key)}" for key, name in _ERRORS if best.get(key) and one.get(key)]
        paragraphs.append(f"On the test data, against {axis.symbol} = 1, {', and '.join(moves)}. {_LOSS}")
    if not best["converged"]:
        paragraphs.append("That fit had not converged, so read the warnings before you rely on it.")
    tone = "flat" if is_negligible(panel) else panel.get("verdict", "tuned")
    paragraphs += [_TO_GET_BASELINES] * (summary.get("baselines") == [])
    table = score_rows(summary["baselines"]) if summary.get("baselines") else None
    return Answer(f"Use {axis.symbol} = {axis.value(best['lam']):g}{place}", paragraphs, tone, table)


def _of_comparison(summary: Json) -> Answer | None:
    scored = [own for own in summary["methods"] if (own["scores"].get("nll") or {}).get("mean") is not None]
    if not scored:
        return None
    ranked = sorted(scored, key=lambda own: own["scores"]["nll"]["mean"])
    winner = summary.get("winner") or {"method": ranked[0]["method"], "chosen_on": "test"}
    losses = {entry["method"]: entry["scores"]["nll"]["mean"] for entry in ranked}
    name = winner["method"]
    others = [method for method in losses if method != name]
    beside = f", against {losses[others[0]]:.3f} for {others[0]}" if others else ""
    paragraphs = [
        f"Its loss on the test data is {losses.get(name, math.nan):.3f}{beside}. {_LOSS}",
        _CHOSEN_ON[winner["chosen_on"]] if others else _ONLY_METHOD,
    ]
    table = score_rows(summary["baselines"]) if summary.get("baselines") else None
    return Answer(f"Use {name}", paragraphs, table=table, flags=["--method", name])


_BY_KIND = {
    "selection": _of_selection,
    "explanation": _of_explanation,
    "sweep": _of_curves,
    "tuning": _of_curves,
    "comparison": _of_comparison,
}
_ERRORS = ("accuracy", "accuracy"), ("rmse", "root mean squared error (RMSE)")


def meaning_of(axis: Axis) -> str:
    if axis.tempers_prior:
        return "T is the temperature of the posterior: 1 is Bayes's own, and a cold one, below 1, is narrower."
    return "λ is the power on the likelihood: 1 is Bayes's own, and a cold posterior, above 1, trusts the data more."


def _power(lam: float) -> str:
    meaning = "as Bayes's rule has it" if lam == 1 else f"so that it trusts the data {'more' if lam > 1 else 'less'}"
    return f"λ = {lam:g} (λ is the power on the likelihood, {meaning})"


def _pair(before: Json, after: Json, key: str) -> str:
    return " to ".join(_score(key, own[key]) for own in (before, after))


def _score(key: str, estimate: Json | None) -> str:
    if estimate is None:
        return ""
    if key in ("accuracy", "coverage"):
        return f"{estimate['value']:.1%}"
    return format(estimate["value"], ".3f" if key != "rmse" else ",.0f" if estimate["value"] >= 1000 else ".4g")


def _gains(summary: Json) -> str:
    chosen, *others = summary["scores"]
    on = summary["scored_on"]
    if not chosen["bayes_test"]:
        return "It has no scores, since its fit failed."
    errors = "".join(f", and its {name} is {_score(key, chosen[key])}" for key, name in _ERRORS if chosen.get(key))
    said = [f"On {on['examples']:,} {on['part']} examples its loss is {cell(chosen['bayes_test'], False)}{errors}."]
    gain = next((own["gain"] for own in others if own["role"] == "linear"), None)
    if gain and summary["chosen"]["model"] != "linear":
        if (gain["low"] or 0) <= 0 <= (gain["high"] or 0):
            said.append("A linear model is as good, within the noise.")
        else:
            side = "better" if gain["value"] > 0 else "worse"
            said.append(f"That loss is {abs(gain['value']):.3f} nats {side} than a linear model's.")
    if chosen.get("coverage"):
        said.append(f"Its 95% intervals hold {_score('coverage', chosen['coverage'])} of the targets.")
    said += [_OF_A_CANDIDATE] * (on["part"] != "test")
    return " ".join(said)


def score_rows(entries: list[Json]) -> tuple[Rows, str]:
    headings = {
        "bayes_test": "loss",
        "gain": "gain",
        "accuracy": "accuracy",
        "rmse": "RMSE",
        "coverage": "95% coverage",
    }
    keys = [key for key in headings if any(own.get(key) for own in entries)]
    rows = [
        [
            _ROLES[own["role"]],
            *(cell(own.get(k), True) if k in ("bayes_test", "gain") else _score(k, own.get(k)) for k in keys),
        ]
        for own in entries
    ]
    return [["", *(headings[key] for key in keys)], *rows], f"{_LOSS} {_BASELINES}" if entries[1:] else _LOSS
