"""Every later release must open these files too. Never change them."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import tfp_cpe as cpe
from tests.formats import stored_0_2
from tests.formats.stored import X, predict, train_on
from tfp_cpe.cli.main import main
from tfp_cpe.methods.catalog import METHODS

FOLDER = Path(__file__).with_name("release0.2")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.endswith(".posterior")])
def test_a_posterior_predicts_what_it_did(name):
    np.testing.assert_allclose(predict(cpe.load_posterior(FOLDER / name), X[:3]), EXPECTED[name], rtol=1e-4)


def test_a_model_with_a_learned_prior_trains_on_as_it_did():
    model = keras.saving.load_model(FOLDER / "learned.keras")
    assert train_on(model) == pytest.approx(EXPECTED["learned.keras"], rel=1e-4)


@pytest.mark.parametrize(
    ("name", "run", "kind", "x"),
    [
        ("selection", stored_0_2.fit, cpe.Selection, stored_0_2.UNTIDY[:3]),
        ("explanation", stored_0_2.explain, cpe.Explanation, X[:3]),
        ("temperature", stored_0_2.in_temperature, cpe.Study, X[:3]),
    ],
)
def test_a_run_folder_predicts_is_reported_and_resumes_with_no_old_revision_and_no_file_lost(
    name, run, kind, x, tmp_path
):
    folder = shutil.copytree(FOLDER / name, tmp_path / name)
    np.testing.assert_allclose(predict(kind(folder).posterior(), x), EXPECTED[name], rtol=1e-4)
    assert main(["report", str(folder)]) == 0

    fits = run(folder).table
    fits = fits[fits["method"].isin(METHODS)]
    assert len(fits) > 0
    assert fits["revision"].tolist() == [METHODS[method].revision for method in fits["method"]]
    contents = [path.read_bytes() for path in folder.rglob("*.posterior")]
    for old in (FOLDER / name).glob("posteriors/*"):
        assert old.read_bytes() in contents


def test_fits_of_the_present_revision_are_not_done_again(tmp_path, monkeypatch):
    folder = shutil.copytree(FOLDER / "temperature", tmp_path / "temperature")
    before = cpe.Study(folder).table
    monkeypatch.setattr(type(METHODS["exact"]), "revision", int(before["revision"][0]))
    assert stored_0_2.in_temperature(folder).table["seconds"].equals(before["seconds"])
    assert not (folder / "outdated").exists()
