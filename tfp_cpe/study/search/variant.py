"""`Variant`: one combination of network, prior, likelihood and method, before it is planned."""

import re
import zlib
from dataclasses import dataclass, replace

from tfp_cpe.aliases import Json
from tfp_cpe.data.own_augmentation import AugmentChoice
from tfp_cpe.likelihoods import Heteroscedastic, Likelihood
from tfp_cpe.methods.catalog import MethodChoice, choose_method
from tfp_cpe.priors import Prior, WeightInfo
from tfp_cpe.priors.learned import start_of
from tfp_cpe.study.planning.request import NamedMethod
from tfp_cpe.study.search.networks import Network


def named_method(choice: MethodChoice) -> NamedMethod:
    """Results show its name alone, and its options only tell its fits apart."""
    name, method = choose_method(choice)
    return NamedMethod(name.partition(":")[0], name, method)


@dataclass(frozen=True)
class Variant:
    """All that defines a fit but its data, λ and seed.

    Attributes:
        has_noise_scale: Whether the network gets a weight for the noise's scale, which a `Heteroscedastic` then reads.
    """

    network: Network
    prior: Prior
    likelihood: Likelihood
    method: NamedMethod
    augment: AugmentChoice = "none"
    has_noise_scale: bool = False

    @property
    def is_augmented(self) -> bool:
        return not (isinstance(self.augment, str) and self.augment == "none")

    @property
    def key(self) -> str:
        """Names its fits in a folder, by content, so that a run with another budget finds those that it shares."""
        content = self.network.key, self.prior, self.likelihood, self.method.name, self.is_augmented
        digest = zlib.crc32(repr((*content, self.has_noise_scale)).encode())
        readable = re.sub("[^a-z0-9]+", "-", f"{self.network.key}-{self.method.label:.30}".lower())
        return f"{readable}-{digest:08x}"

    @property
    def allows_noise_scale(self) -> bool:
        """Whether the prior of a bias is wide enough for the logarithm of a noise scale, which would share it."""
        return start_of(self.prior).for_weight(WeightInfo((1,), "bias")).standard_deviation >= 0.5

    def with_constant_noise(self) -> "Variant":
        """With Gaussian noise of one size, which the posterior covers."""
        return replace(self, likelihood=Heteroscedastic(), has_noise_scale=True)

    def describe(self) -> Json:
        return {
            "method": self.method.label,
            "model": self.network.name,
            "prior": repr(self.prior),
            "likelihood": self.likelihood.label,
            "gamma": self.likelihood.gamma,
            "has_noise_scale": self.has_noise_scale,
            "is_augmented": self.is_augmented,
        }
