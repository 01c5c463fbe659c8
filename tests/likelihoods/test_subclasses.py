"""The ways in which a user's own likelihood could give a wrong number in silence."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp

import tfp_cpe as cpe
from tfp_cpe.study.analysis import contrasts
from tfp_cpe.summaries.panels import Described

tfd = tfp.distributions
DATA = np.random.default_rng(0).normal(size=(20, 2)), np.random.default_rng(1).normal(size=20)


def likelihood_of(make, count=1):
    members = {"distribution": lambda self, outputs: make(outputs), "outputs_per_target": count}
    return type("Own", (cpe.likelihoods.Likelihood,), members)()


class Student(cpe.likelihoods.Likelihood):
    def __init__(self, df):
        super().__init__()
        self.df = df

    def distribution(self, outputs):
        return tfd.StudentT(self.df, outputs, 1.0)


def test_a_distribution_that_would_broadcast_against_the_targets_is_refused():
    likelihood = likelihood_of(lambda outputs: tfd.Normal(outputs[..., 0], tf.exp(outputs[..., 1])), count=2)
    with pytest.raises(cpe.InputError, match="keep their axes"):
        likelihood(np.zeros(5), np.zeros((5, 2)))


def test_a_distribution_over_all_of_an_examples_targets_is_taken():
    assert float(likelihood_of(tfd.MultivariateNormalDiag)(np.zeros((5, 2)), np.zeros((5, 2)))) == pytest.approx(
        np.log(2 * np.pi)
    )


def test_arguments_that_go_to_the_base_class_are_saved():
    class Smoothed(cpe.likelihoods.Categorical):
        def __init__(self, eps=0.0, **kwargs):
            super().__init__(**kwargs)
            self.eps = eps

    copy = Smoothed.from_config(Smoothed(0.1, gamma=3.0).get_config())
    assert (copy.eps, copy.gamma, copy.label) == (0.1, 3.0, "Smoothed(eps=0.1)")
    del copy.eps
    with pytest.raises(cpe.InputError, match="Keep its argument `eps`"):
        copy.get_config()


@pytest.mark.parametrize(
    "make",
    [
        lambda o: tfd.ZeroInflatedNegativeBinomial(inflated_loc_logits=o, total_count=o + 2, logits=o),
        lambda o: tfd.MixtureSameFamily(
            tfd.Categorical(tf.stack([o, o], -1)), tfd.Poisson(tf.stack([o + 1, o + 3], -1))
        ),
    ],
)
def test_a_mixture_of_counts_has_nothing_below_zero(make):
    zeros = tf.zeros((1, 1))
    expected = [0, 1 - make(zeros).prob(0.0)[0, 0]]
    np.testing.assert_allclose(likelihood_of(make).tails(zeros, zeros)[0, 0], expected, atol=1e-6)


@pytest.mark.slow
def test_the_simulated_curvature_averages_out_over_examples():
    poisson, rates = likelihood_of(tfd.Poisson), np.linspace(0.05, 0.06, 300, dtype="float32")
    found = [poisson.fisher_root(tf.constant([[rate]]), tf.ones((1, 1)))[0, 0] ** 2 * rate for rate in rates]
    assert np.mean(found) == pytest.approx(1, abs=4 * np.sqrt((2 + 1 / 0.05) / (64 * 300)))


def test_a_likelihood_with_no_mean_is_refused_before_training():
    with pytest.raises(cpe.InputError, match=r"Student\(df=1.0\) has no mean"):
        cpe.sweep(cpe.models.linear, DATA, DATA, likelihood=Student(1.0))


def test_contrasts_change_one_thing_and_call_no_prior_wider_without_a_scale():
    levels = []
    for prior, scale in ((cpe.priors.FanIn(), np.nan), (cpe.priors.Normal(0.1), 0.1)):
        for df in (3, 30):
            described = Described(model="net", prior=repr(prior), prior_scale=scale, likelihood=Student(df).label)
            levels.append(contrasts.Level(described, type(prior)))
    expected = [("likelihood", 0, 1), ("likelihood", 2, 3), ("prior", 0, 2), ("prior", 1, 3)]
    assert list(contrasts.single_changes(levels)) == expected
    assert contrasts.name_of_change("prior", levels[0], levels[2]) == "Another prior"
    gaussian = contrasts.Level(levels[0].described.replace(likelihood="Gaussian", noise_scale=1.0), cpe.priors.FanIn)
    assert list(contrasts.single_changes([gaussian, levels[0]])) == [("likelihood", 0, 1)]
