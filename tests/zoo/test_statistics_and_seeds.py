"""BatchNorm that doesn't update or can't be shared, and initializers with a seed."""

import keras
import numpy as np
import pytest
from keras import layers

import tfp_cpe as cpe
from tests.zoo.animals import ANIMALS, Pinned
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.study.planning.model_template import ModelTemplate, Start

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
GAUSSIAN = cpe.likelihoods.Gaussian(1.0)
X = np.random.default_rng(0).normal(size=(40, 1)).astype("float32")
SEVEN = np.array([[7.0]], "float32")


def pinned_network(how):
    """(x − 5)/2, by a trainable BatchNorm that normalises by its moving statistics in training too."""
    norm = layers.BatchNormalization(epsilon=0)
    inputs = keras.Input((1,))
    normalised = Pinned(norm)(inputs) if how == "layer" else norm(inputs, training=False)
    model = keras.Model(inputs, layers.Dense(1, kernel_initializer="ones")(normalised))
    norm.moving_mean.assign([5.0])
    norm.moving_variance.assign([4.0])
    return model


@pytest.mark.parametrize("how", ["layer", "argument"])
def test_batchnorm_that_is_called_as_in_inference_keeps_its_statistics(how):
    model = cpe.to_variational(pinned_network(how), initial_scale=1e-8)
    as_in_training = float(model(np.vstack([SEVEN, X]), training=True)[0, 0])
    if as_in_training != pytest.approx(1, abs=1e-5):
        pytest.skip("This Keras lets the model's own `training` override the argument.")
    assert cpe.MeanField(model, GAUSSIAN, train=X).predict(SEVEN).mean.item() == pytest.approx(1, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mfvi", "sgd", "swag"])
def test_so_it_does_in_a_warm_started_sweep(method):
    data = X, (X - 5) / 2
    options = {"warm_start": True, "centre_prior": True, "prior": cpe.priors.Normal(1e-4), "likelihood": GAUSSIAN}
    options |= {"learning_rate": 1e-8, "epochs": 20, "point_fit": False, "workers": 1, "verbose": False}
    study = cpe.sweep(pinned_network("layer"), data, data, validation=data, lams=[1], method=method, **options)
    assert study.posterior().predict(SEVEN).mean.item() == pytest.approx(1, abs=0.01)


def normalised_network():
    return keras.Sequential([keras.Input((1,)), layers.Dense(3), layers.BatchNormalization(), layers.Dense(1)])


def test_draws_that_need_their_own_statistics_are_refused_without_training_inputs(tmp_path):
    posterior = cpe.MeanField(cpe.to_variational(normalised_network()), GAUSSIAN)
    for use in (lambda: posterior.predict(X), lambda: posterior.save(tmp_path / "posterior")):
        with pytest.raises(cpe.InputError, match="train=x"):
            use()


def test_statistics_that_no_uncertain_weight_affects_are_shared():
    plain = normalised_network()
    posterior = cpe.MeanField(cpe.to_variational(plain, only="last", initial_scale=1e-8), GAUSSIAN)
    np.testing.assert_allclose(posterior.predict(X).mean, plain(X), atol=1e-5)


def test_every_fresh_start_draws_other_weights_from_seeded_initializers():
    model, x = ANIMALS["seeded_initializers"]()
    template = ModelTemplate.of(model, Examples(x), Start(), keeps_dropout=False)

    def kernels(seed):
        keras.utils.set_random_seed(seed)
        return [weight.numpy() for weight in template.build().weights if weight.ndim == 2]

    for first, again, other in zip(kernels(0), kernels(0), kernels(1), strict=True):
        np.testing.assert_array_equal(first, again)
        assert (first != other).all()


@pytest.mark.slow
def test_an_ensemble_of_a_seeded_model_is_as_unsure_outside_the_data_as_that_of_an_unseeded_one():
    def spread(seed):
        hidden = [layers.Dense(16, "tanh", kernel_initializer=keras.initializers.GlorotUniform(seed)) for _ in "ab"]
        head = layers.Dense(1, kernel_initializer=keras.initializers.GlorotUniform(seed))
        model, data = keras.Sequential([keras.Input((1,)), *hidden, head]), (X, np.sin(2 * X))
        options = {"likelihood": cpe.likelihoods.Gaussian(0.1), "epochs": 300, "baselines": False, "verbose": False}
        comparison = cpe.compare(model, data, data, methods=["ensemble"], workers=1, **options)
        return np.sqrt(comparison.posterior("ensemble").predict(np.array([[-8.0], [8.0]])).epistemic.mean())

    # The logarithm of an sd of five members has a standard error of 1/√8, so that of two has 1/2.
    assert abs(np.log(spread(seed=7) / spread(seed=None))) < 3 * 0.5
