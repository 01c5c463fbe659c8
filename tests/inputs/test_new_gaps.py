"""A gap in a column that had none in training is named, and widens the prediction by what it hides."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_cpe as cpe
from tests.inputs.exported import assert_same, exact_study, exported, served
from tfp_cpe.cli.main import main
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.inputs.stand_ins import NUM_STAND_INS

pytestmark = pytest.mark.filterwarnings("always::UserWarning")

ROWS = 2000
RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.normal(size=ROWS), "b": RNG.normal(size=ROWS), "town": RNG.choice(["Ayr", "Ely"], ROWS)})
Y = 2 * X["a"] - X["b"] + 3 * (X["town"] == "Ely") + 0.1 * RNG.normal(size=ROWS)
NEW = {"a": [1.0, np.nan, 1.0, np.nan], "b": [1.0, 1.0, 1.0, np.nan], "town": ["Ayr", "Ayr", "", "Ayr"]}


@pytest.fixture(scope="module")
def posterior():
    return exact_study(X, Y).posterior(1)


def test_the_gap_is_named_and_its_variance_is_that_of_the_missing_term(posterior):
    with pytest.warns(UserWarning, match="Row 1, column 'a' is missing, as are 1 more"):
        prediction = posterior.predict(pd.DataFrame(NEW))
    assert prediction.mean.ravel() == pytest.approx([1, -1, 2.5, 0], abs=4 * np.sqrt(5 / 1600))
    assert prediction.total.ravel()[:3] == pytest.approx([0.01, 4.01, 2.26], rel=4 * np.sqrt(2 / 1600))
    # The correlation of two columns' stand-ins has an error of 1 / √NUM_STAND_INS.
    assert prediction.total[3, 0] == pytest.approx(5.01, abs=3 * 4 / np.sqrt(NUM_STAND_INS))
    draws = posterior.predict_draws(pd.DataFrame(NEW))
    assert (np.abs(draws.mean(axis=0) - prediction.mean) < 4 * np.sqrt(prediction.epistemic / len(draws))).all()


@pytest.mark.parametrize("column", ["a", "town"])
def test_the_intervals_of_rows_with_a_gap_hold_their_targets(posterior, column):
    low, high = posterior.interval(X[-300:].assign(**{column: None}), 0.9)
    coverage = np.mean((low[:, 0] < Y[-300:]) & (Y[-300:] < high[:, 0]))
    assert coverage == pytest.approx(0.9, abs=3 * np.sqrt(0.09 / 300))


def test_gaps_in_columns_that_vary_together_add_up():
    x = X[["a"]].assign(twin=X["a"] + 0.1 * X["b"])
    prediction = exact_study(x, x.sum(axis=1)).posterior(1).predict(pd.DataFrame({"a": [np.nan], "twin": [np.nan]}))
    assert prediction.total.item() == pytest.approx(4.02, rel=4 * np.sqrt(2 / 1600))


def test_a_saved_posterior_and_a_saved_model_agree(posterior, tmp_path):
    posterior.save(tmp_path / "file")
    prediction = cpe.load_posterior(tmp_path / "file").predict(pd.DataFrame(NEW))
    assert_same(served(exported(posterior, tmp_path), **NEW), prediction)


def test_a_saved_models_quantiles_average_over_the_gap_too(posterior, tmp_path):
    quantiles = posterior.quantile(pd.DataFrame(NEW), 0.9)
    np.testing.assert_allclose(posterior.cdf(pd.DataFrame(NEW), quantiles), 0.9)
    posterior.export(tmp_path / "served", quantiles=[0.9])
    found = served(tf.saved_model.load(str(tmp_path / "served")), **NEW)
    np.testing.assert_allclose(found["quantiles"][..., 0], quantiles, atol=1e-4)


def test_a_classifier_is_unsure_without_the_input_that_decides(tmp_path):
    model = keras.Sequential([keras.Input((1,)), cpe.layers.VariationalDense(2)])
    for weight in model.trainable_weights:
        if weight.shape == (1, 2) and "scale" not in weight.name:
            weight.assign([[-20.0, 20.0]])
    posterior = cpe.MeanField(model, cpe.likelihoods.Categorical())
    posterior.preprocessing = Preprocessing.learn(pd.DataFrame({"a": [-1.0] * 30 + [1.0] * 10}), False, (), True)
    prediction = posterior.predict(pd.DataFrame({"a": [1.0, np.nan]}))
    np.testing.assert_allclose(prediction.mean[:, 1], [1, 0.25], atol=1e-6)
    np.testing.assert_allclose(prediction.total, [0, -0.25 * np.log(0.25) - 0.75 * np.log(0.75)], atol=1e-6)
    assert_same(served(exported(posterior, tmp_path), a=[1.0, np.nan]), prediction)


def test_the_command_line_names_the_row_and_widens_its_interval(posterior, tmp_path, capsys):
    posterior.save(tmp_path / "file")
    (tmp_path / "new.csv").write_text("a,b,town\n1,1,Ayr\n,1,Ayr\n")
    arguments = ["predict", tmp_path / "file", "--data", tmp_path / "new.csv", "--out", tmp_path / "out.csv"]
    assert main(list(map(str, arguments))) == 0
    assert "Row 3, column 'a' is missing" in capsys.readouterr().err
    table = pd.read_csv(tmp_path / "out.csv")
    assert ((table["high"] - table["low"]) / 2).tolist() == pytest.approx([0.196, 3.92], rel=4 / np.sqrt(1600))


def test_a_saved_model_gives_no_number_for_a_gap_that_predict_refuses(tmp_path):
    model = exported(exact_study(X, Y, missing="refuse").posterior(1), tmp_path)
    assert np.isnan(served(model, **NEW)["mean"][:, 0]).tolist() == [False, True, True, True]
