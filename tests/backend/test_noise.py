import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tests.problems import assert_mean
from tfp_cpe._backend import noise


@pytest.mark.parametrize("jit_compile", [False, True])
def test_quick_noise_is_standard_normal_and_independent(jit_compile):
    draw = tf.function(lambda count: noise.quick_normal((1001, 999), 7, count, "float64"), jit_compile=jit_compile)
    first, second = (draw(tf.constant(count, tf.int64)).numpy().ravel() for count in (0, 1))
    assert stats.kstest(first, "norm").pvalue > 1e-4
    assert_mean(np.column_stack([first, first**2, first**4, first * second]), [0, 1, 3, 0])
    sines, cosines = first[:499_999], first[500_000:]
    assert_mean(np.column_stack([sines * cosines, sines**2 * cosines**2]), [0, 1])


def test_each_weights_quick_noise_is_normal_and_independent_over_steps():
    draw = tf.function(lambda count: noise.quick_normal((4096,), 3, count, "float32")[:40], autograph=False)
    draws = np.array([draw(tf.constant(count, tf.int64)) for count in range(2000)], float)
    assert_mean(np.hstack([draws, draws**2 - 1, draws * np.roll(draws, 1, 0), draws * np.roll(draws, 16, 1)]), 0)
