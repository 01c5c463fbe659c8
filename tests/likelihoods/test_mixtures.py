"""Mixtures of Normals, and the quantiles of a model average."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

import tfp_cpe as cpe
from tests.problems import assert_mean, linear_model
from tfp_cpe.likelihoods import Categorical, Gaussian, LogNormal, NormalMixture, Poisson

# For two targets: the components' means, their log-scales, and their logits.
MEANS = np.array([[0.0, 1.0], [2.0, -1.0]])
LOG_SCALES = np.log([[0.5, 0.2], [1.0, 0.4]])
LOGITS = np.array([[0.0, 1.0], [-1.0, 0.5]])
OUTPUTS = np.concatenate([MEANS, LOG_SCALES, LOGITS]).ravel()
SHARES = special.softmax(LOGITS, axis=0)
X = np.zeros((3, 1))


def posterior_of(likelihood, outputs):
    model = linear_model(1, len(outputs), use_bias=True, dtype="float64")
    return cpe.Samples.from_weights(model, likelihood, [[np.zeros((1, len(outputs))), np.array(outputs, float)]])


@pytest.mark.slow
@pytest.mark.parametrize("log_scale", [False, True])
def test_a_mixture_is_scipys_in_the_targets_units_also_when_saved_and_exported(log_scale, tmp_path):
    parts = stats.norm(MEANS, np.exp(LOG_SCALES))
    if log_scale:
        parts = stats.lognorm(np.exp(LOG_SCALES), scale=np.exp(MEANS))
    mean = np.sum(SHARES * parts.mean(), axis=0)
    variance = np.sum(SHARES * parts.moment(2), axis=0) - mean**2
    y = np.array([[1.5, 0.7]])

    posterior_of(NormalMixture(2, log_scale), OUTPUTS).save(tmp_path / "saved")
    posterior = cpe.load_posterior(tmp_path / "saved")
    assert posterior.log_likelihoods((X[:1], y)).item() == pytest.approx(np.log((SHARES * parts.pdf(y)).sum(0)).sum())
    np.testing.assert_allclose(posterior.cdf(X[:1], y)[0], np.sum(SHARES * parts.cdf(y), axis=0))
    quantiles = posterior.quantile(X, [0.001, 0.5, 0.999])
    for share, quantile in zip((0.001, 0.5, 0.999), quantiles, strict=True):
        np.testing.assert_allclose(np.sum(SHARES * parts.cdf(quantile[0]), axis=0), share, rtol=1e-8)

    posterior.export(tmp_path / "served", quantiles=[0.001, 0.5, 0.999])
    exported = tf.saved_model.load(str(tmp_path / "served"))
    served = exported.serve(X)
    prediction = posterior.predict(X)
    np.testing.assert_allclose([prediction.mean[0], served["mean"][0]], [mean, mean])
    np.testing.assert_allclose([prediction.total[0], served["total"][0]], [variance, variance])
    np.testing.assert_allclose(served["quantiles"], np.moveaxis(quantiles, 0, -1), rtol=1e-8)


def test_a_rare_wide_component_cannot_make_a_mean_astronomical():
    mean = NormalMixture(log_scale=True).mean(tf.constant([[0.0, 0.0, -9.0, 3.0, np.log(99), 0.0]], tf.float64))
    assert mean.numpy().item() == pytest.approx(0.99 + 0.01 * np.exp(1.5**2 / 2))


def test_a_mixtures_curvature_is_a_gaussians_when_it_has_one_component():
    outputs = tf.constant(np.tile([0.3, np.log(0.5), 0.0], (200, 1)))
    roots = [NormalMixture(1).fisher_root(outputs, 0 * outputs + unit) for unit in np.eye(3)]
    assert_mean(np.square(roots).sum(axis=0)[:, :2], [4, 2])


@pytest.mark.parametrize("likelihood", [LogNormal(1.0), NormalMixture(log_scale=True)])
def test_a_log_scale_refuses_a_target_of_zero_and_has_no_mass_there(likelihood):
    data = np.zeros((2, 1)), np.array([1.0, 0.0])
    with pytest.raises(cpe.InputError, match=r"Example 1 .* numbers above 0"):
        cpe.sweep(cpe.models.linear, data, data, likelihood=likelihood)
    posterior = posterior_of(likelihood, np.zeros(likelihood.outputs_per_target))
    np.testing.assert_allclose(posterior.cdf(X, [-1, 0, np.inf]).ravel(), [0, 0, 1])


@pytest.mark.parametrize(("mean", "scale"), [(0, 1e-12), (1e9, 1), (-1e15, 1e14)])
def test_quantiles_are_as_precise_in_any_units(mean, scale):
    found = posterior_of(Gaussian(scale), [mean]).quantile(X, 0.9)
    assert found.shape == (3, 1)
    np.testing.assert_allclose((found - mean) / scale, stats.norm.ppf(0.9), rtol=1e-6)


@pytest.mark.parametrize("rate", [0.01, 3, 1e7])
def test_the_quantiles_of_counts_are_whole(rate):
    found = posterior_of(Poisson(), [np.log(rate)]).quantile(X[:1], [0.025, 0.5, 0.975]).ravel()
    assert found.tolist() == stats.poisson.ppf([0.025, 0.5, 0.975], rate).tolist()


def test_what_has_no_quantile_or_probability_is_refused():
    posterior = posterior_of(Gaussian(1.0), [0.0])
    for shares in (0, 90, [], [0.5, "a"]):
        with pytest.raises(cpe.InputError, match="quantile"):
            posterior.quantile(X, shares)
    with pytest.raises(cpe.InputError, match="targets' shape"):
        posterior.cdf(X, [1, 2])
    with pytest.raises(cpe.InputError, match="NaN"):
        posterior.cdf(X, np.nan)
    with pytest.raises(cpe.InputError, match="for regression"):
        posterior_of(Categorical(), [0.0, 1.0]).quantile(X, 0.5)
