"""The commands train a head on features that are computed once, and get the fit of the whole network."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfp_cpe as cpe
from tests import frozen_models as frozen
from tests.frozen_models import COLUMNS, IMAGES, LABELS, TOKENS, backbone, counting_rows, stacked, uncut
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.gathering import as_examples
from tfp_cpe.methods.baselines.network import EarlyStopped
from tfp_cpe.networks import features
from tfp_cpe.training import reuse
from tfp_cpe.training.method import Run, Target, Training
from tfp_cpe.training.on_features import allowing_features, on_features
from tfp_cpe.training.trainer import Trainer

pytestmark = [pytest.mark.usefixtures("without_report"), pytest.mark.filterwarnings("ignore::UserWarning")]
CLASSES = cpe.likelihoods.Categorical()


def target_of(x=IMAGES, y=LABELS, **options):
    return Target(Examples(x, y), cpe.priors.FanIn(), CLASSES, 1.0, **options)


def trained_weights(make, target):
    keras.utils.set_random_seed(0)
    model = make()
    target.add_prior(model)
    with allowing_features():
        trainer = Trainer(model, keras.optimizers.SGD(0.01), target, 20, 3)
        trainer.fit(target, [], num_epochs=2, seed=0)
    return model.get_weights(), trainer


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "target", "rows"),
    [
        (lambda: stacked(layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.2)), target_of(), 60),
        (frozen.with_skip_connection, target_of(), 0),
        (frozen.with_two_inputs, target_of({"image": IMAGES, "columns": COLUMNS}), 60),
        (frozen.with_shared_layer, target_of(), 60),
        (lambda: stacked(base=backbone(layers.Dropout(0.3))), target_of(), 120),
        (frozen.with_mask_in_head, target_of((IMAGES, TOKENS), TOKENS % 3), 60),
        (lambda: frozen.in_mixed_precision("mixed_float16"), target_of(), 60),
    ],
)
def test_training_on_features_takes_the_same_steps(make, target, rows):
    with uncut():
        expected, _ = trained_weights(make, target)
    with counting_rows() as counted:
        found, trainer = trained_weights(make, target)
    assert trainer._place
    assert counted.numpy() == rows
    for weight, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(weight, wanted, atol=1e-5)


def test_the_whole_network_is_trained_where_features_would_be_wrong_or_too_large(monkeypatch):
    model = stacked()
    target = target_of()
    stream = as_examples("train", lambda: tf.data.Dataset.from_tensor_slices((IMAGES, LABELS)).batch(20), model)
    with allowing_features([keras.callbacks.LambdaCallback()]):
        assert on_features(model, target).network is model
    with allowing_features([keras.callbacks.EarlyStopping()]):
        assert on_features(model, target).network is not model
        assert on_features(model, target_of(augmented=(target.train, lambda x, key, step: x))).network is model
        assert on_features(model, Target(stream, target.prior, CLASSES, 1.0)).network is model
        monkeypatch.setattr(features, "MOST_BYTES", 60 * 16 * 4 - 1)
        assert on_features(model, target).network is model


@pytest.mark.parametrize(("activation", "is_cut"), [("softplus", True), ("squareplus", False)])
def test_a_positive_head_still_gives_the_mean_of_counts(activation, is_cut):
    def make():
        return keras.Sequential([keras.Input(frozen.SHAPE), backbone(), layers.Dense(1, activation)])

    target = Target(Examples(IMAGES, LABELS.astype(np.float32)), cpe.priors.FanIn(), cpe.likelihoods.Poisson(), 1.0)
    with uncut():
        expected, _ = trained_weights(make, target)
    found, trainer = trained_weights(make, target)
    assert bool(trainer._place) == is_cut
    np.testing.assert_allclose(found[-2], expected[-2], atol=1e-5)


def test_a_trainer_goes_back_to_the_whole_network_for_a_target_that_needs_it():
    target = target_of()
    _, trainer = trained_weights(stacked, target)
    with counting_rows() as counted:
        trainer.fit(target, [], num_epochs=1, seed=0)
    assert counted.numpy() == 3 * 20


@pytest.mark.slow
def test_the_plain_baseline_runs_the_prefix_once_for_all_its_epochs():
    run = Run(0, 1, lambda share: None, None, validation=Examples(IMAGES[40:], LABELS[40:]))

    def predicted():
        keras.utils.set_random_seed(0)
        with allowing_features():
            return EarlyStopped().fit(stacked(), target_of(IMAGES[:40], LABELS[:40]), Training(), run).posterior

    with uncut():
        expected = predicted()
    with counting_rows() as counted:
        found = predicted()
    assert counted.numpy() == 60
    np.testing.assert_allclose(found.predict(IMAGES).mean, expected.predict(IMAGES).mean, atol=1e-5)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "options", "rows"),
    [
        (
            "mfvi",
            {"callbacks": [keras.callbacks.EarlyStopping(patience=9)], "validation": (IMAGES[:10] / 2, LABELS[:10])},
            70,
        ),
        slow("swag", {"batch_size": 10}, 60),
        slow(("laplace-kfac", {"tune_scale": False}), {}, 60),
        slow("sgld", {"learning_rate": 0.001, "batch_size": 10}, 60),
        slow(("mclmc", {"chains": 1}), {}, 60),
        slow("hmc", {}, 60),
    ],
)
def test_a_sweep_runs_the_prefix_once_on_each_example_and_saves_a_posterior_of_the_inputs(method, options, rows):
    model = stacked()

    def swept():
        reuse.forget_kept()
        study = cpe.sweep(
            model,
            (IMAGES[:40], LABELS[:40]),
            (IMAGES[40:], LABELS[40:]),
            method=method,
            lams=[1, 2],
            epochs=6,
            num_draws=4,
            point_fit=False,
            baselines=False,
            workers=1,
            verbose=False,
            **options,
        )
        reuse.forget_kept()
        return study

    with uncut():
        expected = swept()
    with counting_rows() as counted:
        found = swept()
    assert counted.numpy() == 2 * rows
    losses = ["gibbs_train", "bayes_test"]
    np.testing.assert_allclose(found.table[losses], expected.table[losses], atol=1e-4)
    predictions = [study.posterior(1).predict(IMAGES).mean for study in (found, expected)]
    np.testing.assert_allclose(*predictions, atol=1e-4)
