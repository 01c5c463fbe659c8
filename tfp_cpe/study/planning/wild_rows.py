"""Leaving out the few rows that hold a wild cell, before anything is learned from the data.

Robust scaling alone would not do for one cell. The wild value would still pull the fit, the noise scale and the
held-out losses towards itself, and any value that stood in for it would be a made-up example.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tfp_cpe.data.folds import Fold
from tfp_cpe.data.splits import rows_of
from tfp_cpe.inputs.columns import declared_categorical, numbers_if_any
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.wild_values import MOST_COLUMNS, wild_values
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.names import folded
from tfp_cpe.notices import Notice, notice
from tfp_cpe.study.planning.parts import Parts
from tfp_cpe.study.planning.raw_data import Demands, RawData
from tfp_cpe.study.planning.scaling import takes_tokens

_MOST_CLASSES = 50
_MOST_NAMED = 5
_SHARE_OF_A_PART = 0.05
_FEWEST_ROWS = 10


@dataclass(frozen=True)
class WildRows:
    """The outcome of the search for wild cells.

    Attributes:
        kept: For each part that loses rows, the positions of the others.
        notices: They name the cells.
    """

    kept: dict[str, NDArray[np.intp]]
    notices: list[Notice]

    def left_out_of(self, parts: Parts[Any]) -> Parts[Any]:
        """Return each part's data, or anything else that is indexed by its rows, without the wild rows."""

        def remaining(name: str, part: Any) -> Any:
            if name not in self.kept:
                return part
            return rows_of(part, self.kept[name]) if isinstance(part, tuple) else part[self.kept[name]]

        return parts.map(remaining)

    def renumbered(self, fold: Fold) -> Fold:
        """Return a fold of all the training rows as one of those that are kept."""
        kept = self.kept.get("train")
        if kept is None:
            return fold
        return {name: np.searchsorted(kept, rows[np.isin(rows, kept)]) for name, rows in fold.items()}


@dataclass(frozen=True)
class _Variable:
    """An input or a target in one part of the data.

    Attributes:
        title: What a notice calls it.
        numbers: One for each row.
        cells: The same, as the user wrote them.
        centre: Where its ordinary values are measured from, if not from their median.
    """

    title: str
    numbers: NDArray[Any]
    cells: Any
    centre: float | None = None


def find_wild_rows(parts: Parts[Any], raw: RawData, demands: Demands, keys: Collection[Any]) -> WildRows:
    """Find the rows with a wild input or target. With `standardise=False` the data is used as it is, and has none.

    The training part is judged by itself, and each held-out part beside it, so that none has a say in a fit.

    Args:
        parts: Each part's inputs, targets and any weights. Streams are passed over.
        keys: The columns that hold the group and the time, which are no measurements.
    """
    if raw.standardise is False or not all(map(_has_whole_rows, parts.by_name().values())):
        return WildRows({}, [])
    has_tokens = any(map(takes_tokens, demands.keras_models))
    has_amounts = _are_amounts(parts.train, demands.likelihood)

    def variables_of(part: tuple[Any, ...]) -> dict[str, _Variable]:
        variables = [] if has_tokens else list(_inputs(part[0], keys))
        if has_amounts:
            variables.extend(_targets(part[1]))
        return {folded(variable.title): variable for variable in variables}

    training = variables_of(parts.train)
    kept = {}
    notices = []
    for name, part in parts.by_name().items():
        num_rows = len(part[1])
        if num_rows < _FEWEST_ROWS:
            continue
        cells = _wild_cells(training, None) if name == "train" else _wild_cells(variables_of(part), training)
        rows = np.unique([row for row, _ in cells])
        # Many far rows in a held-out part are a shift in the data, which its scores should show.
        if 0 < len(rows) <= max(2, _SHARE_OF_A_PART * num_rows):
            kept[name] = np.setdiff1d(np.arange(num_rows), rows)
            notices.append(_notice(name, part, cells))
    return WildRows(kept, notices)


def _has_whole_rows(part: Any) -> bool:
    """Whether a part is held in arrays or tables of one length. Any other is streamed, or is refused later."""
    if isinstance(part, Examples):
        return False
    x = part[0]
    if isinstance(x, dict):
        x = tuple(x.values())
    inputs = x if isinstance(x, tuple) else (x,)
    lengths = set()
    for array in [*inputs, *part[1:]]:
        if not isinstance(array, np.ndarray | pd.DataFrame | pd.Series | list) or getattr(array, "ndim", 1) == 0:
            return False
        lengths.add(len(array))
    return len(lengths) == 1


def _wild_cells(
    variables: Mapping[str, _Variable], training: Mapping[str, _Variable] | None
) -> list[tuple[int, _Variable]]:
    """Return the row and the variable of each wild cell. `training` is None for the training part itself."""
    cells: list[tuple[int, _Variable]] = []
    for key, variable in variables.items():
        if training is None:
            is_wild = wild_values(variable.numbers, variable.centre)
        elif key in training:
            known = training[key].numbers
            ordinary = known[~wild_values(known, variable.centre)]
            is_wild = wild_values(np.concatenate([ordinary, variable.numbers]), variable.centre)[len(ordinary) :]
        else:
            continue
        cells.extend((int(row), variable) for row in np.flatnonzero(is_wild))
    return sorted(cells, key=lambda cell: cell[0])


def _inputs(x: Any, keys: Collection[Any]) -> Iterator[_Variable]:
    if isinstance(x, pd.DataFrame):
        spared = {folded(name) for name in [*keys, *declared_categorical(x)] if name is not None}
        for name, values in x.items():
            numbers = None if folded(name) in spared else numbers_if_any(values)
            if numbers is not None:
                yield _Variable(f"column {str(name)!r}", numbers, values.array)
    elif isinstance(x, dict | tuple):
        for name, array in x.items() if isinstance(x, dict) else enumerate(x):
            yield from _of_array(array, f"input {name!r}")
    else:
        yield from _of_array(x, "input")


def _targets(y: Any) -> Iterator[_Variable]:
    if isinstance(y, pd.DataFrame):
        yield from _inputs(y, ())
    else:
        yield from _of_array(np.asarray(y), "target")


def _of_array(array: Any, title: str) -> Iterator[_Variable]:
    is_numeric = isinstance(array, np.ndarray) and array.dtype.kind in "iuf"
    if not is_numeric or array.ndim == 0 or array.size == 0 or array.itemsize == 1:  # No byte is wild.
        return
    by_row = array.reshape(len(array), -1)
    if by_row.shape[1] == 1:
        yield _Variable(title, by_row[:, 0], by_row[:, 0])
    elif array.ndim == 2 and array.shape[1] <= MOST_COLUMNS:
        for index, column in enumerate(array.T):
            yield _Variable(f"{title} {index}", column, column)
    else:
        highest = by_row.max(axis=1).astype(np.float64)
        lowest = by_row.min(axis=1).astype(np.float64)
        largest = np.where(highest >= -lowest, highest, lowest)
        yield _Variable(f"largest {title}", largest, largest, centre=0.0)


def _are_amounts(train: tuple[Any, ...], likelihood: Likelihood | None) -> bool:
    """Whether the targets are measured or counted. Labels are not, and those beside weights may be padding."""
    targets = np.asarray(train[1])
    if len(train) > 2 or targets.dtype.kind not in "iuf":
        return False
    if likelihood is not None:
        return not likelihood.is_classification
    return bool((targets != np.round(targets)).any()) or len(np.unique(targets)) > _MOST_CLASSES


def _notice(name: str, part: tuple[Any, ...], cells: Sequence[tuple[int, _Variable]]) -> Notice:
    indices = [given.index for given in part[:2] if isinstance(given, pd.DataFrame | pd.Series)]
    row_names = indices[0] if indices else range(len(part[1]))
    named = []
    for row, variable in cells[:_MOST_NAMED]:
        cell = variable.cells[row]
        written = f"{cell:.12g}" if isinstance(cell, float | np.floating) else str(cell)
        named.append(f"row {row_names[row]}, {variable.title} ({written})")
    if len(cells) > _MOST_NAMED:
        named.append(f"and {len(cells) - _MOST_NAMED} more")
    return notice("wild-cells", part=name, cells="; ".join(named))
