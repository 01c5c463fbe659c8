import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import tfp_cpe as cpe
from tests.problems import assert_mean, layer_a
from tfp_cpe.priors import Laplace, Normal, ScaleMixture, StudentT

DENSITIES = [
    (Normal(0.7), stats.norm(0, 0.7).pdf),
    (Laplace(0.7), stats.laplace(0, 0.7 / 2**0.5).pdf),
    (StudentT(0.7, df=4), stats.t(4, 0, 0.7 / 2**0.5).pdf),
    (ScaleMixture([1, 0.2], [0.3, 0.7]), lambda w: 0.3 * stats.norm.pdf(w) + 0.7 * stats.norm.pdf(w, 0, 0.2)),
]


def kl_by_quadrature(density):
    """For the six weights of problem A."""
    q = stats.norm(1, 0.5)
    return 6 * q.expect(lambda w: q.logpdf(w) - np.log(density(w)), lb=-4, ub=6)


@pytest.mark.parametrize(("prior", "density"), DENSITIES)
def test_the_scale_is_the_standard_deviation(prior, density):
    assert prior.distribution("float64").prob(0.3).numpy() == pytest.approx(density(0.3))
    assert prior.distribution().stddev().numpy() == pytest.approx(prior.scale)


@pytest.mark.parametrize(("prior", "density"), DENSITIES)
def test_the_reported_kl_matches_quadrature(prior, density):
    layer = layer_a(prior=prior)
    layer.build((None, 2))
    assert float(cpe.kl_divergence(layer)) == pytest.approx(kl_by_quadrature(density), rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("prior", "density"), DENSITIES[1:])
def test_the_sampled_kl_in_training_is_unbiased(prior, density):
    layer = layer_a(prior=prior)
    layer.build((None, 2))
    layer.kl_weight.assign(1.0)
    step = tf.function(lambda: (layer(tf.ones((1, 2))), sum(layer.losses))[1], jit_compile=True)
    assert_mean([step() for _ in range(2000)], kl_by_quadrature(density))


def test_a_mixture_stays_finite_far_in_its_tail():
    w = tf.Variable(2.0)
    with tf.GradientTape() as tape:
        log_density = ScaleMixture([0.1, 0.01]).distribution().log_prob(w)
    assert float(log_density) == pytest.approx(-199.3095, abs=1e-3)
    assert float(tape.gradient(log_density, w)) == pytest.approx(-200, rel=1e-5)


@pytest.mark.parametrize("prior", [prior for prior, _ in DENSITIES])
def test_priors_survive_serialization(prior):
    assert keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(prior)) == prior


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Normal(0), "above 0"),
        (lambda: Laplace(float("nan")), "finite"),
        (lambda: StudentT(df=2), "above 2"),
        (lambda: ScaleMixture(1.0), "must be a list"),
        (lambda: ScaleMixture([1, 2], [0.5, 0.6]), "sum to 1"),
        (lambda: layer_a(prior=0.1), r"Normal\(scale=0.1\)"),
    ],
)
def test_bad_priors_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
