"""The likelihoods for real targets and counts, against SciPy and against quadrature."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import optimize, stats

import tfp_cpe as cpe
from tests.problems import linear_model, run_python
from tfp_cpe.likelihoods import (
    FromDistribution,
    Gaussian,
    Heteroscedastic,
    HeteroscedasticStudentT,
    Likelihood,
    LogNormal,
    NegativeBinomial,
    Poisson,
    StudentT,
)

tfd = tfp.distributions


def gamma(outputs):
    return tfd.Gamma(2.0, tf.exp(outputs))


# Each with two targets, and SciPy's distribution for given outputs.
CASES = {
    "gaussian": (Gaussian([0.1, 10]), lambda o: stats.norm(o, [0.1, 10])),
    "heteroscedastic": (Heteroscedastic(), lambda o: stats.norm(o[..., :2], np.exp(o[..., 2:]))),
    "heteroscedastic-t": (HeteroscedasticStudentT(), lambda o: stats.t(4, o[..., :2], np.exp(o[..., 2:]))),
    "student-t": (StudentT(0.7, df=5), lambda o: stats.t(5, o, 0.7)),
    "log-normal": (LogNormal([0.3, 0.6]), lambda o: stats.lognorm([0.3, 0.6], scale=np.exp(o))),
    "poisson": (Poisson(), lambda o: stats.poisson(np.exp(o))),
    "negative-binomial": (NegativeBinomial(0.4), lambda o: stats.nbinom(2.5, 1 / (1 + 0.4 * np.exp(o)))),
    "gamma": (FromDistribution(gamma), lambda o: stats.gamma(2, scale=np.exp(-o))),
}


def log_density(reference, y):
    return reference.logpmf(y) if hasattr(reference.dist, "pmf") else reference.logpdf(y)


def draws_with_biases(likelihood, biases):
    model = linear_model(1, len(biases[0]), use_bias=True, dtype="float64")
    return cpe.Samples.from_weights(model, likelihood, [[np.zeros((1, len(own))), own] for own in biases])


@pytest.mark.parametrize(("likelihood", "scipys"), CASES.values(), ids=CASES)
def test_the_density_and_the_moments_are_scipys(likelihood, scipys):
    outputs = np.random.default_rng(0).normal(size=(6, 2 * likelihood.outputs_per_target))
    y = (reference := scipys(outputs)).rvs(random_state=1)
    np.testing.assert_allclose(likelihood.log_prob(y, outputs), log_density(reference, y).sum(axis=1), rtol=1e-9)
    np.testing.assert_allclose(likelihood(y, outputs), -log_density(reference, y).sum(axis=1).mean(), rtol=1e-5)
    np.testing.assert_allclose(likelihood.mean(tf.constant(outputs)), reference.mean(), rtol=1e-9)
    np.testing.assert_allclose(likelihood.aleatoric(tf.constant(outputs)), reference.var(), rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("likelihood", "scipys"), CASES.values(), ids=CASES)
def test_intervals_are_the_mixtures_quantiles_also_after_saving_and_export(likelihood, scipys, tmp_path):
    biases = np.random.default_rng(0).normal(1, 1, size=(3, 2 * likelihood.outputs_per_target))
    reference, x = scipys(biases), np.zeros((1, 1))
    draws_with_biases(likelihood, biases).save(tmp_path / "saved")
    posterior = cpe.load_posterior(tmp_path / "saved")
    for found, share in zip(posterior.interval(x, 0.9), (0.05, 0.95), strict=True):
        roots = [optimize.bisect(lambda y: reference.cdf(y).mean(0)[k] - share, -99, 99) for k in (0, 1)]  # noqa: B023
        np.testing.assert_allclose(found[0], roots, atol=1e-6)
    posterior.export(tmp_path / "served", quantiles=[0.05, 0.95])
    exported = tf.saved_model.load(str(tmp_path / "served"))
    served = exported.serve(x)
    np.testing.assert_allclose(served["quantiles"], np.stack(posterior.interval(x, 0.9), axis=-1), atol=1e-6)
    np.testing.assert_allclose(posterior.cdf(x, [[2, 3]])[0], reference.cdf([2, 3]).mean(0), rtol=1e-6)
    np.testing.assert_allclose(served["mean"][0], reference.mean().mean(0), rtol=1e-6)
    np.testing.assert_allclose(served["total"][0], reference.var().mean(0) + reference.mean().var(0), rtol=1e-6)


@pytest.mark.parametrize("name", [name for name in CASES if name != "gamma"])
def test_the_curvature_is_the_variance_of_the_score(name):
    likelihood = CASES[name][0]
    width, count = 2 * likelihood.outputs_per_target, 400
    outputs = tf.constant(np.linspace(-0.5, 1, width) + np.zeros((count, 1)))

    def fisher(root):
        columns = np.stack([root(likelihood, outputs, 0 * outputs + unit) for unit in np.eye(width)], axis=-1)
        return columns @ columns.swapaxes(1, 2)

    exact, simulated = fisher(type(likelihood).fisher_root)[0], fisher(Likelihood.fisher_root)
    np.testing.assert_array_less(abs(simulated.mean(0) - exact), 4.5 * simulated.std(0) / count**0.5 + 1e-12)


def test_two_poisson_draws_and_a_scale_for_each_output_give_the_known_values():
    posterior, x = draws_with_biases(Poisson(), np.log([[1], [3]])), np.zeros((1, 1))
    prediction = posterior.predict(x)
    np.testing.assert_allclose(np.ravel([prediction.mean, prediction.aleatoric, prediction.epistemic]), [2, 2, 1])
    assert cpe.metrics.bayes_loss(posterior.log_likelihoods((x, [2]))).value == pytest.approx(1.58968, abs=1e-5)
    assert float(Gaussian([0.1, 10])([[0.1, 10]], [[0.0, 0.0]])) == pytest.approx(2.8379, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("likelihood", "scipys", "y"),
    [
        (Poisson(), lambda o: stats.poisson(np.exp(o)), [0, 1, 4, 2, 9]),
        (StudentT(0.5), lambda o: stats.t(4, o, 0.5), [-0.8, 0.3, 6.0, 1.1, 1.4]),
    ],
)
def test_one_weight_by_hmc_matches_quadrature(likelihood, scipys, y):
    x, lam, grid = np.array([[-1.0], [0.3], [1.0], [1.2], [2.0]]), 2, np.linspace(-5, 5, 4001)
    density = np.exp(lam * log_density(scipys(grid[:, None] * x.T), y).sum(axis=1)) * stats.norm.pdf(grid)
    posterior = cpe.hmc(linear_model(1), (x, y), likelihood, prior=cpe.priors.Normal(), lam=lam, num_draws=1000)
    weights = np.array([posterior.sample(k, 0)[0].numpy().item() for k in range(len(posterior))])
    mean = np.average(grid, weights=density)
    for draws, values in ((weights, grid), ((weights - mean) ** 2, (grid - mean) ** 2)):
        error = draws.std() / np.sqrt(cpe.metrics.effective_sample_size(draws))
        assert draws.mean() == pytest.approx(np.average(values, weights=density), abs=4 * error)


@pytest.mark.parametrize(
    ("likelihood", "targets", "message"),
    [
        (Poisson(), [0, 1.5], "whole numbers from 0"),
        (NegativeBinomial(), [-1, 2], "whole numbers from 0"),
        (FromDistribution(lambda o: tfd.Exponential(tf.exp(o))), [0, -1], "Example 1 .* that a Exponential has"),
        (StudentT(1.0, df=2), [0, 1], "`df` above 2"),
        (Gaussian([1, 2]), [0, 1], "has 2 values, but the last axis of the outputs has 1"),
    ],
)
def test_what_a_likelihood_cannot_take_is_refused_before_training(likelihood, targets, message):
    data = np.zeros((2, 1)), np.array(targets, float)
    with pytest.raises(cpe.InputError, match=message):
        cpe.sweep(cpe.models.linear, data, data, likelihood=likelihood)


def test_a_function_that_gives_no_distribution_is_refused():
    with pytest.raises(cpe.InputError, match="must turn float64 outputs"):
        FromDistribution(tf.exp)


@pytest.mark.slow
def test_another_process_needs_the_very_function_and_finds_the_named_likelihoods_by_itself(tmp_path):
    draws_with_biases(FromDistribution(gamma), [[0.0]]).save(tmp_path / "gamma")
    model = cpe.to_variational(linear_model(1), prior=cpe.priors.StudentT())
    model.compile("sgd", StudentT(2.0))
    model.save(tmp_path / "model.keras")
    code = """
        import sys, keras, tfp_cpe as cpe, tensorflow as tf, tensorflow_probability as tfp
        print(keras.saving.load_model(sys.argv[1] + "/model.keras").loss)
        for shape in (3.0, 2.0):
            own = {"gamma": lambda outputs: tfp.distributions.Gamma(shape, tf.exp(outputs))}
            try:
                print(cpe.load_posterior(sys.argv[1] + "/gamma", custom_objects=own).predict([[0.0]]).mean)
            except cpe.InputError as error:
                print(error)
    """
    loss, refusal, mean = run_python(code, tmp_path).splitlines()
    assert (loss, mean) == ("StudentT(noise_scale=2.0, df=4.0)", "[[2.]]")
    assert "needs the function 'gamma'" in refusal


@pytest.mark.slow
def test_stock_fit_learns_noise_that_varies():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (2000, 1))
    model = linear_model(1, 2)
    model.compile(keras.optimizers.SGD(0.3), Heteroscedastic(), steps_per_execution=20)
    model.fit(x, 2 * x + np.exp(x) * rng.normal(size=x.shape), batch_size=2000, epochs=60, verbose=0)
    errors = [np.mean(x**2 / np.exp(2 * x)) ** -0.5, np.mean(2 * x**2) ** -0.5] / np.sqrt(len(x))
    np.testing.assert_array_less(abs(model.get_weights()[0][0] - [2, 1]), 4 * errors)


def test_quantiles_ignore_what_a_distribution_function_gives_outside_its_support():
    weibull = FromDistribution(lambda outputs: tfd.Weibull(tf.constant(2.0, outputs.dtype), tf.exp(outputs)))
    found = draws_with_biases(weibull, [[0.0]]).quantile(np.zeros((1, 1)), [0.025, 0.975]).ravel()
    np.testing.assert_allclose(found, stats.weibull_min.ppf([0.025, 0.975], 2), rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "inside", "outside"),
    [
        (lambda outputs: tfd.Bernoulli(outputs), 1.0, 3.0),
        (lambda outputs: tfd.Binomial(10, outputs), 10.0, 15.0),
        (lambda outputs: tfd.Gamma(2.0, outputs), 3.0, -1.0),
    ],
)
def test_targets_are_checked_against_a_distributions_support(function, inside, outside):
    likelihood = FromDistribution(function)
    likelihood.check_targets("train", np.array([inside]), (1,))
    likelihood.check_moments((1,))
    with pytest.raises(cpe.InputError, match="Example 1 of `train`"):
        likelihood.check_targets("train", np.array([inside, outside]), (1,))


def test_functions_that_differ_only_at_negative_outputs_are_told_apart():
    plain = FromDistribution(lambda outputs: tfd.Normal(outputs, 1))
    FromDistribution(lambda outputs: tfd.Normal(tf.nn.relu(outputs), 1))
    assert float(FromDistribution.from_config(plain.get_config()).mean(tf.constant([[-2.0]]))[0, 0]) == -2
