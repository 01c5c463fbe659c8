"""Naming the rows that rule a result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.decision import find_one
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.outliers import rise_by_rare_draws, ruling_examples
from tfp_cpe.notices import Notice, notice
from tfp_cpe.study.analysis.panel import Panel

_LOSSES = {"train": "gibbs_train", "test": "bayes_test", "validation": "bayes_validation"}
_MOST_NAMED = 5


@dataclass(frozen=True)
class Rows:
    """How the user knows the examples of one part of the data.

    Attributes:
        part: The argument that they came in.
        names: A table's index, or else positions.
        targets: As they were given.
    """

    part: str
    names: Sequence[Any]
    targets: NDArray[Any] | None = None

    def __getitem__(self, rows: NDArray[Any]) -> "Rows":
        return Rows(self.part, pd.Index(self.names)[rows], None if self.targets is None else self.targets[rows])


def find_outliers(panel: Panel, rows: Mapping[str, Rows], is_regression: bool) -> list[Json]:
    """For each part of the data whose loss a few rows rule, at the λ nearest 1: which they are, and their share."""
    lam = find_one(panel.lams) or min(panel.lams, key=lambda lam: abs(np.log(lam)))
    found: dict[str, Json] = {}
    for measured, own in rows.items():
        if measured == "train" and any(map(rise_by_rare_draws, panel.statistics("gibbs_train", lam))):
            continue  # The rows on which such a draw fails are not at fault.
        statistics = [fit.statistics.get(_LOSSES[measured]) for fit in panel.fits[lam]]
        terms = [part.by_example for part in statistics if part and len(part.by_example) == len(own.names)]
        if terms and (entry := outliers_among(np.mean(terms, axis=0), own, is_regression)):
            # In folds, every row is in every part.
            found[own.part] = max(found.get(own.part, entry), entry, key=lambda one: len(one["rows"]))
    return list(found.values())


def outliers_among(losses: Array, rows: Rows, is_regression: bool) -> Json | None:
    """The entry of a summary for the rows that rule these losses, if any do."""
    size = np.asarray(rows.targets).size // len(losses)
    indices, share = ruling_examples(losses, size if is_regression else None)
    if not len(indices):
        return None
    targets = [None if rows.targets is None or np.size(rows.targets[i]) > 1 else rows.targets[i] for i in indices]
    names = [rows.names[index] for index in indices]
    return {"part": rows.part, "rows": list(map(_plain, names)), "targets": list(map(_plain, targets)), "share": share}


def outlier_warning(entry: Json, is_regression: bool) -> Notice:
    """The warning for an entry of `find_outliers`."""
    named = [
        str(row) if target is None else f"{row} (target {target:.6g})" if is_regression else f"{row} (label {target})"
        for row, target in zip(entry["rows"][:_MOST_NAMED], entry["targets"], strict=False)
    ]
    more = len(entry["rows"]) - len(named)
    rows = f"Row{'s' * (len(named) > 1)} {', '.join(named)}" + f" and {more} more" * bool(more)
    return notice(
        "wild-targets" if is_regression else "wild-labels", rows=rows, part=entry["part"], share=entry["share"]
    )


def _plain(value: Any) -> Any:
    """A value that JSON can hold."""
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    return value if isinstance(value, bool | int | float | str | None) else str(value)
