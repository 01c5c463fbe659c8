"""The evidence on a run's page, section by section."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from matplotlib.figure import Figure

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.axis import Axis
from tfp_cpe.report import comparison, tables
from tfp_cpe.report.figures.curves import draw_curves, draw_overlay
from tfp_cpe.report.figures.fits import draw_calibration, draw_predictions, draw_training
from tfp_cpe.report.figures.searches import draw_candidates, draw_causes
from tfp_cpe.report.tables import Rows
from tfp_cpe.report.titles import best_sentence, is_negligible, method_title, panel_titles, verdict_heading, with_levels

_CAPTIONS = {
    "sweep": "The losses against λ, and below them their slopes. Tempering helps where B falls.",
    "tuning": "The loss B at each λ that was tried. Lower is better.",
    "scores": "Each method's scores.",
    "curves": "Calibration, and the scores by the number of draws and by uncertainty.",
    "uncertainty": "How unsure each method is.",
    "overlay": "Each panel's test loss B and training loss Ĝ, and below them their slopes, on the same axes.",
    "candidates": "Each candidate's loss less the chosen one's, which is the diamond, with 95% intervals.",
    "causes": (
        "The slope says how the test loss changes as λ grows. Below 0 the posterior is cold, so tempering helps, "
        "and in the grey band the effect is negligible. A diamond marks what removed at least half of the effect "
        "on validation data. Lines are 95% intervals."
    ),
    "predictions": "Held-out examples. A perfect prediction would lie on the diagonal.",
    "reliability_curve": "Calibration. On the diagonal the model is right as often as it claims, and below it less.",
    "coverage_curve": "Calibration. On the diagonal the intervals hold the share that they claim, and below it less.",
    "training": (
        "The objective during training. It can still fall late in a converged fit, while the learning rate is being "
        "lowered. The table says which fits have converged."
    ),
}
_SYMBOLS = (
    "B, the Bayes loss, is the loss of the posterior's averaged predictions on held-out data. G and Ĝ, the Gibbs "
    "losses, are those of a single network drawn from it, on test and on training data. Any σ is the prior's scale."
)
Illustration = tuple[Figure | None, str]


@dataclass
class Section:
    """With a `heading`, its `findings` stand in a box. Its `checks` fold away, or all of it if `is_folded`."""

    title: str
    heading: str | None = None
    tone: str = "flat"
    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    figures: list[Illustration] = field(default_factory=list)
    tables: list[tuple[Rows, str]] = field(default_factory=list)
    checks: "Section | None" = None
    is_folded: bool = False


def sections_of(summary: Json) -> Iterator[Section]:
    return _BY_KIND[summary["kind"]](summary)


def has_methods(summary: Json) -> bool:
    """Whether a sweep has panels of several methods."""
    return summary["kind"] == "sweep" and len({panel["method"] for panel in summary["panels"]}) > 1


def _of_curves(summary: Json) -> Iterator[Section]:
    yield Section("The evidence", findings=[_SYMBOLS])
    if has_methods(summary):
        yield Section("The methods side by side", figures=[(draw_overlay(summary, Figure()), _CAPTIONS["overlay"])])
    if summary.get("contrasts"):
        yield Section("What changes the effect", findings=[own["text"] for own in summary["contrasts"]])
    for panel, title in zip(summary["panels"], panel_titles(summary["panels"], method=True), strict=True):
        yield _of_panel(summary, panel, title)


def _of_panel(summary: Json, panel: Json, title: str) -> Section:
    is_search = "optimum" in panel
    axis = Axis.of(panel)
    findings = [panel["explanation"], panel.get("diagnosis")]
    findings += [best_sentence(panel)] if not is_search and panel["best_lam"] is not None else []
    curves = draw_curves(summary | {"panels": [panel]}, Figure())
    figures: list[Illustration] = [(curves, axis.worded(_CAPTIONS["tuning" if is_search else "sweep"]))]
    if "scores" not in summary:
        points = [panel["curves"][index] for index in tables.featured(panel)]
        figures += _of_predictions({axis.name(own["lam"]): own["calibration"] for own in points}, panel)
    listed = [(tables.loss_rows(panel, with_validation=True), axis.worded(tables.LOSS_KEY))]
    listed += [tables.class_rows(panel, summary["classes"])] if panel["by_class"] else []
    warnings, notes = with_levels(panel)
    checks = Section("Checks", notes=list(filter(None, [*notes, tables.stationarity_line(panel)])))
    checks.figures = [(draw_training(panel), _CAPTIONS["training"])]
    checks.tables = [(tables.chain_rows(panel), tables.CHAIN_KEY)] if panel["chains"] else []
    heading = ("The " if is_search else "Verdict: ") + verdict_heading(panel)
    tone = "flat" if is_negligible(panel) else panel.get("verdict", "tuned")
    return Section(title, heading, tone, list(filter(None, findings)), warnings, [], figures, listed, checks)


def _of_predictions(calibrations: dict[str, Json | None], entry: Json) -> list[Illustration]:
    curves = {label: own for label, own in calibrations.items() if own}
    caption = next((_CAPTIONS[own["name"]] for own in curves.values()), "")
    return [(draw_predictions(entry.get("predictions")), _CAPTIONS["predictions"]), (draw_calibration(curves), caption)]


def _of_comparison(summary: Json) -> Iterator[Section]:
    title = panel_titles([summary["setting"]])[0]
    warnings, notes = with_levels(summary)
    listed = [(comparison.table_rows(summary), comparison.KEY)]
    figures: list[Illustration] = [(draw(summary, Figure()), _CAPTIONS[n]) for n, draw in comparison.FIGURES.items()]
    yield Section(title, warnings=warnings, notes=notes, figures=figures, tables=listed)


def _of_selection(summary: Json) -> Iterator[Section]:
    yield _of_chosen(summary)
    figures: list[Illustration] = [(draw_candidates(summary, Figure()), _CAPTIONS["candidates"])]
    yield Section("What was tried", figures=figures, checks=Section("Checks", notes=with_levels(summary)[1]))


def _of_explanation(summary: Json) -> Iterator[Section]:
    figures: list[Illustration] = [(draw_causes(summary, Figure()), _CAPTIONS["causes"])]
    findings = list(filter(None, [summary["diagnosis"]]))
    notes = with_levels(summary)[1]
    yield Section("Why", findings=findings, notes=notes, figures=figures, tables=[tables.cause_rows(summary)])
    yield _of_chosen(summary)
    yield Section("The curves", findings=[_SYMBOLS])
    names = [f"The curves by {method_title(own['method'])}" for own in summary["panels"][:2]]
    names += [f"The curves with {own['change']}" for own in summary["changes"]]
    for panel, name in zip(summary["panels"], names, strict=True):
        if len(panel["curves"]) > 1:
            yield replace(_of_panel(summary, panel, name), is_folded=True)


def _of_chosen(summary: Json) -> Section:
    return Section("How well it predicts", figures=_of_predictions({"": summary["calibration"]}, summary))


_BY_KIND: dict[str, Callable[[Json], Iterator[Section]]] = {
    "sweep": _of_curves,
    "tuning": _of_curves,
    "comparison": _of_comparison,
    "selection": _of_selection,
    "explanation": _of_explanation,
}
