"""Slopes in λ from the draws of one posterior.

They rest on d E[f]/dλ = Cov(ℓ, f), with ℓ = ln p(D|θ) (Zhang, Wu, Ortega and Masegosa, equation 14). That
holds for an exact tempered posterior only. Covariances divide by the number of draws less one.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from tfp_cpe.metrics.draws import SumsOverDraws, as_train_and_test, mean_without_each
from tfp_cpe.metrics.estimate import Array, Estimate, Statistic

# A covariance needs two draws, and its jackknife one more.
MIN_DRAWS = 3


@dataclass(frozen=True)
class Slopes:
    """dĜ/dλ, dG/dλ and dB/dλ at one λ.

    Attributes:
        gibbs_train, gibbs_test: The slopes of the Gibbs loss on training and on held-out data.
        bayes_test: The slope of the Bayes loss on held-out data, which is negative under a cold posterior effect.
    """

    gibbs_train: Estimate
    gibbs_test: Estimate
    bayes_test: Estimate


def covariance_slopes(train: ArrayLike, test: ArrayLike) -> Slopes:
    """The slopes −Var(ℓ)/N, Cov(ℓ, L) and −meanᵢ Cov(ℓ, pᵢ)/E[pᵢ].

    For an approximate posterior, such as MFVI's, they can be far too large or have the wrong sign: use
    `refit_slopes` there. With fewer than three draws they are NaN.

    Args:
        train: Log-likelihoods of the whole training set, [draws, examples].
        test: Log-likelihoods of held-out data under the same draws.
    """
    train, test = as_train_and_test(train, test)
    return Slopes(
        gibbs_train=gibbs_slope_statistic(train, train).estimate(),
        gibbs_test=gibbs_slope_statistic(train, test).estimate(),
        bayes_test=bayes_slope_statistic(train, test).estimate(),
    )


@np.errstate(invalid="ignore")
def bayes_slope_by_update(train: ArrayLike, test: ArrayLike) -> Estimate:
    """dB/dλ as N·(Ĝ of the updated posterior − Ĝ), the paper's Proposition 6.

    The updated posterior has seen one more example, drawn from the held-out data. So cooling helps exactly
    when more data would make the posterior fit its training set better. Equal to the covariance slope.

    Args:
        train, test: The log-likelihoods [draws, examples] of the same draws, on all the training data and on held-
            out data.
    """
    train, test = as_train_and_test(train, test)
    num_data = train.shape[1]
    train_loss = -train.mean(axis=1)
    updated = special.softmax(test, axis=0).mean(axis=1)
    slope = num_data * (updated @ train_loss - train_loss.mean())
    return _with_error_of_bayes_slope(slope, train, test)


@np.errstate(invalid="ignore")
def bayes_slope_by_score(train: ArrayLike, test: ArrayLike) -> Estimate:
    """dB/dλ as −Cov(L̂, S), with L̂ = −ℓ and S = −meanᵢ pᵢ/E[pᵢ], the paper's equation 11.

    So cooling helps when the draws that fit the training set better also predict better than the model
    average. Equal to the covariance slope.

    Args:
        train, test: The log-likelihoods [draws, examples] of the same draws, on all the training data and on held-
            out data.
    """
    train, test = as_train_and_test(train, test)
    train_loss = -train.sum(axis=1)
    score = -len(test) * special.softmax(test, axis=0).mean(axis=1)
    slope = -np.mean((train_loss - train_loss.mean()) * (score - score.mean()))
    return _with_error_of_bayes_slope(slope, train, test)


def _with_error_of_bayes_slope(plug_in: float, train: Array, test: Array) -> Estimate:
    """A plug-in value of dB/dλ with Bessel's correction, and with the standard error of the covariance slope."""
    estimate = bayes_slope_statistic(train, test).estimate()
    num_draws = len(train)
    if num_draws < MIN_DRAWS:
        return estimate
    return replace(estimate, value=float(plug_in) * num_draws / (num_draws - 1))


@np.errstate(invalid="ignore")
def gibbs_slope_statistic(train: Array, log_p: Array) -> Statistic:
    """−meanᵢ Cov(ℓ, ln pᵢ). On the training set itself, that is −Var(ℓ)/N."""
    num_draws = len(train)
    if num_draws < MIN_DRAWS:
        return Statistic(np.full(log_p.shape[1], np.nan))
    ell = _centred(train.sum(axis=1))
    log_p = _centred(log_p)
    by_example = -ell @ log_p / (num_draws - 1)

    products = ell * log_p.mean(axis=1)
    without_draw = (products.sum() - products * num_draws / (num_draws - 1)) / (num_draws - 2)
    return Statistic(by_example, -without_draw)


@np.errstate(invalid="ignore")
def bayes_slope_statistic(train: Array, log_p: Array) -> Statistic:
    """−meanᵢ Cov(ℓ, pᵢ)/E[pᵢ]: how far the mean of ℓ falls when the draws are weighted by pᵢ."""
    num_draws = len(train)
    if num_draws < MIN_DRAWS:
        return Statistic(np.full(log_p.shape[1], np.nan))
    ell = _centred(train.sum(axis=1))
    sums = SumsOverDraws(log_p)
    by_example = -sums.weighted_mean(ell) * num_draws / (num_draws - 1)
    without_draw = mean_without_each(ell) - sums.weighted_mean_without_each(ell).mean(axis=1)
    return Statistic(by_example, without_draw * (num_draws - 1) / (num_draws - 2))


def _centred(values: Array) -> Array:
    return values - values.mean(axis=0)
