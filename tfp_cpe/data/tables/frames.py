"""Tables whose columns have types: DataFrames, and Parquet files."""

import base64
import datetime
import decimal
import io
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tfp_cpe.checks import InputError
from tfp_cpe.data.tables.cells import Cells, Declaration
from tfp_cpe.data.tables.decoding import tidied
from tfp_cpe.names import folded
from tfp_cpe.storage.limits import MAX_TABLE_BYTES, check_cells, check_size


def read_parquet(source: str, content: bytes, wanted: Sequence[str]) -> Cells:
    """Return the cells of a Parquet file, whose rows are numbered from 1."""
    try:
        file = pq.ParquetFile(io.BytesIO(content))
        _check_parquet_size(source, file.metadata)
        table = file.read().to_pandas(date_as_object=False)
        categories = [name for name in _declared_categories(file) if name in table]
        table = table.astype(dict.fromkeys(categories, "category"))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{source} is a damaged Parquet file ({error}). Check that it was saved whole.") from None
    numbered = _with_index_columns(table, wanted).set_axis(range(1, len(table) + 1))
    return read_frame(source, numbered, wanted)


def read_frame(source: str, table: pd.DataFrame, wanted: Sequence[str]) -> Cells:
    """Return the cells of a DataFrame, whose rows keep their labels."""
    table = _with_index_columns(table, wanted)
    names = []
    columns = []
    nominal = set()
    declarations = {}
    for number, (label, values) in enumerate(table.items(), 1):
        name = as_text(label) or f"unnamed {number}"
        names.append(name)
        columns.append(_column(values))
        if isinstance(values.dtype, pd.CategoricalDtype):
            nominal.add(name)
        if _holds_fractions_as_objects(values):
            declarations[name] = Declaration(decimal_mark=".")
    cells = Cells.of(source, names, columns, table.index)
    return replace(cells, nominal=frozenset(nominal), declarations=declarations)


def as_texts(column: pa.Array) -> pa.Array:
    """Return a column of any type as a CSV file would hold it."""
    if pa.types.is_string(column.type):
        return column
    if pa.types.is_integer(column.type):
        return column.cast(pa.string())
    if pa.types.is_floating(column.type):  # As Python's floats, those of 32 bits would gain digits.
        numbers = column.to_numpy(zero_copy_only=False)
        return pa.array(["" if np.isnan(number) else as_text(number) for number in numbers], pa.string())
    return pa.array([as_text(value) for value in column.to_pylist()], pa.string())


def as_text(value: object) -> str:
    """Return a typed value as a CSV file would hold it."""
    if value is None:
        return ""
    if isinstance(value, float | np.floating | decimal.Decimal):
        return str(value).removesuffix(".0")
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return tidied(text).strip()


def _check_parquet_size(source: str, metadata: pq.FileMetaData) -> None:
    check_cells(source, metadata.num_rows * metadata.num_columns)
    size = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
    check_size(f"{source}, unpacked,", size, MAX_TABLE_BYTES)


def _declared_categories(file: pq.ParquetFile) -> set[str]:
    """The columns that the file's metadata calls categorical. Arrow restores only those of text as such."""
    described = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
    names = {column["name"] for column in described if column["pandas_type"] == "categorical"}
    stored_schema = (file.metadata.metadata or {}).get(b"ARROW:schema")
    if stored_schema:
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored_schema)))
        names |= {column.name for column in schema if pa.types.is_dictionary(column.type)}
    return names


def _holds_fractions_as_objects(values: pd.Series) -> bool:
    if values.dtype.kind in "biufmM" or isinstance(values.dtype, pd.StringDtype):
        return False
    kinds = set(map(type, values.dropna()))
    return any(issubclass(kind, float | np.floating | decimal.Decimal) for kind in kinds)


def _with_index_columns(table: pd.DataFrame, wanted: Sequence[str]) -> pd.DataFrame:
    """The table with a column for each level of its index that is `wanted` by name, such as a time."""
    lacking = set(map(folded, wanted)) - set(map(folded, table.columns))
    levels = [name for name in table.index.names if name is not None and folded(name) in lacking]
    if not levels:
        return table
    return table.reset_index(levels).set_axis(table.index)


def _column(values: pd.Series) -> pa.Array:
    if isinstance(values.dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    if values.dtype.kind == "m":
        values = values.dt.total_seconds()
    if values.dtype.kind in "biufM":
        column = pa.chunked_array(pa.array(values, from_pandas=True)).combine_chunks()
        return column.cast(pa.timestamp("ms")) if pa.types.is_date(column.type) else column
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, pa.ArrowException):  # Lists and the like, which have no hash.
        codes, distinct = pd.factorize(values.map(str))
    texts_and_gap = pa.array([*map(as_text, distinct), ""], pa.string())
    return texts_and_gap.take(codes % len(texts_and_gap))  # A gap has the code -1.
