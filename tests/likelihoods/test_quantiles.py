"""The search for the quantiles of a model average, against SciPy's distribution functions."""

import numpy as np
import pytest
from scipy import special, stats

from tfp_cpe.likelihoods import Heteroscedastic, HeteroscedasticStudentT, NormalMixture, Poisson
from tfp_cpe.likelihoods.intervals import Marginals

SHARES = np.array([1e-6, 0.025, 0.5, 0.975])


def outputs(num_draws, width, spread):
    """[draws, 300 examples, width], whose rows differ in their size and in how far their draws disagree."""
    rng = np.random.default_rng(0)
    return 2 * rng.normal(size=(300, width)) + spread * rng.random((300, 1)) * rng.normal(size=(num_draws, 300, width))


@pytest.mark.parametrize(("num_draws", "spread"), [(1, 0), (8, 0.1), (8, 5)])
@pytest.mark.parametrize(
    ("likelihood", "family"), [(Heteroscedastic(), stats.norm()), (HeteroscedasticStudentT(), stats.t(4))]
)
def test_each_quantile_holds_its_share_also_where_the_draws_lie_far_apart(likelihood, family, num_draws, spread):
    drawn = outputs(num_draws, 2, spread)
    quantiles = Marginals(likelihood, drawn).quantiles(SHARES).numpy()[:, 0]
    below = family.cdf((quantiles - drawn[..., :1]) / np.exp(drawn[..., 1:])).mean(axis=0)
    np.testing.assert_allclose(below, np.broadcast_to(SHARES, below.shape), rtol=1e-6)


def test_two_targets_of_a_mixture_each_get_their_own_quantiles():
    drawn = outputs(4, 12, 1)
    means, log_scales, logits = np.moveaxis(drawn.reshape(4, 300, 3, 2, 2, 1), 2, 0)
    quantiles = Marginals(NormalMixture(), drawn).quantiles(SHARES).numpy()
    by_component = stats.norm.cdf(quantiles[:, None], means, np.exp(log_scales))
    below = (special.softmax(logits, axis=2) * by_component).sum(axis=2).mean(axis=0)
    np.testing.assert_allclose(below, np.broadcast_to(SHARES, below.shape), rtol=1e-6)


def test_a_count_is_the_lowest_that_reaches_its_share_and_a_nan_stays_in_its_row():
    drawn = 2 * outputs(8, 1, 0.3)
    drawn[3, 0] = np.nan
    first, *others = Marginals(Poisson(), drawn).quantiles(SHARES).numpy()[:, 0]
    assert np.isnan(first).all()
    rates = np.exp(drawn[:, 1:])
    assert (stats.poisson.cdf(others, rates).mean(axis=0) >= SHARES).all()
    assert (stats.poisson.cdf(np.subtract(others, 1), rates).mean(axis=0) < SHARES).all()
