"""Training, validation and test parts."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.checks import InputError

Pair = tuple[NDArray[Any], NDArray[Any]]


class Splits(NamedTuple):
    """Three pairs (x, y) that share no example."""

    train: Pair
    validation: Pair
    test: Pair


def hold_out(data: Pair, share: float) -> tuple[Pair, Pair]:
    """Split off a random `share` of the examples, the same at every call. Returns the rest first.

    Both parts are shuffled, so the first examples of either are a fair sample even of a sorted file.
    """
    x, y = data
    count = max(round(share * len(y)), 2)
    if len(y) - count < 2:
        raise InputError(f"{len(y)} examples are too few to hold some out. Add data, or give each part yourself.")
    order = np.random.default_rng(0).permutation(len(y))
    return (x[order[count:]], y[order[count:]]), (x[order[:count]], y[order[:count]])
