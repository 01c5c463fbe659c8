"""Bad targets where XLA drops assertions, and counts too large for float32."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

from tfp_cpe import likelihoods
from tfp_cpe.likelihoods import NegativeBinomial, Poisson
from tfp_cpe.posteriors.point import Point


def constant_model(outputs):
    bias = keras.initializers.Constant(outputs)
    head = keras.layers.Dense(np.size(outputs), kernel_initializer="zeros", bias_initializer=bias)
    return keras.Sequential([keras.Input((1,)), head])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("likelihood", "width", "good", "bad"),
    [
        (likelihoods.Bernoulli(), 1, [0, 1], [[-1, 1], [1, 2], [0.5, 1]]),
        (likelihoods.Categorical(), 3, [0, 2], [[0, 3], [-1, 0], [0.5, 1]]),
        (likelihoods.Categorical(), 2, [[1, 0], [0, 1]], [[[0.9, 0.1], [0, 1]], [[0, 0], [0, 1]]]),
        (Poisson(), 1, [0, 3], [[0.5, 1], [-1, 1], [np.inf, 1]]),
        (NegativeBinomial(0.5), 1, [0, 3], [[0.5, 1], [-1, 1]]),
        (likelihoods.Gaussian(1.0), 1, [0, 3], [[np.inf, 1]]),
        (likelihoods.StudentT(1.0), 1, [0, 3], [[np.nan, 1]]),
        (likelihoods.Heteroscedastic(), 2, [0, 3], [[np.inf, 1]]),
        (likelihoods.FromDistribution(lambda z: tfp.distributions.Exponential(tf.exp(z))), 1, [1, 3], [[-1, 1]]),
    ],
    ids=repr,
)
def test_bad_targets_give_nan_under_xla(likelihood, width, good, bad):
    model = constant_model([0.0] * width)
    model.compile("sgd", likelihood, jit_compile=True)
    x = np.ones((2, 1))
    assert np.isfinite(model.evaluate(x, np.array(good, float), verbose=0))
    for targets in bad:
        assert np.isnan(model.evaluate(x, np.array(targets, float), verbose=0))
    assert np.isnan(model.fit(x, np.array(bad[0], float), verbose=0).history["loss"][0])


def test_a_bad_target_of_weight_0_is_no_error_under_xla():
    loss = tf.function(likelihoods.Bernoulli(), jit_compile=True, autograph=False)
    value = loss(tf.constant([[1.0, -100.0]]), tf.zeros((1, 2)), tf.constant([[1.0, 0.0]]))
    assert float(value) == pytest.approx(np.log(2))


def truth_of(likelihood, mean):
    dispersion = getattr(likelihood, "dispersion", None)
    return stats.nbinom(1 / dispersion, 1 / (1 + dispersion * mean)) if dispersion else stats.poisson(mean)


COUNTS = [Poisson(), NegativeBinomial(0.5), NegativeBinomial(1e-3), NegativeBinomial(1e-7)]


@pytest.mark.parametrize("likelihood", COUNTS, ids=repr)
@pytest.mark.parametrize("mean", [3.0, 2.1e4, 1e8])
def test_the_intervals_and_tails_of_counts_are_scipys(likelihood, mean):
    log_mean = float(np.float32(np.log(mean)))
    truth = truth_of(likelihood, np.exp(log_mean))
    ends = Point(constant_model(log_mean), likelihood).interval(np.ones((1, 1)))
    assert np.ravel(ends).tolist() == truth.ppf([0.025, 0.975]).tolist()
    counts = truth.ppf([0.001, 0.3, 0.5, 0.975])
    tails = tf.function(likelihood.tails, autograph=False)(counts, tf.fill((4, 1), np.float64(log_mean)))
    np.testing.assert_allclose(tails[:, 0], np.stack([truth.cdf(counts - 1), truth.sf(counts)], -1), atol=1e-6)


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize(
    "likelihood", [*COUNTS, likelihoods.FromDistribution(lambda z: tfp.distributions.Poisson(log_rate=z))], ids=repr
)
def test_the_loss_of_a_large_count_is_scipys(likelihood, jit_compile):
    log_mean = float(np.float32(np.log(1e7)))
    model = constant_model(log_mean)
    model.compile(loss=likelihood, jit_compile=jit_compile)
    loss = model.evaluate(np.ones((1, 1)), np.array([10_003_162]), verbose=0)
    assert loss == pytest.approx(-truth_of(likelihood, np.exp(log_mean)).logpmf(10_003_162), rel=1e-6)
