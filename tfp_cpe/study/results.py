"""What each command returns: a finished run folder, which opens without TensorFlow."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import tfp_cpe
from tfp_cpe.aliases import FilePath
from tfp_cpe.checks import InputError, known_name, positive_number
from tfp_cpe.report import comparison
from tfp_cpe.report.answers import answer_of
from tfp_cpe.report.figures.curves import LOSS_BY_NAME, Look, Loss, draw_curves, draw_on, draw_overlay
from tfp_cpe.report.figures.searches import draw_candidates, draw_causes
from tfp_cpe.report.page import render
from tfp_cpe.report.tables import Table, score_table
from tfp_cpe.report.titles import panel_titles, verdict_heading
from tfp_cpe.runs.folder import RunFolder, matching_rows
from tfp_cpe.summaries.base import Measured
from tfp_cpe.summaries.runs import (
    AnySummary,
    ComparisonSummary,
    CurvesSummary,
    ExplanationSummary,
    SelectionSummary,
    SweepSummary,
    TuningSummary,
)

if TYPE_CHECKING:
    from tfp_cpe.posteriors.base import Posterior

_Summary = TypeVar("_Summary", bound=AnySummary)
_WithPanels = TypeVar("_WithPanels", bound=CurvesSummary)
_WithChoice = TypeVar("_WithChoice", bound=SelectionSummary | ExplanationSummary)


class _Run(Generic[_Summary]):
    _kind: ClassVar[str]
    _record: _Summary

    def __init__(self, path: FilePath, *, custom_objects: dict[str, Any] | None = None) -> None:
        run = RunFolder(Path(path).expanduser().absolute())
        record: Any = run.read_summary()
        if record.kind != self._kind:
            what = f"an {record.kind}" if record.kind[0] in "aeiou" else f"a {record.kind}"
            opener = OPENERS[record.kind].__name__
            raise InputError(f"{str(run.path)!r} holds {what}. Open it with `tfp_cpe.{opener}`.")
        self.path = run.path
        self.summary = run.read_summary_json()
        self.table = run.read_table()
        self._record = record
        self._custom_objects = custom_objects

    def _repr_html_(self) -> str:
        return render(self._record, standalone=False)

    def _load(self, rows: pd.DataFrame) -> "Posterior":
        """The posterior of the first of some rows of the table."""
        fit = rows.iloc[0]
        if not isinstance(fit.posterior, str):
            raise InputError(f"The fit by {fit.method} at λ = {fit.lam:g} left no posterior. See `warnings`.")
        return tfp_cpe.load_posterior(self.path / fit.posterior, custom_objects=self._custom_objects)


class _Fits(_Run[_WithPanels]):
    @property
    def best_lam(self) -> Any:
        """The λ with the lowest Bayes loss on validation data, or None if there was none."""
        return _one_or_all([panel.best_lam for panel in self._record.panels])

    @property
    def warnings(self) -> Any:
        """Sentences on what to distrust, and what to try."""
        return _one_or_all([list(map(str, panel.warnings)) for panel in self._record.panels])

    @property
    def curves(self) -> pd.DataFrame:
        """A row for each panel and λ, with the means over the seeds.

        The columns are those of `table`. Each `_se` covers the examples, the draws and the spread between the seeds,
        so it is larger than the seeds' own rows would suggest.
        """
        rows = []
        for index, panel in enumerate(self._record.panels):
            for point in panel.curves:
                row = {"panel": index, **panel.columns(), **panel.axis.columns(point.lam)}
                for name, measured in point:
                    if isinstance(measured, Measured):
                        row |= {name: measured.value, f"{name}_se": measured.stderr}
                rows.append(row | {"kl": point.kl, "converged": point.converged})
        return pd.DataFrame(rows)

    def plot(
        self,
        axes: Axes | Sequence[Axes] | None = None,
        *,
        overlay: bool = False,
        curves: str | Sequence[str] | None = None,
        labels: str | Sequence[str] | None = None,
        width: float | None = None,
    ) -> Figure:
        """Draw the losses against λ and their slopes, and return the figure, to show, restyle or save as a PDF.

        Args:
            axes: One matplotlib `Axes` to draw the losses on, or two, for the losses and the slopes. Several panels are
                then overlaid. By default a new pyplot figure is made.
            overlay: In a new figure, draw all the panels on the same axes, and not side by side.
            curves: Which to draw, among `gibbs_train`, `gibbs_test`, `bayes_test` and `bayes_validation`.
            labels: What to call each panel, in its title or in the legend. They may hold matplotlib's math.
            width: That of a new figure in inches, such as 3.3 for a column of a paper. No type is under 8 points.
        """
        panels = self._record.panels
        if width is not None and axes is not None:
            raise InputError("`width` is that of a new figure, but `axes` belong to one already. Leave one out.")
        look = Look(_losses(curves), _labels(labels, len(panels)), width and positive_number("width", width))
        if isinstance(axes, Axes):
            return draw_on(panels, axes, look=look)
        if axes is not None:
            return draw_on(panels, *axes, look=look)
        if overlay:
            return draw_overlay(panels, _new_figure(), look)
        return draw_curves(panels, _new_figure(), look=look)

    def posterior(self, lam: float | None = None, **where: Any) -> "Posterior":
        """Load the posterior of one fit.

        Args:
            lam: Its λ. By default the best one on validation data.
            where: Values in `table` that pick the panel, such as `prior_scale=0.1` or `method="sgld"`, and the
                `seed`, which is the first by default. In a sweep in T, `temperature` takes the place of `lam`.
        """
        panels = self._record.panels
        rows = self.table
        temperature = where.get("temperature")
        if lam is None and temperature is not None:
            lam = 1 / positive_number("temperature", temperature)
        for column, value in where.items():
            rows = matching_rows(rows, known_name("column", column, list(rows.columns)), value)
        indices = rows.panel.unique()
        if len(indices) > 1:
            titles = panel_titles(panels)
            choices = "; ".join(f"panel={index} for {titles[index]}" for index in indices)
            raise InputError(f"This study has several panels. Pick one: {choices}.")
        if lam is None:
            lam = panels[indices[0]].best_lam
        if lam is None:
            raise InputError("This study had no validation data, so it has no best λ. Pass `lam`.")
        return self._load(matching_rows(rows, "lam", positive_number("lam", lam)))

    def __repr__(self) -> str:
        panels = self._record.panels
        lines = [
            f"{title}: {verdict_heading(panel)}. {panel.explanation}"
            for panel, title in zip(panels, panel_titles(panels), strict=True)
        ]
        return "\n".join(lines)


class Study(_Fits[SweepSummary]):
    """What `sweep` returns. `Study(folder)` opens one later, with its `table` and its `summary`.

    `verdict`, `diagnosis`, `best_lam` and `warnings` describe the one panel of a sweep. Where there are several
    panels, each is a list with an entry for each.

    Args:
        path: The folder of a finished run.
        custom_objects: Your own layers, priors and likelihood by name, for loading its posteriors.

    Attributes:
        path: The folder.
        table: Its `results.csv` as a DataFrame, with a row for each fit.
        summary: The content of its `summary.json`.
    """

    _kind = "sweep"

    @property
    def verdict(self) -> Any:
        """`cold`, `warm`, `flat` or `inconclusive`. Printing the study gives it in a sentence.

        For `sgd`, `swa` and the SWAG family, `cold` only means that weaker weight decay helps.
        """
        return _one_or_all([panel.verdict for panel in self._record.panels])

    @property
    def best_temperature(self) -> Any:
        """For a sweep in T, the T with the lowest Bayes loss on validation data. Otherwise None."""
        best = []
        for panel in self._record.panels:
            best.append(None if panel.best_lam is None else panel.axis.temperature(panel.best_lam))
        return _one_or_all(best)

    @property
    def diagnosis(self) -> Any:
        """A sentence on how far Ĝ at λ = 1 is above a point fit's training loss, or None without that fit."""
        return _one_or_all([panel.diagnosis for panel in self._record.panels])


class Tuning(_Fits[TuningSummary]):
    """What `tune` returns. `Tuning(folder)` opens one later, with its `table` and its `summary`.

    Args:
        path: The folder of a finished run.
        custom_objects: Your own layers, priors and likelihood by name, for loading its posteriors.

    Attributes:
        path: The folder.
        table: Its `results.csv` as a DataFrame, with a row for each fit.
        summary: The content of its `summary.json`.
    """

    _kind = "tuning"

    @property
    def interval(self) -> tuple[float, float] | None:
        """The values of λ between which the optimum lies, at 95%. None if every fit diverged."""
        return self._record.panels[0].interval

    @property
    def optimum(self) -> str | None:
        """`clear`, `flat` or `at a bound`. Printing the tuning gives it in a sentence."""
        return self._record.panels[0].optimum


class Comparison(_Run[ComparisonSummary]):
    """What `compare` returns. `Comparison(folder)` opens one later. Printing it gives the means ± sd over the seeds.

    Args:
        path: The folder of a finished run.
        custom_objects: Your own layers, priors and likelihood by name, for loading its posteriors.

    Attributes:
        path: The folder.
        table: Its `results.csv` as a DataFrame, with a row for each fit.
        summary: The content of its `summary.json`.
    """

    _kind = "comparison"

    @property
    def warnings(self) -> list[str]:
        """Sentences on what to distrust, and what to try."""
        return list(map(str, self._record.warnings))

    def plot(self, figure: str = "curves") -> Figure:
        """Draw the `figure` called `scores`, `curves` or `uncertainty` anew, and return it as a pyplot figure."""
        return comparison.FIGURES[known_name("figure", figure, comparison.FIGURES)](self._record, _new_figure())

    def posterior(self, method: str, seed: int | None = None) -> "Posterior":
        """Load the posterior of a `method`, as `table` names it, for a `seed`, which is the first by default."""
        rows = matching_rows(self.table, "method", method)
        return self._load(rows if seed is None else matching_rows(rows, "seed", seed))

    def __repr__(self) -> str:
        record = self._record
        text = _as_text(comparison.method_table(record))
        if not record.baselines or record.winner is None:
            return text
        beside = score_table(record.baselines)
        beside.rows[0][0] = record.winner.method
        return f"{text}\n\n{_as_text(beside)}"


class _Search(_Run[_WithChoice]):
    @property
    def warnings(self) -> list[str]:
        """Sentences on what to distrust, and what to try."""
        return self._record.doubts

    def posterior(self) -> "Posterior":
        """Load the posterior that the run recommends. `table` names the files of any others."""
        name = self._record.chosen.posterior
        if name is None:
            raise InputError("The chosen fit left no posterior. See `warnings`.")
        return tfp_cpe.load_posterior(self.path / name, custom_objects=self._custom_objects)

    def __repr__(self) -> str:
        answer = answer_of(self._record)
        assert answer is not None
        return " ".join([f"{answer.heading}.", *answer.paragraphs])


class Selection(_Search[SelectionSummary]):
    """What `fit` returns. `Selection(folder)` opens one later. Printing it says what was chosen, and how it scores.

    Args:
        path: The folder of a finished run.
        custom_objects: Your own layers, priors and likelihood by name, for loading its posteriors.

    Attributes:
        path: The folder.
        table: Its `results.csv` as a DataFrame, with a row for each fit.
        summary: The content of its `summary.json`.
    """

    _kind = "selection"

    def plot(self) -> Figure:
        """Draw how far each candidate was behind the chosen one, and return it as a pyplot figure."""
        return draw_candidates(self._record, _new_figure())


class Explanation(_Search[ExplanationSummary]):
    """What `explain` returns. `Explanation(folder)` opens one later. Printing it gives the cause in a few sentences.

    Args:
        path: The folder of a finished run.
        custom_objects: Your own layers, priors and likelihood by name, for loading its posteriors.

    Attributes:
        path: The folder.
        table: Its `results.csv` as a DataFrame, with a row for each fit.
        summary: The content of its `summary.json`.
    """

    _kind = "explanation"

    @property
    def verdict(self) -> str:
        """`cold`, `warm`, `flat` or `inconclusive`, for the sampler's posterior."""
        return self._record.verdict

    @property
    def cause(self) -> str:
        """`none`, `approximation`, `prior`, `likelihood`, `augmentation`, `model size` or `unknown`."""
        return self._record.cause

    @property
    def causes(self) -> list[str]:
        """The `cause`, and any others that the data can't tell from it, such as the prior and the likelihood."""
        return [self._record.cause, *self._record.also]

    def plot(self) -> Figure:
        """Draw the slope by each method and after each change, and return it as a pyplot figure."""
        return draw_causes(self._record, _new_figure())


OPENERS: dict[str, type[_Run[Any]]] = {
    opener._kind: opener for opener in (Study, Tuning, Comparison, Selection, Explanation)
}


def _one_or_all(by_panel: list[Any]) -> Any:
    return by_panel[0] if len(by_panel) == 1 else by_panel


def _as_text(table: Table) -> str:
    return pd.DataFrame(table.rows, columns=table.headings).to_string(index=False)


def _losses(names: str | Sequence[str] | None) -> list[Loss] | None:
    if names is None:
        return None
    return [LOSS_BY_NAME[known_name("curve", name, LOSS_BY_NAME)] for name in np.ravel(names).tolist()]


def _labels(labels: str | Sequence[str] | None, num_panels: int) -> list[str] | None:
    if labels is None:
        return None
    listed = [str(label) for label in np.ravel(labels)]
    if len(listed) != num_panels:
        raise InputError(f"`labels` needs one label for each of the {num_panels} panels. It has {len(listed)}.")
    return listed


def _new_figure() -> Figure:
    from matplotlib import pyplot  # Only here, since it picks a display backend.

    return pyplot.figure()
