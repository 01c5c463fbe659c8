"""Every later release must open these files too. Never change them."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import tfp_cpe as cpe
from tests.formats.stored import X, predict, train_on
from tests.formats.stored_0_2 import UNTIDY
from tfp_cpe.cli.main import main

FOLDER = Path(__file__).with_name("release0.3")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.endswith(".posterior")])
def test_a_posterior_predicts_what_it_did(name):
    np.testing.assert_allclose(predict(cpe.load_posterior(FOLDER / name), X[:3]), EXPECTED[name], rtol=1e-4)


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.endswith(".keras")])
def test_a_tied_model_around_trained_weights_trains_on_as_it_did(name):
    assert train_on(keras.saving.load_model(FOLDER / name)) == pytest.approx(EXPECTED[name], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind", "x"), [("selection", cpe.Selection, UNTIDY[:3]), ("explanation", cpe.Explanation, X[:3])]
)
def test_a_run_folder_predicts_and_is_reported(name, kind, x, tmp_path):
    folder = shutil.copytree(FOLDER / name, tmp_path / name)
    np.testing.assert_allclose(predict(kind(folder).posterior(), x), EXPECTED[name], rtol=1e-4)
    assert main(["report", str(folder)]) == 0
