"""Running a frozen prefix over data, and remembering its features for the length of a fit."""

import functools
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import keras

from tfp_cpe._backend.devices import full_float32
from tfp_cpe._backend.tracing import traced
from tfp_cpe._backend.vectors import are_equal, scope_with
from tfp_cpe.aliases import Tensor
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.stream import Stream
from tfp_cpe.networks.frozen_prefix import Cut
from tfp_cpe.networks.random_layers import WithTrainingNoise

MOST_BYTES = 2**30  # Of the features of one data set, and of all those that a fit remembers.
BATCH_SIZE = 250


class Extractor:
    """Turns examples into their features. Weights are passed as a tensor for each of the model's.

    Args:
        cut: Its prefix is traced at the first use.
        has_training_noise: Whether the prefix's random layers act as in training, by `WithTrainingNoise`.
    """

    def __init__(self, cut: Cut, *, has_training_noise: bool = False) -> None:
        self.cut = cut
        self._has_training_noise = has_training_noise
        network = WithTrainingNoise(cut.prefix) if has_training_noise else cut.prefix
        variables = self._of_prefix(cut.prefix.weights)
        self._traced = traced(functools.partial(_features_of_batch, network, variables), reduce_retracing=True)

    def has_room_for(self, examples: Examples) -> bool:
        """Whether the features of all the `examples` may be in memory at once."""
        return self.cut.bytes_for(examples) <= MOST_BYTES

    def has_same_prefix(self, weights: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
        """Whether two sets of the model's weights give the same features."""
        return all(are_equal(weights[position], others[position]) for position in self.cut.prefix_positions)

    def for_head(self, weights: Sequence[Tensor]) -> list[Tensor | None]:
        """Return the `weights` with None for each that the head doesn't read, so that a call need not pass it."""
        return [None if position in self.cut.idle_positions else weight for position, weight in enumerate(weights)]

    def __call__(self, weights: Sequence[Tensor], examples: Examples, batch_size: int = BATCH_SIZE) -> Examples:
        """Return the `examples` with their features under those `weights` in the place of their inputs."""
        memory = _memory.get()
        if memory is None or self._has_training_noise:
            features = self._computed(self._traced, weights, examples, batch_size)
        else:
            features = self._recalled(memory, weights, examples, batch_size)
        return Examples(features, examples.y, examples.weights, examples.has_training_noise, examples.clusters)

    def _recalled(self, memory: "_Memory", weights: Sequence[Tensor], examples: Examples, batch_size: int) -> Any:
        prefix = (id(self.cut.prefix.model), self.cut.place, tuple(self.cut.prefix_positions))
        sources = [examples] if isinstance(examples, Stream) else keras.tree.flatten(examples.x)
        key = (prefix, *map(id, sources))
        memory.forget_orphans()
        known = memory.entries.get(key)
        if known is not None and self.has_same_prefix(known.weights, weights):
            return known.features
        function = memory.traces.setdefault(prefix, self._traced)
        features = self._computed(function, weights, examples, batch_size)
        memory.keep(key, _Entry([weakref.ref(source) for source in sources], weights, features))
        return features

    @full_float32()
    def _computed(
        self, function: Callable[..., list[Tensor]], weights: Sequence[Tensor], examples: Examples, batch_size: int
    ) -> Any:
        of_prefix = self._of_prefix(weights)
        arrays = examples.map(lambda batch: function(of_prefix, batch.x), batch_size)
        return arrays[0] if len(arrays) == 1 else tuple(arrays)

    def _of_prefix(self, weights: Sequence[Tensor]) -> list[Tensor]:
        return [weights[position] for position in self.cut.prefix_positions]


def _features_of_batch(
    prefix: keras.Layer, variables: Sequence[keras.Variable], weights: Sequence[Tensor], x: Any
) -> list[Tensor]:
    with scope_with(variables, weights):
        return keras.tree.flatten(prefix(x, training=False))


@dataclass(frozen=True)
class _Entry:
    """The features of some inputs under some weights. It doesn't keep the inputs alive, which may be far larger."""

    sources: Sequence[weakref.ref[Any]]
    weights: Sequence[Tensor]
    features: Any

    @property
    def num_bytes(self) -> int:
        return sum(array.nbytes for array in keras.tree.flatten(self.features))


@dataclass
class _Memory:
    """The traced prefixes of one fit, and their features."""

    traces: dict[Hashable, Callable[..., list[Tensor]]] = field(default_factory=dict)
    entries: dict[Hashable, _Entry] = field(default_factory=dict)

    def forget_orphans(self) -> None:
        """Drop the features of inputs that are gone, since other inputs may now have their `id`s."""
        for key, entry in list(self.entries.items()):
            if any(source() is None for source in entry.sources):
                del self.entries[key]

    def keep(self, key: Hashable, entry: _Entry) -> None:
        """Add an entry if there is room. The first stay, since they are of the training data."""
        self.entries.pop(key, None)
        if entry.num_bytes + sum(kept.num_bytes for kept in self.entries.values()) <= MOST_BYTES:
            self.entries[key] = entry


_memory = ContextVar[_Memory | None]("features", default=None)


@contextmanager
def remembering_features() -> Iterator[None]:
    """Compute the features of each data set only once inside. Its arrays must not change meanwhile."""
    token = _memory.set(_memory.get() or _Memory())
    try:
        yield
    finally:
        _memory.reset(token)


def is_remembering_features() -> bool:
    """Whether this is inside `remembering_features`."""
    return _memory.get() is not None
