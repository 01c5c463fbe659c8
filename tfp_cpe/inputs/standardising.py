"""Standardising numbers by the bulk of their training values, so that a few far ones can't squeeze the others."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.inputs.wild_values import wild_values

_FAR_SHARE = 0.1  # More far values than this are a mode of the column, and have a say in its scale.


@dataclass(frozen=True)
class Scale:
    """The mean and the sd of a column's bulk.

    Attributes:
        reach: If some values lie far from the bulk, how many sds that extends from its mean. Otherwise None.
    """

    mean: float
    sd: float
    reach: float | None = None


def robust_scale(numbers: NDArray[Any]) -> Scale:
    """Return the scale of the `numbers`, without those that a wide gap parts from the rest.

    The median and the quartiles would not do. Those of a sparse or skewed column leave its ordinary tail hundreds of
    units out.
    """
    is_far = wild_values(numbers, share=_FAR_SHARE)
    bulk = numbers[~is_far]
    scale = plain_scale(bulk)
    if not is_far.any():
        return scale
    return Scale(scale.mean, scale.sd, reach=float(np.abs(bulk - scale.mean).max() / scale.sd))


def plain_scale(numbers: NDArray[Any]) -> Scale:
    """Return the mean and the sd of all the `numbers`."""
    return Scale(float(numbers.mean(dtype=float)), spread_of(numbers))


def spread_of(values: NDArray[Any]) -> float:
    """Return the sd to divide the `values` by. That of a constant is rounding error, not 0, and becomes 1."""
    sd = float(values.std(dtype=float))
    return sd if sd > 1e-12 * abs(values.mean(dtype=float)) else 1.0


def drawn_in(standardised: Any, reach: Any, library: ModuleType) -> Any:
    """Return the values as they are within ±`reach`, and growing only as a logarithm beyond it.

    Args:
        standardised: Values in sds from the mean.
        reach: One number, or one for each position on their last axis.
        library: `numpy` or `tf.math`.
    """
    within = library.minimum(library.maximum(standardised, -reach), reach)
    beyond = standardised - within
    return within + library.sign(beyond) * library.log1p(library.abs(beyond))
