"""A single set of weights, as a posterior."""

from collections.abc import Sequence

import keras
from numpy.typing import ArrayLike

from tfp_cpe.aliases import Inputs, Tensor
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.gathering import as_inputs
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.networks.batch_statistics import BatchStatistics, moving_statistics
from tfp_cpe.posteriors.base import Posterior


class Point(Posterior):
    """A single network. It has one draw, whatever `num_draws` is, and so no epistemic uncertainty.

    Args:
        model, likelihood: As for any `Posterior`.
        weights: One vector in place of the model's trainable weights.
        train: The inputs on which to measure BatchNorm's statistics anew.
    """

    kind = "point"

    def __init__(
        self,
        model: keras.Model,
        likelihood: Likelihood,
        weights: ArrayLike | Tensor | None = None,
        train: Inputs | Examples | None = None,
    ) -> None:
        super().__init__(model, likelihood)
        if weights is not None:
            self.weights = self._replaced(self.weights, self._locate(model.trainable_weights), weights)
        if train is None:
            return
        statistics = moving_statistics(model)
        if statistics:
            measure = BatchStatistics(model, self._checked("train", as_inputs("train", train, model)))
            self.weights = self._replaced(self.weights, self._locate(statistics), measure(self.weights))

    def __len__(self) -> int:
        return 1

    def _indices(self, num_draws: int | None) -> Sequence[int]:
        return super()._indices(num_draws)[:1]

    def sample(self, index: int, seed: int) -> list[Tensor]:
        return self.weights
