"""Losses, slopes in λ and the verdict, from arrays of log-likelihoods. Needs no TensorFlow.

An array of log-likelihoods has the shape [draws, examples], and holds ln p(yᵢ|xᵢ,θₖ). Keep a chain's draws
in order, so that the errors can allow for their autocorrelation. Results are per example and in nats, computed in
float64 and in log space. `docs/conventions.md` has the formulas.
"""

from tfp_cpe.metrics.calibration import accuracy, ece
from tfp_cpe.metrics.chains import effective_sample_size, split_rhat
from tfp_cpe.metrics.covariance import Slopes, bayes_slope_by_score, bayes_slope_by_update, covariance_slopes
from tfp_cpe.metrics.decision import Verdict, verdict
from tfp_cpe.metrics.estimate import Estimate
from tfp_cpe.metrics.losses import bayes_loss, gibbs_loss
from tfp_cpe.metrics.refit import refit_slopes

__all__ = [
    "Estimate",
    "Slopes",
    "Verdict",
    "accuracy",
    "bayes_loss",
    "bayes_slope_by_score",
    "bayes_slope_by_update",
    "covariance_slopes",
    "ece",
    "effective_sample_size",
    "gibbs_loss",
    "refit_slopes",
    "split_rhat",
    "verdict",
]
