"""Priors over the weights: independent, centred on zero, and the same for kernels and biases."""

from tfp_cpe.core.priors import Laplace, Normal, Prior, ScaleMixture, StudentT

__all__ = ["Laplace", "Normal", "Prior", "ScaleMixture", "StudentT"]
