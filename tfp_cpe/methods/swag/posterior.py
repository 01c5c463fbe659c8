"""The Gaussian that every SWAG variant is a case of."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from numpy.typing import NDArray

from tfp_cpe._backend import noise
from tfp_cpe._backend.probability import distributions
from tfp_cpe.aliases import Distribution, Inputs, Tensor
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.posteriors.archive import Arrays
from tfp_cpe.posteriors.renormalised import Renormalised
from tfp_cpe.random_streams import RandomStream


class LowRankGaussian(Renormalised):
    """N(mean, diag(scale²) + factorᵀ·factor) over some of a model's weights, end to end.

    Args:
        model, likelihood: As for `Posterior`.
        variables: The model's weights that it covers.
        mean: [weights], with those variables flattened and joined.
        scale: [weights], or None for no diagonal part.
        factor: [rank, weights], or None for no low-rank part.
        train: The training inputs, on which each draw measures BatchNorm's statistics.
    """

    kind = "low-rank-gaussian"

    def __init__(
        self,
        model: keras.Model,
        likelihood: Likelihood,
        variables: Sequence[keras.Variable],
        mean: NDArray[Any] | None,
        scale: NDArray[Any] | None,
        factor: NDArray[Any] | None,
        train: Inputs | None = None,
    ) -> None:
        super().__init__(model, likelihood, train=train)
        self._positions = self._locate(variables)
        self._scale = scale
        self._factor = factor
        if mean is not None:
            self.weights = self._replaced(self.weights, self._positions, mean)
        self._mean = self._vector(self.weights, self._positions)

    def distribution(self) -> Distribution:
        """The trainable weights, end to end, as a TFP distribution in float64.

        It has a density only if every weight has a diagonal variance above 0.
        """
        scale = np.zeros_like(self._mean) if self._scale is None else self._scale.astype(np.float64)
        if self._factor is None:
            return distributions().MultivariateNormalDiag(self._mean, scale)
        factor = self._factor.T.astype(np.float64)
        return distributions().MultivariateNormalDiagPlusLowRankCovariance(self._mean, scale**2, factor)

    def _sample_weights(self, index: int, seed: int) -> list[Tensor]:
        def standard_noise(size: int, stream: int) -> NDArray[Any]:
            return noise.normal_array([size], RandomStream.WEIGHT_NOISE.key(seed, stream), index)

        vector = self._mean
        if self._scale is not None:
            vector = vector + self._scale * standard_noise(len(self._scale), stream=0)
        if self._factor is not None:
            vector = vector + standard_noise(len(self._factor), stream=1) @ self._factor
        return self._replaced(self.weights, self._positions, vector)

    def arrays(self) -> Arrays:
        of_gaussian = {"positions": np.array(self._positions), "scale": self._scale, "factor": self._factor}
        readers = {name: array.view for name, array in of_gaussian.items() if array is not None}
        return {**super().arrays(), **readers}

    @classmethod
    def from_arrays(cls, model: keras.Model, likelihood: Likelihood, arrays: Arrays) -> Self:
        weights = model.weights
        variables = [weights[position] for position in arrays["positions"]()]
        scale = arrays["scale"]() if "scale" in arrays else None
        factor = arrays["factor"]() if "factor" in arrays else None
        posterior = cls(model, likelihood, variables, mean=None, scale=scale, factor=factor)  # The model has the mean.
        posterior._restore_statistics(arrays)
        return posterior
