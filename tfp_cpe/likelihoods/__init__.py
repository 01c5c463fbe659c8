"""Likelihoods p(y|x,θ) of a network's outputs. Each is a Keras loss: the mean negative log-likelihood."""

from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.likelihoods.bernoulli import Bernoulli
from tfp_cpe.likelihoods.categorical import Categorical
from tfp_cpe.likelihoods.counts import NegativeBinomial, Poisson
from tfp_cpe.likelihoods.from_distribution import FromDistribution
from tfp_cpe.likelihoods.gaussian import Gaussian
from tfp_cpe.likelihoods.heteroscedastic import Heteroscedastic, HeteroscedasticStudentT
from tfp_cpe.likelihoods.log_normal import LogNormal
from tfp_cpe.likelihoods.normal_mixture import NormalMixture
from tfp_cpe.likelihoods.student_t import StudentT

__all__ = [
    "Bernoulli",
    "Categorical",
    "FromDistribution",
    "Gaussian",
    "Heteroscedastic",
    "HeteroscedasticStudentT",
    "Likelihood",
    "LogNormal",
    "NegativeBinomial",
    "NormalMixture",
    "Poisson",
    "StudentT",
]
