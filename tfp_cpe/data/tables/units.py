"""Signs of currency and percent, of which a column may have only one: in its file, and in every later file."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tfp_cpe.checks import InputError
from tfp_cpe.data.tables.cells import Cells
from tfp_cpe.data.tables.numerals import Numerals
from tfp_cpe.inputs.table_attrs import TableAttrs


def units_of(cells: Cells, numeric: Mapping[str, Numerals]) -> dict[str, str]:
    """Return the sign of each of the `numeric` columns that has one. A column that mixes units is refused."""
    units = {name: _unit_of(cells, name, numerals) for name, numerals in numeric.items()}
    return {name: unit for name, unit in units.items() if unit}


def _unit_of(cells: Cells, name: str, numerals: Numerals) -> str:
    written = numerals.units
    units = sorted(written | cells.declaration(name).currencies)
    signs = [unit for unit in units if unit]
    if not signs:
        return ""
    if len(signs) == 1 and units != ["", "%"]:  # A currency's sign may be left out, but not a percent sign.
        return signs[0]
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
    units = TableAttrs.of(table).units
    for name, before in training_units.items():
        now = units.get(name, "")
        have_signs = before != "" and now != ""
        are_in_conflict = now != before and (have_signs or "%" in (before, now))
        # Zeros and gaps are the same in any unit.
        if are_in_conflict and table[name].fillna(0).any():
            raise InputError(
                f"The column {name!r} was in {_in_words(before)} for training, but is in {_in_words(now)} in "
                f"{source}. Write it in {_in_words(before)} there too."
            )


def _in_words(unit: str) -> str:
    return unit or "plain numbers"
