"""Stock `model.fit` with the callback: it tempers, it checks N, and it says when it has not arrived."""

import warnings

import keras
import numpy as np
import pytest

import tfp_cpe as cpe
from tfp_cpe.metrics.decision import FLAT_MARGIN

GAUSSIAN = cpe.likelihoods.Gaussian(1.0)
RNG = np.random.default_rng(0)
X = RNG.normal(size=(2000, 10)).astype("float32")
Y = X @ np.linspace(-0.3, 0.3, 10) + RNG.normal(size=2000)


def compiled(optimizer="adam"):
    model = keras.Sequential([keras.Input((10,)), cpe.layers.VariationalDense(1, use_bias=False, initial_scale=0.003)])
    model.compile(optimizer, GAUSSIAN)
    return model


def fit(model, num_data=2000, lam=1.0, **options):
    model.fit(X, Y, callbacks=[cpe.TemperedELBO(num_data, lam)], verbose=0, **options)
    return model


def test_the_default_prior_is_fan_in():
    assert compiled().layers[0].prior_distribution().stddev().numpy() == pytest.approx(np.sqrt(2 / 10))


@pytest.mark.parametrize("lam", [0.5, 2])
def test_ten_epochs_of_stock_adam_bring_the_scales_near_the_mean_field_optimum(lam):
    x = np.random.default_rng(1).normal(0, 0.3, (2000, 200))
    optimum = (lam * np.sum(x**2, axis=0) + 200 / 2) ** -0.5

    def excess_of_free_energy(adapt_steps):
        model = keras.Sequential([keras.Input((200,)), cpe.layers.VariationalDense(1, use_bias=False)])
        model.compile("adam", GAUSSIAN)
        model.fit(x, Y, epochs=10, callbacks=[cpe.TemperedELBO(2000, lam, adapt_steps=adapt_steps)], verbose=0)
        ratios = model.layers[0].posterior_distribution().stddev().numpy().ravel() / optimum
        return np.sum(ratios**2 - 1 - 2 * np.log(ratios)) / 2 / (lam * 2000)

    assert excess_of_free_energy(True) < FLAT_MARGIN < excess_of_free_energy(False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("optimizer", "adapt_steps", "of_means", "of_log_scales"),
    [
        (lambda: keras.optimizers.Adam(1e-3), True, 4e-3, 8e-3),
        (lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam(1e-3), 2.0), True, 4e-3, 8e-3),
        (lambda: keras.optimizers.Adam(0.03), True, 0.03, 0.03),
        (lambda: keras.optimizers.Adam(1e-3), False, 1e-3, 1e-3),
    ],
)
def test_adams_first_step_has_the_documented_size(optimizer, adapt_steps, of_means, of_log_scales):
    model = compiled(optimizer())
    before = [weight.numpy() for weight in model.trainable_weights]
    model.fit(X, Y, batch_size=2000, callbacks=[cpe.TemperedELBO(2000, adapt_steps=adapt_steps)], verbose=0)
    steps = [np.median(np.abs(now - then)) for now, then in zip(model.trainable_weights, before, strict=True)]
    assert steps == pytest.approx([of_means, of_log_scales], rel=0.02)  # Adam's epsilon shortens them a little.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"num_data": 64}, r"is 64, but an epoch trained on 2,000 .* in effect is 0\.064, and not 2"),
        ({"validation_split": 0.5}, "is 2,000, but an epoch trained on 1,000 .* in effect is 4, and not 2"),
    ],
)
def test_a_wrong_number_of_examples_is_named_with_the_lambda_in_effect(options, words):
    with pytest.warns(UserWarning, match=words):
        fit(compiled(), lam=2, **options)


@pytest.mark.slow
def test_a_right_number_and_a_declared_part_of_a_pass_raise_no_doubt():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "`num_data`")
        model = fit(compiled(), validation_data=(X[:50], Y[:50]), batch_size=300)
        callback = cpe.TemperedELBO(2000, epoch_is_one_pass=False)
        logs = model.fit(X, Y, steps_per_epoch=3, callbacks=[callback], verbose=0).history
    assert logs["lam"] == [1]


@pytest.mark.slow
def test_the_count_ignores_another_callbacks_evaluation_and_sees_through_a_step_of_ones_own():
    class OwnStep(keras.Sequential):
        def train_step(self, data):
            return super().train_step(data)

    model = OwnStep(compiled().layers)
    model.compile("adam", GAUSSIAN)
    evaluating = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: model.evaluate(X, Y, verbose=0))
    with pytest.warns(UserWarning, match="is 64, but an epoch trained on 2,000"):
        model.fit(X, Y, callbacks=[evaluating, cpe.TemperedELBO(64)], verbose=0)


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def recompiled(model, folder):
    model.compile("adam", GAUSSIAN)
    return model


def interrupted(model, folder):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    callbacks = [cpe.TemperedELBO(2000), keras.callbacks.LambdaCallback(on_train_batch_end=interrupt)]
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, callbacks=callbacks, verbose=0)
    return model


@pytest.mark.slow
@pytest.mark.parametrize("between", [lambda model, folder: model, reloaded, recompiled, interrupted])
def test_a_later_fit_without_the_callback_is_refused_and_changes_nothing(between, tmp_path):
    model = between(fit(compiled()), tmp_path)
    before = model.layers[0].kernel.mean.numpy()
    with pytest.raises(ValueError, match="to every call of `fit`"):
        model.fit(X, Y, verbose=0)
    np.testing.assert_array_equal(model.layers[0].kernel.mean, before)
    assert np.isfinite(model.evaluate(X, Y, verbose=0))
    assert not np.array_equal(fit(model).layers[0].kernel.mean, before)


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "epochs"), [(1e-3, 1), (1e-6, 4)])
def test_a_posterior_says_that_its_scales_were_still_drifting(rate, epochs):
    model = fit(compiled(keras.optimizers.Adam(rate)), epochs=epochs)
    with pytest.warns(UserWarning, match="still drifting"):
        cpe.MeanField(model, GAUSSIAN)


@pytest.mark.slow
def test_settled_scales_raise_no_doubt():
    model = fit(compiled(), epochs=20)
    with warnings.catch_warnings(action="error"):
        assert cpe.MeanField(model, GAUSSIAN).predict(X[:1]).epistemic > 0


class Head(keras.Model):
    """Creates its own variational layer, so that its file names no prior."""

    def __init__(self, **options):
        super().__init__(**options)
        self.dense = cpe.layers.VariationalDense(1, use_bias=False, initial_scale=0.5)

    def call(self, x):
        return self.dense(x)


def test_a_file_from_before_the_fan_in_default_has_a_standard_normal_prior():
    model, store = Head(), {}
    model(X[:1])
    model.dense.save_own_variables(store)
    model.dense.load_own_variables(store)
    assert model.dense.prior == cpe.priors.FanIn()

    model.dense.load_own_variables({name: value for name, value in store.items() if name.isdigit()})
    np.testing.assert_allclose(model.dense.posterior_distribution().stddev(), 0.5, rtol=1e-6)
    np.testing.assert_allclose(model.dense.prior_distribution().stddev(), 1)


def readme_network():
    convolution = cpe.layers.VariationalConv2D(6, 5, padding="same", activation="relu")
    return keras.Sequential(
        [keras.Input((28, 28, 1)), convolution, keras.layers.Flatten(), cpe.layers.VariationalDense(10)]
    )


@pytest.mark.slow
def test_the_readmes_example_gives_clearly_different_posteriors_at_2_and_200():
    data, likelihood, losses = cpe.data.demo(), cpe.likelihoods.Categorical(), []
    for lam in (2, 200):
        model = readme_network()
        model.compile("adam", likelihood)
        model.fit(*data.train, epochs=5, callbacks=[cpe.TemperedELBO(4000, lam)], verbose=0)
        losses.append(cpe.metrics.gibbs_loss(cpe.MeanField(model, likelihood).log_likelihoods(data.train)))
    assert losses[0].interval(0.9999)[0] > losses[1].interval(0.9999)[1]


@pytest.mark.long
def test_the_readmes_example_ends_near_what_a_sweep_reaches():
    data, likelihood = cpe.data.demo(), cpe.likelihoods.Categorical()
    study = cpe.sweep(readme_network(), data.train, data.test, lams=[1, 16], point_fit=False, verbose=False)
    for row in study.table.to_dict("records"):
        model = readme_network()
        model.compile("adam", likelihood)
        model.fit(*data.train, epochs=10, callbacks=[cpe.TemperedELBO(4000, row["lam"])], verbose=0)
        train, test = cpe.MeanField(model, likelihood).log_likelihoods(data.train, data.test)
        free_energy = cpe.metrics.gibbs_loss(train).value + float(cpe.kl_divergence(model)) / (row["lam"] * 4000)
        bayes_loss = cpe.metrics.bayes_loss(test).value
        assert free_energy == pytest.approx(row["free_energy"], abs=0.3)
        assert bayes_loss == pytest.approx(row["bayes_test"], abs=0.07)
