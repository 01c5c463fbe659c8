"""Masks, and weights for each position."""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from scipy import special, stats

import tfp_cpe as cpe
from tests.zoo import animals
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods import Bernoulli, Categorical, Gaussian
from tfp_cpe.posteriors.point import Point
from tfp_cpe.training import curvature

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RNG = np.random.default_rng(0)
TOKENS = RNG.integers(1, 5, (24, 3)) * (np.arange(3) <= np.arange(24)[:, None] % 3)
TAGS = np.where(TOKENS > 0, TOKENS % 3, -100)


def padded(array, length, value=0):
    return np.pad(array, [(0, 0), (0, length - array.shape[1])], constant_values=value)


def tagger(outputs=3, mask_zero=True, **options):
    keras.utils.set_random_seed(0)
    stack = [layers.Embedding(5, 2, mask_zero=mask_zero), layers.Dense(outputs, **options)]
    return keras.Sequential([keras.Input((None,), dtype="int32"), *stack], name="tagger")


@pytest.mark.slow
@pytest.mark.parametrize("length", [3, 4, 8])
def test_padding_adds_nothing_to_the_loss(length):
    x = padded(np.array([[1, 2, 0], [3, 4, 1], [2, 0, 0]]), length)
    y = np.where(x > 0, 1, -1)
    model = cpe.to_variational(tagger(kernel_initializer="zeros"), initial_scale=1e-9)
    posterior = cpe.MeanField(model, Categorical())
    assert cpe.metrics.gibbs_loss(posterior.log_likelihoods((x, y))).value == pytest.approx(2.1972, abs=1e-4)
    np.testing.assert_allclose(posterior.predict(x).total, np.array([2, 3, 1]) * math.log(3))
    model.compile(keras.optimizers.SGD(0.0), Categorical())
    history = model.fit(x, y, callbacks=[cpe.TemperedELBO(3)], verbose=0).history
    assert history["nll"] == pytest.approx([2.1972], abs=1e-4)


@pytest.mark.parametrize("count", [3, 4])
@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("likelihood", [Categorical(), Bernoulli(), Gaussian(2.0)], ids=repr)
def test_weights_multiply_each_positions_term_and_the_sums_are_averaged(count, axes, likelihood):
    outputs = RNG.normal(size=(count, 4, 4, 3 if isinstance(likelihood, Categorical) else 1)).astype("float32")
    y, weights = RNG.integers(2, size=(count, 4, 4)), RNG.uniform(size=(count, 4, 4)[:axes])
    terms = {
        Categorical: lambda: np.take_along_axis(special.log_softmax(outputs, -1), y[..., None], -1)[..., 0],
        Bernoulli: lambda: stats.bernoulli.logpmf(y, special.expit(outputs[..., 0])),
        Gaussian: lambda: stats.norm.logpdf(y, outputs[..., 0], 2),
    }[type(likelihood)]()
    expected = -(terms.T * weights.T).sum() / count
    assert float(likelihood(y, outputs, weights)) == pytest.approx(expected, rel=1e-5)
    assert float(likelihood(y[..., None], outputs, weights[..., None])) == pytest.approx(expected, rel=1e-5)
    model = keras.Sequential([keras.Input(outputs.shape[1:]), layers.Identity()])
    model.compile(loss=likelihood)
    assert model.evaluate(outputs, y, sample_weight=weights, verbose=0) == pytest.approx(expected, rel=1e-5)


def test_a_target_without_weight_may_hold_anything_and_gets_no_gradient():
    outputs = tf.Variable([[1.0, 2.0]])
    with tf.GradientTape() as tape:
        loss = Gaussian(1.0)([[0.0, np.nan]], outputs, [[2.0, 0.0]])
    assert tape.gradient(loss, outputs).numpy().tolist() == [[2, 0]]


def test_shapes_and_labels_that_do_not_fit_are_refused():
    posterior = cpe.MeanField(cpe.to_variational(tagger()), Categorical())
    with pytest.raises(ValueError, match=r"weights have the shape \(4, 5\)"):
        Categorical()(np.zeros((4, 3)), np.zeros((4, 3, 2)), np.ones((4, 5)))
    with pytest.raises(ValueError, match=r"Example 0 of .* has the label -100"):
        cpe.MeanField(cpe.to_variational(tagger(mask_zero=False)), Categorical()).log_likelihoods((TOKENS, TAGS))
    with pytest.raises(ValueError, match=r"Example 5 of .* has the label 7"):
        posterior.log_likelihoods((TOKENS, np.where(np.arange(24)[:, None] == 5, 7, TAGS)))
    with pytest.raises(ValueError, match="must not be negative"):
        posterior.log_likelihoods((TOKENS, TAGS, -np.ones(TAGS.shape)))
    uneven = tf.data.Dataset.range(1, 4).map(lambda n: (tf.ones([n], tf.int32),) * 2).padded_batch(2)
    with pytest.raises(ValueError, match="Pad them all to one length"):
        posterior.log_likelihoods(uneven)


@pytest.mark.slow
def test_the_curvature_is_that_of_the_real_tokens_alone():
    model, real = tagger(), TOKENS[TOKENS > 0][:, None]
    expected = curvature.diagonal(model, Categorical(), Examples(real), model.weights[1:]) * len(real) / len(TOKENS)
    # One token to an example, so that no example's gradient is a sum.
    x = padded(real, 4)
    found = curvature.diagonal(model, Categorical(), Examples(x), model.weights[1:]) * len(real) / len(TOKENS)
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    unmasked = tagger(mask_zero=False)
    weighted = curvature.diagonal(unmasked, Categorical(), Examples(x, None, 3.0 * (x > 0)), unmasked.weights)
    np.testing.assert_allclose(
        weighted, 3 * curvature.diagonal(model, Categorical(), Examples(x), model.weights), rtol=1e-4
    )
    assert not weighted[:2].any()


@pytest.mark.slow
@pytest.mark.parametrize("structure", ["diagonal", "kfac"])
def test_a_linearised_laplace_posterior_is_the_same_however_much_padding(structure):
    def losses(length):
        data = padded(TOKENS, length), padded(TAGS, length, -100)
        return cpe.laplace(tagger(), data, Categorical(), structure=structure).log_likelihoods(data, num_draws=3)

    np.testing.assert_allclose(losses(5), losses(3), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mfvi", "sgld", "hmc", "swag", "laplace"])
def test_a_sweep_gives_the_same_for_a_mask_for_more_padding_and_for_weights(method):
    def table(model, data):
        options = {"lams": [1], "epochs": 12, "num_draws": 4, "workers": 1, "point_fit": False, "verbose": False}
        options |= {"learning_rate": 0.05} if method == "sgld" else {}
        study = cpe.sweep(model, data, data, method=method, likelihood=Categorical(), **options)
        return study.table[["gibbs_train", "bayes_test", "accuracy", "ece"]].to_numpy()

    masked, x, y = table(tagger(), (TOKENS, TAGS)), padded(TOKENS, 5), padded(TAGS, 5, -100)
    assert np.isfinite(masked).all()
    np.testing.assert_allclose(table(tagger(mask_zero=False), (x, y, x > 0)), masked, rtol=5e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", [None, Bernoulli(), Gaussian()], ids=repr)
def test_a_comparison_scores_the_real_tokens_alone(likelihood):
    def scores(length, padding):
        y = np.where(
            TOKENS > 0,
            TOKENS % 2 + (np.sin(np.arange(72)).reshape(24, 3) if isinstance(likelihood, Gaussian) else 0),
            padding,
        )
        data, model = (padded(TOKENS, length), padded(y, length, padding)), tagger(3 if likelihood is None else 1)
        options = {"methods": ["sgd"], "epochs": 4, "learning_rate": 0.05, "workers": 1, "verbose": False}
        options |= {"likelihood": likelihood, "ood": data[0][::-1], "baselines": False}
        table = cpe.compare(model, data, data, **options).table
        return table.select_dtypes("number").filter(regex="^(?!seconds)").to_numpy(float)

    np.testing.assert_allclose(scores(6, -100), scores(3, 0), rtol=1e-4)


def test_weights_reach_a_streamed_sweep_and_folds():
    data = TOKENS, TAGS, 2.0 * (TOKENS > 0)

    def stream():
        return tf.data.Dataset.from_tensor_slices(data).batch(5)

    options = {"lams": [1], "method": "sgd", "epochs": 2, "workers": 1, "verbose": False}
    study = cpe.sweep(tagger(mask_zero=False), stream, stream, **options)
    by_hand = -2 * np.log(np.take_along_axis(study.posterior(1).predict(TOKENS).mean, TAGS.clip(0)[..., None], -1))
    assert study.table["bayes_test"][0] == pytest.approx(by_hand[TOKENS > 0].sum() / 24)
    assert study.table["gibbs_train"][0] == pytest.approx(study.table["bayes_test"][0])
    folded = cpe.sweep(tagger(mask_zero=False), data, folds=3, **options)
    assert folded.table["bayes_test"][0] == pytest.approx(4 * math.log(3), rel=0.1)


def test_what_cannot_honour_positions_refuses_them():
    x, y = RNG.normal(size=(9, 2)), RNG.normal(size=(9, 2))
    with pytest.raises(ValueError, match="no mask and no weights"):
        cpe.sweep(cpe.models.linear, (x, y, np.ones((9, 2))), (x, y), method="exact", likelihood=Gaussian(1.0))
    pixels = RNG.normal(size=(4, 5, 5, 1)), np.zeros((4, 5, 5))
    with pytest.raises(ValueError, match="label for each pixel"):
        cpe.sweep(keras.Sequential([layers.Conv2D(2, 1)]), pixels, pixels, augment="standard")


class DropsMask(layers.Layer):
    def call(self, x):
        return 2 * x


def losing_its_mask(*middle):
    keras.utils.set_random_seed(0)
    stack = [layers.Embedding(5, 2, mask_zero=True), *middle, layers.Dense(3)]
    return keras.Sequential([keras.Input((3,), dtype="int32"), *stack])


def recurrent():
    return layers.Bidirectional(layers.GRU(2, return_sequences=True))


def real_tokens_loss(probabilities):
    chosen = np.take_along_axis(probabilities, TAGS.clip(0)[..., None], -1)
    return -np.log(chosen[TOKENS > 0]).sum() / len(TOKENS)


SWEEP = {"lams": [1], "method": "sgd", "prior": cpe.priors.Normal(1.0), "epochs": 1, "workers": 1, "verbose": False}


@pytest.mark.slow
@pytest.mark.parametrize("middle", [lambda: [DropsMask()], lambda: [recurrent(), recurrent()]])
def test_a_sweeps_copy_passes_on_a_mask_that_a_layer_drops(middle):
    study = cpe.sweep(losing_its_mask(*middle()), (TOKENS, TAGS), (TOKENS, TAGS), point_fit=False, **SWEEP)
    prediction = study.posterior(1).predict(TOKENS)
    np.testing.assert_array_equal(prediction.mask, TOKENS > 0)
    assert study.table["bayes_test"][0] == pytest.approx(real_tokens_loss(prediction.mean))


@pytest.mark.slow
@pytest.mark.parametrize("middle", [DropsMask, recurrent, lambda: keras.Sequential([recurrent(), DropsMask()])])
def test_a_converted_model_passes_on_a_mask_that_a_layer_drops(middle):
    plain = losing_its_mask(middle())
    expected = real_tokens_loss(special.softmax(plain(TOKENS), axis=-1))
    model = cpe.to_variational(plain, prior=cpe.priors.Normal(1.0), initial_scale=1e-9)
    model.compile(keras.optimizers.SGD(0.0), Categorical())
    history = model.fit(TOKENS, TAGS, callbacks=[cpe.TemperedELBO(24)], verbose=0).history
    log_p = cpe.MeanField(model, Categorical()).log_likelihoods((TOKENS, TAGS), num_draws=2)
    assert [history["nll"][0], -log_p.mean()] == pytest.approx([expected] * 2, rel=1e-5)


def test_padding_that_would_count_is_refused_unless_there_are_weights():
    model = losing_its_mask(DropsMask(name="dropper"), recurrent())
    model.layers[2].supports_masking = True
    data = TOKENS, TAGS.clip(0)
    with pytest.raises(ValueError, match="no further than 'dropper'"):
        cpe.laplace(model, data, Categorical())
    with pytest.raises(ValueError, match="no further than 'dropper'"):  # The mask would change the trained GRU.
        cpe.sweep(model, data, data, validation=data, warm_start=True, **SWEEP)
    posterior = Point(model, Categorical())
    expected = real_tokens_loss(special.softmax(model(TOKENS), axis=-1))
    assert -posterior.log_likelihoods((*data, TOKENS > 0)).mean() == pytest.approx(expected, rel=1e-5)
    assert np.isfinite(posterior.log_likelihoods((TOKENS.clip(1), data[1]))).all()


@pytest.mark.slow
def test_stock_fit_leaves_out_padding_whose_mask_is_lost():
    plain = losing_its_mask(DropsMask(name="dropper"), recurrent())
    plain.layers[2].supports_masking = True
    expected = real_tokens_loss(special.softmax(plain(TOKENS), axis=-1))
    with pytest.warns(UserWarning, match="no further than 'dropper'"):
        model = cpe.to_variational(plain, prior=cpe.priors.Normal(1.0), initial_scale=1e-9)
    model.compile(keras.optimizers.SGD(0.0), Categorical())
    callback = cpe.TemperedELBO(len(TOKENS))
    history = model.fit(TOKENS, TAGS, validation_data=(TOKENS, TAGS), callbacks=[callback], verbose=0).history
    assert [history["nll"][0], history["val_nll"][0]] == pytest.approx([expected] * 2, rel=1e-5)
    assert history["loss"][0] == pytest.approx(expected + history["kl"][0] / len(TOKENS), rel=1e-5)


def test_an_encoder_uses_its_mask_and_loses_none():
    model = losing_its_mask(layers.GRU(2), layers.RepeatVector(3))
    chosen = np.take_along_axis(special.log_softmax(model(TOKENS), axis=-1), TAGS.clip(0)[..., None], -1)
    log_p = Point(model, Categorical()).log_likelihoods((TOKENS, TAGS.clip(0)))
    np.testing.assert_allclose(log_p[0], chosen.sum(axis=(1, 2)), rtol=1e-5)


@pytest.mark.slow
def test_attention_can_be_linearised_although_its_key_bias_has_no_gradient():
    model, x = animals.masked_transformer()
    assert cpe.laplace(model, (x, x % 3), Categorical()).linearised
