"""`report.html`: one file with no links, scripts or fonts, drawn from a run's summary alone."""

import base64
import io
from collections.abc import Iterator
from importlib import resources
from typing import Any

import jinja2
from matplotlib.figure import Figure

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.axis import Axis
from tfp_cpe.report import comparison, tables
from tfp_cpe.report.curves import draw_curves, draw_overlay
from tfp_cpe.report.fit_figures import draw_calibration, draw_training
from tfp_cpe.report.png import write_png
from tfp_cpe.report.titles import best_sentence, is_negligible, panel_titles, verdict_heading, with_levels
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.storage.atomic import write_whole

_TITLES = {
    "sweep": "Does tempering help?",
    "tuning": "Which λ predicts best?",
    "comparison": "Which method predicts best?",
}
_CAPTIONS = {
    "sweep": "The losses against λ, and their slopes. Tempering helps where B falls.",
    "tuning": "The Bayes loss at each λ that the search tried. Lower is better.",
    "scores": "Each method's scores.",
    "curves": "Calibration, and the scores by the number of draws and by uncertainty.",
    "uncertainty": "How unsure each method is.",
}
_CALIBRATION = "Calibration. On the diagonal the model is right as often as it claims, and below it overconfident."
_TRAINING = "Convergence. Each line should end level."


def write_outputs(run: RunFolder) -> None:
    """Draw a finished run's figures and its page."""
    summary = run.read_summary()
    figures, dpi = (comparison.FIGURES, 160) if summary["kind"] == "comparison" else ({"curves": draw_curves}, 200)
    for name, draw in (figures | ({"overlay": draw_overlay} if _has_methods(summary) else {})).items():
        write_png(run.path / f"{name}.png", draw(summary, Figure()), dpi)
    write_whole(run.report, render(summary, standalone=True))


def render(summary: Json, *, standalone: bool) -> str:
    """The whole page, or its body for a notebook."""
    source = (resources.files(__package__) / "page.html.j2").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    sections = _comparison_sections(summary) if summary["kind"] == "comparison" else _panel_sections(summary)
    return environment.from_string(source).render(
        summary=summary,
        title=_TITLES[summary["kind"]],
        sections=list(sections),
        settings=_settings(summary),
        overlay=_embedded(draw_overlay(summary, Figure())) if _has_methods(summary) else None,
        standalone=standalone,
    )


def _has_methods(summary: Json) -> bool:
    return len({panel["method"] for panel in summary.get("panels", ())}) > 1


def _panel_sections(summary: Json) -> Iterator[Json]:
    for panel, title in zip(summary["panels"], panel_titles(summary["panels"], method=True), strict=True):
        findings = [panel["explanation"], panel.get("diagnosis")]
        if summary["kind"] == "sweep" and panel["best_lam"] is not None:
            findings.append(best_sentence(panel))
        key = f"{tables.LOSS_KEY} Errors are standard errors. {tables.stationarity_line(panel)}"
        listed = [(tables.loss_rows(panel, with_validation=True), key)]
        listed += [(tables.chain_rows(panel), tables.CHAIN_KEY)] if panel["chains"] else []
        listed += [tables.class_rows(panel, summary["classes"])] if panel["by_class"] else []
        figures = [
            (draw_curves(summary | {"panels": [panel]}, Figure()), Axis.of(panel).worded(_CAPTIONS[summary["kind"]])),
            (draw_calibration(panel), _CALIBRATION),
            (draw_training(panel), _TRAINING),
        ]
        yield {
            "title": title,
            "heading": ("Verdict: " if "verdict" in panel else "The ") + verdict_heading(panel),
            "tone": "flat" if is_negligible(panel) else panel.get("verdict", "tuned"),
            "findings": list(filter(None, findings)),
            "warnings": with_levels(panel),
            "figures": [(_embedded(figure), caption) for figure, caption in figures if figure],
            "tables": listed,
        }


def _comparison_sections(summary: Json) -> Iterator[Json]:
    yield {
        "title": panel_titles([summary["setting"]])[0],
        "warnings": with_levels(summary),
        "is_wide": True,
        "figures": [(_embedded(draw(summary, Figure())), _CAPTIONS[name]) for name, draw in comparison.FIGURES.items()],
        "tables": [(comparison.table_rows(summary), "Means ± sd over the seeds. Lower NLL is better.")],
    }


def _settings(summary: Json) -> dict[str, str]:
    def shown(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key} {shown(item)}" for key, item in value.items())
        return ", ".join(map(shown, value)) if isinstance(value, list) else str(value)

    settings = summary["settings"] | {"versions": summary["versions"]}
    return {name.replace("_", " "): shown(value) for name, value in settings.items() if value}


def _embedded(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
