"""A posterior that is a set of draws, as a Markov chain gives."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import keras
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe.aliases import Data, Shape, Tensor
from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.posteriors.archive import Arrays
from tfp_cpe.posteriors.arviz import ChosenDraws
from tfp_cpe.posteriors.base import Posterior
from tfp_cpe.posteriors.draw_store import Draw, DrawStore
from tfp_cpe.posteriors.evaluation import Evaluation
from tfp_cpe.posteriors.mixing import Mixing, Temperatures
from tfp_cpe.priors import Prior
from tfp_cpe.priors.term import prior_terms

MAX_REMEMBERED = 10**7  # Log-likelihoods.
_WATCHED_WEIGHTS = 2000


def changing_weights(model: keras.Model) -> list[keras.Variable]:
    """Return the weights that training can change: the trainable ones, and statistics such as BatchNorm's."""
    leaves = [layer for layer in all_layers(model) if layer.trainable and len(all_layers(layer)) == 1]
    in_trainable_layers = {id(weight) for layer in leaves for weight in layer.weights}
    floats = [weight for weight in model.weights if "float" in weight.dtype]
    return [weight for weight in floats if weight.trainable or id(weight) in in_trainable_layers]


def describe_target(lam: float, num_data: int, prior: Prior, temperature: float = 1.0) -> str:
    """Describe what two chains must share to be one posterior, as far as a sampler knows it."""
    return f"λ = {lam:g}, N = {num_data}, {prior!r}, T = {temperature:g}"


@dataclass(frozen=True)
class Thermometers:
    """What `SGLD.read_thermometers` gave at each draw: `sums` is [draws, 3, tensors]."""

    tensors: Sequence[keras.Variable] = ()
    sums: NDArray[Any] = field(default_factory=lambda: np.empty((0, 3, 0)))

    def read(self, draws: slice = slice(None)) -> dict[str, Temperatures]:
        """Return the temperatures of each tensor that had noise over those `draws`."""
        temperatures = {}
        for variable, (kinetic, configurational, expected) in zip(self.tensors, self.sums[draws].T, strict=True):
            if expected.any():
                size = math.prod(variable.shape)
                temperatures[variable.path] = Temperatures.from_sums(size, kinetic, configurational, expected)
        return temperatures


class _Evaluated(NamedTuple):
    """A cached evaluation of some examples."""

    examples: Examples
    num_draws: int
    evaluation: Evaluation


class _Signature(NamedTuple):
    """What chains must share to be merged, beside their target."""

    likelihood: str
    preprocessing: Preprocessing
    drawn_positions: list[int]
    shapes: list[Shape]
    hashes_of_frozen_weights: list[int]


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
        self._evaluated: list[_Evaluated] = []

    @classmethod
    def from_weights(cls, model: keras.Model, likelihood: Likelihood, draws: Sequence[Sequence[ArrayLike]]) -> Self:
        """Return the posterior that gives equal weight to some networks.

        Args:
            model, likelihood: As for any `Posterior`.
            draws: For each network, what `model.get_weights()` gave.
        """
        shapes = [weight.shape for weight in model.weights]
        if len(draws) == 0 or any(list(map(np.shape, draw)) != shapes for draw in draws):
            raise InputError("`draws` must list at least one draw, each as `model.get_weights()` returns it.")
        positions = [position for position, weight in enumerate(model.weights) if "float" in weight.dtype]
        store = DrawStore()
        chain = []
        for draw in draws:
            vector = np.concatenate([np.ravel(draw[position]) for position in positions])
            chain.append(store.add(vector))
        variables = [model.weights[position] for position in positions]
        return cls(model, likelihood, variables, [chain], "given weights")

    def __len__(self) -> int:
        return len(self._draws)

    @property
    def num_chains(self) -> int:
        """How many chains it pools."""
        return len(self._chains)

    def remember(self, train: Array) -> None:
        """Keep the log-likelihoods of all draws on the `train` data, for `to_arviz`. They are saved with it."""
        self._remembered = None
        if train.size <= MAX_REMEMBERED:
            self._remembered = DrawStore().add(train.astype(np.float32))

    def merge(self, *others: Posterior) -> "Samples":
        """Return one posterior from these chains and those of `others`, which must have sampled the same target."""
        parts = [self, *map(self._mergeable, others)]
        chains = [chain for part in parts for chain in part._chains]
        first_draws = {hash(chain[0]().tobytes()) for chain in chains}
        if len(first_draws) < len(chains):
            raise InputError("Two of these chains have the same draws. Merge each once, and give each its own seed.")
        thermometers = None
        if self._thermometers.tensors:
            sums = [part._thermometers.sums for part in parts if part._thermometers.tensors]
            thermometers = replace(self._thermometers, sums=np.vstack(sums))
        merged = Samples(self._model, self.likelihood, self._drawn(), chains, self._target, thermometers)
        merged.weights = self.weights
        merged.preprocessing = self.preprocessing
        remembered = [part._remembered for part in parts if part._remembered is not None]
        if len(remembered) == len(parts):
            merged.remember(np.vstack([fetch() for fetch in remembered]))
        return merged

    def _mergeable(self, other: Posterior) -> "Samples":
        """Return `other`, or raise `InputError` if its chains can't be pooled with these."""
        if not isinstance(other, Samples) or other._signature() != self._signature():
            raise InputError(
                "Only chains of one architecture, with the same frozen weights and likelihood, can be merged. "
                "Pass posteriors from `CollectDraws` or `hmc` that differ only in their seed."
            )
        if other._target != self._target:
            raise InputError(f"Merge chains of one target. These have {self._target}, and {other._target}.")
        return other

    def diagnose(self, train: Data, test: Data) -> Mixing:
        """Return effective sample sizes, split R-hats and temperatures, with `.warnings` that say what to change.

        Args:
            train, test: The data that the chain was run on, and held-out data.
        """
        return self.mixing(*self.log_likelihoods(train, test))

    def mixing(self, train: Array, test: Array) -> Mixing:
        """Return `diagnose`, from the log-likelihoods of all draws on the `train` and the `test` data."""
        ends = np.cumsum([0, *map(len, self._chains)])
        by_chain = [self._thermometers.read(slice(start, stop)) for start, stop in itertools.pairwise(ends)]
        num_weights = sum(math.prod(variable.shape) for variable in self._drawn())
        stride = math.ceil(num_weights / _WATCHED_WEIGHTS)
        weights = []
        for chain in self._chains:
            # Copies, since a view would keep its whole draw in memory.
            weights.append(np.array([draw()[::stride].copy() for draw in chain]))
        return Mixing.measure(train, test, weights, self._thermometers.read(), by_chain)

    def evaluate(
        self, parts: Mapping[str, Examples], num_draws: int, seed: int, *, keep_means: bool = False
    ) -> dict[str, Evaluation]:
        # What was evaluated to decide that the chains may end is not evaluated again.
        known = {} if keep_means else self._cached_evaluations(parts, num_draws)
        missing = {name: part for name, part in parts.items() if name not in known}
        known |= super().evaluate(missing, num_draws, seed, keep_means=keep_means)
        self._evaluated = [_Evaluated(part, num_draws, known[name]) for name, part in parts.items()]
        return {name: known[name] for name in parts}

    def _cached_evaluations(self, parts: Mapping[str, Examples], num_draws: int) -> dict[str, Evaluation]:
        evaluations = {}
        for name, part in parts.items():
            for cached in self._evaluated:
                if cached.examples is part and cached.num_draws == num_draws:
                    evaluations[name] = cached.evaluation
        return evaluations

    def _indices(self, num_draws: int | None) -> Sequence[int]:
        count = len(self) if num_draws is None else whole_number("num_draws", num_draws)
        if count > len(self):
            raise InputError(f"This posterior holds {len(self)} draws. Lower `num_draws`, or leave it out for all.")
        return _evenly_spaced(count, len(self))

    def _for_arviz(self, num_draws: int | None) -> ChosenDraws:
        lengths = [len(chain) for chain in self._chains]
        shortest = min(lengths)
        count = shortest if num_draws is None else whole_number("num_draws", num_draws)
        if count > shortest:
            raise InputError(f"The shortest chain holds {shortest} draws. Lower `num_draws`, or leave it out for all.")
        chains = []
        for end in itertools.accumulate(lengths):
            chains.append([end - shortest + index for index in _evenly_spaced(count, shortest)])
        if self._remembered is None:
            return ChosenDraws(chains)
        return ChosenDraws(chains, self._remembered()[np.ravel(chains)])

    def sample(self, index: int, seed: int) -> list[Tensor]:
        if index >= len(self):
            raise InputError(f"This posterior holds {len(self)} draws, numbered from 0. There is no draw {index}.")
        return self._replaced(self.weights, self._positions, self._draws[index]())

    def size_over(self, prior: Prior) -> float:
        """Return the root mean square of the last draw's weights, in standard deviations from the centre of `prior`."""
        last = self.sample(len(self) - 1, seed=0)
        terms = prior_terms(prior, self._model, self._drawn())
        scaled = []
        for position, term in zip(self._positions, terms, strict=True):
            scaled.append(np.ravel(term.offset(last[position])) / term.scale)
        return math.sqrt(np.mean(np.square(np.concatenate(scaled, dtype=np.float64))))

    def _drawn(self) -> list[keras.Variable]:
        """Return the variables that a draw's vector holds."""
        return [self._variables[position] for position in self._positions]

    def _signature(self) -> _Signature:
        frozen = [weight for position, weight in enumerate(self.weights) if position not in self._positions]
        return _Signature(
            likelihood=repr(self.likelihood),
            preprocessing=self.preprocessing,
            drawn_positions=self._positions,
            shapes=[tuple(variable.shape) for variable in self._variables],
            hashes_of_frozen_weights=[hash(weight.numpy().tobytes()) for weight in frozen],
        )

    def arrays(self) -> Arrays:
        arrays: dict[str, Draw] = {
            "positions": lambda: np.array(self._positions),
            "chain_lengths": lambda: np.array([len(chain) for chain in self._chains]),
            "target": lambda: np.array(self._target),
            "thermometers": lambda: self._thermometers.sums,
            "thermometer_positions": lambda: np.array(self._locate(self._thermometers.tensors), int),
        }
        if self._remembered is not None:
            arrays["train_log_likelihoods"] = self._remembered
        for index, draw in enumerate(self._draws):
            arrays[f"draw{index}"] = draw
        return arrays

    @classmethod
    def from_arrays(cls, model: keras.Model, likelihood: Likelihood, arrays: Arrays) -> Self:
        ends = np.cumsum([0, *arrays["chain_lengths"]()])
        chains = []
        for start, stop in itertools.pairwise(ends):
            chains.append([arrays[f"draw{index}"] for index in range(start, stop)])
        weights = model.weights
        drawn = [weights[position] for position in arrays["positions"]()]
        measured = [weights[position] for position in arrays["thermometer_positions"]()]
        thermometers = Thermometers(measured, arrays["thermometers"]())
        posterior = cls(model, likelihood, drawn, chains, str(arrays["target"]()), thermometers)
        posterior._remembered = arrays.get("train_log_likelihoods")
        return posterior


def _evenly_spaced(count: int, length: int) -> list[int]:
    """Return `count` evenly spaced indices below `length`, of which the last is the highest possible."""
    return [number * length // count - 1 for number in range(1, count + 1)]
