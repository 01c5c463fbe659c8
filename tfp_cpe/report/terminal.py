"""A run's results as text."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from tfp_cpe.report import tables
from tfp_cpe.report.titles import panel_titles, verdict_heading, with_levels

_IN_ASCII = str.maketrans(
    {
        "λ": "lambda",
        "Ĝ": "G_train",
        "σ": "sigma",
        "γ": "gamma",
        "Δ": "d",
        "±": "+/-",
        "−": "-",
        "√": "sqrt",
        "→": "->",
        "…": "...",
    }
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
    """For each panel: its tables, its warnings, and what it found. With one panel the verdict is the last line."""
    is_tuning = summary["kind"] == "tuning"
    for panel, title in zip(summary["panels"], panel_titles(summary["panels"], method=True), strict=True):
        terminal.say()
        terminal.say(title, style="bold")
        _print_table(tables.loss_rows(panel, with_validation=is_tuning), tables.LOSS_KEY, terminal)
        if line := tables.stationarity_line(panel):
            terminal.say(line, style="dim")
        if any(other["augment"] != "none" for other in summary["panels"]):
            listed = ", ".join(_scientific(point.get("loss_covariance")) for point in panel["curves"])
            terminal.say(f"Covariance of the draws' training and test losses at each λ: {listed}.", style="dim")
        terminal.say()
        if panel["chains"]:
            _print_table(tables.chain_rows(panel["chains"]), tables.CHAIN_KEY + "\n", terminal)
        if panel["by_class"]:
            rows, key = tables.class_rows(panel, summary["classes"])
            _print_table(rows, key + "\n", terminal)
        for warning, is_note in with_levels(panel):
            terminal.say(warning, style=None if is_note else "yellow")
        if is_tuning:
            terminal.say(panel["explanation"], style="bold")
            continue
        for step in summary["next"]:
            terminal.say(f"{step['purpose']}:")
            terminal.print(terminal.fit(f"  {step['command']}"), style="cyan", soft_wrap=True)
        if panel["best_lam"] is not None:
            terminal.say(f"The best λ on validation data is {panel['best_lam']:g}.")
        if panel["diagnosis"]:
            terminal.say(panel["diagnosis"])
        terminal.say(f"Verdict: {verdict_heading(panel)}. {panel['explanation']}", style="bold")
    for index, contrast in enumerate(summary.get("contrasts", ())):
        terminal.say(("" if index else "\n") + contrast["text"])


def _print_table(rows: tables.Rows, key: str, terminal: Terminal) -> None:
    table = empty_table(rows[0], terminal)
    for row in rows[1:]:
        table.add_row(*map(terminal.fit, row))
    terminal.print(table)
    terminal.say(key, style="dim")


def empty_table(headings: list[str], terminal: Terminal) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(terminal.fit(heading), justify="right", overflow="fold")
    return table


def _scientific(estimate: dict[str, Any] | None) -> str:
    return "n/a" if estimate is None else f"{estimate['value']:.1e} ± {estimate['stderr'] or 0:.0e}"
