"""A table as examples: for training, or with the columns that a training table had."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from tfp_cpe.checks import InputError
from tfp_cpe.data.tables.cells import Cells, Layout
from tfp_cpe.data.tables.column_types import typed, warn_of_open_quotes
from tfp_cpe.data.tables.formats import Table, read_cells
from tfp_cpe.data.tables.frames import as_texts
from tfp_cpe.data.tables.gap_words import categories_like
from tfp_cpe.data.tables.gaps import ADVICE, usable_rows, warn_of_lost_classes, with_gaps_marked, without_empty_columns
from tfp_cpe.data.tables.units import refuse_other_units
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.names import folded

_NO_GAPS = "Fill them in, or remove those rows. Only a model that was trained to impute takes gaps."


@dataclass(frozen=True)
class Roles:
    """What the user has said of a table's columns. See `load`."""

    targets: Sequence[str] = ()
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    group: str | None = None
    time: str | None = None

    @property
    def needed(self) -> list[str]:
        """The columns that no example can do without."""
        return [*self.targets, *filter(None, (self.group, self.time))]


@dataclass(frozen=True)
class Schema:
    """What a training table leads us to expect of another.

    Attributes:
        texts: The columns that hold no numbers.
        units: The sign that each column's numbers carried, or "" for none, where that is known.
        orders: If it had no header, the columns that another such table may have, in order.
        category_words: For columns of text, the words such as NA that are categories and no gaps.
    """

    names: Sequence[str] = ()
    texts: Sequence[str] = ()
    units: Mapping[str, str] = field(default_factory=dict)
    orders: Sequence[Sequence[str]] = ()
    category_words: Mapping[str, frozenset[str]] = field(default_factory=dict)

    @classmethod
    def of_table(cls, table: pd.DataFrame) -> Self:
        texts = [name for name, kind in table.dtypes.items() if kind.kind not in "biuf"]
        units = dict.fromkeys(table, "") | table.attrs.get("units", {})
        orders = [order.split() for order in table.attrs.get("orders", ())]
        words = {name: categories_like([str(value) for value in table[name].dropna().unique()]) for name in texts}
        return cls(list(table), texts, units, orders, words)

    @classmethod
    def of_preprocessing(cls, learned: Preprocessing) -> Self:
        names = [own.name for own in learned.columns]
        units = {own.name: own.unit for own in learned.columns}
        texts = [own.name for own in learned.columns if own.categories or own.is_date]
        orders = [*(own.split() for own in learned.orders), names]
        words = {column.name: categories_like(column.categories) for column in learned.columns}
        return cls(names, texts, {name: unit for name, unit in units.items() if unit is not None}, orders, words)


def read_training_table(
    table: Table, roles: Roles, layout: Layout, missing: str, *, requires_sheet: bool = True
) -> tuple[pd.DataFrame, Any]:
    """The features, among which are any group and time, and the target, or a table of several."""
    if not roles.targets:
        name = "the DataFrame" if isinstance(table, pd.DataFrame) else repr(str(table))
        raise InputError(f"Which column of {name} is to be predicted? Name it with `target`.")
    cells = read_cells(table, roles.needed, layout, requires_sheet=requires_sheet)
    needed, categorical = ([*map(cells.name_of, names)] for names in (roles.needed, roles.categorical))
    targets = needed[: len(roles.targets)]
    keys = {role: cells.name_of(name) for role, name in (("group", roles.group), ("time", roles.time)) if name}
    if len(set(targets)) < len(targets) or set(targets) & set(keys.values()):
        raise InputError("A target can't be named twice, or be the `group` or the `time` too. Name other columns.")
    ignored = {folded(cells.name_of(name)) for name in roles.ignore} - set(map(folded, needed))
    for name in (name for name in cells.columns if folded(name) in ignored):
        warn_of_open_quotes(cells, name)
    orders = [" ".join(cells.columns), " ".join(name for name in cells.columns if name not in targets)]
    cells = cells.select(name for name in cells.columns if folded(name) not in ignored)
    cells = without_empty_columns(cells, categorical, needed)
    marked = with_gaps_marked(cells, categorical, ADVICE if missing == "refuse" else None)
    warn_of_lost_classes(cells, marked, targets)
    cells = usable_rows(marked, needed, missing)
    if roles.group and keys["group"] != keys.get("time"):  # IDs stay as they are written.
        categorical.append(keys["group"])
    whole = _without_row_numbers(typed(cells, categorical, layout.decimal), needed)
    if not set(whole) - {*targets, keys.get("group")}:
        raise InputError(f"{cells.source} has no column to predict {targets[0]!r} from. Add one, or ignore fewer.")
    whole.attrs |= keys | ({"targets": targets} if targets[1:] else {})
    named_categorical = set(map(folded, roles.categorical))
    # A format may declare free text or IDs too, which don't repeat as categories do.
    repeating = [name for name in whole if name in cells.nominal and 4 * whole[name].nunique() <= len(whole)]
    declared = [name for name in whole if name in repeating or folded(name) in named_categorical]
    if declared:
        whole.attrs["categorical"] = declared
    whole.attrs |= {"orders": orders} if layout.header is False else {}
    return _as_pair(whole, targets)


def read_table_like(
    table: Table, x: pd.DataFrame, y: Any, roles: Roles, layout: Layout, missing: str
) -> tuple[pd.DataFrame, Any]:
    """The features and the targets of a table that goes with the training data `x` and `y`."""
    known = pd.concat([x, y], axis=1)
    known.attrs = x.attrs
    schema = Schema.of_table(known)
    cells = _named(table, schema, layout)[0]
    literal = [name for name in schema.names if folded(name) in map(folded, roles.categorical)]
    cells = with_gaps_marked(cells, literal, ADVICE if missing == "refuse" else None, schema.category_words)
    whole = _typed_like(usable_rows(cells, [*map(cells.name_of, roles.needed)], missing), schema, layout)
    whole.attrs |= {key: value for key, value in x.attrs.items() if key != "units"}
    return _as_pair(whole, schema.names[x.shape[1] :])


def read_inputs(
    table: Table,
    schema: Schema,
    layout: Layout,
    allows_gaps: bool,
    keep: Sequence[str] = (),
    *,
    requires_sheet: bool = False,
) -> tuple[pd.DataFrame, dict[str, pa.Array]]:
    """The columns that a training table had, under its names, and those to `keep` as they are written."""
    cells, whole = _named(table, schema, layout, keep, requires_sheet=requires_sheet)
    marked = with_gaps_marked(cells, (), None if allows_gaps else _NO_GAPS, schema.category_words)
    kept = whole.select(map(whole.name_of, keep)).columns
    return _typed_like(marked, schema, layout), {name: as_texts(column) for name, column in kept.items()}


def _named(
    table: Table, schema: Schema, layout: Layout, others: Sequence[str] = (), *, requires_sheet: bool = False
) -> tuple[Cells, Cells]:
    """The schema's columns, and all the cells. With no header, only their number tells which columns they are."""
    whole = read_cells(table, [*schema.names, *others], layout, requires_sheet=requires_sheet)
    if layout.header is not False or isinstance(table, pd.DataFrame):
        return whole.select(schema.names), whole
    order = next((own for own in schema.orders if len(own) == len(whole.columns)), None)
    if order is None:
        raise InputError(
            f"{whole.source} has {len(whole.columns)} columns and no header, so it is unclear which they are. Give it "
            f"{' or '.join(dict.fromkeys(str(len(own)) for own in schema.orders))}, in the order of the training data."
        )
    columns = dict(zip(order, whole.columns.values(), strict=True))
    declarations = dict(zip(order, map(whole.declaration, whole.columns), strict=True))
    return replace(whole, columns=columns, declarations=declarations).select(schema.names), whole


def _typed_like(cells: Cells, schema: Schema, layout: Layout) -> pd.DataFrame:
    table = typed(cells, schema.texts, layout.decimal, are_others_numbers=True)
    refuse_other_units(cells.source, table, schema.units)
    return table


def _as_pair(table: pd.DataFrame, targets: Sequence[str]) -> tuple[pd.DataFrame, Any]:
    if len(targets) == 1:
        return table.drop(columns=targets), table[targets[0]]
    texts = [name for name in targets if table[name].dtype.kind not in "biuf"]
    if texts:
        raise InputError(
            f"Several targets must all be numbers, or all 0 or 1, but {texts[0]!r} is not. Predict it by itself."
        )
    return table.drop(columns=targets), table[list(targets)].astype(float)


def _without_row_numbers(table: pd.DataFrame, needed: Sequence[str]) -> pd.DataFrame:
    """Drop unnamed columns that only number the rows. In a sorted file they would give the target away."""
    for name in [name for name, kind in table.dtypes.items() if kind.kind == "i" and name not in needed]:
        values = table[name].to_numpy()
        is_unnamed = folded(name).startswith("unnamed")
        if len(values) < 10 or values.min() < 0 or not (is_unnamed or np.ptp(values) == len(values) - 1):
            continue
        if not np.diff(np.sort(values)).all():
            continue
        if is_unnamed:
            warnings.warn(f"The column {name!r} only numbers the rows, and is left out.", stacklevel=2)
            table = table.drop(columns=name)
    return table
