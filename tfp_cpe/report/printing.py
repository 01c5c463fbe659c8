"""A finished run, on the terminal."""

import math

from rich.console import JustifyMethod

from tfp_cpe.aliases import FilePath
from tfp_cpe.report import comparison, tables
from tfp_cpe.report.answers import Answer, answer_of
from tfp_cpe.report.tables import Table
from tfp_cpe.report.terminal import Terminal, empty_table
from tfp_cpe.report.titles import best_sentence, data_in_words, panel_titles, verdict_heading
from tfp_cpe.summaries.base import Measured, WithWarnings
from tfp_cpe.summaries.panels import Curves, JudgedCurves
from tfp_cpe.summaries.runs import (
    AnySummary,
    ComparisonSummary,
    CurvesSummary,
    ExplanationSummary,
    SelectionSummary,
    SweepSummary,
)

_NOTES_TO_ACT_ON = ("best-at-edge", "out-of-time", "runner-up")


def print_run(summary: AnySummary, terminal: Terminal, out: FilePath | None) -> None:
    """Print the answer of a run whose folder is `out`, and then its evidence."""
    if out is not None:
        terminal.say(f"Wrote report.html, results.csv, summary.json, the figures and the posteriors to {out}")
    data = data_in_words(summary)
    if data is not None:
        terminal.say(data)
    answer = answer_of(summary)
    if answer is not None:
        _print_answer(answer, terminal, out)
    match summary:
        case SelectionSummary():
            _print_warnings(summary, terminal)
        case ExplanationSummary():
            terminal.say()
            _print_table(tables.cause_table(summary), terminal, first="left")
            _print_warnings(summary, terminal)
        case ComparisonSummary():
            _print_comparison(summary, terminal)
        case _:
            print_results(summary, terminal)


def print_results(summary: CurvesSummary, terminal: Terminal) -> None:
    """Print each panel's tables, its warnings, and what it found. With one panel the verdict comes last."""
    for panel, title in zip(summary.panels, panel_titles(summary.panels, method=True), strict=True):
        terminal.say()
        terminal.say(title, style="bold")
        _print_measurements(panel, summary, terminal)
        _print_warnings(panel, terminal)
        if isinstance(summary, SweepSummary) and isinstance(panel, JudgedCurves):
            _print_verdict(panel, summary, terminal)
        else:
            terminal.say(panel.explanation, style="bold")
    if isinstance(summary, SweepSummary) and summary.contrasts:
        terminal.say()
        for contrast in summary.contrasts:
            terminal.say(contrast.text)


def _print_answer(answer: Answer, terminal: Terminal, out: FilePath | None) -> None:
    terminal.say(f"\n{answer.heading}.", style="bold")
    for paragraph in answer.paragraphs:
        terminal.say(paragraph)
    if answer.table:
        terminal.say()
        _print_table(answer.table, terminal, first="left")
    command = None if out is None else answer.command(str(out))
    if command is not None:
        _print_command("To predict with it", command, terminal)


def _print_measurements(panel: Curves, summary: CurvesSummary, terminal: Terminal) -> None:
    _print_table(tables.loss_table(panel, with_validation=not isinstance(panel, JudgedCurves)), terminal)
    if any(other.augment != "none" for other in summary.panels):
        listed = ", ".join(_scientific(point.loss_covariance) for point in panel.curves)
        terminal.say(f"Covariance of the draws' training and test losses, row by row: {listed}.", style="dim")
    terminal.say()
    if panel.chains:
        _print_table(tables.chain_table(panel), terminal)
        terminal.say()
    if panel.by_class:
        _print_table(tables.class_table(panel, summary.classes), terminal)
        terminal.say()


def _print_verdict(panel: JudgedCurves, summary: SweepSummary, terminal: Terminal) -> None:
    for step in summary.next:
        _print_command(step.purpose, step.command, terminal)
    for finding in (best_sentence(panel), panel.diagnosis):
        if finding:
            terminal.say(finding)
    terminal.say(f"Verdict: {verdict_heading(panel)}. {panel.explanation}", style="bold")


def _print_warnings(record: WithWarnings, terminal: Terminal) -> None:
    """Notes stay on the page, but for those that say what to do."""
    for warning in record.warnings:
        if not warning.is_note:
            terminal.say(str(warning), style="yellow")
        elif warning.code in _NOTES_TO_ACT_ON:
            terminal.say(str(warning))


def _print_comparison(summary: ComparisonSummary, terminal: Terminal) -> None:
    num_seeds = len(summary.settings.seeds)
    spread = f"Mean ± sd over {num_seeds} seeds." if num_seeds > 1 else "One seed, so training noise is unknown."
    key = f"{spread} Seconds are for the fit, and count a shared run in full for each method."
    terminal.say(f"\n{comparison.title(summary)}", style="bold")
    _print_table(comparison.method_table(summary)._replace(key=key), terminal, first="left")
    for warning in summary.warnings:
        terminal.say(str(warning), style="yellow")


def _print_command(purpose: str, command: str, terminal: Terminal) -> None:
    terminal.say(f"{purpose}:")
    terminal.print(terminal.fit(f"  {command}"), style="cyan", soft_wrap=True)


def _print_table(table: Table, terminal: Terminal, first: JustifyMethod = "right") -> None:
    drawn = empty_table(table.headings, terminal)
    drawn.columns[0].justify = first
    for row in table.rows:
        drawn.add_row(*map(terminal.fit, row))
    terminal.print(drawn)
    terminal.say(table.key, style="dim")


def _scientific(measured: Measured | None) -> str:
    if measured is None:
        return "n/a"
    stderr = 0 if math.isnan(measured.stderr) else measured.stderr
    return f"{measured.value:.1e} ± {stderr:.0e}"
