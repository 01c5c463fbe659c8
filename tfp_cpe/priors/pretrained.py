"""A Gaussian prior around the weights of a trained network."""

import math
from dataclasses import dataclass
from typing import Self

import keras
import numpy as np

from tfp_cpe.checks import InputError, positive_number
from tfp_cpe.networks.trained import trained_positions
from tfp_cpe.priors.base import Prior, WeightInfo, to_four_digits
from tfp_cpe.priors.fan_in import FanIn
from tfp_cpe.priors.normal import Normal

_LEAST_SIZE = 0.1  # Of the fan-in prior's scale. A tensor that training left near 0 must still be able to move.


@keras.saving.register_keras_serializable("tfp_cpe")
@dataclass
class Pretrained(Prior):
    """A Normal prior around each trained tensor, whose width follows the size of that tensor's weights.

    Layers that have not been trained, such as a new head, get `FanIn`. The commands take this prior by default under
    `warm_start=True`.

    Args:
        scale: A trained tensor's standard deviation, as a share of the root mean square of its weights.
        fresh_scale: The `scale` of the untrained layers' `FanIn`.
    """

    scale: float = 0.3
    fresh_scale: float = 1.0

    def __post_init__(self) -> None:
        self.scale = positive_number("scale", self.scale)
        self.fresh_scale = positive_number("fresh_scale", self.fresh_scale)

    def for_model(self, model: keras.Model) -> Self:
        if self.is_centred:
            return self
        if not model.built:
            raise InputError(
                "`Pretrained` lies around a model's weights, but this model has none yet. Load them first."
            )
        trained = trained_positions(model)
        weights = enumerate(model.weights)
        return self._with_centres([weight.numpy() if position in trained else None for position, weight in weights])

    def for_weight(self, weight: WeightInfo) -> Normal:
        if not self.is_centred:
            raise InputError(
                "`Pretrained` needs a whole trained model. Give it to `to_variational` or to a command, or pass "
                "`Pretrained().for_model(model)` to an optimizer."
            )
        centre = self._given_centre(weight)
        if centre is None:
            return self.of_fresh_layers.for_weight(weight)
        root_mean_square = math.sqrt(np.mean(np.square(centre), dtype=np.float64))
        least_size = _LEAST_SIZE * FanIn().for_weight(weight).scale
        return Normal(self.scale * max(root_mean_square, least_size))

    def rescaled(self, factor: float) -> Self:
        rescaled = super().rescaled(factor)
        rescaled.fresh_scale = to_four_digits(factor * self.fresh_scale)
        return rescaled

    @property
    def of_fresh_layers(self) -> FanIn:
        """The prior of the layers that have not been trained."""
        return FanIn(scale=self.fresh_scale)

    @property
    def covers_only_fresh_layers(self) -> bool:
        """Whether its model's trained layers are all frozen, so that `scale` has no effect."""
        return self._centres is not None and all(centre is None for centre in self._centres)

    @property
    def is_per_tensor(self) -> bool:
        return True

    @property
    def in_words(self) -> str:
        words = f"pretrained prior of width {self.scale:.3g}"
        if self.fresh_scale == 1:
            return words
        return f"{words} (fresh layers × {self.fresh_scale:.3g})"

    def __repr__(self) -> str:
        return self._as_call({"scale": self.scale} | self._without_defaults())
