"""A data set in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from tfp_cpe._backend.devices import bounded
from tfp_cpe.random_streams import RandomStream


@dataclass(frozen=True)
class Examples:
    """Inputs and targets in a fixed order, so that every draw and every λ sees the same examples.

    Attributes:
        x: An array, or a dict or tuple of arrays for a model with several inputs.
        y: The targets, or None for data that is only to be predicted.
        weights: One for each position of each example's targets, or None.
        has_training_noise: Whether a model's random layers, such as RandomFlip, act on these as they do in training.
        clusters: For training data with groups or times, the independent unit of each example.
    """

    x: Any
    y: Any = None
    weights: Any = None
    has_training_noise: bool = False
    clusters: NDArray[np.intp] | None = None

    def __len__(self) -> int:
        return len(keras.tree.flatten(self.x)[0])

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Examples":
        def select(array: NDArray[Any] | None) -> NDArray[Any] | None:
            return None if array is None else array[rows]

        x, y, weights = keras.tree.map_structure(select, self.parts)
        return Examples(x, y, weights)

    @property
    def parts(self) -> tuple[Any, Any, Any]:
        """The inputs, the targets and the weights."""
        return self.x, self.y, self.weights

    @property
    def at_hand(self) -> "Examples":
        """The examples that can be indexed: all of them here, and a random sample of a stream."""
        return self

    def folds(self, count: int, seed: int) -> list[NDArray[np.intp]]:
        """Return the rows of up to `count` random parts of about equal size, each of which holds whole clusters."""
        units = np.arange(len(self))
        if self.clusters is not None and len(np.unique(self.clusters)) > 1:
            units = np.asarray(self.clusters)
        shuffled = RandomStream.HELD_OUT.generator(seed).permutation(np.unique(units))
        units_by_fold = np.array_split(shuffled, min(count, len(shuffled)))
        return [np.flatnonzero(np.isin(units, units_of_fold)) for units_of_fold in units_by_fold]

    def rows_outside(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the positions of all the examples but those at the `rows`."""
        return np.setdiff1d(np.arange(len(self)), rows)

    def batches(self, batch_size: int) -> Iterator["Examples"]:
        """Yield every example once, though for a stream in any order."""
        size = bounded(batch_size)
        return (self[start : start + size] for start in range(0, len(self), size))

    def chunks(self, size: int) -> Iterator[tuple[slice, "Examples"]]:
        """Yield some rows at a time in their order, with their positions. A stream has no order, and comes whole."""
        for start in range(0, len(self), size):
            rows = slice(start, start + size)
            yield rows, self[rows]

    def first_twice(self) -> "Examples":
        """Return a batch of the first example and its copy.

        Without AVX-512, oneDNN takes a hundred times as long to convolve a batch of one as a batch of two.
        """
        return self.at_hand[np.zeros(2, np.intp)]

    def through(self, function: Callable[["Examples"], Sequence[Any]]) -> Sequence[Any]:
        """Return the arrays that `function` gives for these examples as one batch, which is never a lone image."""
        if len(self) > 1 or all(array.ndim <= 2 for array in keras.tree.flatten(self.x)):
            return function(self)
        return [array[:1] for array in function(self.first_twice())]

    def map(self, function: Callable[["Examples"], Sequence[Any]], batch_size: int) -> list[NDArray[Any]]:
        """Return the arrays that `function` gives for each batch, joined in the examples' order."""
        results = [batch.through(function) for batch in self.batches(batch_size)]
        return [np.concatenate(pieces) for pieces in zip(*results, strict=True)]
