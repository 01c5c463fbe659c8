"""The user's own callbacks and augmentation, and the losses of stock `fit`."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_cpe as cpe
from tests.problems import BLOBS, DATA_B, assert_mean, assert_same_results, linear_model
from tfp_cpe.data.own_augmentation import augmentation_of
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.training.batches import endless_batches

OPTIONS = {"lams": [1], "epochs": 32, "workers": 1, "point_fit": False, "num_draws": 4}


def blobs(**options):
    return cpe.sweep(cpe.models.linear, BLOBS, BLOBS, **OPTIONS | options)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mfvi", "sgd"])
def test_each_fit_calls_callbacks_of_its_own_which_change_nothing(method, tmp_path):
    logged = blobs(method=method, callbacks=lambda name: [keras.callbacks.CSVLogger(tmp_path / name)])
    assert_same_results(logged, blobs(method=method))
    history = logged.summary["panels"][0]["curves"][0]["history"]
    np.testing.assert_allclose(pd.read_csv(tmp_path / "panel0-lambda1.0-seed0")["loss"], history, rtol=1e-4)


@pytest.mark.parametrize("method", ["mfvi", "sgd"])
def test_early_stopping_sees_the_validation_loss_and_its_fit_is_marked(method):
    stopping = keras.callbacks.EarlyStopping("val_loss", min_delta=100, patience=2)
    row = blobs(method=method, validation=BLOBS, callbacks=[stopping]).table.iloc[0]
    assert (row["steps"], row["status"]) == (3, "stopped-early")
    assert stopping.model is None


def test_callbacks_that_cannot_work_are_refused_or_pointed_out():
    with pytest.raises(cpe.InputError, match="must be a list of Keras callbacks"):
        blobs(callbacks=keras.callbacks.TerminateOnNaN())
    with pytest.raises(cpe.InputError, match="EarlyStopping chooses on validation data"):
        blobs(callbacks=[keras.callbacks.EarlyStopping()])
    options = {"likelihood": cpe.likelihoods.Gaussian(1.0), "callbacks": [keras.callbacks.TerminateOnNaN()]}
    study = cpe.sweep(linear_model(1), DATA_B, DATA_B, method="exact", **options, **OPTIONS)
    assert "no-callbacks" in [own["code"] for own in study.summary["notice_codes"]]


AUGMENTS = {
    "layer": lambda: keras.layers.GaussianNoise(1.0),
    "chain": lambda: keras.Sequential([keras.layers.GaussianNoise(0.5**0.5), keras.layers.GaussianNoise(0.5**0.5)]),
    "function": lambda: lambda x: x + tf.random.normal(tf.shape(x)),
    "seeded": lambda: lambda x, seed: x + tf.random.stateless_normal(tf.shape(x), seed),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", AUGMENTS)
def test_augmentation_is_fresh_in_each_step_and_follows_from_the_seed(name):
    zeros = Examples(np.zeros((500, 2), "float32"), np.zeros(500))
    augmentation = augmentation_of(AUGMENTS[name](), zeros)
    target = cpe.Target(zeros, None, None, 1.0, (zeros, augmentation))

    def batches(seed, first=0):
        return np.array([x for x, _ in endless_batches(target, 500, seed, first).take(3 - first)])

    noise = batches(0)
    assert_mean(np.stack([noise[0] ** 2, noise[0] * noise[1], noise[0] * batches(1)[0]], -1).reshape(-1, 3), [1, 0, 0])
    np.testing.assert_array_equal(noise, batches(0))
    np.testing.assert_array_equal(augmentation.once(zeros).x, augmentation.once(zeros).x)
    if name != "function":  # Its state is TensorFlow's, which no checkpoint holds.
        np.testing.assert_array_equal(noise[2:], batches(0, first=2))


@pytest.mark.slow
def test_noise_on_the_inputs_shrinks_the_weight_as_ridge_regression_does():
    x = np.resize([-1.0, 1.0], (200, 1))
    options = {"likelihood": cpe.likelihoods.Gaussian(1.0), "method": "sgd", **OPTIONS, "epochs": 300, "lams": [100]}
    study = cpe.sweep(
        linear_model(1), (x, 2 * x), (x, 2 * x), augment=["none", keras.layers.GaussianNoise(1.0)], **options
    )
    weights = [study.posterior(100, augment=name).predict([[1.0]]).mean.item() for name in ("none", "GaussianNoise")]
    np.testing.assert_allclose(weights, [2, 1], atol=4 / np.sqrt(200 * 30))


@pytest.mark.slow
def test_keras_image_layers_reach_the_workers_and_another_one_is_another_run(tmp_path):
    images = np.random.default_rng(0).normal(size=(24, 6, 6, 1)).astype("float32"), np.arange(24) % 2

    def run(shift, **options):
        layers = keras.Sequential([keras.layers.RandomFlip(), keras.layers.RandomTranslation(shift, shift)])
        return cpe.sweep(cpe.models.linear, images, images, augment=layers, **OPTIONS | {"lams": [1, 2]} | options)

    assert_same_results(run(0.2, workers=2), run(0.2, out=tmp_path))
    with pytest.raises(cpe.InputError, match="augmentation` computes another function"):
        run(0.4, out=tmp_path)


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        (lambda x: x[:, :1], "must keep the inputs' shape"),
        (lambda x, y: (x, y), "takes one batch of inputs"),
        (lambda x: x + np.random.default_rng().normal(), "drawn only once"),
    ],
)
def test_an_augmentation_that_would_go_wrong_is_refused(augment, message):
    with pytest.raises(cpe.InputError, match=message):
        blobs(augment=augment)


def test_loss_curves_log_the_present_posteriors_losses_and_leave_training_as_it_is():
    test, likelihood = (BLOBS[0][:20] + 1, BLOBS[1][:20]), cpe.likelihoods.Categorical()

    def train(*callbacks):
        keras.utils.set_random_seed(0)
        layers = [
            keras.Input((2,)),
            keras.layers.BatchNormalization(),
            cpe.layers.VariationalDense(3, initial_scale=0.5),
        ]
        (model := keras.Sequential(layers)).compile(keras.optimizers.Adam(0.1), likelihood)
        return model.fit(*BLOBS, epochs=3, shuffle=False, callbacks=[cpe.TemperedELBO(60), *callbacks], verbose=0)

    history = train(curves := cpe.LossCurves(BLOBS, test))
    on_train, on_test = cpe.MeanField(history.model, likelihood, train=BLOBS[0]).log_likelihoods(
        BLOBS, test, num_draws=16
    )
    expected = -on_train.mean(), -on_test.mean(), cpe.metrics.bayes_loss(on_test).value
    names = ["gibbs_train", "gibbs_test", "bayes_test"]
    np.testing.assert_allclose([history.history[name][-1] for name in names], expected, rtol=1e-6)
    np.testing.assert_array_equal(
        [line.get_ydata() for line in curves.plot().lines], [history.history[n] for n in names]
    )
    assert history.history["loss"] == train().history["loss"]


def test_a_callback_with_other_settings_is_another_run_and_one_that_writes_elsewhere_is_not(tmp_path):
    def run(rate, log):
        callbacks = [
            keras.callbacks.LearningRateScheduler(lambda _: rate),
            keras.callbacks.CSVLogger(str(tmp_path / log)),
        ]
        return blobs(method="sgd", callbacks=callbacks, out=tmp_path / "run")

    assert_same_results(run(0.05, "first"), run(0.05, "second"))
    with pytest.raises(cpe.InputError, match="callbacks"):
        run(1e-7, "first")


def test_augmentation_sees_the_pixels_as_they_were_given_or_is_refused_where_it_would_clip_them():
    pixels = np.random.default_rng(0).integers(0, 256, (8, 4, 4, 3)).astype("uint8")
    learned = Preprocessing.learn(pixels, True, ())
    train = Examples(learned.inputs("train", pixels), np.zeros(8))
    brighter = augmentation_of(keras.layers.RandomBrightness((0.2, 0.2)), train, learned).once(train).x
    np.testing.assert_allclose(brighter * learned.sd + learned.mean, np.minimum(pixels + 51.0, 255), atol=1e-3)
    with pytest.raises(cpe.InputError, match="clips to its `value_range` of 0 to 255"):
        augmentation_of(keras.layers.RandomBrightness(0.2), train)

    flipped = augmentation_of(tf.image.random_flip_left_right, train).once(train).x
    assert {np.array_equal(after, before[:, ::-1]) for after, before in zip(flipped, train.x, strict=True)} == {
        True,
        False,
    }


@pytest.mark.slow
def test_sgld_tunes_itself_the_same_twice_under_a_function_with_no_seed():
    first, second = (
        blobs(method=("sgld", {"max_steps": 400}), augment=AUGMENTS["function"](), epochs=None) for _ in "ab"
    )
    assert_same_results(first, second)
