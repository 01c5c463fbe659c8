import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

import tfp_cpe as cpe
from tests.problems import assert_mean, model_a, run_python
from tfp_cpe.layers import VariationalDense
from tfp_cpe.layers.affine import ESTIMATORS
from tfp_cpe.likelihoods import Bernoulli, Categorical, Gaussian

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(20, 2)).astype("float32"), RNG.integers(3, size=20)


def network(**options):
    hidden = VariationalDense(5, "tanh", initial_scale=0.3, **options)
    middle = [
        keras.layers.BatchNormalization(moving_mean_initializer="ones", trainable=False),
        keras.layers.Dropout(0.5),
    ]
    return keras.Sequential([keras.Input((2,)), hidden, *middle, VariationalDense(3, initial_scale=0.3, **options)])


@pytest.fixture
def posterior():
    return cpe.MeanField(network(), Categorical(gamma=2))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_draw_is_the_same_in_every_batch(estimator):
    posterior = cpe.MeanField(network(estimator=estimator), Categorical())
    whole, again = posterior.log_likelihoods((X, Y), (X[::-1], Y[::-1]), num_draws=3, batch_size=1000)
    assert whole.shape == (3, 20)
    assert whole.dtype == np.float64
    assert not np.allclose(whole[0], whole[1])
    np.testing.assert_allclose(again[:, ::-1], whole, atol=1e-5)
    for batch_size in (1, 7):
        np.testing.assert_allclose(
            posterior.log_likelihoods((X, Y), num_draws=3, batch_size=batch_size), whole, atol=1e-5
        )


def test_a_reshuffling_dataset_keeps_one_order_for_all_draws(posterior):
    shuffled = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(20, seed=0).batch(6)
    losses = [cpe.metrics.bayes_loss(posterior.log_likelihoods(data, num_draws=4)).value for data in (shuffled, (X, Y))]
    assert losses[0] == pytest.approx(losses[1], abs=1e-6)


@pytest.mark.slow
def test_draws_have_the_posteriors_moments_and_seeds_are_independent():
    posterior = cpe.MeanField(model_a(), Categorical())
    first, second = (np.array([posterior.draw(k, seed)(np.eye(2)) for k in range(1000)]) - 1 for seed in (0, 1))
    assert_mean(first, 0)
    assert_mean(first**2, 0.25)
    assert_mean(first * second, 0)


def test_the_posterior_and_the_model_do_not_alter_each_other(tmp_path):
    model = network()
    posterior, weights = cpe.MeanField(model, Categorical()), model.get_weights()
    before = posterior.log_likelihoods((X, Y), num_draws=2)
    assert all(map(np.array_equal, model.get_weights(), weights))

    changed = [weight * 2 for weight in weights]
    model.set_weights(changed)
    posterior.save(tmp_path / "p")
    assert all(map(np.array_equal, model.get_weights(), changed))
    for each in (posterior, cpe.load_posterior(tmp_path / "p")):
        assert np.array_equal(each.log_likelihoods((X, Y), num_draws=2), before)


def test_class_predictions_and_their_uncertainty(posterior):
    draws = special.softmax([2.0 * posterior.draw(k)(X).astype(float) for k in range(5)], axis=-1)
    prediction = posterior.predict(X, num_draws=5)
    assert prediction.mean == pytest.approx(draws.mean(axis=0), abs=1e-6)
    assert prediction.total == pytest.approx(stats.entropy(draws.mean(axis=0), axis=-1), abs=1e-6)
    assert prediction.aleatoric == pytest.approx(stats.entropy(draws, axis=-1).mean(axis=0), abs=1e-6)
    assert posterior.log_likelihoods((X, Y), num_draws=5) == pytest.approx(np.log(draws[:, range(20), Y]), abs=1e-5)


def test_regression_predictions_and_their_uncertainty():
    posterior = cpe.MeanField(network(), Gaussian(0.5))
    draws, prediction = np.array([posterior.draw(k)(X) for k in range(5)]), posterior.predict(X, num_draws=5)
    assert prediction.mean == pytest.approx(draws.mean(axis=0), abs=1e-6)
    assert prediction.total == pytest.approx(draws.var(axis=0) + 0.25, abs=1e-5)


def test_independent_labels_add_their_entropies():
    prediction = cpe.MeanField(model_a(), Bernoulli()).predict(np.zeros((1, 2)), num_draws=3)
    assert (prediction.total, prediction.epistemic) == (pytest.approx([3 * np.log(2)]), pytest.approx([0]))


@pytest.mark.slow
def test_a_saved_posterior_gives_the_same_draws_in_a_new_process(posterior, tmp_path):
    posterior.save(tmp_path / "new folder" / "p")
    code = "import sys, tfp_cpe; print(tfp_cpe.load_posterior(sys.argv[1]).predict([[1, 2]], seed=3).mean.tolist())"
    loaded = json.loads(run_python(code, tmp_path / "new folder" / "p"))
    assert loaded == pytest.approx(posterior.predict([[1, 2]], seed=3).mean, abs=1e-6)


def test_files_that_cannot_be_read_get_a_clear_error(posterior, tmp_path):
    posterior.save(tmp_path / "whole")
    (tmp_path / "cut").write_bytes((tmp_path / "whole").read_bytes()[:2000])
    network().save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "newer", "w") as file:
        file.writestr("posterior.json", '{"format_version": 99}')
    for name, message in {"cut": "damaged", "model.keras": "load_model", "newer": "Upgrade", "none": "no file"}.items():
        with pytest.raises(ValueError, match=message):
            cpe.load_posterior(tmp_path / name)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.log_likelihoods((X[:, :1], Y)), r"shape \(1,\).*expects"),
        (lambda p: p.log_likelihoods((X, Y + 1)), "label 3"),
        (lambda p: p.log_likelihoods(X, Y), "must be a pair"),
        (lambda p: p.predict(X, num_draws=0), "`num_draws`"),
        (lambda p: cpe.MeanField(cpe.models.mlp((2,), 3), Categorical()), "to_variational"),
        (lambda p: cpe.MeanField(network(), "mse"), "tfp_cpe.likelihoods"),
        (lambda p: cpe.MeanField(network(), Gaussian()).predict(X), "noise_scale"),
        (lambda p: cpe.MeanField(model_a(activation="sigmoid"), Categorical()).predict(X), "takes logits"),
    ],
)
def test_bad_input_is_refused(posterior, call, message):
    with pytest.raises(ValueError, match=message):
        call(posterior)


@pytest.mark.parametrize("magnitude", [1, 1000])
def test_each_draw_gets_batch_statistics_of_its_own_and_keeps_them_when_saved(tmp_path, magnitude):
    stack = [keras.Input((2,)), VariationalDense(3, initial_scale=1.0), keras.layers.BatchNormalization(epsilon=1e-9)]
    model, x = keras.Sequential(stack), magnitude * (X + 2)
    posterior = cpe.MeanField(model, Categorical(), train=x)
    outputs = np.array([posterior.draw(k, seed=5)(x) for k in range(3)])
    np.testing.assert_allclose(outputs.mean(axis=1), 0, atol=1e-3)
    np.testing.assert_allclose(outputs.std(axis=1), 1, atol=1e-3)

    posterior.save(tmp_path / "p")
    loaded = cpe.load_posterior(tmp_path / "p")
    assert np.array_equal(loaded.draw(2, seed=5)(x), outputs[2])
    assert np.array_equal(loaded.predict(x).mean, posterior.predict(x).mean)
    with pytest.raises(ValueError, match="without BatchNorm statistics for draw 3 of seed 5"):
        loaded.predict(x, seed=5)
    with pytest.raises(cpe.InputError, match="statistics of its own"):
        cpe.MeanField(model, Categorical()).predict(x)
