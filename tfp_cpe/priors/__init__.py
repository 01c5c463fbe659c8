"""Priors over the weights, under which they are independent."""

from tfp_cpe.priors.base import Prior, WeightInfo
from tfp_cpe.priors.by_layer import ByLayer
from tfp_cpe.priors.fan_in import FanIn
from tfp_cpe.priors.from_distribution import FromDistribution
from tfp_cpe.priors.laplace import Laplace
from tfp_cpe.priors.learned import Learned
from tfp_cpe.priors.normal import Normal
from tfp_cpe.priors.pretrained import Pretrained
from tfp_cpe.priors.scale_mixture import ScaleMixture
from tfp_cpe.priors.student_t import StudentT

__all__ = [
    "ByLayer",
    "FanIn",
    "FromDistribution",
    "Laplace",
    "Learned",
    "Normal",
    "Pretrained",
    "Prior",
    "ScaleMixture",
    "StudentT",
    "WeightInfo",
]
