import random

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_cpe as cpe
from tests.problems import assert_mean, linear_model, run_python, sweep_reference
from tfp_cpe.likelihoods import Bernoulli, Categorical, Gaussian
from tfp_cpe.likelihoods.inference import Task
from tfp_cpe.priors import Normal
from tfp_cpe.study.fitting.job import Job


def regression(size, seed, noise=0.3):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(size, 4))
    return x, x @ [1, -1, 2, 0.5] + noise * rng.normal(size=size)


def blobs(size, seed):
    y = np.arange(size) % 3
    return np.random.default_rng(seed).normal(size=(size, 3)) + 2 * np.eye(3)[y], y


def exact(train, test, **options):
    return cpe.sweep(linear_model(4), train, test, **{"method": "exact", "lams": [0.5, 1, 2], **options})


@pytest.fixture(scope="module")
def panels(tmp_path_factory):
    return cpe.sweep(
        cpe.models.linear((3,), 3),
        train=tf.data.Dataset.from_tensor_slices(blobs(30, 0)).batch(8),
        test=blobs(600, 1),
        validation=blobs(300, 2),
        lams=[2, 0.5, 1],
        num_draws=32,
        prior=Normal(0.2),
        likelihood=[Categorical(), Categorical(gamma=2)],
        seeds=[3, 7],
        workers=2,
        out=tmp_path_factory.mktemp("run"),
    )


@pytest.fixture(scope="module")
def exact_panels():
    options = {"prior": Normal(0.2), "likelihood": [Gaussian(1.0), Gaussian(0.5)], "seeds": [3, 7]}
    return exact(regression(30, 0), regression(200, 1), validation=regression(100, 2), **options)


def test_each_setting_lambda_and_seed_has_its_row_and_its_posterior(exact_panels):
    expected = [[scale, lam, seed] for scale in (1, 0.5) for lam in (0.5, 1, 2) for seed in (3, 7)]
    assert exact_panels.table[["noise_scale", "lam", "seed"]].to_numpy().tolist() == expected
    assert exact_panels.verdict == ["cold", "cold"]
    assert exact_panels.posterior(1, noise_scale=0.5, seed=7).likelihood.noise_scale == 0.5
    assert exact_panels.posterior(panel=0).likelihood.noise_scale == 1


@pytest.mark.slow
def test_the_table_has_a_row_for_each_setting_lambda_and_seed(panels):
    table = panels.table
    expected = [[gamma, lam, seed] for gamma in (1, 2) for lam in (0.5, 1, 2) for seed in (3, 7)]
    assert table[["gamma", "lam", "seed"]].to_numpy().tolist() == expected
    assert table["d_bayes_test"].isna().tolist() == (table["lam"] != 1).tolist()
    assert table["free_energy"].to_numpy() == pytest.approx(table["gibbs_train"] + table["kl"] / (30 * table["lam"]))
    assert (table["bayes_test"] < table["gibbs_test"]).all()
    assert (table.filter(regex="^(cov_d|gibbs|bayes|accuracy|ece).*_se$") > 0).all(axis=None)


@pytest.mark.slow
def test_a_narrow_prior_is_cold_and_a_sharper_likelihood_less_so(panels):
    plain, sharp = (panel["slope_at_one"]["value"] for panel in panels.summary["panels"])
    assert panels.verdict == ["cold", "cold"]
    assert panels.best_lam == [2, 2]
    assert plain < sharp < 0
    assert "one seed" not in repr(panels)


@pytest.mark.slow
def test_saved_posteriors_give_the_tables_numbers(panels):
    arrays = [
        [
            panels.posterior(lam, gamma=2, seed=seed).log_likelihoods(blobs(30, 0), blobs(600, 1), seed=seed)
            for seed in (3, 7)
        ]
        for lam in (0.5, 1, 2)
    ]
    trains, tests = ([np.stack([pair[part] for pair in seeds]) for seeds in arrays] for part in (0, 1))
    slope = cpe.metrics.refit_slopes([0.5, 1, 2], trains, tests)[1].bayes_test
    stored = panels.summary["panels"][1]["slope_at_one"]
    assert (slope.value, slope.stderr) == pytest.approx((stored["value"], stored["stderr"]), rel=1e-4)

    accuracy = cpe.metrics.accuracy(panels.posterior(panel=1).predict(blobs(600, 1)[0], seed=3).mean, blobs(600, 1)[1])
    assert accuracy.value == panels.table.query("panel == 1 and lam == 2 and seed == 3")["accuracy"].item()


@pytest.mark.parametrize(
    ("where", "message"),
    [({}, "several panels"), ({"lam": 3, "panel": 0}, r"\[0.5, 1.0, 2.0\]"), ({"gama": 2}, "Did you mean 'gamma'")],
)
def test_an_unclear_choice_of_posterior_is_refused(exact_panels, where, message):
    with pytest.raises(ValueError, match=message):
        exact_panels.posterior(**where)


@pytest.mark.slow
def test_a_fit_is_the_same_here_as_in_a_worker_and_leaves_the_user_alone(panels):
    model = cpe.models.linear((3,), 3)
    weights, state = model.get_weights(), random.getstate()
    study = cpe.sweep(model, blobs(30, 0), blobs(600, 1), lams=[1], prior=Normal(0.2), seeds=[7], workers=1)
    columns = ["gibbs_train", "bayes_test", "kl"]
    expected = panels.table.query("panel == 0 and lam == 1 and seed == 7")[columns].reset_index(drop=True)
    pd.testing.assert_frame_equal(study.table[columns], expected, rtol=1e-4)
    assert random.getstate() == state
    assert all(map(np.array_equal, model.get_weights(), weights))
    assert study.best_lam is None


@pytest.mark.slow
def test_workers_take_custom_layers_from_a_script_without_a_main_guard():
    code = """
        import keras, numpy as np, tfp_cpe as cpe
        class Double(keras.layers.Layer):
            def call(self, x):
                return 2 * x
        bend = keras.layers.Lambda(lambda x: keras.ops.tanh(x))
        model = keras.Sequential([Double(), bend, keras.layers.Dense(1, "sigmoid")])
        data = np.linspace(-1, 1, 20)[:, None], np.arange(20) >= 10
        study = cpe.sweep(model, data, data, lams=[1, 2], workers=2, verbose=False)
        print(study.table["likelihood"][0], study.posterior(2).predict([[-1], [1]]).mean.round().tolist())
    """
    assert run_python(code) == "Bernoulli [[0.0], [1.0]]"


def test_lambda_is_chosen_on_validation_data_and_never_on_test_data():
    train, (x, y) = regression(20, 0), regression(200, 1)
    study = exact(train, (x, y), validation=(x, 0 * y), prior=Normal(0.1), likelihood=Gaussian(1.0))
    assert (study.verdict, study.best_lam) == ("cold", 0.5)


@pytest.mark.slow
@pytest.mark.parametrize(("given", "verdict", "size"), [(3.0, "cold", "too large"), (0.03, "warm", "too small")])
def test_a_wrong_noise_scale_decides_the_verdict_and_is_pointed_out(given, verdict, size):
    with pytest.warns(UserWarning, match=f"contradict the noise scale.*{size}"):
        study = exact(
            regression(60, 0), regression(2000, 1), prior=Normal(2), likelihood=Gaussian(given), verbose=False
        )
    assert study.verdict == verdict


@pytest.mark.slow
def test_a_missing_noise_scale_is_estimated_once_from_the_training_data():
    train, priors = regression(400, 0), [Normal(0.01), Normal(2)]
    first, second = (exact(train, regression(50, 1, noise), prior=priors) for noise in (0.3, 9))
    (scale,) = {*first.table["noise_scale"], *second.table["noise_scale"]}
    assert scale == pytest.approx(0.3, rel=4 / np.sqrt(2 * 400))
    assert "estimated as" in first.summary["notices"][-1]
    assert "takes the estimated noise scale as known" in repr(first)
    assert first.warnings[1] == []


@pytest.mark.slow
def test_a_noise_scale_that_the_data_cannot_tell_is_called_unreliable():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 70))
    y = x @ rng.normal(size=70) + rng.normal(size=200)
    study = cpe.sweep(
        linear_model(70), (x[:100], y[:100]), (x[100:], y[100:]), lams=[1], method="exact", prior=Normal()
    )
    assert "is unreliable" in study.warnings[0]


@pytest.mark.slow
def test_a_network_with_batchnorm_and_two_inputs_is_scored_as_it_was_trained():
    inputs = [keras.Input((1,)), keras.Input((2,))]
    hidden = keras.layers.BatchNormalization()(keras.layers.Dense(8)(keras.layers.Concatenate()(inputs)))
    model = keras.Model(inputs, keras.layers.Dense(3, dtype="float64")(keras.layers.ReLU()(hidden)))
    x, y = blobs(300, 0)
    data = [x[:, :1], x[:, 1:]], y
    study = cpe.sweep(model, data, data, lams=[1], num_draws=100, workers=1)
    network = study.posterior(1)._model
    in_training = [-Categorical().log_prob(y, network(data[0], training=True)).numpy() for _ in range(200)]
    measured = -study.posterior(1).log_likelihoods(data, num_draws=100).mean(axis=1)
    assert measured.mean() == pytest.approx(study.table["gibbs_train"][0])
    assert_mean(measured - np.mean(in_training, axis=1).reshape(100, 2).mean(axis=1), 0)


@pytest.mark.slow
def test_a_collapsed_posterior_gives_no_verdict():
    study = cpe.sweep(
        cpe.models.mlp((3,), 3, hidden=[4]), blobs(30, 0), blobs(99, 1), lams=[0.5, 1, 2], prior=Normal(0.01), workers=1
    )
    assert study.summary["panels"][0]["reason"] == "collapsed to the prior"
    assert study.table["collapsed"].all()
    assert study.warnings[0].startswith("Collapsed to the prior at λ = 0.5, 1, 2")


@pytest.mark.parametrize(
    ("targets", "outputs", "expected"),
    [
        ([0, 2], 3, Categorical),
        ([[0, 1], [1, 0]], 2, Categorical),
        ([0, 1], 1, Bernoulli),
        ([[0, 1], [1, 1]], 2, Bernoulli),
        ([0.5, 1], 1, Gaussian),
    ],
)
def test_the_likelihood_follows_from_the_targets(targets, outputs, expected):
    assert type(Task().likelihood_for(np.array(targets), (outputs,))) is expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lams": [1, 0]}, "`λ` must be a finite number above 0. Received: 0"),
        ({"lams": [float("nan")]}, "Received: nan"),
        ({"lams": 2}, "must list at least one λ"),
        ({"method": "mvfi"}, "Did you mean 'mfvi'"),
        ({"test": (blobs(9, 0)[0], np.arange(9))}, "Example 3 of `test` has the label 3"),
        ({"validation": (np.zeros((9, 4)), np.zeros(9))}, "can't take the inputs of `validation`"),
        ({"train": (np.full((9, 3), np.inf), np.zeros(9))}, "inputs of `train` have inf"),
        ({"likelihood": Gaussian(1.0)}, "one output for each target"),
        ({"model": keras.Sequential([keras.layers.Dense(1, "sigmoid")])}, "Recode the labels"),
        ({"likelihood": "categorical"}, "tfp_cpe.likelihoods"),
        ({"prior": []}, "empty list"),
        ({"model": "small-cnn"}, "a function that makes one"),
        ({"seeds": [1, 1]}, "different seeds"),
        ({"num_draws": 2}, "at least 3"),
        ({"epochs": 0}, "`epochs`"),
        ({"workers": 0}, "`workers`"),
        ({"optimizer": "adamm"}, "Unknown optimizer"),
        ({"optimizer": "adamw"}, "second prior"),
        ({"learning_rate": -1}, "`learning_rate`"),
    ],
)
def test_bad_input_is_refused_before_anything_is_trained_or_written(options, message, tmp_path, monkeypatch):
    monkeypatch.setattr(Job, "run", None)
    arguments = {"model": keras.Sequential([keras.layers.Dense(3)]), "train": blobs(9, 0), "test": blobs(9, 1)}
    with pytest.raises(ValueError, match=message):
        cpe.sweep(**arguments | options, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_index_that_an_embedding_lacks_is_found_before_training(monkeypatch):
    monkeypatch.setattr(Job, "run", None)
    model = keras.Sequential([keras.layers.Embedding(20, 2), keras.layers.Flatten(), keras.layers.Dense(2)])
    x, y = np.arange(21)[:, None], np.arange(21) % 2
    with pytest.raises(ValueError, match="`test` hold an index"):
        cpe.sweep(model, (x[:20], y[:20]), (x, y))


def test_a_folder_in_use_is_never_overwritten(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(ValueError, match="already in use"):
        sweep_reference("orthogonal", "exact", out=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
