"""`report.html`: one file with no links, scripts or fonts, drawn from a run's summary alone."""

import base64
import functools
import io
import re
from importlib import resources
from typing import Any, NamedTuple

import jinja2
from matplotlib.figure import Figure

from tfp_cpe.metrics.axis import LAMBDA
from tfp_cpe.report import comparison
from tfp_cpe.report.answers import answer_of, meaning_of
from tfp_cpe.report.figures.curves import draw_curves, draw_overlay
from tfp_cpe.report.figures.png import write_png
from tfp_cpe.report.figures.searches import draw_candidates, draw_causes
from tfp_cpe.report.sections import has_several_methods, sections_of
from tfp_cpe.report.titles import data_in_words
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.storage.atomic import write_whole
from tfp_cpe.summaries.runs import (
    AnySummary,
    ComparisonSummary,
    ExplanationSummary,
    SearchSummary,
    SelectionSummary,
    SweepSummary,
)


class _Kind(NamedTuple):
    """The function that makes a kind of run, the question that its page answers, and the resolution of its figures."""

    function: str
    question: str
    dpi: int = 200


_KINDS = {
    "sweep": _Kind("sweep", "Does tempering help?"),
    "tuning": _Kind("tune", "Which λ predicts best?"),
    "comparison": _Kind("compare", "Which method predicts best?", dpi=160),
    "selection": _Kind("fit", "Which posterior predicts best?"),
    "explanation": _Kind("explain", "Does tempering help, and why?"),
}


def write_outputs(run: RunFolder) -> None:
    """Draw a finished run's figures and its page."""
    summary = run.read_summary()
    for name, figure in _figures(summary).items():
        write_png(run.path / f"{name}.png", figure, _KINDS[summary.kind].dpi)
    write_whole(run.report, render(summary, standalone=True))


def render(summary: AnySummary, *, standalone: bool) -> str:
    """Return the whole page, or its body for a notebook."""
    return _template().render(
        summary=summary,
        kind=_KINDS[summary.kind],
        data=data_in_words(summary),
        answer=answer_of(summary),
        meaning=meaning_of(summary.panels[0].axis if isinstance(summary, SweepSummary) else LAMBDA),
        warnings=summary.doubts if isinstance(summary, SearchSummary) else [],
        sections=list(sections_of(summary)),
        next_steps=summary.next if isinstance(summary, SweepSummary) else [],
        settings=_settings(summary),
        standalone=standalone,
    )


def _figures(summary: AnySummary) -> dict[str, Figure]:
    """The figures that a run's folder holds, by the names of their files."""
    match summary:
        case SelectionSummary():
            return {"candidates": draw_candidates(summary, Figure())}
        case ExplanationSummary():
            return {"causes": draw_causes(summary, Figure())}
        case ComparisonSummary():
            return {name: draw(summary, Figure()) for name, draw in comparison.FIGURES.items()}
    figures = {"curves": draw_curves(summary.panels, Figure())}
    if has_several_methods(summary):
        figures.update(overlay=draw_overlay(summary.panels, Figure()))
    return figures


@functools.cache
def _template() -> jinja2.Template:
    source = (resources.files(__package__) / "page.html.j2").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(embedded=_embedded, split_at_code=re.compile("`([^`]+)`").split)
    return environment.from_string(source)


def _settings(summary: AnySummary) -> dict[str, str]:
    settings = {**summary.settings.to_json(), "devices": summary.devices, "versions": summary.versions}
    return {name.replace("_", " "): _as_text(value) for name, value in settings.items() if value}


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_as_text(entry)}" for key, entry in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_as_text, value))
    return str(value)


def _embedded(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
