import numpy as np
import pandas as pd

from tfp_cpe.inputs.table_attrs import TableAttrs


def test_only_what_is_set_is_written_and_a_users_entries_stay():
    table = pd.DataFrame({"a": [1, 2]})
    table.attrs = {"author": "me", "group": "a"}
    TableAttrs(units={"a": "%"}, day_first=False).add_to(table)
    assert table.attrs == {"author": "me", "group": "a", "units": {"a": "%"}, "day_first": False}
    assert TableAttrs.of(table[:1]) == TableAttrs(units={"a": "%"}, group="a", day_first=False)


def test_an_array_has_none():
    assert TableAttrs.of(np.zeros(2)) == TableAttrs()


def test_taking_a_column_copies_no_list_of_all_the_columns():
    table = pd.DataFrame({"a": [1]})
    TableAttrs(categorical=["a"], units={"a": "%"}).add_to(table)
    assert all(table["a"].attrs[name] is table.attrs[name] for name in ("categorical", "units"))
