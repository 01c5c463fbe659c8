"""Stock `fit` with what users compile: their own steps, Keras's losses, and metrics."""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfp_cpe as cpe
from tests.problems import BLOBS, DATA_A, KL_A, NLL_A, layer_a, linear_model
from tests.zoo import animals
from tfp_cpe.likelihoods import Bernoulli, Categorical


class OwnStep(keras.Model):
    def loss_of(self, y, outputs):
        return tf.reduce_mean(self.loss(y, outputs)) + sum(self.losses)

    def train_step(self, data):
        with tf.GradientTape() as tape:
            loss = self.loss_of(data[1], self(data[0], training=True))
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"total": loss}

    def test_step(self, data):
        return {"total": self.loss_of(data[1], self(data[0]))}


class WithoutKL(OwnStep):
    def loss_of(self, y, outputs):
        return self.loss(y, outputs)


class OwnLoss(OwnStep):
    def loss_of(self, y, outputs):
        return Categorical()(y, outputs) + sum(self.losses)


def fit(kind, loss):
    model = kind(inputs := keras.Input((2,)), layer_a()(inputs))
    model.compile(keras.optimizers.SGD(0.0), loss)
    options = {"batch_size": 300, "epochs": 2, "validation_data": DATA_A, "verbose": 0}
    history = model.fit(*DATA_A, callbacks=[cpe.TemperedELBO(1000)], **options).history
    assert model.loss is loss
    return history


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("loss", [Categorical(), keras.losses.SparseCategoricalCrossentropy(from_logits=True)])
def test_a_users_own_steps_log_the_data_term(loss):
    history = fit(OwnStep, loss)
    assert history["nll"] + history["val_nll"] == pytest.approx([NLL_A] * 4)
    assert history["total"] == pytest.approx([NLL_A + KL_A / 1000] * 2)


def test_a_step_that_leaves_out_the_kl_is_refused():
    with pytest.raises(cpe.InputError, match="lacks the KL"):
        fit(WithoutKL, Categorical())


def test_a_step_that_hides_the_data_term_gets_a_warning():
    with pytest.warns(UserWarning, match="`nll` is NaN"):
        fit(OwnLoss, Categorical())


def test_a_copy_says_that_it_lacks_a_users_steps():
    model = OwnStep(inputs := keras.Input((2,)), layers.Dense(3)(inputs))
    with pytest.warns(UserWarning, match="without your own train_step, test_step"):
        cpe.to_variational(model)


def test_a_keras_loss_that_averages_over_positions_is_refused():
    model, x = animals.tagger()
    model = cpe.to_variational(model)
    model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    with pytest.raises(ValueError, match="divides λ by their number"):
        model.evaluate(x, x % 3, callbacks=[cpe.TemperedELBO(8)], verbose=0)


@pytest.mark.slow
@pytest.mark.parametrize(("activation", "likelihood"), [("softmax", Categorical()), ("sigmoid", Bernoulli())])
@pytest.mark.parametrize("method", ["mfvi", "laplace", "laplace-kfac"])
def test_a_model_that_ends_in_probabilities_has_the_posterior_of_its_logits(activation, likelihood, method):
    data = BLOBS[0], BLOBS[1] if activation == "softmax" else np.eye(3)[BLOBS[1]]

    def posterior(ending):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((2,)), layers.Dense(2, "tanh"), layers.Dense(3, ending)])
        if method == "mfvi":
            return cpe.MeanField(cpe.to_variational(model, initial_scale=0.5), likelihood)
        return cpe.laplace(model, data, likelihood, structure="kfac" if "kfac" in method else "diagonal")

    squashed, plain = posterior(activation), posterior(None)
    np.testing.assert_allclose(*(own.log_likelihoods(data, num_draws=3) for own in (squashed, plain)), rtol=1e-4)
    np.testing.assert_allclose(squashed.draw(1)(data[0]), plain.predict_draws(data[0], num_draws=2)[1], atol=1e-5)


@pytest.mark.slow
def test_a_softmax_model_trains_by_kerass_loss_and_gives_a_posterior():
    model = cpe.to_variational(linear_model(2, 3, activation="softmax"), initial_scale=1e-6)
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    history = model.fit(*BLOBS, epochs=20, validation_data=BLOBS, callbacks=[cpe.TemperedELBO(60)], verbose=0).history
    loss = cpe.metrics.gibbs_loss(cpe.MeanField(model, Categorical()).log_likelihoods(BLOBS)).value
    assert loss == pytest.approx(history["val_nll"][-1], rel=1e-4)
    assert loss < 0.8 * math.log(3)


def test_a_softmax_that_other_layers_hide_is_refused():
    stack = [cpe.layers.VariationalDense(3, "softmax"), layers.Reshape((1, 3))]
    with pytest.raises(ValueError, match="Remove that softmax"):
        cpe.MeanField(keras.Sequential([keras.Input((2,)), *stack]), Categorical()).predict(BLOBS[0])
