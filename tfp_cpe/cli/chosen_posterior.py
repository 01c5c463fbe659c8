"""Which posterior of a run `predict` and `export` take."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfp_cpe.checks import InputError, known_name
from tfp_cpe.methods.catalog import load_posterior
from tfp_cpe.posteriors.base import Posterior
from tfp_cpe.report.titles import panel_titles, variant_title
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.study.results import Comparison, Explanation, Selection, Study, Tuning
from tfp_cpe.summaries.panels import Curves
from tfp_cpe.summaries.runs import ComparisonSummary, CurvesSummary, SearchSummary, SelectionSummary, TuningSummary


@dataclass(frozen=True)
class Pick:
    """The flags that pick a posterior. Each is None unless it was given."""

    lam: float | None
    temperature: float | None
    panel: int | None
    method: str | None

    def refuse(self, what: str, *unused: str) -> None:
        """Refuse those of the `unused` flags that were given, since the run is `what`. By default all are unused."""
        flags = {"--lambda": self.lam, "--temperature": self.temperature, "--panel": self.panel}
        flags_and_method = {**flags, "--method": self.method}
        given = [flag for flag in unused or flags_and_method if flags_and_method[flag] is not None]
        if given:
            raise InputError(f"This is {what}. Leave out {' and '.join(given)}.")


def choose_posterior(path: Path, pick: Pick, custom_objects: dict[str, Any]) -> tuple[Posterior, list[str]]:
    """Return a run's posterior, by default that of the lowest validation loss, and sentences on it and its faults."""
    if path.is_file():
        pick.refuse("one posterior")
        return load_posterior(path, custom_objects=custom_objects), []
    summary = RunFolder(path).read_summary()
    if isinstance(summary, SearchSummary):
        pick.refuse("a run that has chosen its posterior")
        opener = Selection if isinstance(summary, SelectionSummary) else Explanation
        note = f"From the {variant_title(summary.chosen)}, at λ = {summary.chosen.lam:g}."
        return opener(path, custom_objects=custom_objects).posterior(), [note]
    if isinstance(summary, ComparisonSummary):
        pick.refuse("a comparison, at one λ and one setting", "--lambda", "--temperature", "--panel")
        if pick.method is None:
            raise InputError(f"Pick one with `--method`: {', '.join(summary.settings.methods or [])}.")
        return Comparison(path, custom_objects=custom_objects).posterior(pick.method), []
    return _from_curves(path, summary, pick, custom_objects)


def _from_curves(
    path: Path, summary: CurvesSummary, pick: Pick, custom_objects: dict[str, Any]
) -> tuple[Posterior, list[str]]:
    panels: list[Curves] = list(summary.panels)
    axis = panels[0].axis
    if not axis.tempers_prior:
        pick.refuse("a run in λ", "--temperature")
    if len({panel.method for panel in panels}) == 1:
        pick.refuse("a run of one method", "--method")
    asked = pick.lam if pick.temperature is None else 1 / pick.temperature
    index = _best_panel(panels, pick.method, asked) if pick.panel is None else pick.panel
    opener = Tuning if isinstance(summary, TuningSummary) else Study
    posterior = opener(path, custom_objects=custom_objects).posterior(asked, panel=index)

    lam = asked or panels[index].best_lam
    assert lam is not None  # Or there would have been no posterior.
    reason = "" if asked else ", the best on validation data"
    notes = [f"From {panel_titles(panels)[index]} at {axis.name(lam)}{reason}."]
    if any(np.isclose(point.lam, lam) and not point.converged for point in panels[index].curves):
        notes.append("That fit had not converged. See the run's report.")
    return posterior, notes


def _best_panel(panels: list[Curves], method: str | None, lam: float | None) -> int:
    indices = list(range(len(panels)))
    if method is not None:
        method = known_name("method", method, dict.fromkeys(panel.method for panel in panels))
        indices = [index for index in indices if panels[index].method == method]
    return min(indices, key=lambda index: _rank(panels[index], lam))


def _rank(panel: Curves, lam: float | None) -> tuple[bool, float]:
    """A fit that has converged comes first, and then the lowest validation loss."""
    ranks = []
    for point in panel.curves:
        if point.bayes_validation is not None and (lam is None or np.isclose(point.lam, lam)):
            ranks.append((not point.converged, point.bayes_validation.value))
    return min(ranks, default=(True, math.inf))
