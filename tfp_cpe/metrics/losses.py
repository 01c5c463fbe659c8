"""The Gibbs loss and the Bayes loss."""

import numpy as np
from numpy.typing import ArrayLike

from tfp_cpe.metrics.draws import SumsOverDraws, as_log_likelihoods, mean_without_each
from tfp_cpe.metrics.estimate import Array, Estimate, Statistic


def gibbs_loss(log_likelihoods: ArrayLike) -> Estimate:
    """The expected loss of a single draw, −meanᵢ E[ln pᵢ]: Ĝ on training data, and G on held-out data.

    >>> round(gibbs_loss(np.log([[0.9], [0.1]])).value, 6)
    1.203973

    Args:
        log_likelihoods: [draws, examples] of ln p(yᵢ|xᵢ, θ), such as `posterior.log_likelihoods(data)`.
    """
    return gibbs_statistic(as_log_likelihoods("log_likelihoods", log_likelihoods)).estimate()


def bayes_loss(log_likelihoods: ArrayLike) -> Estimate:
    """The loss of the model average, B = −meanᵢ ln E[pᵢ].

    With finitely many draws it is a little too high. The standard error includes that bias.

    >>> round(bayes_loss(np.log([[0.9], [0.1]])).value, 6)
    0.693147

    Args:
        log_likelihoods: [draws, examples] of ln p(yᵢ|xᵢ, θ), such as `posterior.log_likelihoods(data)`.
    """
    return bayes_statistic(as_log_likelihoods("log_likelihoods", log_likelihoods)).estimate()


@np.errstate(invalid="ignore")
def gibbs_statistic(log_p: Array) -> Statistic:
    """The Gibbs loss of checked log-likelihoods [draws, examples]."""
    by_example = -log_p.mean(axis=0)
    if len(log_p) == 1:
        return Statistic(by_example)
    return Statistic(by_example, mean_without_each(-log_p.mean(axis=1)))


@np.errstate(invalid="ignore")
def bayes_statistic(log_p: Array) -> Statistic:
    """The Bayes loss of checked log-likelihoods [draws, examples]."""
    num_draws = len(log_p)
    sums = SumsOverDraws(log_p)
    by_example = np.log(num_draws) - sums.log_sum()
    if num_draws == 1:
        return Statistic(by_example)
    return Statistic(by_example, np.log(num_draws - 1) - sums.log_sum_without_each().mean(axis=1))
