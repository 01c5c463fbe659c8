"""A posterior that is a set of draws, as a Markov chain gives."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import keras
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe.aliases import Data
from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.posteriors.archive import Arrays
from tfp_cpe.posteriors.base import Posterior
from tfp_cpe.posteriors.draw_store import Draw, DrawStore
from tfp_cpe.posteriors.evaluation import Evaluation
from tfp_cpe.posteriors.mixing import Mixing, Temperatures
from tfp_cpe.priors import Prior
from tfp_cpe.priors.term import prior_terms

MAX_REMEMBERED = 10**7  # Log-likelihoods.
_WATCHED_WEIGHTS = 2000


def changing_weights(model: keras.Model) -> list[keras.Variable]:
    """The weights that training can change: the trainable ones, and statistics such as BatchNorm's."""
    leaves = [layer for layer in all_layers(model) if layer.trainable and len(all_layers(layer)) == 1]
    live = {id(weight) for layer in leaves for weight in layer.weights}
    return [w for w in model.weights if "float" in w.dtype and (w.trainable or id(w) in live)]


def describe_target(lam: float, num_data: int, prior: Prior, temperature: float = 1.0) -> str:
    """What two chains must share to be one posterior, as far as a sampler knows it."""
    return f"λ = {lam:g}, N = {num_data}, {prior!r}, T = {temperature:g}"


@dataclass(frozen=True)
class Thermometers:
    """What `SGLD.read_thermometers` gave at each draw: `sums` is [draws, 3, tensors]."""

    tensors: Sequence[keras.Variable] = ()
    sums: NDArray[Any] = field(default_factory=lambda: np.empty((0, 3, 0)))

    def read(self, draws: slice = slice(None)) -> dict[str, Temperatures]:
        """The temperatures of each tensor that had noise over those draws."""
        return {
            variable.path: Temperatures.from_sums(math.prod(variable.shape), *sums)
            for variable, sums in zip(self.tensors, self.sums[draws].T, strict=True)
            if sums[2].any()
        }


class Samples(Posterior):
    """The draws of one or more chains, which `CollectDraws.posterior` and `hmc` return.

    `len` counts them. Predictions use them all, unless `num_draws` picks fewer, evenly spaced. `seed` has no effect.

    Args:
        model, likelihood: As for any `Posterior`.
        variables: The model's weights that a draw's vector holds.
        chains: The draws of each chain, in order.
        target: From `describe_target`.
        thermometers: If SGLD made the draws.
    """

    kind = "samples"

    def __init__(
        self,
        model: keras.Model,
        likelihood: Likelihood,
        variables: Sequence[keras.Variable],
        chains: Sequence[Sequence[Draw]],
        target: str,
        thermometers: Thermometers | None = None,
    ) -> None:
        super().__init__(model, likelihood)
        self._positions = self._locate(variables)
        self._chains = [list(chain) for chain in chains]
        self._draws = [draw for chain in chains for draw in chain]
        self._target = target
        self._thermometers = thermometers or Thermometers()
        self._remembered: Draw | None = None
        self._evaluated: list[tuple[Examples, int, Evaluation]] = []

    @classmethod
    def from_weights(cls, model: keras.Model, likelihood: Likelihood, draws: Sequence[Sequence[ArrayLike]]) -> Self:
        """Return the posterior that gives equal weight to some networks.

        Args:
            model, likelihood: As for any `Posterior`.
            draws: For each network, what `model.get_weights()` gave.
        """
        kept = [index for index, weight in enumerate(model.weights) if "float" in weight.dtype]
        if not len(draws) or any([np.shape(own) for own in draw] != [w.shape for w in model.weights] for draw in draws):
            raise InputError("`draws` must list at least one draw, each as `model.get_weights()` returns it.")
        chain = [DrawStore().add(np.concatenate([np.ravel(draw[index]) for index in kept])) for draw in draws]
        return cls(model, likelihood, [model.weights[index] for index in kept], [chain], "given weights")

    def __len__(self) -> int:
        return len(self._draws)

    @property
    def num_chains(self) -> int:
        """How many chains it pools."""
        return len(self._chains)

    def remember(self, train: Array) -> None:
        """Keep the log-likelihoods of all draws on the `train` data, for `to_arviz`. They are saved with it."""
        self._remembered = DrawStore().add(train.astype(np.float32)) if train.size <= MAX_REMEMBERED else None

    def merge(self, *others: Any) -> "Samples":
        """Return one posterior from these chains and those of `others`, which must have sampled the same target."""
        for other in others:
            if not isinstance(other, Samples) or other._signature() != self._signature():
                raise InputError(
                    "Only chains of one architecture, with the same frozen weights and likelihood, can be merged. "
                    "Pass posteriors from `CollectDraws` or `hmc` that differ only in their seed."
                )
            if other._target != self._target:
                raise InputError(f"Merge chains of one target. These have {self._target}, and {other._target}.")
        parts = (self, *others)
        chains = [chain for part in parts for chain in part._chains]
        if len({hash(chain[0]().tobytes()) for chain in chains}) < len(chains):
            raise InputError("Two of these chains have the same draws. Merge each once, and give each its own seed.")
        sums = [part._thermometers.sums for part in parts if part._thermometers.tensors]
        thermometers = replace(self._thermometers, sums=np.vstack(sums)) if self._thermometers.tensors else None
        merged = Samples(self._model, self.likelihood, self._drawn(), chains, self._target, thermometers)
        merged.weights = self.weights
        merged.preprocessing = self.preprocessing
        remembered = [part._remembered for part in parts]
        if all(remembered):
            merged.remember(np.vstack([fetch() for fetch in filter(None, remembered)]))
        return merged

    def diagnose(self, train: Data, test: Data) -> Mixing:
        """Return effective sample sizes, split R-hats and temperatures, with `.warnings` that say what to change.

        Args:
            train, test: The data that the chain was run on, and held-out data.
        """
        return self.mixing(*self.log_likelihoods(train, test))

    def mixing(self, train: Array, test: Array) -> Mixing:
        """Return `diagnose`, from the log-likelihoods of all draws on the `train` and the `test` data."""
        ends = np.cumsum([0, *map(len, self._chains)])
        by_chain = [self._thermometers.read(slice(*own)) for own in itertools.pairwise(ends)]
        stride = math.ceil(sum(math.prod(variable.shape) for variable in self._drawn()) / _WATCHED_WEIGHTS)
        weights = [np.array([draw()[::stride].copy() for draw in chain]) for chain in self._chains]
        return Mixing.measure(train, test, weights, self._thermometers.read(), by_chain)

    def evaluate(
        self, parts: Mapping[str, Examples], num_draws: int, seed: int, *, keep_means: bool = False
    ) -> dict[str, Evaluation]:
        # What was evaluated to decide that the chains may end is not evaluated again.
        known = {
            name: found
            for name, part in parts.items()
            for examples, count, found in self._evaluated
            if examples is part and count == num_draws and not keep_means
        }
        left = {name: part for name, part in parts.items() if name not in known}
        known |= super().evaluate(left, num_draws, seed, keep_means=keep_means)
        self._evaluated = [(part, num_draws, known[name]) for name, part in parts.items()]
        return {name: known[name] for name in parts}

    def _indices(self, num_draws: int | None) -> Sequence[int]:
        count = len(self) if num_draws is None else whole_number("num_draws", num_draws)
        if count > len(self):
            raise InputError(f"This posterior holds {len(self)} draws. Lower `num_draws`, or leave it out for all.")
        return [(k + 1) * len(self) // count - 1 for k in range(count)]

    def _for_arviz(self, num_draws: int | None) -> tuple[list[Sequence[int]], Array | None]:
        ends = np.cumsum([len(chain) for chain in self._chains])
        length = min(map(len, self._chains))
        count = length if num_draws is None else whole_number("num_draws", num_draws)
        if count > length:
            raise InputError(f"The shortest chain holds {length} draws. Lower `num_draws`, or leave it out for all.")
        chains: list[Sequence[int]] = [
            [end - length + (k + 1) * length // count - 1 for k in range(count)] for end in ends
        ]
        return chains, self._remembered and self._remembered()[np.ravel(chains)]

    def sample(self, index: int, seed: int) -> list[Any]:
        if index >= len(self):
            raise InputError(f"This posterior holds {len(self)} draws, numbered from 0. There is no draw {index}.")
        return self._replaced(self.weights, self._positions, self._draws[index]())

    def size_over(self, prior: Prior) -> float:
        """Return the root mean square of the last draw's weights, in standard deviations from the centre of `prior`."""
        last = self.sample(len(self) - 1, seed=0)
        terms = zip(self._positions, prior_terms(prior, self._model, self._drawn()), strict=True)
        scaled = [np.ravel(term.offset(last[position])) / term.scale for position, term in terms]
        return math.sqrt(np.mean(np.square(np.concatenate(scaled, dtype=np.float64))))

    def _drawn(self) -> list[keras.Variable]:
        return [self._variables[position] for position in self._positions]

    def _signature(self) -> Any:
        fixed = [hash(value.numpy().tobytes()) for i, value in enumerate(self.weights) if i not in self._positions]
        return (
            repr(self.likelihood),
            self.preprocessing,
            self._positions,
            [tuple(v.shape) for v in self._variables],
            fixed,
        )

    def arrays(self) -> Arrays:
        return {
            "positions": lambda: np.array(self._positions),
            "chain_lengths": lambda: np.array([len(chain) for chain in self._chains]),
            "target": lambda: np.array(self._target),
            "thermometers": lambda: self._thermometers.sums,
            "thermometer_positions": lambda: np.array(self._locate(self._thermometers.tensors), int),
            **({"train_log_likelihoods": self._remembered} if self._remembered else {}),
            **{f"draw{index}": draw for index, draw in enumerate(self._draws)},
        }

    @classmethod
    def from_arrays(cls, model: keras.Model, likelihood: Likelihood, arrays: Arrays) -> Self:
        lengths = arrays["chain_lengths"]()
        weights = model.weights
        draws = (arrays[f"draw{index}"] for index in range(lengths.sum()))
        chains = [[next(draws) for _ in range(length)] for length in lengths]
        drawn, measured = ([weights[i] for i in arrays[name]()] for name in ("positions", "thermometer_positions"))
        thermometers = Thermometers(measured, arrays["thermometers"]())
        posterior = cls(model, likelihood, drawn, chains, str(arrays["target"]()), thermometers)
        posterior._remembered = arrays.get("train_log_likelihoods")
        return posterior
