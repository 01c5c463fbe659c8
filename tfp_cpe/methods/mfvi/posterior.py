"""The posterior of a model with variational layers."""

import collections
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe.checks import InputError
from tfp_cpe.core import noise
from tfp_cpe.core.archive import Arrays
from tfp_cpe.core.batch_statistics import BatchStatistics, moving_statistics
from tfp_cpe.core.examples import as_inputs
from tfp_cpe.core.likelihoods import Likelihood
from tfp_cpe.core.posterior import NUM_DRAWS, Posterior
from tfp_cpe.core.vectors import unflatten
from tfp_cpe.layers.base import at_means
from tfp_cpe.layers.weight import gaussian_weights

_SHARED_STATISTICS = (
    "All draws share BatchNorm's moving statistics, which overstates their losses. To give each its own, pass the "
    "training inputs: `MeanField(model, likelihood, train=x)`."
)


class MeanField(Posterior):
    """The factorised Gaussian that a variational model holds, as it is now.

    A draw is the plain network at one sample of the weights, whichever `estimator` trained it. Its noise
    depends on the seed and the draw's number alone, so fits of one architecture at different λ are paired.

    Args:
        model: A built model with variational layers.
        likelihood: The one that it was trained with.
        train: For a model with BatchNorm: the training inputs, as `predict` takes them. Each draw then gets
            statistics of its own. `save` keeps those of the default draws and of all that were used, not the inputs.
    """

    kind = "mean-field"

    def __init__(self, model: keras.Model, likelihood: Likelihood, *, train: Any = None) -> None:
        gaussians = gaussian_weights(model)
        super().__init__(model, likelihood)
        self._positions = [self._locate([gaussian.mean, gaussian.log_scale]) for gaussian in gaussians]
        self._statistic_positions = self._locate(moving_statistics(model))
        self._statistics: dict[tuple[int, int], NDArray[Any]] = {}
        self._measure = None
        if self._statistic_positions and train is not None:
            self._measure = BatchStatistics(model, self._checked("train", as_inputs("train", train, model)))

    def outputs_at_means(self, x: Any) -> NDArray[Any]:
        """The network's outputs for a batch, with every weight at its posterior mean."""
        return self._compiled_outputs(self._values, as_inputs("x", x, self._model).x).numpy()

    def _sample(self, index: int, seed: int) -> list[Any]:
        weights = self._compiled_sample(tf.constant(noise.key_from(seed), tf.int64), tf.constant(index, tf.int64))
        if self._measure is None and not self._statistics:
            if self._statistic_positions:
                warnings.warn(_SHARED_STATISTICS, stacklevel=2)
            return weights
        variables = [self._variables[position] for position in self._statistic_positions]
        own = dict(
            zip(
                self._statistic_positions, unflatten(self._own_statistics(weights, index, seed), variables), strict=True
            )
        )
        return [own.get(position, weight) for position, weight in enumerate(weights)]

    def _own_statistics(self, weights: Sequence[Any], index: int, seed: int) -> NDArray[Any]:
        if (seed, index) not in self._statistics:
            if self._measure is None:
                counts = collections.Counter(seed for seed, _ in self._statistics)
                raise InputError(
                    f"This posterior was saved without BatchNorm statistics for draw {index} of seed {seed}. Set "
                    f"`seed` and `num_draws` to stay within those it has, by seed: {dict(counts)}."
                )
            with at_means():
                self._statistics[seed, index] = self._measure(weights)
        return self._statistics[seed, index]

    def _arrays(self) -> Arrays:
        for index in range(NUM_DRAWS if self._measure else 0):
            self._sample(index, seed=0)
        if not self._statistics:
            return {}
        return {
            "draws": lambda: np.array([*self._statistics]),
            "statistics": lambda: np.array([*self._statistics.values()]),
        }

    @classmethod
    def _restore(cls, model: keras.Model, likelihood: Likelihood, arrays: Arrays) -> Self:
        posterior = cls(model, likelihood)
        if arrays:
            posterior._statistics = dict(
                zip(map(tuple, arrays["draws"]().tolist()), arrays["statistics"](), strict=True)
            )
        return posterior

    @functools.cached_property
    def _compiled_sample(self) -> Callable[..., list[Any]]:
        def sample(key: Any, index: Any) -> list[Any]:
            weights = list(self._values)
            for stream, (mean, log_scale) in enumerate(self._positions):
                shape, dtype = weights[mean].shape, weights[mean].dtype
                weights[mean] += tf.exp(weights[log_scale]) * noise.normal(shape, key + stream, index, dtype)
            return weights

        # Never under XLA, whose noise differs: a draw must be the same with and without a GPU.
        return tf.function(functools.partial(sample))

    def _outputs(self, weights: Sequence[Any], x: Any) -> Any:
        with at_means():  # A draw stands in the means' place.
            return super()._outputs(weights, x)
