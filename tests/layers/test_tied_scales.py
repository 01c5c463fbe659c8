"""One posterior scale for each tensor."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfp_cpe as cpe
from tests.problems import assert_mean, linear_model
from tfp_cpe.layers.affine import ESTIMATORS
from tfp_cpe.layers.weight import gaussian_weights
from tfp_cpe.priors.tempered import Tempered

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 4)) * [0.3, 0.6, 1.0, 1.5]
Y = X @ [1.0, -1.0, 0.5, 0.0] + RNG.normal(size=40)
CENTRE = np.array([0.8, -0.7, 0.2, 0.4])
GAUSSIAN = cpe.likelihoods.Gaussian(1.0)
LAM = 2.0
PRIOR_SCALE = 0.3


def closed_form(centre):
    """The means are the exact posterior's, and the tied precision is the mean of its precision's diagonal."""
    precision = LAM * X.T @ X + np.eye(4) / PRIOR_SCALE**2
    mean = np.linalg.solve(precision, LAM * X.T @ Y + centre / PRIOR_SCALE**2)
    return mean, np.diag(precision).mean() ** -0.5


def assert_is_closed_form(model, centre):
    mean, scale = closed_form(centre)
    (gaussian,) = gaussian_weights(model)
    assert gaussian.log_scale.shape == ()
    np.testing.assert_allclose(gaussian.mean.numpy().ravel(), mean, atol=0.25 * scale)
    assert np.exp(gaussian.log_scale.numpy()) == pytest.approx(scale, rel=0.05)


def at_centre():
    model = linear_model(4)
    model.set_weights([CENTRE[:, None]])
    return model


@pytest.mark.parametrize("is_centred", [False, True])
def test_a_sweep_finds_the_closed_form(is_centred, without_report):
    study = cpe.sweep(
        at_centre(),
        (X, Y),
        (-X, -Y),
        validation=(2 * X, 2 * Y),
        lams=[LAM],
        method=("mfvi", {"scales": "tied"}),
        prior=cpe.priors.Normal(PRIOR_SCALE),
        likelihood=GAUSSIAN,
        warm_start=True,
        centre_prior=is_centred,
        num_draws=4,
        verbose=False,
    )
    assert_is_closed_form(study.posterior(LAM)._model, CENTRE if is_centred else np.zeros(4))


@pytest.mark.parametrize(
    ("estimator", "optimizer", "rate"),
    [
        ("reparameterization", keras.optimizers.Adam, 0.01),
        ("flipout", cpe.ScaledAdam, 0.03),
        ("local_reparameterization", cpe.NaturalGradient, 0.3),
    ],
)
def test_stock_fit_finds_the_closed_form(estimator, optimizer, rate):
    prior = cpe.priors.Normal(PRIOR_SCALE)
    model = cpe.to_variational(at_centre(), prior=prior, scales="tied", estimator=estimator, centre_prior=True)
    steps = 4000
    model.compile(optimizer(keras.optimizers.schedules.CosineDecay(rate, steps)), GAUSSIAN, steps_per_execution=500)
    batches = tf.data.Dataset.from_tensors((X.astype("float32"), Y.astype("float32"))).repeat(steps)
    model.fit(batches, callbacks=[cpe.TemperedELBO(len(X), LAM, epoch_is_one_pass=False)], verbose=0)
    assert_is_closed_form(model, CENTRE)


@pytest.mark.parametrize(
    "prior",
    [
        cpe.priors.Normal(0.3),
        cpe.priors.FanIn(),
        cpe.priors.Laplace(),
        cpe.priors.StudentT(),
        cpe.priors.ScaleMixture([1.0, 0.1]),
        cpe.priors.Learned(),
        Tempered(cpe.priors.Laplace(), 0.5),
    ],
    ids=repr,
)
def test_the_kl_is_that_of_free_scales_which_are_equal(prior):
    plain = linear_model(4, 3)
    results = {}
    for scales in ("free", "tied"):
        model = cpe.to_variational(plain, prior=prior, scales=scales, initial_scale=0.2)
        with tf.GradientTape() as tape:
            kl = cpe.kl_divergence(model)
        of_means, of_log_scales = tape.gradient(kl, model.trainable_weights)
        results[scales] = [float(kl), *of_means.numpy().ravel(), of_log_scales.numpy().sum()]
    np.testing.assert_allclose(results["tied"], results["free"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_convolution_spreads_its_outputs_by_the_one_scale(estimator):
    layer = cpe.layers.VariationalConv1D(2, 3, scales="tied", initial_scale=0.5, estimator=estimator)
    x = tf.ones((1, 3, 2))
    layer(x)
    outputs = tf.function(lambda: tf.map_fn(lambda _: layer(x), tf.zeros(2000), parallel_iterations=1))().numpy()
    mean = layer.kernel.mean.numpy().sum(axis=(0, 1))
    assert_mean((outputs.reshape(-1, 2) - mean) ** 2, 7 * 0.5**2)  # Six inputs and the bias.


def test_tied_layers_are_saved_and_exported(tmp_path):
    layers = [keras.layers.Embedding(5, 3), keras.layers.Conv1D(2, 2), keras.layers.Flatten(), keras.layers.Dense(3)]
    model = cpe.to_variational(keras.Sequential([keras.Input((4,)), *layers]), scales="tied", initial_scale=0.3)
    x = RNG.integers(5, size=(6, 4)).astype("float32")
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert [gaussian.log_scale.shape for gaussian in gaussian_weights(loaded)] == [()] * 5

    posterior = cpe.MeanField(loaded, cpe.likelihoods.Categorical())
    expected = posterior.predict(x, num_draws=4)
    assert expected.epistemic.min() > 0
    posterior.save(tmp_path / "saved.posterior")
    reopened = cpe.load_posterior(tmp_path / "saved.posterior")
    np.testing.assert_array_equal(reopened.predict(x, num_draws=4).mean, expected.mean)
    posterior.export(tmp_path / "export", num_draws=4)
    exported = tf.saved_model.load(tmp_path / "export")
    np.testing.assert_allclose(exported.serve(x)["mean"], expected.mean, atol=1e-6)


def test_unknown_scales_are_refused():
    with pytest.raises(cpe.InputError, match="tied"):
        cpe.layers.VariationalDense(1, scales="shared")
    with pytest.raises(cpe.InputError, match="tied"):
        cpe.sweep(linear_model(4), (X, Y), (-X, -Y), method=("mfvi", {"scales": "shared"}))
