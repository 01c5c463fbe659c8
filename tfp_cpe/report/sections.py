"""The evidence on a run's page, section by section."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from tfp_cpe.report import comparison, tables
from tfp_cpe.report.figures.curves import draw_curves, draw_overlay
from tfp_cpe.report.figures.fits import draw_calibration, draw_predictions, draw_training
from tfp_cpe.report.figures.searches import draw_candidates, draw_causes, draw_columns
from tfp_cpe.report.tables import Table
from tfp_cpe.report.titles import best_sentence, method_title, panel_titles, tone_of, verdict_heading
from tfp_cpe.summaries.panels import Curves, JudgedCurves
from tfp_cpe.summaries.runs import (
    AnySummary,
    ComparisonSummary,
    CurvesSummary,
    ExplanationSummary,
    SearchSummary,
    SelectionSummary,
    SweepSummary,
)
from tfp_cpe.summaries.scores import Predictions, StoredCurve

_SYMBOLS = (
    "B, the Bayes loss, is the loss of the posterior's averaged predictions on held-out data. G and Ĝ, the Gibbs "
    "losses, are those of a single network drawn from it, on test and on training data. Any σ is the prior's scale."
)
_CAPTIONS_OF_COMPARISON = {
    "scores": "Each method's scores.",
    "curves": "Calibration, and the scores by the number of draws and by uncertainty.",
    "uncertainty": "How unsure each method is.",
}
_CAPTIONS_OF_CALIBRATION = {
    "reliability_curve": "Calibration. On the diagonal the model is right as often as it claims, and below it less.",
    "coverage_curve": "Calibration. On the diagonal the intervals hold the share that they claim, and below it less.",
}


class Illustration(NamedTuple):
    figure: Figure
    caption: str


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
    tables: list[Table] = field(default_factory=list)
    checks: "Section | None" = None
    is_folded: bool = False


def sections_of(summary: AnySummary) -> Iterator[Section]:
    match summary:
        case SelectionSummary():
            return _of_selection(summary)
        case ExplanationSummary():
            return _of_explanation(summary)
        case ComparisonSummary():
            return _of_comparison(summary)
        case _:
            return _of_curves(summary)


def has_several_methods(summary: CurvesSummary) -> bool:
    return len({panel.method for panel in summary.panels}) > 1


def _of_curves(summary: CurvesSummary) -> Iterator[Section]:
    yield Section("The evidence", findings=[_SYMBOLS])
    if has_several_methods(summary):
        caption = "Each panel's test loss B and training loss Ĝ, and below them their slopes, on the same axes."
        overlay = Illustration(draw_overlay(summary.panels, Figure()), caption)
        yield Section("The methods side by side", figures=[overlay])
    if isinstance(summary, SweepSummary) and summary.contrasts:
        yield Section("What changes the effect", findings=[contrast.text for contrast in summary.contrasts])
    for panel, title in zip(summary.panels, panel_titles(summary.panels, method=True), strict=True):
        section = _of_panel(panel, title, summary.classes)
        featured = [panel.curves[index] for index in tables.featured(panel)]
        calibrations = {panel.axis.name(point.lam): point.calibration for point in featured}
        section.figures += _of_predictions(panel.predictions, calibrations)
        yield section


def _of_panel(panel: Curves, title: str, classes: list[Any] | None) -> Section:
    findings: list[str | None] = [panel.explanation]
    if isinstance(panel, JudgedCurves):
        heading = f"Verdict: {verdict_heading(panel)}"
        findings += [panel.diagnosis, best_sentence(panel)]
        caption = f"The losses against {panel.axis.symbol}, and below them their slopes. Tempering helps where B falls."
    else:
        heading = f"The {verdict_heading(panel)}"
        caption = "The loss B at each λ that was tried. Lower is better."
    shown = [tables.loss_table(panel, with_validation=True)]
    if panel.by_class:
        shown.append(tables.class_table(panel, classes))
    return Section(
        title,
        heading,
        tone_of(panel),
        findings=[finding for finding in findings if finding],
        warnings=panel.doubts,
        figures=[Illustration(draw_curves([panel], Figure()), caption)],
        tables=shown,
        checks=_checks(panel),
    )


def _checks(panel: Curves) -> Section:
    checks = Section("Checks", notes=panel.notes)
    stationarity = tables.stationarity_line(panel)
    if stationarity is not None:
        checks.notes.append(stationarity)
    training = draw_training(panel)
    if training is not None:
        caption = (
            "The objective during training. It can still fall late in a converged fit, while the learning rate is "
            "being lowered. The table says which fits have converged."
        )
        checks.figures.append(Illustration(training, caption))
    if panel.chains:
        checks.tables.append(tables.chain_table(panel))
    return checks


def _of_predictions(
    predictions: Predictions | None, calibrations: Mapping[str, StoredCurve | None]
) -> list[Illustration]:
    figures = []
    if predictions is not None:
        caption = "Held-out examples. A perfect prediction would lie on the diagonal."
        figures.append(Illustration(draw_predictions(predictions), caption))
    curves = {label: curve for label, curve in calibrations.items() if curve is not None}
    if curves:
        kind = next(iter(curves.values())).name
        figures.append(Illustration(draw_calibration(curves), _CAPTIONS_OF_CALIBRATION[kind]))
    return figures


def _of_comparison(summary: ComparisonSummary) -> Iterator[Section]:
    figures = [
        Illustration(draw(summary, Figure()), _CAPTIONS_OF_COMPARISON[name])
        for name, draw in comparison.FIGURES.items()
    ]
    (title,) = panel_titles([summary.setting])
    table = comparison.method_table(summary)
    yield Section(title, warnings=summary.doubts, notes=summary.notes, figures=figures, tables=[table])


def _of_selection(summary: SelectionSummary) -> Iterator[Section]:
    yield _of_chosen(summary)
    if summary.columns:
        caption = (
            "How far the test error rises when one column is shuffled, with 95% intervals. Columns that can stand in "
            "for each other share their credit. This says what the predictions rest on, not what causes the target."
        )
        yield Section("Which columns matter", figures=[Illustration(draw_columns(summary, Figure()), caption)])
    caption = "Each candidate's loss less the chosen one's, which is the diamond, with 95% intervals."
    candidates = Illustration(draw_candidates(summary, Figure()), caption)
    yield Section("What was tried", figures=[candidates], checks=Section("Checks", notes=summary.notes))


def _of_explanation(summary: ExplanationSummary) -> Iterator[Section]:
    caption = (
        "The slope says how the test loss changes as λ grows. Below 0 the posterior is cold, so tempering helps, "
        "and in the grey band the effect is negligible. A diamond marks what removed at least half of the effect "
        "on validation data. Lines are 95% intervals."
    )
    yield Section(
        "Why",
        findings=[summary.diagnosis] if summary.diagnosis else [],
        notes=summary.notes,
        figures=[Illustration(draw_causes(summary, Figure()), caption)],
        tables=[tables.cause_table(summary)],
    )
    yield _of_chosen(summary)
    yield Section("The curves", findings=[_SYMBOLS])
    titles = [f"The curves by {method_title(panel.method)}" for panel in summary.panels[:2]]
    titles += [f"The curves with {change.change}" for change in summary.changes]
    for panel, title in zip(summary.panels, titles, strict=True):
        if len(panel.curves) > 1:
            yield replace(_of_panel(panel, title, summary.classes), is_folded=True)


def _of_chosen(summary: SearchSummary) -> Section:
    figures = _of_predictions(summary.predictions, {"": summary.calibration})
    by_size = [tables.size_table(summary.by_size)] if summary.by_size else []
    return Section("How well it predicts", figures=figures, tables=by_size)
