import keras
import numpy as np
import pytest
import tensorflow as tf

import tfp_cpe as cpe
from tests.problems import DATA_A, assert_covariance, layer_a, planned
from tfp_cpe._backend import devices, noise
from tfp_cpe.methods.mfvi.method import _choose_steps, _is_deep_classifier
from tfp_cpe.study.sweep import _is_far_from_one

IMAGES = np.random.default_rng(0).normal(size=(8, 4, 4, 1)).astype("float32"), np.arange(8) % 2


def mean_after_a_step(optimizer, lam, prior_scale):
    """Only the KL has a gradient, which is the mean of 1 times the weight decay."""
    model = keras.Sequential([keras.Input((2,)), layer_a(prior=cpe.priors.Normal(prior_scale))])
    model.compile(optimizer, cpe.likelihoods.Categorical())
    elbo = cpe.TemperedELBO(100, lam, epoch_is_one_pass=False)
    model.fit(DATA_A[0][:3], DATA_A[1][:3], callbacks=[elbo], verbose=0)
    return model.trainable_weights[0].numpy()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lam", "prior_scale", "shrinking"), [(1, 0.1, 1 / 500), (16, 0.1, 1 / 500), (1, 0.5, 1 / 500), (16, 1, 0.1 / 1600)]
)
def test_the_weight_decay_keeps_its_pace_up_to_the_longest_step(lam, prior_scale, shrinking):
    np.testing.assert_allclose(
        1 - mean_after_a_step(cpe.PacedSGD(num_steps=500), lam, prior_scale), shrinking, rtol=2e-3
    )


def test_it_survives_its_config():
    config = keras.optimizers.serialize(cpe.PacedSGD(0.01, num_steps=70))
    assert keras.optimizers.deserialize(config).num_steps == 70


def normalised(depth):
    layers = [keras.layers.BatchNormalization() for _ in range(depth)]
    return keras.Sequential([keras.Input((4, 4, 1)), *layers, keras.layers.Flatten(), keras.layers.Dense(2)])


def test_it_is_the_default_for_a_fresh_deep_classifier_alone():
    def is_default(model, likelihood):
        return _is_deep_classifier(model, cpe.Target(None, cpe.priors.FanIn(), likelihood, 1))

    deep = normalised(5)
    assert is_default(deep, cpe.likelihoods.Categorical())
    assert not is_default(normalised(1), cpe.likelihoods.Categorical())
    others = cpe.likelihoods.Gaussian(0.01), cpe.likelihoods.Bernoulli(), cpe.likelihoods.Categorical(gamma=9)
    assert not any(is_default(deep, likelihood) for likelihood in others)
    deep(IMAGES[0], training=True)
    assert not is_default(deep, cpe.likelihoods.Categorical())


@pytest.mark.parametrize(("epochs", "paced_steps"), [(1600, None), (40_000, 40_000)])
def test_only_a_long_fit_takes_it(epochs, paced_steps):
    target = cpe.Target(IMAGES[0], cpe.priors.FanIn(), cpe.likelihoods.Categorical(), 1)
    steps = _choose_steps(cpe.to_variational(normalised(5)), target, cpe.Training(epochs), cpe.Run(0, 1, print, None))
    assert steps.paced_steps == paced_steps


@pytest.mark.slow
def test_a_strong_prior_does_not_make_the_steps_unstable(monkeypatch):
    monkeypatch.setattr("tfp_cpe.methods.mfvi.method._FEWEST_STEPS_FOR_SGD", 200)
    options = {"prior": cpe.priors.Normal(0.01), "epochs": 200, "point_fit": False, "workers": 1, "verbose": False}
    study = cpe.sweep(normalised(5), IMAGES, (IMAGES[0] + 1, IMAGES[1]), lams=[1], **options)
    assert study.table["bayes_test"].item() == pytest.approx(np.log(2), abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("width", "method", "is_far"), [(20_000, "mfvi", True), (20_000, "sgld", False), (9, "mfvi", False)]
)
def test_the_default_grid_is_wider_for_mfvi_of_a_large_network(width, method, is_far):
    layers = [keras.layers.Flatten(), keras.layers.Dense(width), keras.layers.Dense(2)]
    (setting,) = planned(keras.Sequential([keras.Input((4, 4, 1)), *layers]), IMAGES, IMAGES, method=method)
    assert _is_far_from_one(setting) == is_far


@pytest.mark.parametrize("xla", [False, True])
def test_a_gpus_noise_is_independent_between_neighbouring_keys_and_counts(xla, monkeypatch):
    monkeypatch.setattr(noise, "has_gpu", lambda: True)
    draw = tf.function(lambda key, count: noise.quick_normal([20_000], key, count, "float32"), jit_compile=xla)
    streams = [draw(*tf.constant(pair, tf.int64)) for pair in ((7, 0), (8, 0), (7, 1), (8, 1))]
    shifted = np.roll(streams[0], -4)  # A count must not just move along one stream.
    assert_covariance(np.column_stack([*streams, shifted]), 0, np.eye(5))


def test_a_gpu_clips_by_the_same_norm(monkeypatch):
    gradients = [tf.ones((3, 3)), None, tf.constant(4.0)]
    optimizer = cpe.ScaledAdam()
    optimizer.build(keras.Sequential([keras.Input((2,)), layer_a()]).trainable_weights)
    monkeypatch.setattr(devices, "has_gpu", lambda: True)
    assert float(optimizer._global_norm(gradients)) == pytest.approx(5)
