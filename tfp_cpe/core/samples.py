"""A posterior that is a set of draws, as a Markov chain gives."""

import math
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from numpy.typing import NDArray

from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.core.archive import Arrays
from tfp_cpe.core.draw_store import Draw
from tfp_cpe.core.keras_internals import all_layers
from tfp_cpe.core.likelihoods import Likelihood
from tfp_cpe.core.mixing import Mixing, Temperatures
from tfp_cpe.core.posterior import Posterior
from tfp_cpe.core.vectors import unflatten

_WATCHED_WEIGHTS = 2000


def changing_weights(model: keras.Model) -> list[keras.Variable]:
    """The weights that training can change: the trainable ones, and statistics such as BatchNorm's."""
    frozen = {id(weight) for layer in all_layers(model) if not layer.trainable for weight in layer.weights}
    return [w for w in model.weights if "float" in w.dtype and (w.trainable or id(w) not in frozen)]


class Samples(Posterior):
    """The draws of one or more chains, which `CollectDraws.posterior` and `hmc` return.

    `len` counts them. Predictions use them all, unless `num_draws` picks fewer, evenly spaced. `seed` has no effect.

    Args:
        variables: The model's weights that a draw's vector holds.
        chains: The draws of each chain, in order.
        readings: What `SGLD.read_thermometers` gave at each draw, if SGLD made them: [draws, 3, trainable tensors].
    """

    kind = "samples"

    def __init__(
        self,
        model: keras.Model,
        likelihood: Likelihood,
        variables: Sequence[keras.Variable],
        chains: Sequence[Sequence[Draw]],
        readings: NDArray[Any] | None = None,
    ) -> None:
        super().__init__(model, likelihood)
        position = {id(variable): i for i, variable in enumerate(self._variables)}
        self._positions = [position[id(variable)] for variable in variables]
        self._chains = [list(chain) for chain in chains]
        self._draws = [draw for chain in chains for draw in chain]
        self._readings = np.empty((0, 3, 0)) if readings is None else readings

    def __len__(self) -> int:
        return len(self._draws)

    def merge(self, *others: "Samples") -> "Samples":
        """One posterior from these chains and the others', which must have sampled the same target."""
        for other in others:
            if not isinstance(other, Samples) or other._signature() != self._signature():
                raise InputError(
                    "Only chains of one architecture, with the same frozen weights and likelihood, can be merged. "
                    "Pass posteriors from `CollectDraws` or `hmc` that differ only in their seed."
                )
        parts = (self, *others)
        readings = [part._readings for part in parts if len(part._readings)]
        chains = [chain for part in parts for chain in part._chains]
        merged = Samples(self._model, self.likelihood, self._drawn(), chains, np.vstack(readings) if readings else None)
        merged._values = self._values
        return merged

    def diagnose(self, train: Any, test: Any) -> Mixing:
        """Effective sample sizes, split R-hats and temperatures, with `.warnings` that say what to change."""
        return self._mixing(*self.log_likelihoods(train, test))

    def _mixing(self, train: Any, test: Any) -> Mixing:
        tensors = [variable for variable in self._variables if variable.trainable]
        temperatures = {
            variable.path: Temperatures.from_sums(math.prod(variable.shape), *sums)
            for variable, sums in zip(tensors, self._readings.T, strict=False)
            if sums[2].any()
        }
        stride = math.ceil(sum(math.prod(variable.shape) for variable in self._drawn()) / _WATCHED_WEIGHTS)
        weights = [np.array([draw()[::stride].copy() for draw in chain]) for chain in self._chains]
        return Mixing.measure(train, test, weights, temperatures)

    def _indices(self, num_draws: int | None) -> Sequence[int]:
        count = len(self) if num_draws is None else whole_number("num_draws", num_draws)
        if count > len(self):
            raise InputError(f"This posterior holds {len(self)} draws. Lower `num_draws`, or leave it out for all.")
        return [(k + 1) * len(self) // count - 1 for k in range(count)]

    def _sample(self, index: int, seed: int) -> list[Any]:
        if index >= len(self):
            raise InputError(f"This posterior holds {len(self)} draws, numbered from 0. There is no draw {index}.")
        drawn = dict(zip(self._positions, unflatten(self._draws[index](), self._drawn()), strict=True))
        return [drawn.get(position, value) for position, value in enumerate(self._values)]

    def _drawn(self) -> list[keras.Variable]:
        return [self._variables[position] for position in self._positions]

    def _signature(self) -> Any:
        fixed = [hash(value.numpy().tobytes()) for i, value in enumerate(self._values) if i not in self._positions]
        return repr(self.likelihood), self._positions, [tuple(v.shape) for v in self._variables], fixed

    def _arrays(self) -> Arrays:
        return {
            "positions": lambda: np.array(self._positions),
            "chain_lengths": lambda: np.array([len(chain) for chain in self._chains]),
            "thermometers": lambda: self._readings,
            **{f"draw{index}": draw for index, draw in enumerate(self._draws)},
        }

    @classmethod
    def _restore(cls, model: keras.Model, likelihood: Likelihood, arrays: Arrays) -> Self:
        lengths, weights = arrays["chain_lengths"](), model.weights
        draws = (arrays[f"draw{index}"] for index in range(lengths.sum()))
        chains = [[next(draws) for _ in range(length)] for length in lengths]
        return cls(model, likelihood, [weights[i] for i in arrays["positions"]()], chains, arrays["thermometers"]())
