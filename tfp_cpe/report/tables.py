"""A run's tables as text, for the terminal and the page alike."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfp_cpe.report.titles import method_title
from tfp_cpe.summaries.base import Measured
from tfp_cpe.summaries.panels import Curves
from tfp_cpe.summaries.runs import ExplanationSummary
from tfp_cpe.summaries.scores import COVERAGE_LEVELS, Scores, SizeBand


class Table(NamedTuple):
    """Cells of text, and the `key` that explains them."""

    headings: list[str]
    rows: list[list[str]]
    key: str


class _LossColumn(NamedTuple):
    heading: str
    measure: str
    shows_error: bool = False


class _ChainColumn(NamedTuple):
    heading: str
    figures: Sequence[str]
    format: str


LOSS_MEANING = "The loss is the mean negative log-likelihood of held-out examples, in nats, and lower is better."

_LOSS_COLUMNS = (
    _LossColumn("Ĝ", "gibbs_train"),
    _LossColumn("G", "gibbs_test"),
    _LossColumn("B", "bayes_test", shows_error=True),
    _LossColumn("dB/d{symbol}", "d_bayes_test", shows_error=True),
    _LossColumn("valid. B", "bayes_validation"),
    _LossColumn("accuracy", "accuracy"),
    _LossColumn("RMSE", "rmse"),
    _LossColumn("coverage", "coverage"),
    _LossColumn("F", "free_energy"),
)
_LOSS_KEY = (
    "B is the test loss of the averaged predictions, in nats, and dB/d{symbol} is its slope. G and Ĝ are the test and "
    "the training loss of a single draw. Any F is the objective of training. Each ± is a standard error."
)
_CONVERGED = {True: "yes", False: "no", None: "unknown"}
_CHAIN_COLUMNS = (
    _ChainColumn("chains", ["chains"], ".0f"),
    _ChainColumn("step size", ["learning_rate"], ".2g"),
    _ChainColumn("duration", ["duration"], ".0f"),
    _ChainColumn("ESS", ["ess", "ess_predictions"], ".0f"),
    _ChainColumn("R-hat", ["rhat", "rhat_predictions", "rhat_weights"], ".2f"),
    _ChainColumn("kinetic T", ["kinetic_temperature"], ".2f"),
    _ChainColumn("config. T", ["configurational_temperature"], ".2f"),
)
_CHAIN_KEY = (
    "ESS is how many independent draws a chain is worth, and R-hat is near 1 once it has mixed. They are of the "
    "training loss / the predictions / the weights. Any measured temperatures should be 1."
)
_ROLES = {
    "chosen": "this posterior",
    "linear": "linear model",
    "boosting": "boosted trees",
    "plain": "plain network",
    "untouched": "your network as given",
    "constant": "constant",
}
_BASELINES_KEY = (
    "The constant ignores the inputs. The plain network is one set of weights, trained in the ordinary way. The "
    "gain is how much lower this posterior's loss is. Each ± is a standard error."
)


def loss_table(panel: Curves, *, with_validation: bool) -> Table:
    """Return a row for each λ, with the measures that any of them has."""
    axis = panel.axis
    columns = [column for column in _LOSS_COLUMNS if any(point.measure(column.measure) for point in panel.curves)]
    if not with_validation:
        columns = [column for column in columns if column.measure != "bayes_validation"]
    rows = []
    for point in panel.curves:
        cells = [cell(point.measure(column.measure), with_error=column.shows_error) for column in columns]
        status = "short branch" if point.is_branch else _CONVERGED[point.converged]
        rows.append([f"{axis.value(point.lam):.4g}", *cells, status])
    headings = [column.heading.format(symbol=axis.symbol) for column in columns]
    return Table([axis.symbol, *headings, "converged"], rows, _LOSS_KEY.format(symbol=axis.symbol))


def chain_table(panel: Curves) -> Table:
    """Return the diagnostics of each sampled fit."""
    measured = {name for chain in panel.chains for name, value in chain.figures.items() if value is not None}
    columns = [column for column in _CHAIN_COLUMNS if column.figures[0] in measured]
    rows = []
    for chain in panel.chains:
        row = [f"{panel.axis.value(chain.lam):.4g}", str(chain.seed)]
        for column in columns:
            values = [chain.figures.get(name) for name in column.figures]
            row.append(" / ".join(format(value, column.format) for value in values if value is not None))
        rows.append(row)
    return Table([panel.axis.symbol, "seed", *(column.heading for column in columns)], rows, _CHAIN_KEY)


def class_table(panel: Curves, classes: list[Any] | None) -> Table:
    """Return the results of each class at λ = 1 and at the best λ."""
    axis = panel.axis
    shown = featured(panel)
    has_slopes = any(results.slope_at_one for results in panel.by_class)
    headings = ["class", "examples", "recall", "B"]
    if has_slopes:
        headings.append(f"dB/d{axis.symbol} at 1")
    rows = []
    for results in panel.by_class:
        label = classes[results.label] if classes else results.label
        recall = " → ".join(cell(results.recall[index]) for index in shown)
        loss = " → ".join(cell(results.bayes_test[index]) for index in shown)
        row = [str(label), f"{results.count:,}", recall, loss]
        if has_slopes:
            row.append(cell(results.slope_at_one, with_error=True))
        rows.append(row)
    places = " → ".join(f"{axis.value(panel.curves[index].lam):g}" for index in shown)
    return Table(headings, rows, f"The classes are imbalanced, so here is each by itself, at {axis.symbol} = {places}.")


def cause_table(summary: ExplanationSummary) -> Table:
    """Return the two slopes of an explanation, and what each change does."""
    key = "The slope is that of the test loss at λ = 1, and is below 0 if tempering helps."
    rows = [
        [f"as it is, by {method_title(panel.method)}", cell(panel.slope_at_one, with_error=True)]
        for panel in summary.panels[:2]
    ]
    if not summary.changes:
        return Table(["", "slope"], rows, key)
    rows = [[*row, "", ""] for row in rows]
    key += " The gain is how far a change lowers that loss at λ = 1."
    slopes = [summary.panels[change.panel].slope_at_one for change in summary.changes]
    for change, slope in zip(summary.changes, slopes, strict=True):
        cells = [cell(measured, with_error=True) for measured in (slope, change.slope_change, change.gain)]
        rows.append([change.change, *cells])
    if None in slopes:
        key += " One that gained too little on validation data has no slope."
    return Table(["", "slope", "change in slope", "gain"], rows, key)


def score_table(entries: Sequence[Scores]) -> Table:
    """Return the scores of the chosen posterior, and those of any baselines from the strongest on."""
    entries = [entries[0], *strongest_first(entries[1:])]
    columns = {
        "loss": [cell(scores.bayes_test, with_error=True) for scores in entries],
        "gain": [cell(scores.gain, with_error=True) for scores in entries],
        "accuracy": [percentage(scores.accuracy) for scores in entries],
        "AUC": [cell(scores.auc) for scores in entries],
        "RMSE": [in_targets_units(scores.rmse) for scores in entries],
        "95% coverage": [percentage(scores.coverage) for scores in entries],
    }
    filled = {heading: cells for heading, cells in columns.items() if any(cells)}
    roles = [_ROLES[scores.role] for scores in entries]
    rows = [list(row) for row in zip(roles, *filled.values(), strict=True)]
    key = f"{LOSS_MEANING} {_BASELINES_KEY}" if len(entries) > 1 else LOSS_MEANING
    if entries[0].auc is not None:
        key += " AUC is the chance that an example of the second class is ranked above one of the first."
    return Table(["", *filled], rows, key)


def strongest_first(baselines: Sequence[Scores]) -> list[Scores]:
    """Return the baselines by their losses, and those that failed last."""
    return sorted(baselines, key=lambda scores: math.inf if scores.bayes_test is None else scores.bayes_test.value)


def size_table(bands: Sequence[SizeBand]) -> Table:
    """Return the means and the coverage of all held-out examples, and of those with small to large predictions."""
    rows = []
    for band in bands:
        span = "all" if band is bands[0] else f"{_amount(band.lowest)} to {_amount(band.highest)}"
        observed = (
            "" if band.observed is None else f"{_amount(band.observed.value)} ± {_amount(band.observed.stderr, 2)}"
        )
        shares = [f"{share:.1%}" for share in band.coverage]
        rows.append([span, f"{band.count:,}", _amount(band.predicted), observed, *shares])
    levels = [f"in {level:.0%}" for level in COVERAGE_LEVELS]
    key = "The examples by the size of their prediction. The last columns give the share of targets in each interval."
    return Table(["prediction", "examples", "mean prediction", "mean target", *levels], rows, key)


def featured(panel: Curves) -> list[int]:
    """Return which points to single out: that at λ = 1, and the best one or else the coldest."""
    lams = [point.lam for point in panel.curves]
    chosen: list[int] = []
    for wanted in (1, panel.best_lam or lams[-1]):
        chosen.extend(index for index, lam in enumerate(lams) if abs(lam - wanted) < 1e-9 and index not in chosen)
    return chosen


def stationarity_line(panel: Curves) -> str | None:
    if not panel.stationarity:
        return None
    listed = ", ".join("n/a" if math.isnan(pair.ratio) else f"{pair.ratio:.2f}" for pair in panel.stationarity)
    return f"Stationarity ratios between successive λ, which are near 1 if both fits are at their optimum: {listed}."


def cell(measured: Measured | None, *, with_error: bool = False) -> str:
    """Return an estimate as text, which is empty for None."""
    if measured is None:
        return ""
    if with_error and measured.stderr > 0:
        decimals = 3 if measured.stderr >= 0.01 else 4
        return f"{measured.value:z.{decimals}f} ± {measured.stderr:.{decimals}f}"
    return f"{measured.value:z.3f}"


def percentage(share: Measured | None) -> str:
    return "" if share is None else f"{share.value:.1%}"


def in_targets_units(error: Measured | None) -> str:
    if error is None:
        return ""
    return _amount(error.value)


def _amount(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"
