"""A run's results as text."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from tfp_cpe.report.titles import panel_titles, verdict_heading

_IN_ASCII = str.maketrans(
    {"λ": "lambda", "Ĝ": "G_train", "σ": "sigma", "γ": "gamma", "Δ": "d", "±": "+/-", "−": "-", "√": "sqrt"}
)

# The heading of each column, its key in the summary, and whether to show its error.
_COLUMNS = (
    ("Ĝ", "gibbs_train", False),
    ("G", "gibbs_test", False),
    ("B", "bayes_test", True),
    ("dB/dλ", "d_bayes_test", True),
    ("accuracy", "accuracy", False),
    ("F", "free_energy", False),
)
# The same for a chain's diagnostics, with a format in place of the error.
_CHAIN_COLUMNS = (
    ("λ", ["lam"], ".4g"),
    ("seed", ["seed"], "d"),
    ("step size", ["learning_rate"], ".2g"),
    ("ESS", ["ess", "ess_predictions"], ".0f"),
    ("R-hat", ["rhat", "rhat_predictions", "rhat_weights"], ".2f"),
    ("kinetic T", ["kinetic_temperature"], ".2f"),
    ("config. T", ["configurational_temperature"], ".2f"),
)


class Terminal(Console):
    """A console that shows text as it is given, and spells out Greek where the stream can't carry it."""

    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, highlight=False, emoji=False)
        if not (self.is_terminal or self.is_jupyter):
            self.width = 200  # A log has no edge to fold a table at.

    def fit(self, text: str) -> str:
        if self.encoding.startswith("utf"):
            return text
        return text.translate(_IN_ASCII).encode(self.encoding, "replace").decode(self.encoding)

    def say(self, text: str = "", style: str | None = None) -> None:
        # In a log, a sentence stays on one line, where it can be searched for.
        self.print(self.fit(text), style=style, soft_wrap=not self.is_terminal)


def print_results(summary: dict[str, Any], terminal: Terminal) -> None:
    """For each panel: a table, the warnings, the best λ, and the verdict."""
    for panel, title in zip(summary["panels"], panel_titles(summary["panels"]), strict=True):
        terminal.say()
        terminal.say(f"{title}, by {summary['settings']['method']}", style="bold")
        terminal.print(_table(panel["curves"], terminal))
        terminal.say("Gibbs loss on training (Ĝ) and test data (G), and Bayes loss (B), in nats.", style="dim")
        if panel["chains"]:
            terminal.say()
            terminal.print(_chain_table(panel["chains"], terminal))
            terminal.say(
                "ESS and R-hat: of the training loss / the predictions / the weights. T should be 1.", style="dim"
            )
        if ratios := panel["stationarity"]:
            listed = ", ".join("n/a" if pair["ratio"] is None else f"{pair['ratio']:.2f}" for pair in ratios)
            terminal.say(f"Stationarity ratios between successive λ, 1 at the optimum: {listed}.", style="dim")
        if any(other["augment"] != "none" for other in summary["panels"]):
            listed = ", ".join(_scientific(point["loss_covariance"]) for point in panel["curves"])
            terminal.say(f"Covariance of the draws' training and test losses at each λ: {listed}.", style="dim")
        terminal.say()
        for warning in panel["warnings"]:
            terminal.say(warning, style=None if warning.startswith("Note") else "yellow")
        if panel["best_lam"] is not None:
            terminal.say(f"The best λ on validation data is {panel['best_lam']:g}.")
        terminal.say(f"Verdict: {verdict_heading(panel)}. {panel['explanation']}", style="bold")


def _table(points: list[dict[str, Any]], terminal: Terminal) -> Table:
    columns = [column for column in _COLUMNS if any(point.get(column[1]) for point in points)]
    table = empty_table(["λ", *(heading for heading, _, _ in columns), "converged"], terminal)
    for point in points:
        cells = (terminal.fit(_cell(point.get(key), with_error)) for _, key, with_error in columns)
        table.add_row(f"{point['lam']:.4g}", *cells, "yes" if point["converged"] else "no")
    return table


def _chain_table(chains: list[dict[str, Any]], terminal: Terminal) -> Table:
    columns = [column for column in _CHAIN_COLUMNS if any(chain.get(column[1][0]) is not None for chain in chains)]
    table = empty_table([heading for heading, _, _ in columns], terminal)
    for chain in chains:
        table.add_row(
            *(
                " / ".join(format(chain[key], spec) for key in keys if chain.get(key) is not None)
                for _, keys, spec in columns
            )
        )
    return table


def empty_table(headings: list[str], terminal: Terminal) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(terminal.fit(heading), justify="right", overflow="fold")
    return table


def _scientific(estimate: dict[str, Any] | None) -> str:
    return "n/a" if estimate is None else f"{estimate['value']:.1e} ± {estimate['stderr'] or 0:.0e}"


def _cell(estimate: dict[str, Any] | None, with_error: bool) -> str:
    if estimate is None:
        return ""
    if with_error and estimate["stderr"]:
        decimals = 3 if estimate["stderr"] >= 0.01 else 4
        return f"{estimate['value']:.{decimals}f} ± {estimate['stderr']:.{decimals}f}"
    return f"{estimate['value']:.3f}"
