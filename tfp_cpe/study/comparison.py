"""The results of a comparison."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.figure import Figure

import tfp_cpe
from tfp_cpe.checks import InputError, known_name
from tfp_cpe.report.comparison import FIGURES, table_rows
from tfp_cpe.report.page import render
from tfp_cpe.runs.folder import RunFolder, matching_rows

if TYPE_CHECKING:
    from tfp_cpe.core.posterior import Posterior


class Comparison:
    """A finished comparison's folder. `compare` returns one, and `Comparison(path)` opens one without TensorFlow.

    Printing it gives each method's means ± sd over the seeds.

    Attributes:
        path: The folder.
        table: `results.csv` as a DataFrame, with a row for each method and seed.
        summary: The content of `summary.json`.
        warnings: Sentences on what to distrust, and what to try.
    """

    def __init__(self, path: str | PathLike[str], *, custom_objects: dict[str, Any] | None = None) -> None:
        run = RunFolder(Path(path).expanduser().absolute())
        self.path, self.summary, self.table = run.path, run.read_summary("comparison"), run.read_table()
        self.warnings: list[str] = self.summary["warnings"]
        self._custom_objects = custom_objects

    def plot(self, figure: str = "curves") -> Figure:
        """Draw `scores`, `curves` or `uncertainty` anew as a pyplot figure, to show, restyle or save as a PDF."""
        from matplotlib import pyplot  # Only here, since it picks a display backend.

        return FIGURES[known_name("figure", figure, FIGURES)](self.summary, pyplot.figure())

    def posterior(self, method: str, seed: int | None = None) -> "Posterior":
        """Load the posterior of a method, as `table` names it. By default that of the first seed."""
        rows = matching_rows(self.table, "method", method)
        name = (rows if seed is None else matching_rows(rows, "seed", seed))["posterior"].iloc[0]
        if not isinstance(name, str):
            raise InputError(f"That fit of {method} diverged, and left no posterior. See `warnings`.")
        return tfp_cpe.load_posterior(self.path / name, custom_objects=self._custom_objects)

    def _repr_html_(self) -> str:
        return render(self.summary, standalone=False)

    def __repr__(self) -> str:
        headings, *rows = table_rows(self.summary)
        return str(pd.DataFrame(rows, columns=headings).to_string(index=False))
