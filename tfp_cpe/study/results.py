"""What each command returns: a finished run folder, which opens without TensorFlow."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import tfp_cpe
from tfp_cpe.aliases import FilePath
from tfp_cpe.checks import InputError, known_name, positive_number
from tfp_cpe.metrics.axis import TEMPERATURE, Axis
from tfp_cpe.report import comparison
from tfp_cpe.report.answers import answer_of, score_rows
from tfp_cpe.report.figures.curves import draw_curves, draw_on, draw_overlay
from tfp_cpe.report.figures.searches import draw_candidates, draw_causes
from tfp_cpe.report.page import render
from tfp_cpe.report.titles import panel_titles, verdict_heading, with_levels
from tfp_cpe.runs.folder import RunFolder, matching_rows

if TYPE_CHECKING:
    from tfp_cpe.posteriors.base import Posterior


class _Run:
    _kind: ClassVar[str]

    def __init__(self, path: FilePath, *, custom_objects: dict[str, Any] | None = None) -> None:
        run = RunFolder(Path(path).expanduser().absolute())
        self.path = run.path
        self.summary = run.read_summary(self._kind)
        self.table = run.read_table()
        self._custom_objects = custom_objects

    def _repr_html_(self) -> str:
        return render(self.summary, standalone=False)

    def _load(self, rows: pd.DataFrame) -> "Posterior":
        name = (fit := rows.iloc[0])["posterior"]
        if not isinstance(name, str):
            raise InputError(f"The fit by {fit['method']} at λ = {fit['lam']:g} left no posterior. See `warnings`.")
        return tfp_cpe.load_posterior(self.path / name, custom_objects=self._custom_objects)


class _Fits(_Run):
    @property
    def best_lam(self) -> Any:
        """The λ with the lowest Bayes loss on validation data, or None if there was none."""
        return self._of_panels("best_lam")

    @property
    def warnings(self) -> Any:
        """Sentences on what to distrust, and what to try."""
        return self._of_panels("warnings")

    def plot(self, axes: Axes | Sequence[Axes] | None = None, *, overlay: bool = False) -> Figure:
        """Draw the losses against λ and their slopes, and return the figure, to show, restyle or save as a PDF.

        Args:
            axes: One matplotlib `Axes` to draw the losses on, or two, for the losses and the slopes. Several panels are
                then overlaid. By default a new pyplot figure is made.
            overlay: In a new figure, draw all the panels on the same axes, and not side by side.
        """
        if axes is not None:
            return draw_on(self.summary, *([axes] if isinstance(axes, Axes) else axes))
        from matplotlib import pyplot  # Only here, since it picks a display backend.

        return (draw_overlay if overlay else draw_curves)(self.summary, pyplot.figure())

    def posterior(self, lam: float | None = None, **where: Any) -> "Posterior":
        """Load the posterior of one fit.

        Args:
            lam: Its λ. By default the best one on validation data.
            where: Values in `table` that pick the panel, such as `prior_scale=0.1` or `method="sgld"`, and the
                `seed`, which is the first by default. In a sweep in T, `temperature` takes the place of `lam`.
        """
        rows = self.table
        if "temperature" in where and lam is None:
            lam = 1 / positive_number("temperature", where["temperature"])
        for column, value in where.items():
            rows = matching_rows(rows, known_name("column", column, list(rows.columns)), value)
        if rows["panel"].nunique() > 1:
            titles = panel_titles(self.summary["panels"])
            choices = "; ".join(f"panel={index} for {titles[index]}" for index in rows["panel"].unique())
            raise InputError(f"This study has several panels. Pick one: {choices}.")
        if lam is None and (lam := self.summary["panels"][rows["panel"].iloc[0]]["best_lam"]) is None:
            raise InputError("This study had no validation data, so it has no best λ. Pass `lam`.")
        return self._load(matching_rows(rows, "lam", positive_number("lam", lam)))

    def __repr__(self) -> str:
        panels = self.summary["panels"]
        return "\n".join(
            f"{title}: {verdict_heading(panel)}. {panel['explanation']}"
            for panel, title in zip(panels, panel_titles(panels), strict=True)
        )

    def _of_panels(self, key: str) -> Any:
        values = [panel[key] for panel in self.summary["panels"]]
        return values[0] if len(values) == 1 else values


class Study(_Fits):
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
        return self._of_panels("verdict")

    @property
    def best_temperature(self) -> Any:
        """For a sweep in T, the T with the lowest Bayes loss on validation data. Otherwise None."""
        best = [
            TEMPERATURE.value(panel["best_lam"]) if panel["best_lam"] and Axis.of(panel).tempers_prior else None
            for panel in self.summary["panels"]
        ]
        return best[0] if len(best) == 1 else best

    @property
    def diagnosis(self) -> Any:
        """A sentence on how far Ĝ at λ = 1 is above a point fit's training loss, or None without that fit."""
        return self._of_panels("diagnosis")


class Tuning(_Fits):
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
        ends = self._of_panels("interval")
        return ends and (ends[0], ends[1])

    @property
    def optimum(self) -> Any:
        """`clear`, `flat` or `at a bound`. Printing the tuning gives it in a sentence."""
        return self._of_panels("optimum")


class Comparison(_Run):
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
        return self.summary["warnings"]

    def plot(self, figure: str = "curves") -> Figure:
        """Draw the `figure` called `scores`, `curves` or `uncertainty` anew, and return it as a pyplot figure."""
        from matplotlib import pyplot  # Only here, since it picks a display backend.

        return comparison.FIGURES[known_name("figure", figure, comparison.FIGURES)](self.summary, pyplot.figure())

    def posterior(self, method: str, seed: int | None = None) -> "Posterior":
        """Load the posterior of a `method`, as `table` names it, for a `seed`, which is the first by default."""
        rows = matching_rows(self.table, "method", method)
        return self._load(rows if seed is None else matching_rows(rows, "seed", seed))

    def __repr__(self) -> str:
        headings, *rows = comparison.table_rows(self.summary)
        text = str(pd.DataFrame(rows, columns=headings).to_string(index=False))
        if not self.summary.get("baselines"):
            return text
        headings, *rows = score_rows(self.summary["baselines"])[0]
        rows[0][0] = self.summary["winner"]["method"]
        return f"{text}\n\n{pd.DataFrame(rows, columns=headings).to_string(index=False)}"


class _Search(_Run):
    @property
    def warnings(self) -> list[str]:
        """Sentences on what to distrust, and what to try."""
        return with_levels(self.summary)[0]

    def posterior(self) -> "Posterior":
        """Load the posterior that the run recommends. `table` names the files of any others."""
        name = self.summary["chosen"]["posterior"]
        if name is None:
            raise InputError("The chosen fit left no posterior. See `warnings`.")
        return tfp_cpe.load_posterior(self.path / name, custom_objects=self._custom_objects)

    def __repr__(self) -> str:
        answer = answer_of(self.summary)
        assert answer is not None
        return " ".join([f"{answer.heading}.", *answer.paragraphs])


class Selection(_Search):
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
        from matplotlib import pyplot  # Only here, since it picks a display backend.

        return draw_candidates(self.summary, pyplot.figure())


class Explanation(_Search):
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
        return self.summary["verdict"]

    @property
    def cause(self) -> str:
        """`none`, `approximation`, `prior`, `likelihood`, `augmentation`, `model size` or `unknown`."""
        return self.summary["cause"]

    def plot(self) -> Figure:
        """Draw the slope by each method and after each change, and return it as a pyplot figure."""
        from matplotlib import pyplot  # Only here, since it picks a display backend.

        return draw_causes(self.summary, pyplot.figure())
