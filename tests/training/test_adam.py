import keras
import numpy as np
import tensorflow as tf

from tfp_cpe.training.adam import adam_step


def test_it_takes_the_steps_of_kerass_adam():
    variable = keras.Variable(np.zeros(5, np.float32))
    optimizer = keras.optimizers.Adam(0.1, beta_2=0.99, epsilon=1e-8)
    value = tf.zeros(5)
    momentum = tf.zeros(5)
    square = tf.zeros(5)
    gradients = np.random.default_rng(0).normal(size=(6, 5)).astype(np.float32)
    for step, gradient in enumerate(map(tf.constant, gradients), start=1):
        optimizer.apply([gradient], [variable])
        direction, momentum, square = adam_step(momentum, square, gradient, tf.constant(step, tf.float32))
        value -= 0.1 * direction
        np.testing.assert_allclose(value, variable.numpy(), atol=1e-5)
