"""Likelihoods p(y|x,θ) of a network's outputs. Each is a Keras loss: the mean negative log-likelihood."""

from tfp_cpe.core.likelihoods import Bernoulli, Categorical, Gaussian, Likelihood

__all__ = ["Bernoulli", "Categorical", "Gaussian", "Likelihood"]
