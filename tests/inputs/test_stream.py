import itertools

import numpy as np
import pytest
import tensorflow as tf

import tfp_cpe as cpe
from tests.problems import LINEAR_REFERENCE, linear_model, sweep_reference
from tfp_cpe.inputs import stream
from tfp_cpe.inputs.gathering import as_examples

X = np.random.default_rng(0).normal(size=(300, 2))
ROWS = tf.data.Dataset.from_tensor_slices((X, X.sum(axis=1)))


def test_a_stream_that_reshuffles_keeps_the_order_of_its_first_pass(monkeypatch):
    monkeypatch.setattr(stream, "_SAMPLE_SIZE", 20)
    shuffled = ROWS.shuffle(300, seed=0).batch(7)
    examples = as_examples("train", lambda: shuffled)
    assert (examples.x, len(examples), len(examples.at_hand)) == (None, 300, 20)
    assert np.array_equal(examples.at_hand.x.sum(axis=1), examples.at_hand.y)
    assert np.array_equal(examples.map(lambda batch: [batch.x.sum(axis=1)], 32)[0], examples.y)

    posterior = cpe.MeanField(cpe.to_variational(linear_model(2)), cpe.likelihoods.Gaussian(1.0))
    streamed, whole = posterior.log_likelihoods(lambda: shuffled, (X, X.sum(axis=1)), num_draws=3)
    np.testing.assert_allclose(streamed[:, streamed[0].argsort()], whole[:, whole[0].argsort()], rtol=1e-5)


def test_a_stream_that_changes_is_refused():
    noisy = ROWS.map(lambda x, y: (x + tf.random.normal([2], dtype=x.dtype), y)).batch(50)
    calls = itertools.count()
    examples = as_examples("train", lambda: noisy.map(lambda x, y, n=next(calls): (x + n, y)))  # noqa: B008
    with pytest.raises(ValueError, match="gave other examples"):
        examples.map(lambda batch: [batch.y], 50)


@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: lambda: data])
def test_an_endless_data_set_is_an_error(wrap, monkeypatch):
    with pytest.raises(ValueError, match="repeats for ever"):
        as_examples("train", wrap(ROWS.repeat().filter(lambda x, y: y > 0).batch(8)))
    assert len(as_examples("train", wrap(ROWS.repeat().filter(lambda x, y: y > 0).batch(8).take(3)))) == 24
    monkeypatch.setattr(stream, "_MAX_BATCHES", 20)
    batches = tf.data.Dataset.from_generator(
        lambda: itertools.repeat((X, X[:, 0])), output_signature=ROWS.batch(1).element_spec
    )
    with pytest.raises(ValueError, match="seems endless"):
        as_examples("train", wrap(batches))


def numbered(labels):
    rows = tf.data.Dataset.from_tensor_slices((np.arange(len(labels), dtype="float32")[:, None], labels))
    return lambda: rows.batch(50)


@pytest.mark.parametrize("order", [np.arange(5), np.array([2, 0, 4, 1, 3])])
def test_a_sorted_stream_is_read_so_that_each_stretch_is_a_fair_sample(order, monkeypatch):
    monkeypatch.setattr(stream, "_SHUFFLE_SIZE", 400)
    examples = as_examples("train", numbered(np.repeat(order, 800)))
    x, y = map(np.array, zip(*examples.endless(400, seed=0).take(40).as_numpy_iterator(), strict=True))
    shares = (y[..., None] == np.arange(5)).mean(axis=1)
    assert np.abs(shares - 0.2).sum(axis=1).mean() / 2 < 0.15  # Read in order, it would be about 0.6.
    assert np.array_equal(np.repeat(order, 800)[x[..., 0].astype(int)], y)
    assert len(np.unique(x)) == 4000


@pytest.mark.parametrize("num_classes", [2, 1000])
def test_a_shuffled_stream_is_read_at_one_place(num_classes, monkeypatch):
    monkeypatch.setattr(stream, "_SHUFFLE_SIZE", 400)
    labels = np.random.default_rng(0).integers(num_classes, size=4000)
    assert as_examples("train", numbered(labels)).mixing.readers == 1


def test_a_stream_that_cannot_be_mixed_is_refused(monkeypatch):
    monkeypatch.setattr(stream, "_SHUFFLE_SIZE", 1000)
    train = numbered(np.repeat(np.arange(300), 100))
    with pytest.raises(ValueError, match="Shuffle it at its source"):
        cpe.sweep(linear_model(1, 300), train, (-np.ones((3, 1)), np.arange(3)))


@pytest.mark.slow
def test_a_sweep_over_a_stream_finds_the_closed_form():
    problem = LINEAR_REFERENCE["orthogonal"]

    def train():
        return tf.data.Dataset.from_tensor_slices((problem["x"], problem["y"])).shuffle(50).batch(5)

    row = sweep_reference("orthogonal", "laplace", train=train, lams=[1], num_draws=200, epochs=400).table.iloc[0]
    exact = sweep_reference("orthogonal", "exact", lams=[1], point_fit=False).table.iloc[0]
    assert abs(row["bayes_test"] - exact["bayes_test"]) < 0.01
    with pytest.raises(ValueError, match="needs all its data in memory"):
        sweep_reference("orthogonal", "exact", train=train)
