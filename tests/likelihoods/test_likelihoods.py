import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from tfp_cpe.likelihoods import Bernoulli, Categorical, Gaussian

LOGITS = np.log([[0.9, 0.1], [0.2, 0.8]]).astype("float32")


@pytest.mark.parametrize("labels", [[0, 1], [[0], [1]], [[1, 0], [0, 1]]])
def test_labels_never_broadcast(labels):
    assert float(Categorical()(np.array(labels), LOGITS)) == pytest.approx(0.164252, abs=1e-6)


@pytest.mark.parametrize("labels", [[0, 1], [[0], [1]], [False, True]])
def test_bernoulli_is_categorical_on_two_classes(labels):
    loss = Bernoulli(gamma=3)(np.array(labels), LOGITS[:, 1:] - LOGITS[:, :1])
    assert float(loss) == pytest.approx(float(Categorical(gamma=3)(np.array([0, 1]), LOGITS)), abs=1e-6)


def test_gamma_multiplies_the_logits():
    assert Categorical(gamma=2).mean(LOGITS).numpy() == pytest.approx(special.softmax(2 * LOGITS, axis=1))


@pytest.mark.parametrize("targets", [[1.0, 3.0], [[1.0], [3.0]]])
def test_the_noise_scale_is_a_standard_deviation(targets):
    loss = Gaussian(0.5)(np.array(targets), np.array([[0.0], [2.5]]))
    assert float(loss) == pytest.approx(-stats.norm.logpdf([1, 3], [0, 2.5], 0.5).mean())


def test_an_example_with_several_targets_counts_once():
    assert float(Gaussian(1.0)(np.zeros((5, 3)), np.zeros((5, 3)))) == pytest.approx(-3 * stats.norm.logpdf(0))
    assert float(Categorical()(np.zeros((5, 3)), np.zeros((5, 3, 4)))) == pytest.approx(3 * np.log(4))


@pytest.mark.parametrize("likelihood", [Categorical(2.0), Bernoulli(0.5), Gaussian(0.3), Gaussian()])
def test_likelihoods_survive_serialization(likelihood):
    assert repr(keras.losses.deserialize(keras.losses.serialize(likelihood))) == repr(likelihood)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Categorical(gamma=0), "`gamma` must be"),
        (lambda: Gaussian()(np.zeros(2), np.zeros((2, 1))), "no `noise_scale`"),
        (lambda: Gaussian(1.0)(np.zeros(2), np.zeros((2, 2))), "one output for each target"),
        (lambda: Categorical()(np.zeros(2), np.zeros((2, 1))), "use Bernoulli"),
        (lambda: Categorical()(np.zeros((2, 3)), LOGITS), "one-hot rows of length 2"),
        (lambda: Categorical()(np.zeros(2), keras.layers.Dense(2, "softmax")(LOGITS)), "ends in a softmax"),
        (lambda: Bernoulli()(np.zeros(2), keras.layers.Dense(1, "sigmoid")(LOGITS)), "ends in a softmax or sigmoid"),
        (lambda: Categorical().check_targets("train", np.array([0, 3]), (3,)), "Example 1 of `train` has the label 3"),
        (lambda: Categorical().check_targets("train", np.array([0.5]), (3,)), "whole labels"),
        (lambda: Categorical().check_targets("train", np.array([[0.5, 0.5]]), (2,)), "one-hot"),
        (lambda: Bernoulli().check_targets("test", np.array([1, -1]), (1,)), "0 or 1"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("likelihood", "outputs", "targets", "message"),
    [
        (Bernoulli(), 1, [-1, 1], "labels of 0 or 1"),
        (Categorical(), 3, [0, 3], "whole labels from 0 to 2"),
        (Categorical(), 3, [0.7, 1], "whole labels"),
        (Categorical(), 2, [[0.9, 0.1], [0, 1]], "one-hot rows"),
        (Gaussian(1.0), 1, [0, np.nan], "finite numbers"),
    ],
)
def test_stock_fit_stops_at_bad_targets_before_it_learns_from_them(likelihood, outputs, targets, message):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(outputs, kernel_initializer="zeros")])
    model.compile("sgd", likelihood, jit_compile=False)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        model.fit(np.ones((2, 1)), np.array(targets), verbose=0)
    assert not any(weight.any() for weight in model.get_weights())
