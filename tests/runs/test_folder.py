import csv
import json

import pandas as pd
import pytest

from tfp_cpe.runs.folder import RunFolder


@pytest.mark.parametrize("name", ["=cmd()", "-x", "@x", "'quoted", "NA", "007", 'naïve, "net"'])
def test_users_text_stays_text(tmp_path, name):
    run = RunFolder(tmp_path)
    run.write("sweep", pd.DataFrame({"model": [name], "method": [name], "lam": [0.1 + 0.2]}), {})
    assert run.read_table().iloc[0].tolist() == [name, name, 0.1 + 0.2]
    with (tmp_path / "results.csv").open(encoding="utf-8") as file:
        assert next(csv.DictReader(file))["model"][0] not in "=+-@"


def test_the_summary_is_strict_json(tmp_path):
    RunFolder(tmp_path).write(
        "sweep", pd.DataFrame({"model": ["m"], "method": ["m"]}), {"a": [{"b": float("nan")}, float("inf")]}
    )
    assert json.loads((tmp_path / "summary.json").read_text()) == {
        "format_version": 1,
        "kind": "sweep",
        "a": [{"b": None}, None],
    }


@pytest.mark.parametrize(("content", "message"), [('{"format_version": 2}', "Upgrade"), ("{", "not a finished run")])
def test_a_summary_that_cannot_be_read_gets_a_clear_error(tmp_path, content, message):
    (tmp_path / "summary.json").write_text(content)
    with pytest.raises(ValueError, match=message):
        RunFolder(tmp_path).read_summary("sweep")
