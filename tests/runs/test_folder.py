import csv
import json
import math

import numpy as np
import pandas as pd
import pytest

from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.summaries.panels import JudgedCurves, Point
from tfp_cpe.summaries.runs import SweepSummary


@pytest.mark.parametrize("name", ["=cmd()", "-x", "@x", "'quoted", "NA", "007", 'naïve, "net"'])
def test_users_text_stays_text(tmp_path, name):
    run = RunFolder(tmp_path)
    run.write(pd.DataFrame({"model": [name], "method": [name], "lam": [0.1 + 0.2]}), SweepSummary(panels=[]))
    assert run.read_table().iloc[0].tolist() == [name, name, 0.1 + 0.2]
    with (tmp_path / "results.csv").open(encoding="utf-8") as file:
        assert next(csv.DictReader(file))["model"][0] not in "=+-@"


def test_the_summary_is_strict_json(tmp_path):
    point = Point(lam=1, kl=math.inf, history=[0.5, math.nan])
    summary = SweepSummary(panels=[JudgedCurves(model="m", verdict="cold", curves=[point])])
    RunFolder(tmp_path).write(pd.DataFrame({"model": ["m"], "method": ["m"]}), summary)
    stored = json.loads((tmp_path / "summary.json").read_text(), parse_constant=pytest.fail)
    assert (stored["format_version"], stored["kind"]) == (1, "sweep")
    assert stored["panels"][0]["curves"][0]["history"] == [0.5, None]
    np.testing.assert_equal(RunFolder(tmp_path).read_summary().panels[0].curves[0].history, [0.5, math.nan])


@pytest.mark.parametrize(("content", "message"), [('{"format_version": 2}', "Upgrade"), ("{", "not a finished run")])
def test_a_summary_that_cannot_be_read_gets_a_clear_error(tmp_path, content, message):
    (tmp_path / "summary.json").write_text(content)
    with pytest.raises(ValueError, match=message):
        RunFolder(tmp_path).read_summary()
