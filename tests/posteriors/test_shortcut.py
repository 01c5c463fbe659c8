"""A posterior runs a frozen prefix once for all its draws, and gives what the whole network does."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfp_cpe as cpe
from tests import frozen_models as frozen
from tests.frozen_models import COLUMNS, IMAGES, LABELS, TOKENS, backbone, counting_rows, stacked, uncut
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.methods.dropout.posterior import DropoutMasks
from tfp_cpe.networks import features
from tfp_cpe.posteriors.point import Point

pytestmark = pytest.mark.filterwarnings("ignore:These layers keep point weights")
CLASSES = cpe.likelihoods.Categorical()
DATA = IMAGES, LABELS


def variational(model):
    return cpe.to_variational(model, initial_scale=0.1)


def assert_as_uncut(make_posterior, measure, rows=60, atol=1e-5):
    with uncut():
        expected = measure(make_posterior())
    with counting_rows() as counted:
        posterior = make_posterior()
        found = measure(posterior)
    assert posterior._compiled_shortcut is not None
    assert counted.numpy() == rows
    for values, wanted in zip(keras.tree.flatten(found), keras.tree.flatten(expected), strict=True):
        np.testing.assert_allclose(values, wanted, atol=atol)


def log_likelihoods(posterior, data=DATA):
    values = posterior.log_likelihoods(data, num_draws=4, batch_size=25)
    assert np.ptp(values, axis=0).min() > 0
    return values


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "data", "rows"),
    [
        (stacked, DATA, 60),
        (frozen.with_skip_connection, DATA, 0),
        (frozen.with_two_inputs, ({"image": IMAGES, "columns": COLUMNS}, LABELS), 60),
        (frozen.with_shared_layer, DATA, 60),
        (frozen.with_shared_backbone, DATA, 120),
        (lambda: stacked(base=backbone(layers.Dropout(0.3))), DATA, 60),
        (lambda: frozen.with_mask(pooled=True), (TOKENS, LABELS), 0),
        (frozen.with_mask_in_head, ((IMAGES, TOKENS), TOKENS % 3), 60),
        (lambda: frozen.in_mixed_precision("mixed_float16"), DATA, 60),
        (lambda: frozen.in_mixed_precision("mixed_bfloat16"), DATA, 60),
    ],
)
def test_the_draws_share_one_pass_of_the_prefix(make, data, rows):
    model = variational(make())
    assert_as_uncut(lambda: cpe.MeanField(model, CLASSES), lambda posterior: log_likelihoods(posterior, data), rows)


def test_without_the_cut_each_draw_runs_the_prefix():
    with uncut(), counting_rows() as counted:
        log_likelihoods(cpe.MeanField(variational(stacked()), CLASSES))
    assert counted.numpy() == 4 * 60


@pytest.mark.parametrize("most_bytes", [features.MOST_BYTES, 0])
def test_every_prediction_is_the_same_whether_or_not_the_features_fit_in_memory(most_bytes, monkeypatch):
    monkeypatch.setattr(features, "MOST_BYTES", most_bytes)
    model = variational(stacked(outputs=1))
    targets = COLUMNS[:, 0]

    def measure(posterior):
        stream = lambda: tf.data.Dataset.from_tensor_slices((IMAGES, targets)).shuffle(60, seed=0).batch(7)  # noqa: E731
        evaluation = posterior.evaluate({"test": Examples(IMAGES, targets)}, 3, 0, keep_means=True)["test"]
        prediction = posterior.predict(IMAGES, num_draws=3, batch_size=25)
        return [
            [evaluation.tails, evaluation.means, evaluation.log_likelihoods],
            [prediction.mean, prediction.aleatoric, prediction.epistemic],
            posterior.interval(IMAGES, num_draws=3),
            posterior.log_likelihoods(stream, num_draws=3, batch_size=25),
        ]

    assert_as_uncut(lambda: cpe.MeanField(model, cpe.likelihoods.Gaussian(1.0)), measure, rows=4 * 60)


def test_batchnorm_in_the_head_gets_the_statistics_of_each_draw_and_the_file_holds_the_whole_model(tmp_path):
    model = variational(stacked(layers.Dense(8), layers.BatchNormalization()))
    assert_as_uncut(lambda: cpe.MeanField(model, CLASSES, train=IMAGES[:40]), log_likelihoods, rows=60 + 40)
    posterior = cpe.MeanField(model, CLASSES, train=IMAGES[:40])
    expected = log_likelihoods(posterior)
    assert len({statistics.tobytes() for statistics in posterior._statistics.values()}) == 4
    posterior.save(tmp_path / "saved")
    loaded = cpe.load_posterior(tmp_path / "saved")
    assert len(loaded.weights) == len(model.weights)
    np.testing.assert_array_equal(log_likelihoods(loaded), expected)


def test_the_features_come_from_the_weights_that_the_posterior_was_made_with():
    model = variational(stacked())
    with uncut():
        expected = log_likelihoods(cpe.MeanField(model, CLASSES))
    posterior = cpe.MeanField(model, CLASSES)
    model.weights[0].assign(2 * model.weights[0])
    np.testing.assert_allclose(log_likelihoods(posterior), expected, atol=1e-5)


def test_a_draw_with_other_frozen_weights_runs_the_whole_network():
    model = stacked()
    draws = [model.get_weights(), *(stacked().get_weights() for _ in range(3))]
    assert_as_uncut(lambda: cpe.Samples.from_weights(model, CLASSES, draws), log_likelihoods, rows=4 * 60)


def test_dropout_in_the_backbone_has_a_mask_for_each_draw():
    model = stacked(layers.Dropout(0.2), base=backbone(layers.Dropout(0.3)))
    assert_as_uncut(lambda: DropoutMasks(model, CLASSES), log_likelihoods, rows=4 * 60)


@pytest.mark.slow
def test_a_linearised_network():
    posterior = cpe.laplace(stacked(layers.Dense(4, "tanh")), DATA, CLASSES)

    def untraced():
        return posterior.replace(linearised=False).replace(linearised=True)

    assert_as_uncut(untraced, log_likelihoods)


def test_remembered_features_are_those_of_the_same_inputs_under_the_same_weights():
    model = stacked()
    posterior = Point(model, CLASSES)
    with counting_rows() as counted, features.remembering_features():
        for factor in (1, 2, 3):  # Each array is freed, and the next may take its place.
            np.testing.assert_allclose(
                posterior.predict_draws(IMAGES / factor)[0], tf.nn.softmax(model(IMAGES / factor)), atol=1e-5
            )
        examples = Examples(IMAGES, LABELS)
        before = posterior.log_likelihoods(examples)
        np.testing.assert_array_equal(posterior.log_likelihoods(examples), before)
        model.weights[0].assign(2 * model.weights[0])
        posterior._take_weights()
        assert not np.allclose(posterior.log_likelihoods(examples), before)
    assert counted.numpy() == 5 * 60


@pytest.mark.parametrize(("noise_in_head", "rows"), [(0.0, 60), (0.1, 2 * 60)])
def test_a_mixture_sees_the_same_training_noise(noise_in_head, rows):
    model = stacked(layers.Dense(4), layers.GaussianNoise(noise_in_head), base=backbone(layers.RandomFlip()))
    last = np.concatenate([np.ravel(weight) for weight in model.trainable_weights])

    def measure(posterior):
        noisy = Examples(IMAGES, LABELS, has_training_noise=True)
        return posterior.evaluate({"train": noisy}, 2, 0)["train"].log_likelihoods

    assert_as_uncut(lambda: Point(model, CLASSES, last).merge(Point(model, CLASSES, -last)), measure, rows)
