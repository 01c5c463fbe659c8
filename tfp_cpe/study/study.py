"""The results of a sweep, and of a search for λ."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from matplotlib.figure import Figure

import tfp_cpe
from tfp_cpe.checks import InputError, known_name, positive_number
from tfp_cpe.report.curves import draw_curves
from tfp_cpe.report.page import render
from tfp_cpe.report.titles import panel_titles, verdict_heading
from tfp_cpe.runs.folder import RunFolder, matching_rows

if TYPE_CHECKING:
    from tfp_cpe.core.posterior import Posterior


class _Fits:
    """A folder of fits at several λ. It opens without TensorFlow.

    Attributes:
        path: The folder.
        table: `results.csv` as a DataFrame, with a row for each panel, λ and seed.
        summary: The content of `summary.json`.
    """

    _kind: ClassVar[str]

    def __init__(self, path: str | PathLike[str], *, custom_objects: dict[str, Any] | None = None) -> None:
        run = RunFolder(Path(path).expanduser().absolute())
        self.path, self.summary, self.table = run.path, run.read_summary(self._kind), run.read_table()
        self._custom_objects = custom_objects

    @property
    def best_lam(self) -> Any:
        """The λ with the lowest Bayes loss on validation data, or None if there was none."""
        return self._of_panels("best_lam")

    @property
    def warnings(self) -> Any:
        """Sentences on what to distrust, and what to try."""
        return self._of_panels("warnings")

    def plot(self) -> Figure:
        """Draw `curves.png` anew as a pyplot figure, to show, restyle or save as a PDF."""
        from matplotlib import pyplot  # Only here, since it picks a display backend.

        return draw_curves(self.summary, pyplot.figure())

    def posterior(self, lam: float | None = None, **where: Any) -> "Posterior":
        """Load the posterior of one fit.

        Args:
            lam: Its λ. By default the best one on validation data.
            where: Values in `table` that pick the panel, such as `prior_scale=0.1` or `panel=1`, and the `seed`,
                which is the first by default.
        """
        rows = self.table
        for column, value in where.items():
            rows = matching_rows(rows, known_name("column", column, list(rows.columns)), value)
        if rows["panel"].nunique() > 1:
            titles = panel_titles(self.summary["panels"])
            choices = "; ".join(f"panel={index} for {titles[index]}" for index in rows["panel"].unique())
            raise InputError(f"This study has several panels. Pick one: {choices}.")
        if lam is None and (lam := self.summary["panels"][rows["panel"].iloc[0]]["best_lam"]) is None:
            raise InputError("This study had no validation data, so it has no best λ. Pass `lam`.")
        name = matching_rows(rows, "lam", positive_number("lam", lam))["posterior"].iloc[0]
        if not isinstance(name, str):
            raise InputError(f"The fit at λ = {lam:g} left no posterior: it diverged, or was made elsewhere.")
        return tfp_cpe.load_posterior(self.path / name, custom_objects=self._custom_objects)

    def __repr__(self) -> str:
        panels = self.summary["panels"]
        return "\n".join(
            f"{title}: {verdict_heading(panel)}. {panel['explanation']}"
            for panel, title in zip(panels, panel_titles(panels), strict=True)
        )

    def _repr_html_(self) -> str:
        return render(self.summary, standalone=False)

    def _of_panels(self, key: str) -> Any:
        values = [panel[key] for panel in self.summary["panels"]]
        return values[0] if len(values) == 1 else values


class Study(_Fits):
    """What `sweep` returns. `Study(folder)` opens one later, with its `table` and its `summary`.

    `verdict`, `diagnosis`, `best_lam` and `warnings` describe the one panel of a sweep. Where there are several
    panels, each is a list with an entry for each.
    """

    _kind = "sweep"

    @property
    def verdict(self) -> Any:
        """`cold`, `warm`, `flat` or `inconclusive`. Printing the study gives it in a sentence.

        For `sgd`, `swa` and the SWAG family, `cold` only means that weaker weight decay helps.
        """
        return self._of_panels("verdict")

    @property
    def diagnosis(self) -> Any:
        """A sentence on how far Ĝ at λ = 1 is above a point fit's training loss, or None without that fit."""
        return self._of_panels("diagnosis")


class Tuning(_Fits):
    """What `tune` returns. `Tuning(folder)` opens one later, with its `table` and its `summary`."""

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
