"""Telling the user what was done to keep a split from leaking."""

from collections.abc import Sequence

import keras

from tfp_cpe.checks import InputError
from tfp_cpe.data.row_keys import RowKeys
from tfp_cpe.data.tables.identifiers import Identifiers
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.notices import Notice, notice


def leak_notices(identifiers: Identifiers, train: RowKeys, *, has_named_groups: bool) -> list[Notice]:
    """Return notices of the columns that are no inputs, and of the groups that were found."""
    notices = []
    left_out = identifiers.columns if has_named_groups else list(identifiers.of_rows)
    if left_out:
        notices.append(notice("identifiers", columns=left_out))
    if identifiers.of_subjects is not None and not has_named_groups:
        notices.append(notice("subjects", column=identifiers.of_subjects))
    if train.has_copies:
        notices.append(notice("copies"))
    return notices


def check_width_without(identifiers: Identifiers, models: Sequence[keras.Model], train: Examples) -> None:
    """Refuse a model that was built to take the columns that are left out."""
    if not identifiers.columns:
        return
    for model in models:
        shape = getattr(model, "input_shape", None)
        if isinstance(shape, tuple) and len(shape) == 2 and (shape[1] or 0) > train.x.shape[1]:
            raise InputError(
                f"The columns {identifiers.columns} number or name the rows, and can give the targets away, so they "
                f"are left out. The model takes {shape[1]} inputs. Build it for the other {train.x.shape[1]}, or pass "
                "arrays, whose columns are all used."
            )
