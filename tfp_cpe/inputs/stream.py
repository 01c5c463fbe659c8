"""A data set that is read anew for every pass, and never held whole."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend.devices import bounded
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.mixing import Mixing, plan_mixing, starts
from tfp_cpe.random_streams import FixedSeed

_SAMPLE_SIZE = 2000
_SAMPLE_BYTES = 2**27
_SHUFFLE_SIZE = 10_000
_SHUFFLE_BYTES = 2**28
_MAX_BATCHES = 100_000  # For a Dataset that doesn't know its length.


@dataclass(frozen=True, kw_only=True)
class Stream(Examples):
    """Examples that are read anew for each pass, in the order of the first. Only targets and weights are in memory.

    Examples are recognised by their content, so it may be reshuffled, but not changed.

    Attributes:
        name: What messages call it.
        make: Returns the batched `tf.data.Dataset`. Each worker calls it for itself.
        check: Turns one of its batches into `Examples`.
        fingerprints: A hash of each example, by which it is recognised in a later pass.
        sample: Some of its examples, drawn at random.
    """

    name: str
    make: Callable[[], tf.data.Dataset]
    check: Callable[[Any], Examples] = field(repr=False)
    fingerprints: NDArray[np.uint64]
    sample: Examples

    @classmethod
    def scan(cls, name: str, make: Callable[[], Any], check: Callable[[Any], Examples]) -> Self:
        """Read it once, to check and count its examples and to keep a random sample."""
        dataset = make()
        if not isinstance(dataset, tf.data.Dataset):
            raise InputError(f"The function `{name}` must return a tf.data.Dataset, not a {type(dataset).__name__}.")
        targets = []
        fingerprints = []
        reservoir = _Reservoir()
        for batch in map(check, finite_batches(name, dataset)):
            targets.append(replace(batch, x=None))
            fingerprints.append(_fingerprints(batch))
            reservoir.add(batch)
        all_targets = _joined(targets)
        return cls(
            x=None,
            y=all_targets.y,
            weights=all_targets.weights,
            name=name,
            make=make,
            check=check,
            fingerprints=np.concatenate(fingerprints),
            sample=reservoir.sample(),
        )

    def __len__(self) -> int:
        return len(self.fingerprints)

    @property
    def at_hand(self) -> Examples:
        return self.sample

    @property
    def shuffle_size(self) -> int:
        """How many examples the window holds that is shuffled for training."""
        return min(_affordable(self.sample, _SHUFFLE_SIZE, _SHUFFLE_BYTES), len(self))

    @functools.cached_property
    def mixing(self) -> Mixing:
        """How to read it for training, if its targets come in an order that shuffling a window of it can't undo."""
        return plan_mixing(self.y, self.shuffle_size)

    def batches(self, batch_size: int) -> Iterator[Examples]:
        return map(self._as_wanted, self._read(bounded(batch_size)))

    def chunks(self, size: int) -> Iterator[tuple[slice, Examples]]:
        yield slice(None), self

    def map(self, function: Callable[[Examples], Sequence[Any]], batch_size: int) -> list[NDArray[Any]]:
        fingerprints = []
        results = []
        for batch in self._read(bounded(batch_size)):
            fingerprints.append(_fingerprints(batch))
            results.append(self._as_wanted(batch).through(function))
        seen = np.concatenate(fingerprints) if fingerprints else np.empty(0, np.uint64)
        order = np.argsort(seen)
        first_order = np.argsort(self.fingerprints)
        if not np.array_equal(seen[order], self.fingerprints[first_order]):
            raise InputError(
                f"`{self.name}` gave other examples than it did before. It may reshuffle, but remove any random "
                "augmentation and `drop_remainder` from it."
            )
        rows = order[np.argsort(first_order)]
        arrays = [np.concatenate(pieces) for pieces in zip(*results, strict=True)]
        return [array[rows] if len(array) else array for array in arrays]

    def endless(self, batch_size: int, seed: int) -> tf.data.Dataset:
        """Return batches for training, shuffled within a window. A sorted stream is read at several places in turn."""
        count = self.mixing.readers
        if count == 1:
            rows = self.make().unbatch().shuffle(self.shuffle_size, seed).repeat()
        else:
            # Each reader goes round the whole stream, so only its first skip reads examples in vain.
            readers = [self.make().unbatch().repeat().skip(start) for start in starts(len(self), count)]
            turns = tf.data.Dataset.range(count).repeat()
            rows = tf.data.Dataset.choose_from_datasets(readers, turns).shuffle(self.shuffle_size, seed)
        return rows.batch(batch_size, drop_remainder=True)

    def _as_wanted(self, batch: Examples) -> Examples:
        return replace(batch, y=None) if self.y is None else batch

    def _read(self, batch_size: int) -> Iterator[Examples]:
        return map(self.check, self.make().rebatch(batch_size).as_numpy_iterator())


class _Reservoir:
    """A random sample of the batches so far. Each example draws a ticket, and those with the lowest ones stay."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(FixedSeed.SAMPLE_OF_A_STREAM)
        self._kept: list[Examples] = []
        self._tickets = np.empty(0)
        self._cutoff = 1.0
        self._size = 0

    def add(self, batch: Examples) -> None:
        self._size = _affordable(batch, _SAMPLE_SIZE, _SAMPLE_BYTES)
        tickets = self._rng.random(len(batch))
        is_kept = tickets < self._cutoff
        self._kept.append(batch[is_kept])
        self._tickets = np.append(self._tickets, tickets[is_kept])
        if len(self._tickets) > 2 * self._size:
            winners = self._winners()
            self._kept = [_joined(self._kept)[winners]]
            self._tickets = self._tickets[winners]
            self._cutoff = self._tickets[-1]

    def sample(self) -> Examples:
        return _joined(self._kept)[self._winners()]

    def _winners(self) -> NDArray[np.intp]:
        return np.argsort(self._tickets)[: self._size]


def finite_batches(name: str, dataset: tf.data.Dataset) -> Iterator[Any]:
    """Yield a Dataset's batches as arrays, and refuse one that has none, or no end."""
    if _is_endless(dataset):
        raise InputError(f"`{name}` repeats for ever. Remove its `.repeat()`.")
    specs = tf.nest.flatten(dataset.element_spec)
    if not all(isinstance(spec, tf.TensorSpec) for spec in specs):
        raise InputError(f"`{name}` yields ragged or sparse tensors. Make them dense, and pad them to one length.")
    if any(spec.shape.rank == 0 for spec in specs):
        raise InputError(f"`{name}` yields single examples. Batch it first, as in `{name}.batch(256)`.")
    count = 0
    is_length_known = int(dataset.cardinality()) >= 0
    shapes = set()
    for count, batch in enumerate(dataset.as_numpy_iterator(), 1):
        if count > _MAX_BATCHES and not is_length_known:
            raise InputError(
                f"`{name}` has given {_MAX_BATCHES:,} batches and seems endless. End it with `.take(n)`. If it does "
                "end, use larger batches, or state its length with `tf.data.experimental.assert_cardinality`."
            )
        shapes.add(tuple(part.shape[1:] for part in keras.tree.flatten(batch)))
        if len(shapes) > 1:
            raise InputError(
                f"The batches of `{name}` have examples of different shapes, {sorted(shapes)}. Pad them all to one "
                "length, as `padded_batch` does when it is given `padded_shapes`."
            )
        yield batch
    if not count:
        raise InputError(f"`{name}` is empty. Check its filters and its `drop_remainder`.")


def _is_endless(dataset: tf.data.Dataset) -> bool:
    """Whether it repeats for ever, also behind a filter or a flat map, which hide that from `cardinality`."""
    length = int(dataset.cardinality())
    if length != tf.data.UNKNOWN_CARDINALITY:
        return length == tf.data.INFINITE_CARDINALITY
    if "Take" in type(dataset).__name__:
        return False
    sources = dataset._inputs() if hasattr(dataset, "_inputs") else []
    return bool(sources) and all(map(_is_endless, sources))


def fingerprints_of(examples: Examples) -> NDArray[np.uint64]:
    """Return a number for each example that depends on its content alone."""
    if isinstance(examples, Stream):
        return examples.fingerprints
    return np.concatenate([_fingerprints(batch) for batch in examples.batches(1000)])


def _fingerprints(batch: Examples) -> NDArray[np.uint64]:
    parts = [tf.fingerprint(part) for part in keras.tree.flatten(batch.parts) if part is not None]
    return tf.fingerprint(tf.concat(parts, axis=1)).numpy().view(np.uint64).ravel()


def _affordable(examples: Examples, count: int, num_bytes: int) -> int:
    """How many such examples fit into `num_bytes`: at most `count`, and at least 16."""
    bytes_per_example = sum(part.nbytes for part in keras.tree.flatten(examples.x)) // len(examples)
    return max(min(count, num_bytes // bytes_per_example), 16)


def _joined(batches: list[Examples]) -> Examples:
    def join(*arrays: Any) -> Any:
        return None if arrays[0] is None else np.concatenate(arrays)

    x, y, weights = keras.tree.map_structure(join, *(batch.parts for batch in batches))
    return Examples(x, y, weights)
