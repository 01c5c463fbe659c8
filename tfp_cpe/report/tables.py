"""A panel's tables as text, for the terminal and the page alike. The first row holds the headings."""

from typing import Any

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.axis import Axis
from tfp_cpe.report.titles import method_title

Rows = list[list[str]]

# The heading of each column, its key in the summary, and whether to show its error.
_COLUMNS = (
    ("Ĝ", "gibbs_train", False),
    ("G", "gibbs_test", False),
    ("B", "bayes_test", True),
    ("dB/dλ", "d_bayes_test", True),
    ("valid. B", "bayes_validation", False),
    ("accuracy", "accuracy", False),
    ("RMSE", "rmse", False),
    ("coverage", "coverage", False),
    ("F", "free_energy", False),
)
# The same for a chain's diagnostics, with a format in place of the error.
_CHAIN_COLUMNS = (
    ("seed", ["seed"], "d"),
    ("chains", ["chains"], "d"),
    ("step size", ["learning_rate"], ".2g"),
    ("duration", ["duration"], ".0f"),
    ("ESS", ["ess", "ess_predictions"], ".0f"),
    ("R-hat", ["rhat", "rhat_predictions", "rhat_weights"], ".2f"),
    ("kinetic T", ["kinetic_temperature"], ".2f"),
    ("config. T", ["configurational_temperature"], ".2f"),
)
LOSS_KEY = (
    "B is the test loss of the averaged predictions, in nats, and dB/dλ is its slope. G and Ĝ are the test and the "
    "training loss of a single draw. Any F is the objective of training. Each ± is a standard error."
)
CHAIN_KEY = (
    "ESS is how many independent draws a chain is worth, and R-hat is near 1 once it has mixed. They are of the "
    "training loss / the predictions / the weights. Any measured temperatures should be 1."
)


def loss_rows(panel: Json, *, with_validation: bool) -> Rows:
    points = panel["curves"]
    axis = Axis.of(panel)
    columns = [column for column in _COLUMNS if any(point.get(column[1]) for point in points)]
    columns = [column for column in columns if with_validation or column[1] != "bayes_validation"]
    states = {True: "yes", False: "no", None: "unknown"}
    rows = [
        [
            f"{point[axis.column]:.4g}",
            *(cell(point.get(key), error) for _, key, error in columns),
            states[point["converged"]],
        ]
        for point in points
    ]
    return [[axis.symbol, *(axis.worded(heading) for heading, _, _ in columns), "converged"], *rows]


def chain_rows(panel: Json) -> Rows:
    chains = panel["chains"]
    axis = Axis.of(panel)
    columns = [column for column in _CHAIN_COLUMNS if any(chain.get(column[1][0]) is not None for chain in chains)]
    columns.insert(0, (axis.symbol, [axis.column], ".4g"))
    rows = [
        [
            " / ".join(format(chain[key], spec) for key in keys if chain.get(key) is not None)
            for _, keys, spec in columns
        ]
        for chain in chains
    ]
    return [[heading for heading, _, _ in columns], *rows]


def class_rows(panel: Json, classes: list[Any] | None) -> tuple[Rows, str]:
    """Each class at λ = 1 and at the best λ, and a sentence that says so."""
    shown = featured(panel)
    entries = panel["by_class"]
    has_slopes = any(entry["slope_at_one"] for entry in entries)
    rows = [
        [
            str(classes[entry["class"]] if classes else entry["class"]),
            f"{entry['count']:,}",
            *(" → ".join(cell(entry[key][i], False) for i in shown) for key in ("recall", "bayes_test")),
            *[cell(entry["slope_at_one"], True)] * has_slopes,
        ]
        for entry in entries
    ]
    axis = Axis.of(panel)
    lams = " → ".join(f"{panel['curves'][index][axis.column]:g}" for index in shown)
    headings = ["class", "examples", "recall", "B", *[f"dB/d{axis.symbol} at 1"] * has_slopes]
    return [headings, *rows], f"The classes are imbalanced, so here is each by itself, at {axis.symbol} = {lams}."


def cause_rows(summary: Json) -> tuple[Rows, str]:
    """The slopes of an explanation, and what each change does."""
    panels = summary["panels"]
    rows = [
        [f"as it is, by {method_title(own['method'])}", cell(own["slope_at_one"], True), "", ""] for own in panels[:2]
    ]
    rows += [
        [
            own["change"],
            *(cell(e, True) for e in (panels[own["panel"]]["slope_at_one"], own["slope_change"], own["gain"])),
        ]
        for own in summary["changes"]
    ]
    key = "The slope is that of the test loss at λ = 1, and is below 0 if tempering helps."
    key += " The gain is how far a change lowers that loss at λ = 1." * bool(summary["changes"])
    key += " One that gained too little on validation data has no slope." * any(not row[1] for row in rows[2:])
    width = 4 if summary["changes"] else 2
    return [row[:width] for row in (["", "slope", "change in slope", "gain"], *rows)], key


def featured(panel: Json) -> list[int]:
    """Which points to single out: λ = 1 and the best one, or else the ends of the grid."""
    lams = [point["lam"] for point in panel["curves"]]
    chosen = [i for lam in (1, panel["best_lam"] or lams[-1]) for i, own in enumerate(lams) if abs(own - lam) < 1e-9]
    return list(dict.fromkeys(chosen))


def stationarity_line(panel: Json) -> str:
    listed = ", ".join("n/a" if pair["ratio"] is None else f"{pair['ratio']:.2f}" for pair in panel["stationarity"])
    return listed and (
        f"Stationarity ratios between successive λ, which are near 1 if both fits are at their optimum: {listed}."
    )


def cell(estimate: Json | None, with_error: bool) -> str:
    if estimate is None:
        return ""
    if with_error and estimate["stderr"]:
        decimals = 3 if estimate["stderr"] >= 0.01 else 4
        return f"{estimate['value']:.{decimals}f} ± {estimate['stderr']:.{decimals}f}"
    return f"{estimate['value']:.3f}"
