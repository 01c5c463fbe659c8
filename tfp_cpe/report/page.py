"""`report.html`: one file with no links, scripts or fonts, drawn from a run's summary alone."""

import base64
import io
import re
from importlib import resources
from typing import Any, NamedTuple

import jinja2
from matplotlib.figure import Figure

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.axis import Axis
from tfp_cpe.report import comparison
from tfp_cpe.report.answers import answer_of, meaning_of
from tfp_cpe.report.figures.curves import draw_curves, draw_overlay
from tfp_cpe.report.figures.png import write_png
from tfp_cpe.report.figures.searches import draw_candidates, draw_causes
from tfp_cpe.report.sections import has_methods, sections_of
from tfp_cpe.report.titles import with_levels
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.storage.atomic import write_whole


class _Kind(NamedTuple):
    function: str
    question: str
    figures: dict[str, Any]
    dpi: int = 200


_KINDS = {
    "sweep": _Kind("sweep", "Does tempering help?", {"curves": draw_curves}),
    "tuning": _Kind("tune", "Which λ predicts best?", {"curves": draw_curves}),
    "comparison": _Kind("compare", "Which method predicts best?", comparison.FIGURES, dpi=160),
    "selection": _Kind("fit", "Which posterior predicts best?", {"candidates": draw_candidates}),
    "explanation": _Kind("explain", "Does tempering help, and why?", {"causes": draw_causes}),
}


def write_outputs(run: RunFolder) -> None:
    """Draw a finished run's figures and its page."""
    kind = _KINDS[(summary := run.read_summary())["kind"]]
    for name, draw in (kind.figures | ({"overlay": draw_overlay} if has_methods(summary) else {})).items():
        write_png(run.path / f"{name}.png", draw(summary, Figure()), kind.dpi)
    write_whole(run.report, render(summary, standalone=True))


def render(summary: Json, *, standalone: bool) -> str:
    """The whole page, or its body for a notebook."""
    source = (resources.files(__package__) / "page.html.j2").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"embedded": _embedded, "split_at_code": re.compile("`([^`]+)`").split}
    return environment.from_string(source).render(
        summary=summary,
        kind=_KINDS[summary["kind"]],
        answer=answer_of(summary),
        meaning=meaning_of(Axis.of(summary.get("panels", [{}])[0])),
        warnings=with_levels(summary)[0] if "scores" in summary else [],
        sections=list(sections_of(summary)),
        settings=_settings(summary),
        standalone=standalone,
    )


def _settings(summary: Json) -> dict[str, str]:
    def shown(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key} {shown(item)}" for key, item in value.items())
        return ", ".join(map(shown, value)) if isinstance(value, list) else str(value)

    settings = summary["settings"] | {"devices": summary.get("devices"), "versions": summary["versions"]}
    return {name.replace("_", " "): shown(value) for name, value in settings.items() if value}


def _embedded(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
