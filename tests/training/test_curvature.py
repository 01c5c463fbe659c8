"""Curvature against the Gauss-Newton matrix from whole Jacobians and Hessians."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tests.problems import assert_mean
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods import Bernoulli, Categorical, Gaussian
from tfp_cpe.training import curvature


def gauss_newton(model, likelihood, x):
    blocks = []
    for row in x:
        with tf.GradientTape(persistent=True) as tape:
            outputs = model(tf.constant(row[None]))
            parts = tf.unstack(tf.reshape(outputs, [-1]))
        gradients = (tape.gradient(part, [v.value for v in model.trainable_weights]) for part in parts)
        jacobian = np.array([np.concatenate([np.ravel(tf.convert_to_tensor(g)) for g in own]) for own in gradients])
        outputs = np.ravel(outputs).astype(float)
        if isinstance(likelihood, Gaussian):
            hessian = np.eye(len(outputs)) / likelihood.noise_scale**2
        else:
            p = likelihood.mean(outputs[None]).numpy()[0]
            hessian = likelihood.gamma**2 * (np.diag(p) - np.outer(p, p))
            hessian = np.diag(np.diag(hessian)) if isinstance(likelihood, Bernoulli) else hessian
        blocks.append(jacobian.T @ hessian @ jacobian)
    return np.mean(blocks, axis=0)


class Tied(keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder, self.head = layers.Dense(2, "tanh"), layers.Dense(3)

    def call(self, x):
        return self.head(self.encoder(x) @ keras.ops.transpose(self.encoder.kernel))


def cnn():
    body = [layers.Conv2D(2, (3, 2), strides=2, padding="same", activation="tanh"), layers.BatchNormalization()]
    body += [layers.Conv2D(2, 2, dilation_rate=2, use_bias=False), layers.Flatten(), layers.Dense(3)]
    return keras.Sequential([keras.Input((7, 6, 2)), *body])


def shared():
    inputs, twice = keras.Input((2, 3)), layers.Dense(3, "tanh")
    return keras.Model(inputs, layers.Dense(3)(layers.Flatten()(twice(twice(inputs)))))


def text():
    body = [layers.Embedding(4, 2), layers.TimeDistributed(layers.Dense(2)), layers.SimpleRNN(2), layers.Dense(3)]
    return keras.Sequential([keras.Input((3,), dtype="int32"), *body])


def dense_before_a_loop():
    return keras.Sequential([keras.Input((3, 2)), layers.Dense(2), layers.LSTM(2), layers.Dense(3)])


@pytest.mark.parametrize(
    ("build", "shape", "likelihood"),
    [
        (cnn, (7, 6, 2), Categorical(gamma=2)),
        (shared, (2, 3), Bernoulli(gamma=2)),
        (Tied, (4,), Gaussian(0.5)),
        (text, (3,), Categorical()),
        (dense_before_a_loop, (3, 2), Categorical()),
    ],
)
def test_the_diagonal_is_exact_for_any_layer(build, shape, likelihood):
    rng, model = np.random.default_rng(0), build()
    x = rng.integers(4, size=(5, *shape)) if build is text else rng.normal(size=(5, *shape)).astype("float32")
    expected = np.diag(gauss_newton(model, likelihood, x))
    found = curvature.diagonal(model, likelihood, Examples(x), model.trainable_weights)
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-8)


def test_many_outputs_give_the_diagonal_on_average():
    model = keras.Sequential([keras.Input((1,)), layers.Dense(40)])
    x = np.ones((640, 1), "float32")
    expected = np.diag(gauss_newton(model, Categorical(), x[:1]))
    found = curvature.diagonal(model, Categorical(), Examples(x), model.trainable_weights)
    assert_mean((found / expected)[:40], 1)
    assert np.abs(found / expected - 1).max() < 4.5 * 2 / np.sqrt(640 * 16)


def test_kronecker_factors_are_exact_for_one_example():
    model = keras.Sequential([keras.Input((3,)), layers.Dense(2, "tanh"), layers.Dense(3)])
    x = np.array([[0.5, -1, 2]], "float32")
    expected = gauss_newton(model, Categorical(), x)
    first, second = curvature.kronecker_factors(model, Categorical(), Examples(x), model.layers)
    np.testing.assert_allclose(np.kron(*first), expected[:8, :8], atol=1e-6)
    np.testing.assert_allclose(np.kron(*second), expected[8:, 8:], atol=1e-6)


@pytest.mark.slow
def test_kronecker_factors_are_exact_for_a_linear_convolution():
    model = keras.Sequential([keras.Input((5, 4, 2)), layers.Conv2D(2, 3, strides=2, padding="same")])
    x = np.random.default_rng(0).normal(size=(70, 5, 4, 2)).astype("float32")
    (factors,) = curvature.kronecker_factors(model, Gaussian(2.0), Examples(x), model.layers)
    np.testing.assert_allclose(np.kron(*factors), gauss_newton(model, Gaussian(2.0), x), atol=1e-5)


def test_a_layer_whose_kernel_is_used_elsewhere_is_not_linear():
    model, x = Tied(), np.ones((2, 4), "float32")
    model(x)
    assert curvature.linear_layers(model, Examples(x)) == [model.head]
