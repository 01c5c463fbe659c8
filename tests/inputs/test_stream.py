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


def test_a_sorted_stream_is_noticed(monkeypatch):
    monkeypatch.setattr(stream, "_SHUFFLE_SIZE", 100)
    ordered = tf.data.Dataset.from_tensor_slices((X, np.arange(300) // 100))
    assert as_examples("train", lambda: ordered.batch(50)).is_badly_mixed()
    assert not as_examples("train", lambda: ordered.shuffle(300, seed=0).batch(50)).is_badly_mixed()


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
