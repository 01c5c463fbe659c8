"""The units that a copy's outputs get, whatever its head."""

import keras
import numpy as np
import pytest
from keras import layers

from tfp_cpe.inputs.gathering import as_examples
from tfp_cpe.likelihoods import Heteroscedastic
from tfp_cpe.study.planning.preparation import built_copy, prepare

X = np.random.default_rng(0).normal(3, 2, size=(8, 2))


def outputs_at_ones(model, units, likelihood=None, num_targets=1):
    train = as_examples("train", (X, np.zeros((8, num_targets))))
    copy, notices = prepare(built_copy(model, train)[0], train, logits=False, units=units, likelihood=likelihood)
    assert "targets-unscaled" not in [notice.code for notice in notices]
    return np.ravel(copy(np.ones((1, 2))))


def sum_of_inputs(activation=None, width=1):
    return layers.Dense(width, activation, kernel_initializer="ones")


@pytest.mark.parametrize(
    ("activation", "units", "expected"),
    [
        (None, (30.0, 40.0), 30 + 40 * 2),
        ("relu", (30.0, 40.0), 50 * 2),
        ("exponential", (30.0, 40.0), 50 * np.exp(2)),
        ("leaky_relu", (30.0, 40.0), 50 * 2),
        ("tanh", (0.3, 0.4), np.tanh(2)),
    ],
)
def test_a_head_keeps_its_range_and_gets_the_targets_size(activation, units, expected):
    assert outputs_at_ones(keras.Sequential([sum_of_inputs(activation)]), units) == pytest.approx([expected])


def test_several_targets_with_one_noise_scale_share_their_units():
    model = keras.Sequential([sum_of_inputs(width=3)])
    assert outputs_at_ones(model, (30.0, 40.0), num_targets=3) == pytest.approx([110] * 3)


def test_a_positive_scale_is_multiplied_by_the_targets_spread():
    inputs = keras.Input((2,))
    model = keras.Model(inputs, layers.Concatenate()([sum_of_inputs()(inputs), sum_of_inputs("relu")(inputs)]))
    mean, log_scale = outputs_at_ones(model, ((30.0, np.log(40)), (40.0, 1.0)), Heteroscedastic())
    assert (mean, np.exp(log_scale)) == pytest.approx((110, 80))


@pytest.mark.parametrize(("activation", "mean"), [("sigmoid", 30.0), ("relu", -30.0)])
def test_targets_that_the_head_cannot_reach_are_refused(activation, mean):
    with pytest.raises(ValueError, match="Remove the model's last activation"):
        outputs_at_ones(keras.Sequential([sum_of_inputs(activation)]), (mean, 1.0))
