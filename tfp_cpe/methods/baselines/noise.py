"""The noise scale, or other free parameter, under which a single predictor suits held-out targets best."""

import numpy as np
from scipy import optimize

from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods import Likelihood
from tfp_cpe.metrics.estimate import Array

_WIDEST_LOG_FACTOR = 12


def with_best_parameter(likelihood: Likelihood, outputs: Array, held_out: Examples) -> Likelihood:
    """The likelihood at the best value of its free parameter, given a predictor's `outputs` for held-out examples.

    A predictor can make its training errors as small as it likes, so those say nothing of the noise.
    """
    if likelihood.free_parameter is None:
        return likelihood
    start = np.asarray(getattr(likelihood, likelihood.free_parameter), np.float64)

    def scaled(log_factors: Array) -> Likelihood:
        value = start * np.exp(log_factors).reshape(start.shape)
        return likelihood.with_parameter(np.maximum(value, likelihood.least_value))

    def loss(log_factors: Array) -> float:
        log_p = scaled(log_factors).log_prob_of_model(held_out.y, outputs, held_out.weights)
        return -float(np.mean(log_p))

    bounds = [(-_WIDEST_LOG_FACTOR, _WIDEST_LOG_FACTOR)] * start.size
    best = optimize.minimize(loss, np.zeros(start.size), method="Powell", bounds=bounds, options={"xtol": 0.005})
    return scaled(best.x)
