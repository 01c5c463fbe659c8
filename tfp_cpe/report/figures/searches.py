"""The figures of `fit` and `explain`: the candidates, and what each change does to the effect."""

import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.decision import FLAT_MARGIN
from tfp_cpe.report.figures.measures import as_text
from tfp_cpe.report.titles import method_title, variant_title

_MARKED = "#D55E00"
_OTHER = "#0072B2"


def draw_candidates(summary: Json, figure: Figure) -> Figure:
    """How far each candidate is behind the chosen one."""
    candidates = sorted((own for own in summary["candidates"] if own["behind"]), key=lambda own: own["behind"]["value"])
    is_mixed = len({own["method"] for own in candidates}) > 1
    figure.set_size_inches(7, 1 + 0.42 * len(candidates))
    figure.set_layout_engine("constrained")
    axes = figure.add_subplot()
    _draw_rows(axes, [own["behind"] for own in candidates], [own["is_best"] for own in candidates])
    _name_rows(axes, [f"{variant_title(own, with_method=is_mixed)}, λ = {own['lam']:g}" for own in candidates], 45)
    if any(own["behind"]["value"] > 1 for own in candidates):  # One bad candidate would hide the rest's differences.
        axes.set_xscale("symlog", linthresh=0.1)
        axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("validation loss above the chosen one's (nats)")
    return figure


def draw_causes(summary: Json, figure: Figure) -> Figure:
    """The slope at λ = 1 by each method and after each change, and beside it what a change gains there."""
    panels = summary["panels"]
    changes = summary["changes"]
    names = [f"as it is, by {method_title(own['method'])}" for own in panels[:2]]
    names += [own["change"] + " (not converged)" * (not own["converged"]) for own in changes]
    marks = [False, summary["cause"] == "approximation", *(own["removes_effect"] for own in changes)]
    figure.set_size_inches(7, 1.3 + 0.45 * len(names))
    figure.set_layout_engine("constrained")
    slopes, *gains = figure.subplots(1, 1 + bool(changes), sharey=True, squeeze=False)[0]
    slopes.axvspan(-FLAT_MARGIN, FLAT_MARGIN, color="0.92", zorder=0)
    _draw_rows(slopes, [own["slope_at_one"] for own in panels], marks)
    _name_rows(slopes, names, 26)
    slopes.set_xlabel("slope of the test loss at λ = 1\n← cold          warm →")
    for axes in gains:
        _draw_rows(axes, [None, None, *(own["gain"] for own in changes)], marks)
        axes.set_xlabel("gain in test loss at λ = 1 (nats)\n← worse          better →")
    return figure


def _draw_rows(axes: Axes, estimates: Sequence[Json | None], marks: Sequence[bool]) -> None:
    for row, (estimate, is_marked) in enumerate(zip(estimates, marks, strict=True)):
        if estimate:
            colour = _MARKED if is_marked else _OTHER
            axes.plot([estimate["low"], estimate["high"]], [row, row], color=colour, linewidth=1.6)
            axes.plot(estimate["value"], row, "D" if is_marked else "o", color=colour, markersize=6)
    axes.axvline(0, color="0.3", linewidth=0.8)
    axes.set_ylim(len(estimates) - 0.5, -0.5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="0.94", linewidth=0.6)
    axes.locator_params(axis="x", nbins=5)
    axes.set_axisbelow(True)


def _name_rows(axes: Axes, names: Sequence[str], width: int) -> None:
    axes.set_yticks(range(len(names)), [as_text(textwrap.fill(name, width)) for name in names], fontsize=9)
