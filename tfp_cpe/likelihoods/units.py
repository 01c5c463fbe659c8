"""The location and the size of targets, by which a network's outputs are shifted and scaled."""

from typing import Any

from tfp_cpe.inputs.standardising import spread_of
from tfp_cpe.metrics.estimate import Array

# The offset and the scale of a network's last, fixed layer: two numbers, or a tuple of each with one for every output.
Units = tuple[Any, Any]


def overall_moments(targets: Array) -> tuple[float, float]:
    """The mean and the sd of all the targets together."""
    return float(targets.mean()), spread_of(targets)


def moments_by_column(targets: Array) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and the sd of each position on the last axis."""
    columns = targets.reshape(-1, targets.shape[-1]).T
    means = columns.mean(axis=1, dtype=float).tolist()
    sds = [spread_of(column) for column in columns]
    return tuple(means), tuple(sds)
