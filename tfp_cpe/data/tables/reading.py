"""A table as examples: for training, or with the columns that a training table had."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from tfp_cpe.checks import InputError
from tfp_cpe.data.tables.cells import Cells, Layout
from tfp_cpe.data.tables.column_types import typed, warn_of_open_quotes
from tfp_cpe.data.tables.formats import Table, read_cells
from tfp_cpe.data.tables.frames import as_texts
from tfp_cpe.data.tables.gap_words import categories_like
from tfp_cpe.data.tables.gaps import ADVICE, usable_rows, warn_of_lost_classes, with_gaps_marked, without_empty_columns
from tfp_cpe.data.tables.units import refuse_other_units
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.inputs.table_attrs import TableAttrs
from tfp_cpe.names import folded

Targets: TypeAlias = pd.Series | pd.DataFrame  # One target, or several.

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
        keys = [name for name in (self.group, self.time) if name]
        return [*self.targets, *keys]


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
        """Return the schema of a training `table` that is at hand."""
        attrs = TableAttrs.of(table)
        texts = [name for name, dtype in table.dtypes.items() if dtype.kind not in "biuf"]
        category_words = {}
        for name in texts:
            categories = [str(value) for value in table[name].dropna().unique()]
            category_words[name] = categories_like(categories)
        return cls(
            names=list(table),
            texts=texts,
            units=dict.fromkeys(table, "") | dict(attrs.units),
            orders=[order.split() for order in attrs.orders],
            category_words=category_words,
        )

    @classmethod
    def of_preprocessing(cls, learned: Preprocessing) -> Self:
        """Return the schema of the table that a preprocessing was `learned` on."""
        columns = learned.columns
        names = [column.name for column in columns]
        orders = [order.split() for order in learned.orders]
        return cls(
            names=names,
            texts=[column.name for column in columns if column.categories or column.is_date],
            units={column.name: column.unit for column in columns if column.unit is not None},
            orders=[*orders, names],
            category_words={column.name: categories_like(column.categories) for column in columns},
        )


def read_training_table(
    table: Table, roles: Roles, layout: Layout, missing: str, *, requires_sheet: bool = True
) -> tuple[pd.DataFrame, Targets]:
    """Return a table's features, among which are any group and time, and its targets."""
    if not roles.targets:
        name = "the DataFrame" if isinstance(table, pd.DataFrame) else repr(str(table))
        raise InputError(f"Which column of {name} is to be predicted? Name it with `target`.")
    all_cells = read_cells(table, roles.needed, layout, requires_sheet=requires_sheet)
    roles = _as_spelled_in(all_cells, roles)
    cells = _usable_cells(_without_ignored_columns(all_cells, roles), roles, missing)

    categorical = list(roles.categorical)
    if roles.group and roles.group != roles.time:  # IDs stay as they are written.
        categorical.append(roles.group)
    whole = _without_row_numbers(typed(cells, categorical, layout.decimal), roles.needed)
    if not set(whole) - {*roles.targets, roles.group}:
        raise InputError(
            f"{cells.source} has no column to predict {roles.targets[0]!r} from. Add one, or ignore fewer."
        )

    attrs = TableAttrs(
        targets=roles.targets if len(roles.targets) > 1 else (),
        categorical=_declared_categories(whole, cells, roles),
        orders=_column_orders(all_cells, roles) if layout.header is False else (),
        group=roles.group,
        time=roles.time,
    )
    attrs.add_to(whole)
    return _as_pair(whole, roles.targets)


def read_table_like(
    table: Table, x: pd.DataFrame, y: Targets, roles: Roles, layout: Layout, missing: str
) -> tuple[pd.DataFrame, Targets]:
    """Return the features and the targets of a table that goes with the training data `x` and `y`."""
    training_table = pd.concat([x, y], axis=1)
    training_table.attrs = x.attrs
    schema = Schema.of_table(training_table)
    all_cells = read_cells(table, schema.names, layout, requires_sheet=False)
    cells = _columns_of_schema(table, all_cells, schema, layout)

    categorical = set(map(folded, roles.categorical))
    literal = [name for name in schema.names if folded(name) in categorical]
    cells = with_gaps_marked(cells, literal, _refusal(missing), schema.category_words)
    needed = [cells.name_of(name) for name in roles.needed]
    whole = _typed_like(usable_rows(cells, needed, missing), schema, layout)

    replace(TableAttrs.of(x), units={}).add_to(whole)  # It keeps the units of its own file.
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
    """Return the columns that a training table had, under its names, and those to `keep` as they are written."""
    all_cells = read_cells(table, [*schema.names, *keep], layout, requires_sheet=requires_sheet)
    cells = _columns_of_schema(table, all_cells, schema, layout)
    refusal = None if allows_gaps else _NO_GAPS
    marked = with_gaps_marked(cells, (), refusal, schema.category_words)
    kept = all_cells.select(all_cells.name_of(name) for name in keep)
    inputs = _typed_like(marked, schema, layout)
    return inputs, {name: as_texts(column) for name, column in kept.columns.items()}


def _as_spelled_in(cells: Cells, roles: Roles) -> Roles:
    """The roles, with each name as the table spells it. A target may have no second role as a key."""
    targets = [cells.name_of(name) for name in roles.targets]
    group = cells.name_of(roles.group) if roles.group else None
    time = cells.name_of(roles.time) if roles.time else None
    categorical = [cells.name_of(name) for name in roles.categorical]
    if len(set(targets)) < len(targets) or group in targets or time in targets:
        raise InputError("A target can't be named twice, or be the `group` or the `time` too. Name other columns.")
    ignore = [cells.name_of(name) for name in roles.ignore]
    return Roles(targets=targets, ignore=ignore, categorical=categorical, group=group, time=time)


def _without_ignored_columns(cells: Cells, roles: Roles) -> Cells:
    ignored = set(map(folded, roles.ignore)) - set(map(folded, roles.needed))
    kept = []
    for name in cells.columns:
        if folded(name) in ignored:
            warn_of_open_quotes(cells, name)
        else:
            kept.append(name)
    return cells.select(kept)


def _usable_cells(cells: Cells, roles: Roles, missing: str) -> Cells:
    """The cells with their gaps marked, and without the columns and the rows that their gaps make useless."""
    cells = without_empty_columns(cells, roles.categorical, roles.needed)
    marked = with_gaps_marked(cells, roles.categorical, _refusal(missing))
    warn_of_lost_classes(cells, marked, roles.targets)
    return usable_rows(marked, roles.needed, missing)


def _refusal(missing: str) -> str | None:
    return ADVICE if missing == "refuse" else None


def _declared_categories(table: pd.DataFrame, cells: Cells, roles: Roles) -> list[str]:
    """The columns that the user or the format says are categorical."""
    named = set(map(folded, roles.categorical))
    declared = []
    for name in table:
        # A format may declare free text or IDs too, which don't repeat as categories do.
        is_declared_by_format = name in cells.nominal and 4 * table[name].nunique() <= len(table)
        if is_declared_by_format or folded(name) in named:
            declared.append(name)
    return declared


def _column_orders(cells: Cells, roles: Roles) -> list[str]:
    """The names of the columns with and without the targets, each joined by spaces."""
    features = [name for name in cells.columns if name not in roles.targets]
    return [" ".join(cells.columns), " ".join(features)]


def _columns_of_schema(table: Table, cells: Cells, schema: Schema, layout: Layout) -> Cells:
    if layout.header is False and not isinstance(table, pd.DataFrame):
        cells = _named_by_order(cells, schema.orders)
    return cells.select(schema.names)


def _named_by_order(cells: Cells, orders: Sequence[Sequence[str]]) -> Cells:
    """The cells of a file without a header, under the first of the `orders` that has a name for each column."""
    fitting = [order for order in orders if len(order) == len(cells.columns)]
    if not fitting:
        widths = dict.fromkeys(str(len(order)) for order in orders)
        raise InputError(
            f"{cells.source} has {len(cells.columns)} columns and no header, so it is unclear which they are. Give it "
            f"{' or '.join(widths)}, in the order of the training data."
        )
    columns = {}
    declarations = {}
    for name, number in zip(fitting[0], cells.columns, strict=True):
        columns[name] = cells.columns[number]
        declarations[name] = cells.declaration(number)
    return replace(cells, columns=columns, declarations=declarations)


def _typed_like(cells: Cells, schema: Schema, layout: Layout) -> pd.DataFrame:
    table = typed(cells, schema.texts, layout.decimal, are_others_numbers=True)
    refuse_other_units(cells.source, table, schema.units)
    return table


def _as_pair(table: pd.DataFrame, targets: Sequence[str]) -> tuple[pd.DataFrame, Targets]:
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
    for name, dtype in table.dtypes.items():
        is_unnamed = folded(name).startswith("unnamed")
        if is_unnamed and dtype.kind == "i" and name not in needed and _are_row_numbers(table[name].to_numpy()):
            warnings.warn(f"The column {name!r} only numbers the rows, and is left out.", stacklevel=2)
            table = table.drop(columns=name)
    return table


def _are_row_numbers(values: NDArray[np.integer]) -> bool:
    if len(values) < 10 or values.min() < 0:
        return False
    steps = np.diff(np.sort(values))
    return bool((steps > 0).all())
