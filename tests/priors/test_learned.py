"""Empirical Bayes, against the evidence of a linear model."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import optimize, stats

import tfp_cpe as cpe
from tests.problems import linear_model
from tfp_cpe.priors import Learned, WeightInfo
from tfp_cpe.priors.factored import AdaptingNormal

RNG, NOISE = np.random.default_rng(0), 0.8
X = np.linalg.qr(RNG.normal(size=(60, 12)))[0] * 4  # Orthogonal, so that a mean field and a diagonal are exact.
Y = X @ RNG.normal(0, 1.5, 12) + NOISE * RNG.normal(size=60)
OPTIONS = {"likelihood": cpe.likelihoods.Gaussian(NOISE), "workers": 1, "point_fit": False}


def most_evident(y, parts, start=None):
    """The scales of some groups of features that maximise the evidence, times the hyperprior around any `start`."""

    def loss(log_scales):
        variances = np.exp(2 * log_scales)
        covariance = NOISE**2 * np.eye(len(y)) + sum(v * own @ own.T for v, own in zip(variances, parts, strict=True))
        cost = 0 if start is None else np.sum(start**2 / variances + np.log(variances))
        return cost - stats.multivariate_normal(cov=covariance).logpdf(y)

    return np.exp(optimize.minimize(loss, np.zeros(len(parts)), method="Nelder-Mead", tol=1e-9).x)


def test_exact_learns_the_evidences_maximum_once_and_holds_it():
    model, data = linear_model(12, use_bias=True), (X, Y + 3)
    kernel, bias = most_evident(data[1], [X, np.ones((60, 1))])

    class Expected(cpe.priors.Prior):
        def for_weight(self, weight):
            return cpe.priors.Normal(kernel if weight.role == "kernel" else bias)

    study = cpe.sweep(model, data, data, lams=[0.25, 1, 4], method="exact", prior=[Learned(), Expected()], **OPTIONS)
    learned, expected = (rows for _, rows in study.table.groupby("panel"))
    np.testing.assert_allclose(learned["prior_scale"], kernel, rtol=1e-4)
    np.testing.assert_allclose(learned[["kl", "bayes_test"]], expected[["kl", "bayes_test"]], rtol=1e-4)
    assert "uses the data for the prior" in " ".join(study.summary["notices"])


@pytest.mark.parametrize("method", ["mfvi", "laplace", "laplace-kfac", "sgd"])
def test_the_elbo_and_laplaces_evidence_find_that_maximum_under_the_weak_hyperprior(method):
    (expected,) = most_evident(Y, [X], start=np.sqrt(2 / 12))
    study = cpe.sweep(linear_model(12), (X, Y), (X, Y), lams=[2], method=method, prior=Learned("tensor"), **OPTIONS)
    assert study.table["prior_scale"][0] == pytest.approx(expected, rel=0.02)
    assert ("MFVI has learned" in " ".join(study.summary["notices"])) == (method == "sgd")


@pytest.mark.slow
def test_two_tensors_of_one_shape_keep_their_own_scales():
    first, second = keras.Input((6,)), keras.Input((6,))
    outputs = keras.layers.Add()([keras.layers.Dense(1, use_bias=False)(own) for own in (first, second)])
    model, parts = keras.Model([first, second], outputs), np.hsplit(X, 2)
    y = parts[0] @ np.full(6, 3.0) + NOISE * np.random.default_rng(1).normal(size=60)
    scales = most_evident(y, parts, start=np.sqrt(2 / 6))
    study = cpe.sweep(model, (parts, y), (parts, y), lams=[1], prior=Learned("tensor"), **OPTIONS)
    variances = 1 / (16 / NOISE**2 + np.repeat(scales, 6) ** -2.0)
    ratios = (variances + (variances * (X.T @ y) / NOISE**2) ** 2) / np.repeat(scales, 6) ** 2
    assert study.table["kl"][0] == pytest.approx(
        np.sum(ratios - 1 - np.log(variances / np.repeat(scales, 6) ** 2)) / 2, rel=0.02
    )


def test_the_factors_minimise_the_kl_and_its_gradient_is_that_of_the_minimum():
    rng = np.random.default_rng(0)
    mean = rng.normal(size=(7, 4)) * np.outer(rng.lognormal(size=7), rng.lognormal(size=4))
    log_scale, prior = np.full((7, 4), -2.0), AdaptingNormal(0.5, is_factored=True)

    def objective(logs):
        variances = 0.25 * np.exp(logs[:7, None] + logs[7:])
        kl = np.sum((mean**2 + np.exp(2 * log_scale)) / variances + np.log(variances) - 1 - 2 * log_scale) / 2
        return kl + np.sum(np.exp(-logs) + logs - 1)

    best = optimize.minimize(objective, np.zeros(11), tol=1e-10)
    with tf.GradientTape() as tape:
        tape.watch(means := tf.constant(mean))
        kl = prior.kl_from_gaussian(means, tf.constant(log_scale), None)
    assert float(kl) == pytest.approx(best.fun, rel=1e-4)
    np.testing.assert_allclose(
        tape.gradient(kl, means), mean / (0.25 * np.exp(best.x[:7, None] + best.x[7:])), rtol=0.02
    )
    held = Learned().holding({"0": prior.scales_for(means, tf.constant(log_scale))})
    own = held.for_weight(WeightInfo((7, 4), "kernel", index=0))
    expected = tf.reduce_sum(
        type(own.distribution())(mean, np.exp(log_scale)).kl_divergence(own.distribution("float64"))
    )
    assert float(own.kl_from_gaussian(means, tf.constant(log_scale), None)) == pytest.approx(float(expected))


def test_stock_fit_switches_off_an_input_that_says_nothing_and_the_model_saves(tmp_path):
    y = X[:, :1] * [3, -3, 3, 3, -3, 3] + NOISE * np.random.default_rng(1).normal(size=(60, 6))
    model = cpe.to_variational(linear_model(12, 6), prior=Learned())
    model.compile(cpe.ScaledAdam(0.1), cpe.likelihoods.Gaussian(NOISE), steps_per_execution=60)
    model.fit(
        np.tile(X, (60, 1)), np.tile(y, (60, 1)), 60, 5, callbacks=[cpe.TemperedELBO(60)], shuffle=False, verbose=0
    )
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    scales = loaded.layers[0].prior_distribution().stddev().numpy()
    assert scales[0].min() > 1.5 > 0.5 > scales[1:].max()
    assert float(cpe.kl_divergence(loaded)) == pytest.approx(float(cpe.kl_divergence(model)))


def test_a_sampler_outside_a_sweep_refuses_it():
    with pytest.raises(cpe.InputError, match="needs a method that can learn it"):
        cpe.hmc(linear_model(12), (X, Y), cpe.likelihoods.Gaussian(NOISE), prior=Learned())


@pytest.mark.slow
def test_a_sweeps_fits_start_where_the_scales_of_units_were_learned_also_when_resumed(tmp_path):
    def kernels(seeds):
        found = {}

        def callbacks(name):
            def note(_):
                found.setdefault(name, []).append(noting.model.trainable_weights[0].numpy())

            return [noting := keras.callbacks.LambdaCallback(on_train_begin=note, on_train_end=note)]

        options = OPTIONS | {"method": "mfvi", "epochs": 4, "seeds": seeds, "callbacks": callbacks, "out": tmp_path}
        cpe.sweep(linear_model(12), (X, Y), (X, Y), lams=[2], prior=Learned(), **options)
        return found

    found = kernels(1) | kernels(2)
    learned = found.pop("prior-panel0-lambda1.0-seed0")[-1]
    assert len(found) == 2
    for start, end in found.values():
        np.testing.assert_array_equal(start, learned)
        assert not np.array_equal(end, learned)


def test_held_scales_can_be_read_but_not_set():
    scales = {"0": [np.array([0.5])]}
    prior = Learned().holding(scales)
    assert Learned().held_scales is None
    assert prior.held_scales is scales
    with pytest.raises(AttributeError):
        prior.held_scales = {}
