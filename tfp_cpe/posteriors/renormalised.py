"""Posteriors in which each draw has BatchNorm statistics of its own."""

import collections
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from tfp_cpe.aliases import Inputs, Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.gathering import as_inputs
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.networks.batch_statistics import BatchStatistics, moving_statistics
from tfp_cpe.networks.behaviour import made_up_inputs
from tfp_cpe.posteriors.archive import Arrays
from tfp_cpe.posteriors.base import Posterior

_SHARED_STATISTICS = (
    "Each draw needs BatchNorm statistics of its own, since the moving ones fit none of the draws. Pass the training "
    "inputs to measure them on, as in `MeanField(model, likelihood, train=x)`."
)


class Renormalised(Posterior):
    """Measures each draw's statistics on the inputs `train`, when the draw is first used.

    A saved file keeps those of the default draws and of all that were used, and not the inputs.
    """

    def __init__(self, model: keras.Model, likelihood: Likelihood, *, train: Inputs | Examples | None = None) -> None:
        super().__init__(model, likelihood)
        self._statistic_positions = self._locate(moving_statistics(model))
        self._statistics: dict[tuple[int, int], NDArray[Any]] = {}  # By the seed and the index of a draw.
        self._measure: BatchStatistics | None = None
        self._may_share_statistics = not self._statistic_positions
        if train is not None:
            self.renormalise_on(train)

    def renormalise_on(self, train: Inputs | Examples) -> None:
        """Measure the statistics that it lacks on the inputs `train`."""
        if self._statistic_positions:
            inputs = self._checked("train", as_inputs("train", train, self._model))
            self._measure = BatchStatistics(self._model, inputs)

    def _take_weights(self) -> None:
        super()._take_weights()
        self._statistics = {}

    @abstractmethod
    def _sample_weights(self, index: int, seed: int) -> list[Tensor]:
        """Return a draw that still has the model's moving statistics."""

    def sample(self, index: int, seed: int) -> list[Tensor]:
        weights = self._sample_weights(index, seed)
        if self._measure is None and not self._statistics:
            self._require_shared_statistics_to_fit()
            return weights
        statistics = self._statistics_of_draw(weights, index, seed)
        return self._replaced(weights, self._statistic_positions, statistics)

    def _require_shared_statistics_to_fit(self) -> None:
        """Refuse to give every draw the moving statistics, unless all draws would measure the same ones.

        They would where no uncertain weight comes before a BatchNorm that updates, as under a last-layer posterior.
        """
        if self._may_share_statistics:
            return
        x = made_up_inputs(self._model)
        if x is None:
            raise InputError(_SHARED_STATISTICS)
        measure = BatchStatistics(self._model, Examples(keras.tree.map_structure(np.asarray, x)))
        first = measure(self._sample_weights(0, seed=0))
        second = measure(self._sample_weights(1, seed=0))
        if not np.allclose(first, second, rtol=1e-5, atol=1e-7):
            raise InputError(_SHARED_STATISTICS)
        self._may_share_statistics = True

    def _statistics_of_draw(self, weights: Sequence[Tensor], index: int, seed: int) -> NDArray[Any]:
        if (seed, index) not in self._statistics:
            if self._measure is None:
                counts = collections.Counter(saved_seed for saved_seed, _ in self._statistics)
                raise InputError(
                    f"This posterior was saved without BatchNorm statistics for draw {index} of seed {seed}. Set "
                    f"`seed` and `num_draws` to stay within those it has, by seed: {dict(counts)}."
                )
            self._statistics[seed, index] = self._measure(weights)
        return self._statistics[seed, index]

    def arrays(self) -> Arrays:
        # Drawing measures the statistics. Without inputs to measure on, one draw checks that none are needed.
        num_draws = 1 if self._measure is None else self.num_draws
        for index in range(num_draws):
            self.sample(index, seed=0)
        if not self._statistics:
            return {}
        return {
            "draws": lambda: np.array(list(self._statistics)),
            "statistics": lambda: np.array(list(self._statistics.values())),
        }

    def _restore_statistics(self, arrays: Arrays) -> None:
        self._may_share_statistics = True  # A file without statistics was measured with the moving ones.
        if "draws" in arrays:
            draws = map(tuple, arrays["draws"]().tolist())
            self._statistics = dict(zip(draws, arrays["statistics"](), strict=True))
