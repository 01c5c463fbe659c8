"""A finished run, on the terminal."""

from tfp_cpe.aliases import FilePath, Json
from tfp_cpe.report.comparison import print_comparison
from tfp_cpe.report.terminal import Terminal, print_results


def print_run(summary: Json, terminal: Terminal, out: FilePath | None) -> None:
    if out is not None:
        terminal.say(f"Wrote report.html, results.csv, summary.json, the figures and the posteriors to {out}")
    (print_comparison if summary["kind"] == "comparison" else print_results)(summary, terminal)
