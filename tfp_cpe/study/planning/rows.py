"""How the user knows the examples, so that results can name them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tfp_cpe.study.planning.parts import Parts

if TYPE_CHECKING:
    from tfp_cpe.data.folds import Fold
    from tfp_cpe.data.row_keys import RowKeys


@dataclass(frozen=True)
class Rows:
    """The examples of one part of the data.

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


def parts_of_rows(rows: Parts[Rows], keys: "Parts[RowKeys]", folds: "Sequence[Fold]") -> pd.DataFrame:
    """Return each example's `row`, any `group`, and its `part`, or its part in each fold."""
    tables = []
    for name, of_part in rows.by_name().items():
        table = pd.DataFrame({"row": list(of_part.names)})
        groups = keys.by_name()[name].groups
        if groups is not None:
            table = table.assign(group=groups)
        for number, fold in enumerate(folds, 1):
            in_fold = np.full(len(table), "", object)
            for part, positions in fold.items():
                in_fold[positions] = part
            table[f"fold_{number}"] = in_fold
        tables.append(table if folds else table.assign(part=name))
    whole = pd.concat(tables)
    is_numbered = whole.row.dtype.kind in "iu" and whole.row.is_unique
    return whole.sort_values("row", kind="stable") if is_numbered else whole
