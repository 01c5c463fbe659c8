"""Likelihoods p(y|x,θ) of a network's outputs. Each is a Keras loss: the mean negative log-likelihood."""

from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.likelihoods.bernoulli import Bernoulli
from tfp_cpe.likelihoods.categorical import Categorical
from tfp_cpe.likelihoods.gaussian import Gaussian

__all__ = ["Bernoulli", "Categorical", "Gaussian", "Likelihood"]
