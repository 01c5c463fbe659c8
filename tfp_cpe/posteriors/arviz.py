"""Handing draws over to ArviZ, which is an optional dependency."""

import collections
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import keras
import numpy as np
from numpy.typing import NDArray

from tfp_cpe._lazy import import_quietly
from tfp_cpe.aliases import Tensor
from tfp_cpe.metrics.estimate import Array


class ChosenDraws(NamedTuple):
    """The indices of the draws to hand over from each chain, and their log-likelihoods if those are known."""

    chains: Sequence[Sequence[int]]
    train_log_likelihoods: Array | None = None


def require_arviz() -> ModuleType:
    try:
        return import_quietly("arviz")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("`to_arviz` needs ArviZ. Install it with `pip install arviz`.") from error


def inference_data(
    variables: Sequence[keras.Variable], draws: Sequence[Sequence[Tensor]], log_p: Array | None, num_chains: int
) -> Any:
    """Return an `InferenceData`, or from ArviZ 1 on a `DataTree`.

    Args:
        variables: The model's weights.
        draws: A value for each of the variables in each draw, one chain after another.
        log_p: The log-likelihoods, [draws, examples].
        num_chains: How many chains of equal length the draws are from.
    """

    def by_chain(values: NDArray[Any]) -> NDArray[Any]:
        return values.reshape(num_chains, -1, *values.shape[1:])

    tensors = {name: by_chain(values) for name, values in _varying_tensors(variables, draws).items()}
    groups = {"posterior": tensors}
    if log_p is not None:
        groups["log_likelihood"] = {"y": by_chain(log_p)}
    arviz = require_arviz()
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups)
    return arviz.from_dict(groups)


def _varying_tensors(variables: Sequence[keras.Variable], draws: Sequence[Sequence[Tensor]]) -> dict[str, NDArray[Any]]:
    """Stack the draws of each float variable that differs between them, under a unique name."""
    tensors = {}
    times_seen = collections.Counter[str]()
    for position, variable in enumerate(variables):
        if "float" not in variable.dtype:
            continue
        values = np.array([draw[position] for draw in draws])
        if (values == values[0]).all():
            continue
        name = ".".join(variable.path.split("/")[-2:])  # NetCDF allows no slash.
        times_seen[name] += 1
        if times_seen[name] > 1:
            name = f"{name}_{times_seen[name]}"
        tensors[name] = values
    return tensors
