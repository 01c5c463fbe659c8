"""What the SWAG paper's experiments on networks share: their methods' options, and their prior."""

from dataclasses import dataclass

import tfp_cpe as cpe
from tfp_cpe.checks import positive_number
from tfp_cpe.methods.catalog import MethodChoice, choose_method
from tfp_cpe.priors import Prior


@dataclass(frozen=True, kw_only=True)
class SwagSettings:
    """The weight decay τ, and the options of `swag` that have these names."""

    weight_decay: float
    start: float
    swa_rate: float
    rank: int

    def prior_for(self, num_data: int) -> Prior:
        """Return the prior whose penalty at λ = 1 is τ·‖θ‖²/2."""
        return cpe.priors.Normal((positive_number("weight_decay", self.weight_decay) * num_data) ** -0.5)

    def with_options(self, names: list[str], scale_prior: bool) -> dict[str, MethodChoice]:
        """Return each method by its name, with those of the paper's options that it takes."""
        stated = {
            "start": self.start,
            "swa_rate": self.swa_rate,
            "rank": self.rank,
            "linearised": False,
            "tune_scale": True,
            "scale_prior": scale_prior,
        }
        choices: dict[str, MethodChoice] = {}
        for name in names:
            _, method = choose_method(name)
            options = {option: value for option, value in stated.items() if option in method.options}
            choices[name] = (name, options)
        return choices
