"""Every release must open these files. Never change them: add a folder for a new version."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

import tfp_cpe as cpe
from tests.formats import stored
from tests.problems import assert_same_results
from tfp_cpe.cli.main import main
from tfp_cpe.networks.model_files import model_to_bytes

FOLDER = Path(__file__).with_name("version1")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def assert_predicts(posterior, x, name):
    for part, expected in zip(stored.predict(posterior, x), EXPECTED[name], strict=True):
        np.testing.assert_allclose(part, expected, atol=1e-4)


def test_each_kind_of_posterior_predicts_what_it_did():
    comparison, exact = cpe.Comparison(FOLDER / "comparison"), cpe.Study(FOLDER / "sweep").posterior(2)
    posteriors = {method: comparison.posterior(method) for method in stored.METHODS}
    for method, posterior in posteriors.items():
        assert posterior.classes == ["cheap", "dear"]
        assert_predicts(posterior, stored.TABLE[:3], method)
    assert_predicts(exact, stored.X[:3], "exact")
    kinds = {"mean-field", "linear-gaussian", "samples", "point", "low-rank-gaussian", "laplace"}
    assert {posterior.kind for posterior in (exact, *posteriors.values())} == kinds


@pytest.mark.slow
@pytest.mark.parametrize("name", ["scaled-adam.keras", "natural-gradient.keras", "sgld.keras"])
def test_a_model_trains_on_as_it_did(name):
    assert stored.train_on(keras.saving.load_model(FOLDER / name)) == pytest.approx(EXPECTED[name], rel=1e-4)


def test_a_swag_directory_gives_its_posterior():
    swag = cpe.SWAG(start=0, rank=2, directory=FOLDER / "swag")
    swag.set_model(cpe.models.linear((2,), 1))
    assert_predicts(swag.posterior(likelihood=stored.LIKELIHOOD), stored.X[:3], "swag directory")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "run", "kind"),
    [
        ("sweep", stored.sweep, cpe.Study),
        ("tuning", stored.tune, cpe.Tuning),
        pytest.param("comparison", stored.compare, cpe.Comparison, marks=pytest.mark.slow),
    ],
)
def test_a_resumed_folder_gets_the_fits_of_a_new_one_and_keeps_its_old_files(name, run, kind, tmp_path):
    folder = shutil.copytree(FOLDER / name, tmp_path / name)
    resumed = run(folder)
    assert (resumed.table["version"] == cpe.__version__).all()
    assert_same_results(resumed, run(None))

    kept = folder / "outdated" / "1"
    assert kind(kept).table.equals(kind(FOLDER / name).table)
    for old in [*(FOLDER / name).glob("posteriors/*"), *(FOLDER / name).glob("state/fits/*")]:
        assert (kept / old.relative_to(FOLDER / name)).read_bytes() == old.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sweep", "tuning", "comparison"])
def test_a_run_folder_is_reported(name, tmp_path):
    folder = shutil.copytree(FOLDER / name, tmp_path / name)
    assert main(["report", str(folder)]) == 0
    assert (folder / "report.html").exists()


def test_a_diagnosis_is_reported(tmp_path):
    folder = shutil.copytree(FOLDER / "diagnosis", tmp_path / "diagnosis")
    assert main(["report", str(folder)]) == 0
    assert cpe.Study(folder).table["lam"].tolist() == [0.5, 1, 2]


def test_a_recipes_folder_takes_the_same_run_and_no_other(tmp_path):
    folder = shutil.copytree(FOLDER / "recipe", tmp_path / "recipe")
    with pytest.raises(ValueError, match="whose seed is 0"):
        cpe.reproduce("swag-fig1", out=folder, seed=1)
    assert (cpe.reproduce("swag-fig1", out=folder) / "mixture.png").exists()


def changed_copy(path, members):
    with zipfile.ZipFile(next(FOLDER.glob("sweep/posteriors/*"))) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, members.get(name) or old.read(name))
    return path


def test_a_newer_posterior_and_one_with_code_or_a_pickle_are_refused(tmp_path):
    np.save(pickled := io.BytesIO(), np.array([{}]), allow_pickle=True)
    with_code = model_to_bytes(keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x)]))
    for members, message in [
        ({"posterior.json": '{"format_version": 2}'}, "Upgrade tfp_cpe"),
        ({"model.keras": with_code}, "code from a file is never run"),
        ({"model.keras": with_code[:-200]}, "damaged"),
        ({"arrays/mean.npy": pickled.getvalue()}, "damaged"),
    ]:
        with pytest.raises(ValueError, match=message):
            cpe.load_posterior(changed_copy(tmp_path / "changed", members))
