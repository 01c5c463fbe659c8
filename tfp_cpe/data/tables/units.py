"""Signs of currency and percent, of which a column may have only one: in its file, and in every later file."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tfp_cpe.checks import InputError
from tfp_cpe.data.tables.cells import Cells
from tfp_cpe.data.tables.numerals import Numerals


def unit_of(cells: Cells, name: str, numerals: Numerals) -> str:
    """The sign that a column's numbers carry, or "" for none. A column that mixes units is refused."""
    written = numerals.units
    units = sorted(written | cells.declaration(name).currencies)
    signs = [unit for unit in units if unit]
    if len(signs) < 2 and units != ["", "%"]:
        return signs[0] if signs else ""
    if len(signs) > 1:
        units = signs
    mixed = " and ".join(map(_in_words, units))
    fix = "Write all of the column in one unit."
    if len(written) > 1:
        rows_of_each_unit = [numerals.is_in(unit) for unit in sorted(written, reverse=True)]
        rarest = min(rows_of_each_unit, key=np.sum)
        cells.refuse(name, rarest, f"stands in a column that mixes {mixed}", fix)
    raise InputError(f"The column {name!r} of {cells.source} mixes {mixed}. {fix}")


def refuse_other_units(source: str, table: pd.DataFrame, training_units: Mapping[str, str]) -> None:
    """Refuse a column whose unit is not that of the training data. A currency's sign may be left out."""
    units = table.attrs.get("units", {})
    for name, before in training_units.items():
        now = units.get(name, "")
        are_in_conflict = now != before and (bool(before and now) or "%" in (before, now))
        # Zeros and gaps are the same in any unit.
        if are_in_conflict and table[name].fillna(0).any():
            raise InputError(
                f"The column {name!r} was in {_in_words(before)} for training, but is in {_in_words(now)} in "
                f"{source}. Write it in {_in_words(before)} there too."
            )


def _in_words(unit: str) -> str:
    return unit or "plain numbers"
