"""Handing draws over to ArviZ, which is an optional dependency."""

import collections
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from tfp_cpe._lazy import import_quietly
from tfp_cpe.aliases import Tensor
from tfp_cpe.metrics.estimate import Array


def require_arviz() -> Any:
    try:
        return import_quietly("arviz")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("`to_arviz` needs ArviZ. Install it with `pip install arviz`.") from error


def inference_data(
    variables: Sequence[keras.Variable], draws: Sequence[Sequence[Tensor]], log_p: Array | None, chains: int
) -> Any:
    """An `InferenceData`, or from ArviZ 1 on a `DataTree`.

    Args:
        draws: A value for each of the variables in each draw, one chain after another.
        log_p: [draws, examples].
    """

    def by_chain(values: Any) -> Any:
        return values.reshape(chains, -1, *values.shape[1:])

    tensors = {}
    seen = collections.Counter[str]()
    for variable, *values in zip(variables, *draws, strict=True):
        if "float" in variable.dtype and ((stacked := np.array(values)) != stacked[0]).any():
            name = ".".join(variable.path.split("/")[-2:])  # NetCDF allows no slash.
            seen[name] += 1
            tensors[name if seen[name] == 1 else f"{name}_{seen[name]}"] = by_chain(stacked)
    groups = {"posterior": tensors} | ({} if log_p is None else {"log_likelihood": {"y": by_chain(log_p)}})
    arviz = require_arviz()
    return arviz.from_dict(**groups) if arviz.__version__.startswith("0.") else arviz.from_dict(groups)
