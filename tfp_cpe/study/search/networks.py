"""The networks that a search tries, and their larger and smaller relatives."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from tfp_cpe import models
from tfp_cpe.checks import InputError
from tfp_cpe.study.planning.variant import Model, Network

_WIDTH_UP_TO_EXAMPLES = {3000: 16, 30_000: 32}
_WIDTH_FOR_MORE = 64
_NARROWEST = 8
_WIDEST = 256


def _ours(name: str, model: Model, width: int | None = None) -> Network:
    return Network(name, name, model, is_users=False, width=width)


LINEAR = _ours("linear", models.linear)
_SMALL_CNN = _ours("small-cnn", models.small_cnn)
_LARGE_CNN = _ours("large-cnn", models.large_cnn)
_KNOWN = (LINEAR, _SMALL_CNN, _LARGE_CNN, _ours("mlp-50", models.mlp, width=50))


def first_network(model: Model | None, x: Any, num_examples: int) -> Network:
    """Return the user's model, or else ours for those inputs."""
    if model is not None:
        maker = getattr(model, "func", model)  # That of a `functools.partial`.
        name = getattr(model, "name", None) or getattr(maker, "__name__", "model")
        return next((network for network in _KNOWN if network.model is model), Network("own", name, model))
    if not isinstance(x, np.ndarray | pd.DataFrame) or x.ndim < 2:
        raise InputError("Without a `model`, the inputs must be a table, or one array with a row for each example.")
    if x.ndim == 4 and min(x.shape[1:3]) >= 4:
        return _SMALL_CNN
    widths = (width for most, width in _WIDTH_UP_TO_EXAMPLES.items() if num_examples <= most)
    return _dense(next(widths, _WIDTH_FOR_MORE))


def larger(network: Network) -> Network | None:
    """Return the next larger of our networks, if there is one."""
    if network.width is not None:
        return _dense(2 * network.width) if 2 * network.width <= _WIDEST else None
    if network is LINEAR:
        return _dense(16)
    return _LARGE_CNN if network is _SMALL_CNN else None


def smaller(network: Network) -> Network | None:
    """Return the next smaller of our networks, if there is one."""
    if network.width is not None:
        return _dense(network.width // 2) if network.width // 2 >= _NARROWEST else LINEAR
    return _SMALL_CNN if network is _LARGE_CNN else None


def _dense(width: int) -> Network:
    return _ours(f"mlp-{width}", functools.partial(models.mlp, hidden=(width, width)), width)
