"""What a posterior predicts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.metrics.estimate import Array


@dataclass(frozen=True)
class Prediction:
    """The model average and its uncertainty.

    For classes the uncertainties are entropies in nats, one for each example, summed over its positions that are not
    masked. For regression they are variances, in the shape of `mean`.

    Attributes:
        mean: Class probabilities, or the predicted values.
        aleatoric: What a single draw is unsure of, on average: the noise in the data.
        epistemic: How much the draws disagree: what more data would remove.
        mask: The Keras mask of the model's outputs, which is False at padding. None if they have none. Pass it to
            `tfp_cpe.metrics` as `weights`.
    """

    mean: Array
    aleatoric: Array
    epistemic: Array
    mask: NDArray[np.bool_] | None = None

    @property
    def total(self) -> Array:
        """The entropy or the variance of the model average."""
        return self.aleatoric + self.epistemic

    @property
    def uncertainties(self) -> dict[str, Array]:
        """`total`, `aleatoric` and `epistemic`, by those names."""
        return {"total": self.total, "aleatoric": self.aleatoric, "epistemic": self.epistemic}
