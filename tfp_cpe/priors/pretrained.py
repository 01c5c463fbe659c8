"""A Gaussian prior around the weights of a trained network."""

import math
from dataclasses import dataclass
from typing import Self

import keras
import numpy as np

from tfp_cpe.checks import InputError, positive_number
from tfp_cpe.networks.trained import trained_positions
from tfp_cpe.priors.base import Prior, WeightInfo
from tfp_cpe.priors.fan_in import FanIn
from tfp_cpe.priors.normal import Normal

_LEAST_SIZE = 0.1  # Of the fan-in prior's scale. A tensor that training left near 0 must still be able to move.


@keras.saving.register_keras_serializable("tfp_cpe")
@dataclass
class Pretrained(Prior):
    """A Normal prior around each trained tensor, whose width follows the size of that tensor's weights.

    Layers that have not been trained, such as a new head, get `FanIn()`. The commands take this prior by default under
    `warm_start=True`.

    Args:
        scale: A trained tensor's standard deviation, as a share of the root mean square of its weights.
    """

    scale: float = 0.3

    def __post_init__(self) -> None:
        self.scale = positive_number("scale", self.scale)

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
        if_untrained = FanIn().for_weight(weight)
        centre = self._given_centre(weight)
        if centre is None:
            return if_untrained
        root_mean_square = math.sqrt(np.mean(np.square(centre), dtype=np.float64))
        return Normal(self.scale * max(root_mean_square, _LEAST_SIZE * if_untrained.scale))

    @property
    def is_per_tensor(self) -> bool:
        return True

    @property
    def in_words(self) -> str:
        return f"pretrained prior of width {self.scale:.3g}"
