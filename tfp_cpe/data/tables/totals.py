"""The row of totals that ends many a spreadsheet."""

import warnings

import numpy as np
import pyarrow.compute as pc

from tfp_cpe.data.tables.cells import Cells, is_text
from tfp_cpe.names import folded

_LABELS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal", "итого"}


def without_totals(cells: Cells) -> Cells:
    """Leave out a last row whose only word is such as "Total", and stands nowhere else in its column."""
    last_row = {name: column[-1].as_py() for name, column in cells.columns.items() if is_text(column)}
    words = {name: text for name, text in last_row.items() if _has_letters(text)}
    # A merged cell repeats its word in several columns.
    if len(cells.rows) < 3 or len(set(words.values())) != 1:
        return cells
    name = next(iter(words))
    label = words[name]
    if folded(label).rstrip(":") not in _LABELS:
        return cells
    num_uses = pc.sum(pc.equal(cells.columns[name], label)).as_py()
    if num_uses > 1:
        return cells
    warnings.warn(f"Row {cells.rows[-1]} of {cells.source} says {label!r}, and is left out.", stacklevel=2)
    return cells.where(np.arange(len(cells.rows)) < len(cells.rows) - 1)


def _has_letters(text: str) -> bool:
    without_exponent = text.replace("e+", "")
    return any(character.isalpha() for character in without_exponent)
