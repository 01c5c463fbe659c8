"""A single set of weights, as a posterior."""

from collections.abc import Sequence
from typing import Any

import keras

from tfp_cpe.inputs.gathering import as_inputs
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.networks.batch_statistics import BatchStatistics, moving_statistics
from tfp_cpe.posteriors.base import Posterior


class Point(Posterior):
    """A single network. It has one draw, whatever `num_draws` is, and so no epistemic uncertainty.

    Args:
        weights: One vector in place of the model's trainable weights.
        train: The inputs on which to measure BatchNorm's statistics anew.
    """

    kind = "point"

    def __init__(self, model: keras.Model, likelihood: Likelihood, weights: Any = None, train: Any = None) -> None:
        super().__init__(model, likelihood)
        if weights is not None:
            self.weights = self._replaced(self.weights, self._locate(model.trainable_weights), weights)
        if train is not None and (statistics := moving_statistics(model)):
            measure = BatchStatistics(model, self._checked("train", as_inputs("train", train, model)))
            self.weights = self._replaced(self.weights, self._locate(statistics), measure(self.weights))

    def __len__(self) -> int:
        return 1

    def _indices(self, num_draws: int | None) -> Sequence[int]:
        return super()._indices(num_draws)[:1]

    def sample(self, index: int, seed: int) -> list[Any]:
        return self.weights
