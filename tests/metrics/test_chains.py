import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import signal

from tfp_cpe import metrics
from tfp_cpe.metrics.losses import gibbs_statistic


def autoregressive(correlation, shape, seed=0):
    """Stationary series of unit variance along the first axis."""
    noise = np.random.default_rng(seed).normal(size=(shape[0] + 200, *shape[1:]))
    return signal.lfilter([math.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=0)[200:]


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_the_effective_sample_size_matches_its_closed_form(correlation):
    sizes = metrics.effective_sample_size(autoregressive(correlation, (20_000, 50)))
    assert sizes.mean() == pytest.approx(20_000 * (1 - correlation) / (1 + correlation), rel=0.05)


def test_both_diagnostics_agree_with_tfp():
    import tensorflow_probability as tfp

    chains = autoregressive(0.8, (4000, 2))
    expected = tfp.mcmc.effective_sample_size(chains[:, 0], filter_beyond_positive_pairs=True)
    assert metrics.effective_sample_size(chains[:, 0]) == pytest.approx(float(expected), rel=0.05)

    # TFP's is R-hat squared, with a correction for the number of half chains.
    squared = float(tfp.mcmc.potential_scale_reduction(chains + np.arange(2), split_chains=True))
    ours = metrics.split_rhat((chains + np.arange(2)).T.ravel(), chains=2) ** 2
    assert 5 / 4 * ours - 1999 / (4 * 2000) == pytest.approx(squared)


def test_a_drift_and_chains_that_disagree_are_seen():
    values = autoregressive(0, (400,))
    assert metrics.split_rhat(values) < 1.02
    for shifted in (values + np.linspace(0, 4, 400), values + np.repeat([0, 2], 200)):
        assert metrics.split_rhat(shifted, chains=2) > 1.25
        assert metrics.effective_sample_size(shifted, chains=2) < 10


def test_intervals_cover_with_correlated_draws():
    trials, covered = 400, 0
    for series in autoregressive(0.8, (1000, trials)).T:
        low, high = metrics.gibbs_loss(series[:, None]).interval()
        covered += low < 0 < high
    assert abs(covered / trials - 0.95) < 3 * math.sqrt(0.95 * 0.05 / trials)


def test_chains_must_be_of_one_length():
    with pytest.raises(ValueError, match="same number of draws"):
        metrics.split_rhat(np.arange(11.0), chains=2)


@pytest.mark.parametrize(("chains", "length"), [(1, 32), (2, 4), (2, 7), (4, 33), (3, 500)])
def test_the_rank_statistics_are_those_of_arviz(chains, length):
    import arviz

    series = [autoregressive(correlation, (length, chains, 6), seed=1) for correlation in (-0.6, 0, 0.5, 0.97)]
    series = np.concatenate([*series, np.round(series[2]), np.exp(3 * series[2]) + np.arange(chains)[:, None]], axis=2)
    ess, rhat = (own(np.concatenate(series.swapaxes(0, 1)), chains) for own in (metrics.bulk_ess, metrics.rank_rhat))
    np.testing.assert_allclose(ess, [arviz.ess(own) for own in series.T], rtol=1e-9)
    if chains > 1:  # ArviZ gives none for one chain.
        np.testing.assert_allclose(rhat, [arviz.rhat(own) for own in series.T], rtol=1e-9)


def test_ranks_see_what_plain_rhat_misses():
    rng = np.random.default_rng(0)
    for values in (rng.standard_cauchy(800) + np.repeat([0, 5], 400), rng.normal(size=800) * np.repeat([1, 9], 400)):
        assert metrics.split_rhat(values, chains=2) < 1.03
        assert metrics.rank_rhat(values, chains=2) > 1.25


@pytest.mark.slow
@pytest.mark.parametrize("between", [0, 0.3, 3])
def test_intervals_cover_when_each_chain_sits_in_a_mode_of_its_own(between):
    trials, rng = 1000, np.random.default_rng(0)
    draws = rng.normal(size=(trials, 4, 32)) + between * rng.normal(size=(trials, 4, 1))
    intervals = np.array(
        [replace(gibbs_statistic(own.reshape(-1, 1)), chains=4).estimate().interval() for own in draws]
    )
    assert np.mean((intervals[:, 0] < 0) & (intervals[:, 1] > 0)) > 0.95 - 3 * math.sqrt(0.95 * 0.05 / trials)
    assert np.median(intervals[:, 1] - intervals[:, 0]) < 2 * 3.2 * math.sqrt(between**2 / 4 + 1 / 128)
