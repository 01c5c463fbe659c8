"""A chain in a stock `model.fit` samples its own target, or is refused."""

import keras
import numpy as np
import pytest
from keras import layers

import tfp_cpe as cpe
from tfp_cpe.schedules import Cyclical

X = np.random.default_rng(0).normal(2, 1, size=(16, 1)).astype("float32")


def network(middle, **options):
    first = layers.Dense(3, kernel_initializer="ones", **options)
    return keras.Sequential([keras.Input((1,)), first, *middle, layers.Dense(1, kernel_initializer="ones")])


def compiled(model, rate=0.01, steps_per_execution=1):
    optimizer = cpe.SGLD(rate, num_data=len(X), prior=cpe.priors.Normal(1.0), seed=0)
    model.compile(optimizer, cpe.likelihoods.Gaussian(1.0), steps_per_execution=steps_per_execution)
    return model


def draws_of(model, **options):
    collector = cpe.CollectDraws(**options)
    model.fit(X, X, batch_size=2, epochs=2, shuffle=False, callbacks=[collector], verbose=0)
    return collector.posterior().predict_draws(X)


@pytest.mark.slow
def test_dropout_and_regularizers_change_no_draw_and_stay_in_the_model():
    plain = network([layers.BatchNormalization()])
    burdened = network([layers.Dropout(0.5), layers.BatchNormalization()], kernel_regularizer=keras.regularizers.L2(3))
    np.testing.assert_allclose(draws_of(compiled(burdened), train=X), draws_of(compiled(plain), train=X), atol=1e-5)
    assert burdened.layers[1].rate == 0.5
    assert burdened.layers[0].kernel.regularizer.l2 == 3


@pytest.mark.slow
def test_dropout_is_left_out_even_if_an_earlier_fit_traced_it():
    def after_a_burn_in(model):
        compiled(model)
        start = model.get_weights()
        model.fit(X, X, batch_size=2, verbose=0)
        model.set_weights(start)
        return draws_of(model)

    np.testing.assert_allclose(after_a_burn_in(network([layers.Dropout(0.5)])), after_a_burn_in(network([])), atol=1e-5)


@pytest.mark.parametrize("is_built", [True, False])
def test_batchnorm_without_the_training_inputs_is_refused_at_once(is_built):
    model = keras.Sequential([layers.BatchNormalization(), layers.Dense(1)])
    if is_built:
        model.build((None, 1))
    with pytest.raises(cpe.InputError, match=r"CollectDraws\(train=x\)"):
        draws_of(compiled(model), burn_in=10)
    assert int(model.optimizer.iterations) == (0 if is_built else 1)


def test_frozen_batchnorm_needs_no_training_inputs():
    assert len(draws_of(compiled(network([layers.BatchNormalization(trainable=False)])))) == 2


@pytest.mark.parametrize(
    ("rate", "options", "message"),
    [
        (0.01, {"thinning": 1}, "exceeds `thinning`"),
        (Cyclical(0.01, 3, exploration=0.5), {}, "ran past a draw"),
        (Cyclical(0.01, 4, exploration=0), {"draws_per_cycle": 4}, "ran past a draw"),
    ],
)
def test_several_steps_in_a_call_that_miss_a_draw_are_refused(rate, options, message):
    with pytest.raises(cpe.InputError, match=message):
        draws_of(compiled(network([]), rate, steps_per_execution=2), **options)


@pytest.mark.slow
def test_several_steps_in_a_call_that_end_with_each_cycle_give_the_same_draws():
    together = draws_of(compiled(network([]), Cyclical(0.01, 4), steps_per_execution=2))
    np.testing.assert_allclose(together, draws_of(compiled(network([]), Cyclical(0.01, 4))), atol=1e-5)
