"""The estimators take what `fit` takes, keep the user's labels, and pickle and clone with any model."""

import pickle

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.base import clone

import tfp_cpe as cpe
from tfp_cpe.estimators import BayesianClassifier, BayesianRegressor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(0)
EXACT = {"method": "exact", "likelihood": cpe.likelihoods.Gaussian(0.1), "minutes": 1e-6, "workers": 1}
SIZE = RNG.normal(size=400)
Y = 2 * SIZE + 0.1 * RNG.normal(size=400)
DAYS = pd.Timestamp("2022-01-01") + pd.to_timedelta(RNG.integers(300, size=400), "D")
INPUTS = {
    "a datetime beside a float": pd.DataFrame({"day": DAYS, "size": SIZE}),
    "a category beside a bool": pd.DataFrame(
        {"kind": pd.Categorical(RNG.choice(["a", "b"], 400)), "is_new": RNG.random(400) < 0.5, "size": SIZE}
    ),
    "nullable numbers": pd.DataFrame({"rooms": pd.array([None, 1, 2, 3] * 100, "Int64"), "size": SIZE}),
    "sequences": np.stack([SIZE, RNG.normal(size=400)], axis=1)[:, :, None],
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", INPUTS)
def test_an_estimator_predicts_what_fit_does(kind):
    x = INPUTS[kind]
    expected = cpe.fit(cpe.models.linear, (x, Y), verbose=False, **EXACT).posterior().predict(x).mean.ravel()
    np.testing.assert_allclose(BayesianRegressor(cpe.models.linear, **EXACT).fit(x, Y).predict(x), expected)
    assert np.std(expected - Y) == pytest.approx(0.1, rel=4.5 / np.sqrt(800))


@pytest.mark.slow
@pytest.mark.parametrize("random_state", [None, np.random.RandomState(0)])
def test_a_random_state_need_not_be_a_number(random_state):
    estimator = BayesianRegressor(cpe.models.linear, random_state=random_state, **EXACT).fit(SIZE[:, None], Y)
    assert estimator.predict([[1.0]]).item() == pytest.approx(2, abs=4.5 * 0.1 * np.sqrt(2 / 400))


def with_unregistered_layers():
    class Doubled(keras.Layer):
        def call(self, x):
            return 2 * x

    return keras.Sequential([keras.Input((1,)), Doubled(), keras.layers.Lambda(lambda x: x + 1), keras.layers.Dense(1)])


@pytest.mark.parametrize(
    "model",
    [
        with_unregistered_layers,
        pytest.param(lambda: lambda shape, outputs: with_unregistered_layers(), marks=pytest.mark.slow),
    ],
)
def test_an_estimator_clones_and_pickles_with_any_model(model):
    estimator = clone(BayesianRegressor(model(), **EXACT)).fit(SIZE[:, None], Y)
    restored = pickle.loads(pickle.dumps(estimator))
    expected = estimator.predict(SIZE[:, None])
    np.testing.assert_allclose(restored.predict(SIZE[:, None]), expected)
    np.testing.assert_allclose(clone(restored).fit(SIZE[:, None], Y).predict(SIZE[:, None]), expected)


@pytest.mark.slow
@pytest.mark.parametrize("labels", [[1, 2, 3], ["10", "9", "b"]])
def test_a_classifiers_posterior_has_the_users_labels(labels, tmp_path):
    y = np.array(labels)[np.digitize(SIZE, [-0.5, 0.5])]
    estimator = BayesianClassifier(cpe.models.linear, method="sgd", minutes=1e-6, workers=1).fit(SIZE[:, None], y)
    assert sorted(estimator.posterior_.classes) == estimator.classes_.tolist() == sorted(labels)
    assert estimator.predict([[-2], [0], [2]]).tolist() == labels
    estimator.posterior_.export(tmp_path / "served")
    loaded = tf.saved_model.load(str(tmp_path / "served"))
    served = loaded.serve({"x0": tf.constant([-2.0, 0.0, 2.0], tf.float64)})
    assert served["label"].numpy().astype(str).tolist() == list(map(str, labels))
