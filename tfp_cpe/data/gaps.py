"""A table's missing values: finding them, and refusing, dropping or keeping them."""

import warnings
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from tfp_cpe.checks import InputError
from tfp_cpe.names import MISSING

CHOICES = ("refuse", "drop", "impute")
ADVICE = (
    "Pass `missing='drop'` to leave those rows out, or `missing='impute'` to fill them in. Or leave a column out with "
    "`ignore`. If such a word is a category, name its column in `categorical`."
)


def with_gaps_marked(path: Path, cells: pd.DataFrame, literal: Collection[str], refusal: str | None) -> pd.DataFrame:
    """The text of the cells, with NaN for each that has no value.

    Args:
        literal: The columns in which a word such as NA is a category, so that only an empty cell is missing.
        refusal: If gaps are not allowed, what the message advises.
    """

    def gaps_in(values: pd.Series) -> pd.Series:
        words = {""} if values.name in literal else MISSING
        return values.isin([text for text in values.unique() if text.lower() in words])

    gaps = pd.DataFrame({name: gaps_in(values) for name, values in cells.items()})
    if refusal and gaps.any(axis=None):
        row = gaps.any(axis=1).idxmax()
        column, counts = gaps.loc[row].idxmax(), gaps.sum()
        raise InputError(
            f"{str(path)!r}, row {row}, column {column!r}: {cells.at[row, column]!r} is a missing value. In all there "
            f"are gaps in {gaps.any(axis=1).sum():,} of its {len(gaps):,} rows: "
            f"{', '.join(f'{count:,} in {name!r}' for name, count in counts[counts > 0].items())}. {refusal}"
        )
    return cells.mask(gaps)


def usable_rows(path: Path, cells: pd.DataFrame, target: str, missing: str) -> pd.DataFrame:
    """Those that have a target, which is never imputed, and for `drop` only the complete ones."""
    kept = cells.dropna(subset=None if missing == "drop" else [target])
    lacking = "have a gap" if missing == "drop" else f"have no {target!r}"
    if kept.empty:
        raise InputError(
            f"All the rows of {str(path)!r} {lacking}. Fill them in, or leave such columns out with `ignore`."
        )
    if count := len(cells) - len(kept):
        warnings.warn(
            f"{count:,} of the {len(cells):,} rows of {str(path)!r} {lacking}, and are left out.", stacklevel=2
        )
    return kept
