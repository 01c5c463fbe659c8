import io
import json
import zipfile

import numpy as np
import pytest

from tfp_cpe.data import load
from tfp_cpe.methods.swag.moments import Moments
from tfp_cpe.metrics.estimate import Estimate
from tfp_cpe.storage import limits
from tfp_cpe.storage.atomic import whole_file, write_array_file
from tfp_cpe.storage.records import DamagedError, read_record, write_record


def test_a_failed_write_leaves_the_older_file_and_nothing_else(tmp_path):
    (path := tmp_path / "file").write_text("old")

    def write():
        with whole_file(path) as stream:
            stream.write(b"new")
            raise OSError("full")

    with pytest.raises(OSError, match="full"):
        write()
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]


def test_a_record_keeps_its_values_and_makes_only_the_listed_classes(tmp_path):
    value = {"array": [np.float32([[1, 2]]), None], "class": Estimate(0.1 + 0.2, np.inf), "items": 2**100}
    write_record(path := tmp_path / "record", value)
    np.testing.assert_equal(read_record(path, {"Estimate": Estimate}), value)
    with pytest.raises(DamagedError, match="Estimate"):
        read_record(path)


def with_header(path, shape, descr="<f4"):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": descr, "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("x.npy", header.getvalue())
    return path


@pytest.mark.parametrize(
    ("shape", "descr", "message"),
    [
        ((2**20, 2**20), "<f4", "the limit is 64 GiB"),
        ((2**30,), "<f4", "shorter than its header"),
        ((1,), "|O", "pickle"),
    ],
)
def test_an_array_is_judged_by_its_header(tmp_path, shape, descr, message):
    with pytest.raises(ValueError, match=message):
        load(with_header(tmp_path / "data.npz", shape, descr))


def test_a_text_past_the_limit_is_not_read(tmp_path, monkeypatch):
    (path := tmp_path / "summary.json").write_text(json.dumps([0] * 100))
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 100)
    with pytest.raises(ValueError, match="the limit is"):
        limits.read_text(path)


def test_a_swag_directory_is_read_within_the_limits(tmp_path, monkeypatch):
    np.savez(tmp_path / "moments.npz", header=[1, 1, 0, 2, 0], mean=[0.0], squares=[0.0], positions=[0])
    write_array_file(tmp_path / "deviation-000001.npy", np.zeros(100))
    assert len(Moments(2, False, tmp_path).deviations) == 1
    monkeypatch.setattr(limits, "MAX_ARRAY_BYTES", 100)
    with pytest.raises(ValueError, match=r"deviation-000001.*the limit is"):
        Moments(2, False, tmp_path)
