"""Randomness inside a model, and the independence of our own."""

import itertools
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfp_cpe as cpe
from tfp_cpe._backend import noise
from tfp_cpe.likelihoods import Gaussian
from tfp_cpe.random_streams import RandomStream

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# Images of two pixels, (a, −a), whose target is a. The network gives the first pixel, so a flip costs 2a² nats.
A = np.random.default_rng(0).uniform(0.9, 1.1, 1000)
DATA = np.stack([A, -A], axis=1).reshape(-1, 1, 2, 1).astype("float32"), A
CLEAN = np.log(2 * np.pi) / 2
STILL = {"warm_start": True, "centre_prior": True, "prior": cpe.priors.Normal(1e-6), "learning_rate": 1e-14}
QUICK = {"likelihood": Gaussian(1.0), "epochs": 1, "num_draws": 3, "workers": 1, "point_fit": False, "verbose": False}


class FlipsItself(layers.Layer):
    def call(self, x, training=False):
        is_flipped = keras.random.uniform((keras.ops.shape(x)[0], 1, 1, 1)) < 0.5
        return keras.ops.where(is_flipped, x[:, :, ::-1], x) if training else x


class AlwaysNoisy(layers.Layer):
    def call(self, x):
        return x + keras.random.normal(keras.ops.shape(x))


def first_pixel(*before):
    head = layers.Dense(1, kernel_initializer=keras.initializers.Constant([[1.0], [0.0]]))
    return keras.Sequential([keras.Input((1, 2, 1)), *before, layers.Flatten(), head])


def sweep(model, **options):
    return cpe.sweep(model, DATA, DATA, validation=DATA, **{"lams": [1]} | STILL | QUICK | options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "method"),
    [
        (lambda: [layers.RandomFlip("horizontal")], "mfvi"),
        (lambda: [layers.Rescaling(1.0), keras.Sequential([layers.RandomFlip("horizontal")])], "laplace"),
        (lambda: [FlipsItself(), layers.Dropout(0.9)], "sgd"),
    ],
)
def test_the_training_loss_is_on_data_that_the_model_augments_and_the_table_says_so(before, method):
    study = sweep(first_pixel(*before()), method=method)
    (row,) = study.table.itertuples()
    assert row.augment == "in-model"
    assert row.gibbs_test == pytest.approx(CLEAN, abs=1e-4)
    assert abs(row.gibbs_train - CLEAN - np.mean(A**2)) < 4.5 * np.sqrt(np.mean(A**4) / len(A))
    assert any("so Ĝ is measured with that noise too" in notice for notice in study.summary["notices"])


@pytest.mark.slow
def test_every_draw_and_every_lambda_sees_the_same_augmented_copy():
    table = sweep(first_pixel(layers.RandomFlip("horizontal")), lams=[1, 2]).table
    assert table["gibbs_train"][0] == pytest.approx(table["gibbs_train"][1], abs=1e-4)
    assert abs(table["cov_d_gibbs_train"][0]) < 1e-6


def test_a_method_that_never_trains_says_that_nothing_is_augmented():
    study = sweep(first_pixel(layers.RandomFlip("horizontal")), method="exact", epochs=None, learning_rate=None)
    assert (study.table["augment"][0], study.table["gibbs_train"][0]) == ("none", pytest.approx(CLEAN))
    assert any("adds no noise" in notice for notice in study.summary["notices"])


def test_a_model_that_is_random_in_inference_is_refused():
    model = first_pixel(AlwaysNoisy(name="noisy"))
    with pytest.raises(ValueError, match="noisy are random in inference too"):
        cpe.MeanField(cpe.to_variational(model), Gaussian(1.0)).predict(DATA[0])
    with pytest.raises(ValueError, match="noisy are random in inference too"):
        sweep(model, method="sgd")


@pytest.mark.slow
def test_dropout_that_stays_on_is_what_mc_dropout_samples():
    inputs = keras.Input((1, 2, 1))
    model = keras.Model(inputs, first_pixel()(layers.Dropout(0.5)(inputs, training=True)))
    draws = sweep(model, method="mc-dropout").posterior(1).predict_draws(DATA[0], num_draws=16)[..., 0]
    assert set(np.round(draws / A, 3).mean(axis=1).tolist()) == {0, 2}


def test_no_two_streams_share_a_key():
    indexed = [RandomStream.WEIGHT_NOISE, RandomStream.CHAIN, RandomStream.TRANSITIONS, RandomStream.OTHER_START]
    keys = [stream.key(seed) for stream in RandomStream for seed in range(20)]
    keys += [stream.key(seed, index) for stream, seed, index in itertools.product(indexed, range(20), range(50))]
    assert np.diff(sorted(keys)).min() > 10_000  # A mean-field draw adds each tensor's number to its key.


def test_released_draws_keep_their_keys():
    released = [
        int(np.random.SeedSequence(3, spawn_key=key).generate_state(1, np.uint64)[0]) >> 2 for key in ((), (1,))
    ]
    assert [RandomStream.WEIGHT_NOISE.key(3), RandomStream.WEIGHT_NOISE.key(3, 1)] == released


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sgld", "swag"])
def test_the_batches_their_augmentation_and_the_weights_noise_have_different_keys(method, monkeypatch):
    keys = {"uniform": set(), "normal": set(), "normal_array": set()}
    for name, found in keys.items():
        original = getattr(noise, name)

        def recording(shape, key, *rest, found=found, draw=original):
            if tf.is_symbolic_tensor(key):  # A chain's key is a variable.
                tf.numpy_function(lambda value: found.add(int(value)), [key], [])
            else:
                found.add(int(key))
            return draw(shape, key, *rest)

        monkeypatch.setattr(noise, name, recording)
    model = keras.Sequential([layers.Flatten(), layers.Dense(2), layers.Dense(2), layers.Dense(1)])
    options = QUICK | {"epochs": 2, "learning_rate": 1e-4, "lams": [1]}
    cpe.sweep(model, DATA, DATA, method=method, augment="standard", **options)
    of_weights = keys["normal"] | keys["normal_array"]
    assert (len(keys["uniform"]), len(of_weights)) == (3, 6 if method == "sgld" else 2)
    assert not keys["uniform"] & of_weights


def test_every_seed_in_the_package_is_named_in_one_place():
    sources = [path for path in Path(cpe.__file__).parent.rglob("*.py") if path.name != "random_streams.py"]
    assert len(sources) > 100
    seeded = re.compile(r"(?m)^(?! *>>>).*(default_rng\(\d|SeedSequence)")
    assert [path.name for path in sources if seeded.search(path.read_text("utf-8"))] == []


def test_every_draw_sees_the_same_noise_from_tf_random():
    class Unseeded(layers.Layer):
        def call(self, x, training=False):
            return x + tf.random.normal(tf.shape(x)) if training else x

    original = tf.random.normal
    table = sweep(first_pixel(Unseeded()), lams=[1, 2]).table
    assert abs(table["gibbs_train"][0] - CLEAN - 0.5) < 4.5 * np.sqrt(0.5 / len(A))
    assert table["gibbs_train"][0] == pytest.approx(table["gibbs_train"][1], abs=1e-4)
    assert abs(table["cov_d_gibbs_train"][0]) < 1e-6
    assert tf.random.normal is original


def test_noise_that_cannot_be_repeated_is_refused():
    class Unrepeatable(layers.Layer):
        def call(self, x, training=False):
            return x * tf.random.gamma(tf.shape(x), 2.0) if training else x

    with pytest.raises(ValueError, match="SeedGenerator"):
        sweep(first_pixel(Unrepeatable()), method="sgd")
