"""A finished run, on the terminal."""

from rich.console import JustifyMethod

from tfp_cpe.aliases import FilePath, Json
from tfp_cpe.metrics.axis import Axis
from tfp_cpe.notices import Notice
from tfp_cpe.report import comparison, tables
from tfp_cpe.report.answers import Answer, answer_of
from tfp_cpe.report.terminal import Terminal, empty_table
from tfp_cpe.report.titles import best_sentence, panel_titles, verdict_heading

_NOTES_TO_ACT_ON = "best-at-edge", "out-of-time"


def print_run(summary: Json, terminal: Terminal, out: FilePath | None) -> None:
    if out is not None:
        terminal.say(f"Wrote report.html, results.csv, summary.json, the figures and the posteriors to {out}")
    answer = answer_of(summary)
    if answer:
        _print_answer(answer, terminal, out)
    _EVIDENCE[summary["kind"]](summary, terminal)


def _print_answer(answer: Answer, terminal: Terminal, out: FilePath | None) -> None:
    terminal.say(f"\n{answer.heading}.", style="bold")
    for paragraph in answer.paragraphs:
        terminal.say(paragraph)
    if answer.table:
        terminal.say()
        _print_table(*answer.table, terminal, first="left")
    if out is not None and (command := answer.command(str(out))):
        terminal.say("To predict with it:")
        terminal.print(terminal.fit(f"  {command}"), style="cyan", soft_wrap=True)


def _print_explanation(summary: Json, terminal: Terminal) -> None:
    terminal.say()
    _print_table(*tables.cause_rows(summary), terminal, first="left")
    _print_warnings(summary, terminal)


def _print_warnings(entry: Json, terminal: Terminal) -> None:
    """Its notes stay on the page, but for those that say what to do."""
    for warning, own in zip(entry["warnings"], entry["warning_codes"], strict=True):
        is_note = Notice(own["code"]).is_note
        if not is_note or own["code"] in _NOTES_TO_ACT_ON:
            terminal.say(warning, style=None if is_note else "yellow")


def print_results(summary: Json, terminal: Terminal) -> None:
    """Print each panel's tables, its warnings, and what it found. With one panel the verdict comes last."""
    is_tuning = summary["kind"] == "tuning"
    for panel, title in zip(summary["panels"], panel_titles(summary["panels"], method=True), strict=True):
        terminal.say()
        terminal.say(title, style="bold")
        _print_table(
            tables.loss_rows(panel, with_validation=is_tuning), Axis.of(panel).worded(tables.LOSS_KEY), terminal
        )
        if any(other["augment"] != "none" for other in summary["panels"]):
            listed = ", ".join(_scientific(point.get("loss_covariance")) for point in panel["curves"])
            terminal.say(f"Covariance of the draws' training and test losses, row by row: {listed}.", style="dim")
        terminal.say()
        if panel["chains"]:
            _print_table(tables.chain_rows(panel), tables.CHAIN_KEY + "\n", terminal)
        if panel["by_class"]:
            rows, key = tables.class_rows(panel, summary["classes"])
            _print_table(rows, key + "\n", terminal)
        _print_warnings(panel, terminal)
        if is_tuning:
            terminal.say(panel["explanation"], style="bold")
            continue
        for step in summary["next"]:
            terminal.say(f"{step['purpose']}:")
            terminal.print(terminal.fit(f"  {step['command']}"), style="cyan", soft_wrap=True)
        if panel["best_lam"] is not None:
            terminal.say(best_sentence(panel))
        if panel["diagnosis"]:
            terminal.say(panel["diagnosis"])
        terminal.say(f"Verdict: {verdict_heading(panel)}. {panel['explanation']}", style="bold")
    for index, contrast in enumerate(summary.get("contrasts", ())):
        terminal.say(("" if index else "\n") + contrast["text"])


def _print_comparison(summary: Json, terminal: Terminal) -> None:
    seeds = len(summary["settings"]["seeds"])
    spread = f"Mean ± sd over {seeds} seeds." if seeds > 1 else "One seed, so training noise is unknown."
    terminal.say(f"\n{comparison.title(summary)}", style="bold")
    key = f"{spread} Seconds are for the fit, and count a shared run in full for each method."
    _print_table(comparison.table_rows(summary), key, terminal, first="left")
    for warning in summary["warnings"]:
        terminal.say(warning, style="yellow")


def _print_table(rows: tables.Rows, key: str, terminal: Terminal, first: JustifyMethod = "right") -> None:
    table = empty_table(rows[0], terminal)
    table.columns[0].justify = first
    for row in rows[1:]:
        table.add_row(*map(terminal.fit, row))
    terminal.print(table)
    terminal.say(key, style="dim")


def _scientific(estimate: Json | None) -> str:
    return "n/a" if estimate is None else f"{estimate['value']:.1e} ± {estimate['stderr'] or 0:.0e}"


_EVIDENCE = {
    "sweep": print_results,
    "tuning": print_results,
    "comparison": _print_comparison,
    "selection": _print_warnings,
    "explanation": _print_explanation,
}
