import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

import tfp_cpe as cpe
from tests.problems import sweep_reference
from tfp_cpe.priors import FromDistribution

tfd, tfb = tfp.distributions, tfp.bijectors
WEIGHTS = np.array([-2.0, 0.03, 0.7])


@pytest.mark.parametrize(
    ("distribution", "density"),
    [
        (tfd.Cauchy(0.0, 0.1), stats.cauchy(0, 0.1).pdf),
        (tfd.Logistic(1, 2), stats.logistic(1, 2).pdf),
        (tfd.TransformedDistribution(tfd.StudentT(3.0, 0.0, 1.0), tfb.Scale(0.5)), stats.t(3, 0, 0.5).pdf),
        (
            tfd.MixtureSameFamily(tfd.Categorical(probs=[0.25, 0.75]), tfd.Laplace(0.0, [0.1, 1.0])),
            lambda w: 0.25 * stats.laplace(0, 0.1).pdf(w) + 0.75 * stats.laplace.pdf(w),
        ),
    ],
)
def test_it_has_the_density_in_either_precision_after_saving(distribution, density):
    prior = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(FromDistribution(distribution)))
    expected = np.sum(np.log(density(0) / density(WEIGHTS)))
    assert float(prior.penalty(tf.constant(WEIGHTS))) == pytest.approx(expected, rel=1e-9)
    assert float(prior.penalty(tf.constant(WEIGHTS, "float32"))) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("distribution", "message"),
    [
        (tfd.Exponential(1.0), "finite density everywhere"),
        (tfd.Uniform(-1.0, 1.0), "finite density everywhere"),
        (tfd.Poisson(1.0), "one real number"),
        (tfd.Normal([0.0, 1.0], 1.0), "one real number"),
        (type("Own", (tfd.Normal,), {})(0.0, 1.0), "Subclass `Prior`"),
    ],
)
def test_what_is_no_prior_for_a_weight_is_refused(distribution, message):
    with pytest.raises(cpe.InputError, match=message):
        FromDistribution(distribution)


def test_a_normal_one_serves_the_methods_that_need_that():
    table = sweep_reference(
        "orthogonal", "exact", prior=[FromDistribution(tfd.Normal(0.0, 0.3)), cpe.priors.Normal(0.3)]
    ).table
    np.testing.assert_allclose(*(rows["bayes_test"] for _, rows in table.groupby("panel")))


def test_a_saved_distribution_that_tfp_lacks_asks_for_an_upgrade():
    saved = {"class": "FromTheFuture", "is_bijector": False, "parameters": {"scale": 1.0}}
    with pytest.raises(cpe.InputError, match="TFP has no distribution or bijector 'FromTheFuture'"):
        FromDistribution.from_config({"distribution": saved})
