import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tfp_cpe.inputs.gathering import as_examples
from tfp_cpe.training.batches import endless_batches
from tfp_cpe.training.method import Target

X, Y = np.arange(20.0).reshape(10, 2), np.arange(10)
DATASET = tf.data.Dataset.from_tensor_slices((X, Y))


@pytest.mark.parametrize("data", [(X, Y), (X.tolist(), list(Y)), (pd.DataFrame(X), pd.Series(Y)), DATASET.batch(3)])
def test_every_form_gives_the_same_examples(data):
    examples = as_examples("train", data)
    assert np.array_equal(examples.x, X)
    assert np.array_equal(examples.y, Y)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (X, "must be a pair"),
        ((X, Y, Y), "without sample weights"),
        ((X, Y[:9]), "10 inputs but 9 targets"),
        ((np.where(X == 7, np.nan, X), Y), "nan in example 3"),
        ((X, ["cat"] * 10), "Encode text"),
        ((X[:0], Y[:0]), "at least one example"),
        (({"a": X, "b": X[:3]}, Y), "different lengths"),
        (DATASET, "Batch it first"),
        (DATASET.batch(2).repeat(), "repeats for ever"),
        (DATASET.batch(11, drop_remainder=True), "is empty"),
    ],
)
def test_bad_data_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        as_examples("train", data)


def test_batches_visit_each_example_once_a_pass_in_an_order_set_by_the_seed():
    def order(seed):
        target = Target(as_examples("train", (X, Y)), None, None, 1.0)
        batches = list(endless_batches(target, 4, seed).take(5).as_numpy_iterator())
        assert all(np.array_equal(x, X[y]) for x, y in batches)
        return np.concatenate([y for _, y in batches]).reshape(2, 10).tolist()

    first, second = order(0)
    assert sorted(first) == sorted(second) == list(Y)
    assert first != second
    assert order(0) == [first, second] != order(1)
