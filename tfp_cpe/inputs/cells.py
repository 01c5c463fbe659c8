"""The cells of a table's column as numbers, texts or gaps, and refusing one by its row."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tfp_cpe.checks import InputError
from tfp_cpe.inputs.spellings import plain_spelling


def refuse_cells(
    part: str, values: pd.Series, is_bad: Any, fault: str, fix: str = "Correct it, or remove that row."
) -> None:
    """Refuse the first of the `values` that `is_bad`, by its `part` of the data, its row, its `fault` and the `fix`."""
    rows = np.flatnonzero(is_bad)
    if not rows.size:
        return
    row = values.index[rows[0]]
    value = values.tolist()[rows[0]]
    raise InputError(f"In `{part}`, row {row}, column {values.name!r} {fault}: {value!r}. {fix}")


def as_texts(part: str, values: pd.Series) -> NDArray[Any]:
    """Return the `values` as texts without outer spaces, and refuse a gap in that `part` of the data."""
    texts = np.array([_text(value) for value in values.tolist()], object)
    refuse_cells(part, values, values.isna() | (texts == ""), "is missing")
    return texts


def as_numbers(part: str, values: pd.Series) -> NDArray[np.float64]:
    """Return the `values` as finite numbers, and refuse any other cell in that `part` of the data."""
    refuse_cells(part, values, values.isna(), "is missing")
    numbers = as_floats(values)
    refuse_cells(part, values, ~np.isfinite(numbers), "is no finite number")
    return numbers


def as_floats(values: pd.Series) -> NDArray[np.float64]:
    """Return the `values` as numbers, with durations in seconds, and NaN for anything else."""
    if values.dtype.kind == "m":
        values = values.dt.total_seconds()
    return pd.to_numeric(values, errors="coerce").to_numpy(np.float64, na_value=np.nan)


def gaps_in(values: pd.Series, words: Collection[str] = ("",)) -> NDArray[np.bool_]:
    """Return which `values` are missing, or are one of the `words` in their plain spelling."""
    is_gap = values.isna()
    if values.dtype.kind not in "biufmM":
        written_gaps = [value for value in values.unique() if plain_spelling(_text(value)) in words]
        is_gap |= values.isin(written_gaps)
    return is_gap.to_numpy(bool)


def _text(value: object) -> str:
    text = value.decode() if isinstance(value, bytes) else str(value)
    return text.strip()
