"""From raw inputs and labels to what a network takes. It is learned on training data, and saved with a posterior."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from types import ModuleType
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tfp_cpe.checks import InputError, unmasked
from tfp_cpe.inputs.cells import as_texts, gaps_in, refuse_cells
from tfp_cpe.inputs.columns import Column, declared_categorical, is_nearly_empty
from tfp_cpe.inputs.new_gaps import NewGaps
from tfp_cpe.inputs.standardising import drawn_in, plain_scale, robust_scale
from tfp_cpe.inputs.table_attrs import TableAttrs
from tfp_cpe.inputs.wild_values import MOST_COLUMNS
from tfp_cpe.names import folded


@dataclass(frozen=True)
class Preprocessing:
    """Turns a user's inputs and labels into what the model takes. By default it changes nothing.

    Attributes:
        columns: For a table.
        mean, sd: For an array: of each position on its last axis.
        is_pixels: Whether that array held pixels from 0 to 255.
        classes: The labels, in the order of the model's outputs.
        target_names: Those of a table's several targets, in that order too.
        orders: For a table that had no header, its columns with and without the targets, each joined by spaces.
        empty_columns: Those of a table that are left out, since they had hardly any values.
        reaches: For an array with a few far values: the `Scale.reach` of each position on its last axis.
        image_shape: For pixels from 0 to 255: the height, width and channels to which `tfp-cpe predict` brings images.
    """

    columns: Sequence[Column] = ()
    mean: Sequence[float] = ()
    sd: Sequence[float] = ()
    is_pixels: bool = False
    classes: Sequence[Any] = ()
    target_names: Sequence[str] = ()
    orders: Sequence[str] = ()
    empty_columns: Sequence[str] = ()
    reaches: Sequence[float | None] = ()
    image_shape: Sequence[int] = ()

    @classmethod
    def learn(
        cls,
        x: Any,
        standardise: Any,
        classes: Sequence[Any],
        imputes: bool = False,
        time: Any = None,
        day_first: bool | None = None,
    ) -> Self:
        """Learn it from the training inputs.

        Args:
            x: A table, or an array.
            standardise: A bool, or an array's own mean and sd.
            classes: The labels, or none if the targets are to stay as they are.
            imputes: Whether a table may have gaps.
            time: The column by which a table is split.
            day_first: The order in its dates, as all the parts show it.
        """
        if isinstance(x, pd.DataFrame):
            return replace(cls._of_table(x, standardise, imputes, time, day_first), classes=classes)
        if imputes:
            raise InputError("Only a table's missing values can be imputed. Pass a table, or leave `missing` out.")
        if standardise is False:
            return cls(classes=classes)
        if not isinstance(x, np.ndarray) or x.ndim < 2:
            raise InputError("`standardise` needs a table, or one array with features on its last axis. Leave it out.")
        learned = cls._of_array(x) if standardise is True else cls._of_given_scale(standardise, x.shape[-1])
        return replace(learned, is_pixels=x.dtype == np.uint8 and x.ndim == 4, classes=classes)

    @classmethod
    def _of_array(cls, x: NDArray[Any]) -> Self:
        is_like_a_table = x.ndim == 2 and x.shape[1] <= MOST_COLUMNS and x.itemsize > 1
        scale_of = robust_scale if is_like_a_table else plain_scale
        scales = [scale_of(x[..., index]) for index in range(x.shape[-1])]
        reaches = [scale.reach for scale in scales]
        return cls(
            mean=[scale.mean for scale in scales],
            sd=[scale.sd for scale in scales],
            reaches=reaches if any(reaches) else (),
        )

    @classmethod
    def _of_given_scale(cls, given: Any, width: int) -> Self:
        try:
            mean, sd = given
            return cls(mean=_as_floats_of_width(mean, width), sd=_as_floats_of_width(sd, width))
        except (TypeError, ValueError):
            raise InputError(f"`standardise` must be True, False or a pair (mean, sd), not {given!r}.") from None

    @classmethod
    def _of_table(cls, table: pd.DataFrame, standardise: Any, imputes: bool, time: Any, day_first: bool | None) -> Self:
        if not isinstance(standardise, bool):
            raise InputError("For a table, `standardise` must be True or False.")
        if len({folded(name) for name in table.columns}) < table.shape[1] or table.empty:
            raise InputError(f"A table needs rows, and columns of different names. It has {list(table.columns)}.")
        categorical = declared_categorical(table)
        columns = []
        empty_columns = []
        for name, values in table.items():
            num_filled = int((~gaps_in(values)).sum())
            if is_nearly_empty(num_filled, len(values)):
                empty_columns.append(str(name))
                continue
            is_time = name == time
            column = Column.learn(
                values,
                standardise,
                imputes,
                is_time=is_time,
                day_first=day_first if is_time else None,
                is_categorical=name in categorical,
            )
            if column.has_trend or column.cycles:
                columns.append(column)
        if not columns and empty_columns:
            raise InputError(f"The table has no inputs, since {empty_columns} have hardly any values. Add some.")
        if not columns:
            raise InputError(f"The table has no inputs beside its time, {time!r}. Add some.")
        attrs = TableAttrs.of(table)
        return cls(columns, target_names=attrs.targets, orders=attrs.orders, empty_columns=empty_columns)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Return the preprocessing that `to_json` gave."""
        columns = [Column(**column) for column in stored.get("columns", ())]
        return replace(cls(**stored), columns=columns)

    def __eq__(self, other: object) -> bool:
        """Compare by content, since saving turns tuples into lists. Older files lack `image_shape`, so ignore it."""
        if not isinstance(other, Preprocessing):
            return False
        return json.dumps(replace(self, image_shape=other.image_shape).to_json()) == json.dumps(other.to_json())

    def to_json(self) -> dict[str, Any]:
        """Return its fields as plain values."""
        return asdict(self)

    @property
    def changes_inputs(self) -> bool:
        """Whether it encodes a table or standardises an array."""
        return bool(self.columns or self.mean)

    @property
    def imputes(self) -> bool:
        """Whether it takes a table with gaps."""
        return any(column.imputes for column in self.columns)

    def warn_of_strange_cells(self, x: Any) -> None:
        """Name the cells of a table `x` that lie far outside the training data, or are gaps where it had none."""
        for column, values in self._with_values("x", x):
            column.warn_if_far(values)
            column.warn_of_new_gaps(values)

    def new_gaps(self, x: Any) -> NewGaps | None:
        """Return the gaps in a table `x` that a prediction must average over, or None if it has none."""
        by_column = []
        for column, values in self._with_values("x", x):
            by_column.append(column.new_gaps(values) & column.averages_over_gaps)
        if not np.any(by_column):
            return None
        is_gap = np.column_stack(by_column)
        rows = np.flatnonzero(is_gap.any(axis=1))
        is_unknown = np.repeat(is_gap[rows], [column.width for column in self.columns], axis=1)
        return NewGaps(rows, is_unknown, self.encoded_stand_ins())

    def encoded_stand_ins(self) -> NDArray[np.float32]:
        """Return the inputs that the stand-ins of all a table's columns give, with a row for each stand-in."""
        return np.hstack([column.encoded_stand_ins() for column in self.columns])

    def inputs(self, part: str, x: Any) -> Any:
        """Return what the model takes for the user's inputs `x`, which messages call `part`."""
        if self.columns:
            return self._encoded_table(part, x)
        if self.mean:
            return self._standardised_array(part, x)
        return x

    def _encoded_table(self, part: str, x: Any) -> NDArray[np.float32]:
        encoded = [column.encode(part, values) for column, values in self._with_values(part, x)]
        # Categories stay one byte wide until they are joined, since a column may have thousands.
        narrowed = [block if block.dtype == bool else _in_float32(part, block) for block in encoded]
        return np.concatenate(narrowed, axis=1, dtype=np.float32)

    def _standardised_array(self, part: str, x: Any) -> NDArray[np.float32]:
        x = np.asarray(unmasked(f"`{part}`", x))
        if self.is_pixels and x.shape[-1:] == (1,):  # Grey images among colour ones.
            x = np.broadcast_to(x, (*x.shape[:-1], len(self.mean)))
        if x.dtype.kind not in "biuf" or x.shape[-1:] != (len(self.mean),):
            raise InputError(f"`{part}` must be numbers with a last axis of {len(self.mean)}. Its shape is {x.shape}.")
        if self.is_pixels and are_scaled(x):
            raise InputError(
                f"The images of `{part}` are scaled already, but this posterior scales them itself. Pass pixels from "
                "0 to 255, as `tfp_cpe.data.load(..., scale=False)` gives."
            )
        precision = np.result_type(x.dtype, np.float32).type
        return _in_float32(part, self.standardised(x, precision, np))

    def standardised(self, x: Any, precision: type[np.floating], library: ModuleType) -> Any:
        """Return an array `x` on the training data's scale, by the `library` `numpy` or `tf.math`."""
        standardised = (x - np.array(self.mean, precision)) / np.array(self.sd, precision)
        if not self.reaches:
            return standardised
        reaches = [np.inf if reach is None else reach for reach in self.reaches]
        return drawn_in(standardised, np.array(reaches, precision), library)

    def targets(self, part: str, y: Any) -> Any:
        """Return the targets `y` as indices of its classes, or as they are if it has none."""
        if not self.classes:
            return y
        labels = as_labels(part, y)
        indices = pd.Index(self.classes).get_indexer(labels)
        if (indices < 0).any():
            row = int(indices.argmin())
            raise InputError(
                f"Row {labels.index[row]} of `{part}` has the label {labels.tolist()[row]!r}. The classes are "
                f"{list(self.classes)}. Correct it."
            )
        return indices

    def _with_values(self, part: str, x: Any) -> list[tuple[Column, pd.Series]]:
        """Each column, with its cells in the table `x`."""
        if not self.columns:
            return []
        names = [column.name for column in self.columns]
        table = pd.DataFrame(x) if isinstance(x, dict) else x
        if not isinstance(table, pd.DataFrame):
            raise InputError(f"`{part}` must be a DataFrame with the columns {names}. Received a {type(x).__name__}.")
        found = {folded(name): values for name, values in table.items()}
        missing = [name for name in names if folded(name) not in found]
        if missing:
            raise InputError(f"`{part}` lacks the columns {missing}, which the training data had. Add them.")
        return [(column, found[folded(column.name)]) for column in self.columns]


def as_labels(part: str, y: Any) -> pd.Series:
    """Return one label for each example: numbers, booleans, or text without stray spaces."""
    if not isinstance(y, pd.Series):
        array = np.asarray(y)
        if array.ndim == 0 or array.size != len(array):
            raise InputError(f"`{part}` needs one label for each example. Its targets have the shape {array.shape}.")
        index = y.index if isinstance(y, pd.DataFrame) else None
        y = pd.Series(array.ravel(), index, name="target")
    refuse_cells(part, y, y.isna(), "is missing")
    labels = pd.Series(y.tolist(), y.index, name=y.name)  # This finds the type of objects and of categories.
    if labels.dtype.kind in "biuf":
        return labels
    return pd.Series(as_texts(part, labels), y.index, name=y.name)


def _as_floats_of_width(values: Any, width: int) -> list[float]:
    return np.broadcast_to(np.asarray(values, float), width).tolist()


def are_scaled(images: NDArray[Any]) -> bool:
    """Whether images have negative values, or lie between 0 and 1."""
    if images.dtype == np.uint8 or images.size == 0:
        return False
    return bool(images.min() < 0 or 0 < images.max() <= 1)


def _in_float32(part: str, values: NDArray[Any]) -> NDArray[np.float32]:
    if values.dtype == np.float32:
        return values
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    overflows = np.argwhere(np.isinf(narrow) & np.isfinite(values))
    if overflows.size:
        example = overflows[0, 0]
        raise InputError(f"Example {example} of `{part}` has an input that is too large for float32. Correct it.")
    return narrow
