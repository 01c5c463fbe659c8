import keras
import numpy as np
import pytest
from keras import layers

import tfp_cpe as cpe
from tests.problems import assert_covariance, linear_model, model_a
from tfp_cpe.likelihoods import Gaussian
from tfp_cpe.methods.swag.variants import GAUSSIANS, VARIANTS
from tfp_cpe.priors import Normal

X = np.random.default_rng(0).normal(size=(32, 2)).astype("float32")
Y = X.sum(axis=1) + np.random.default_rng(1).normal(size=32).astype("float32")


def collect(iterates, model=None, **options):
    """A callback that has seen the given values of the model's first weight."""
    iterates = np.reshape(iterates, (len(iterates), -1, 1))
    model = model or linear_model(iterates.shape[1])
    model.compile("sgd", Gaussian(1.0))
    swag = cpe.SWAG(0, **options)
    swag.set_model(model)
    for epoch, iterate in enumerate(iterates):
        model.weights[0].assign(iterate)
        swag.on_epoch_end(epoch)
    return swag


def fit(model, swag, epochs, **options):
    callbacks = [swag, *options.pop("callbacks", [])]
    return model.fit(X, Y, batch_size=8, epochs=epochs, shuffle=False, callbacks=callbacks, verbose=0, **options)


def compiled(model=None, rate=0.05):
    model = model or linear_model(2)
    model.compile(keras.optimizers.SGD(rate, momentum=0.9), Gaussian(1.0))
    return model


@pytest.mark.parametrize(("variant", "variance"), [("swag-diagonal", 5), ("swag-low-rank", 14 / 3), ("swag", 4.83333)])
def test_four_iterates_at_rank_20(variant, variance):
    distribution = collect([1, 3, 5, 7]).posterior(variant).distribution()
    assert (distribution.mean().numpy().item(), distribution.variance().numpy().item()) == pytest.approx(
        (4, variance), 1e-5
    )


@pytest.mark.parametrize("variant", GAUSSIANS)
def test_draws_have_the_stated_covariance(variant):
    iterates = np.random.default_rng(0).normal(size=(7, 2)) @ [[1, 2], [0, 1]]
    deviations = (iterates - iterates.cumsum(axis=0) / np.arange(1, 8)[:, None])[-4:]
    diagonal, low_rank = np.diag(iterates.var(axis=0)), deviations.T @ deviations / 3
    hessian = (X**2).mean(axis=0) + 1 / (2 * 32 * 0.1**2)
    expected = (
        0.3
        * {
            "swag-diagonal": diagonal,
            "swag-low-rank": low_rank,
            "swag-hessian": low_rank / np.outer(hessian, hessian),
            "swag": (diagonal + low_rank) / 2,
        }[variant]
    )
    posterior = collect(iterates, rank=4).posterior(variant, train=X, prior=Normal(0.1), lam=2, covariance_scale=0.3)
    assert_covariance(posterior.predict_draws(np.eye(2), num_draws=1500)[..., 0], iterates.mean(axis=0), expected)
    np.testing.assert_allclose(posterior.distribution().covariance(), expected, rtol=1e-5)
    assert_covariance(posterior.distribution().sample(4000, seed=(0, 0)), iterates.mean(axis=0), expected)


def test_a_small_variance_does_not_cancel():
    distribution = collect([1000.01, 999.99] * 50).posterior("swag-diagonal").distribution()
    assert distribution.variance().numpy().item() == pytest.approx(1e-4, rel=0.1)


def test_swa_is_the_mean_and_the_empirical_draws_are_the_iterates():
    swag = collect([1, 3, 8], keep_iterates=True)
    assert swag.posterior("swa").predict_draws([[1.0]], num_draws=5).ravel().tolist() == [4]
    assert swag.posterior("sgd-empirical").predict_draws([[1.0]]).ravel().tolist() == [1, 3, 8]
    assert swag.model.get_weights()[0].item() == 8


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_draw_has_its_own_batch_statistics_also_after_loading(variant, tmp_path):
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1, use_bias=False), layers.BatchNormalization()])
    swag, x = collect([1, 3], model, keep_iterates=True), np.array([[1.0], [3.0]])
    posterior = swag.posterior(variant, train=x, prior=Normal())
    posterior.save(tmp_path / "saved")
    for index in (0, 1):
        weight, _, _, mean, variance = (
            w.numpy().item() for w in cpe.load_posterior(tmp_path / "saved").sample(index, 0)
        )
        assert weight == posterior.sample(index, 0)[0].numpy().item()
        assert (mean, variance) == pytest.approx((4, 4) if variant == "swa" else (2 * weight, weight**2), rel=1e-3)
    assert model.layers[1].moving_mean.numpy() == 0
    with pytest.raises(ValueError, match="train=x"):
        swag.posterior(variant)


def test_fit_follows_the_schedule_and_leaves_frozen_weights():
    model = compiled(keras.Sequential([keras.Input((2,)), layers.Dense(2, trainable=False), layers.Dense(1)]))
    swag, rates, kernels = cpe.SWAG(10, swa_rate=0.01, every=2, rank=2), [], []

    def record(epoch, logs):
        rates.append(float(model.optimizer.learning_rate))
        kernels.append(model.layers[1].get_weights()[0])

    fit(model, swag, 15, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=record)])
    assert rates == pytest.approx([0.05] * 6 + [0.04, 0.03, 0.02] + [0.01] * 6)
    assert (swag.num_iterates, len(swag._moments.deviations)) == (3, 2)
    np.testing.assert_allclose(swag.posterior("swa").weights[2], np.mean(kernels[10::2], axis=0), rtol=1e-6)
    np.testing.assert_array_equal(swag.posterior().sample(0, 0)[0], model.get_weights()[0])


@pytest.mark.parametrize("stop", [pytest.param(7, marks=pytest.mark.slow), 14])
def test_training_resumes_exactly(stop, tmp_path):
    options = {"start": 10, "swa_rate": 0.01, "rank": 3, "keep_iterates": True}
    fresh = compiled()
    fresh.optimizer.build(fresh.trainable_weights)
    fresh.save(tmp_path / "model.keras")
    whole, model = cpe.SWAG(**options), keras.saving.load_model(tmp_path / "model.keras")
    fit(keras.saving.load_model(tmp_path / "model.keras"), whole, 16)
    first = cpe.SWAG(**options, directory=tmp_path / "state")
    fit(model, first, stop)
    model.save(tmp_path / "model.keras")
    fit(model, first, stop + 1, initial_epoch=stop)  # This epoch's model is lost, and its iterate is not.

    resumed = cpe.SWAG(**options, directory=tmp_path / "state")
    fit(keras.saving.load_model(tmp_path / "model.keras"), resumed, 16, initial_epoch=stop)
    for variant in ("swag", "sgd-empirical"):
        np.testing.assert_array_equal(*(s.posterior(variant).predict_draws(X) for s in (whole, resumed)))
    assert len(list((tmp_path / "state").glob("deviation*"))) == 3


def test_stored_state_is_not_mixed_with_another_run(tmp_path):
    fit(compiled(), cpe.SWAG(1, directory=tmp_path), 3)
    with pytest.raises(ValueError, match="initial_epoch=3"):
        fit(compiled(), cpe.SWAG(1, directory=tmp_path), 5)
    with pytest.raises(ValueError, match="other weights"):
        fit(compiled(linear_model(2, use_bias=True)), cpe.SWAG(1, directory=tmp_path), 5, initial_epoch=3)
    with pytest.raises(ValueError, match="rank=20"):
        cpe.SWAG(1, rank=5, directory=tmp_path)
    with pytest.raises(ValueError, match="set_model"):
        cpe.SWAG(1, directory=tmp_path).posterior()
    (tmp_path / "deviation-000002.npy").write_bytes(b"")
    with pytest.raises(ValueError, match="damaged"):
        cpe.SWAG(1, directory=tmp_path)


def test_iterates_are_not_applied_to_other_layers_of_the_same_size():
    model = compiled(keras.Sequential([keras.Input((2,)), layers.Dense(2, trainable=False), layers.Dense(2)]))
    swag = cpe.SWAG(0)
    model.fit(X, X, callbacks=[swag], verbose=0)
    model.layers[0].trainable, model.layers[1].trainable = True, False
    with pytest.raises(ValueError, match="other weights"):
        swag.posterior("swa")


def test_a_run_that_diverges_gives_no_posterior():
    swag = cpe.SWAG(0)
    with pytest.warns(UserWarning, match="diverged"):
        assert len(fit(compiled(rate=1e6), swag, 50).epoch) < 5
    with pytest.raises(ValueError, match="diverged"):
        swag.posterior()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cpe.SWAG(3).posterior("swa"), "No iterate has been collected"),
        (lambda: collect([1]).posterior("swag-low-rank"), "needs at least 2 iterates"),
        (lambda: collect([1, 2], rank=0).posterior("swag"), "`rank` is 0"),
        (lambda: collect([1, 2]).posterior("sgd-empirical"), "keep_iterates=True"),
        (lambda: collect([1, 2]).posterior("swag-hessian"), "needs the training inputs"),
        (lambda: collect([1, 2]).posterior("swa", covariance_scale=2), "no covariance"),
        (lambda: collect([1, 2]).posterior("diagonal"), "Did you mean 'swag-diagonal'"),
        (lambda: cpe.SWAG(1, rank=1), "at least 2"),
        (lambda: fit(model_a(), cpe.SWAG(0), 1), "plain model"),
        (lambda: fit(compiled(rate=cpe.schedules.Polynomial(0.1, 9)), cpe.SWAG(1, 0.01), 1), "has a schedule"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
