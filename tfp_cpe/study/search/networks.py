"""The networks that a search tries, and their larger and smaller relatives."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from tfp_cpe import models
from tfp_cpe.checks import InputError
from tfp_cpe.models import hub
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


def first_network(model: Model | None, x: Any, num_examples: int, *, may_be_tabular: bool = False) -> Network:
    """Return the user's model, or else ours for those inputs.

    Args:
        may_be_tabular: Whether the inputs will be standardised and the prior is ours, as `models.tabular` needs.
    """
    if model is not None:
        of_user = Network("own", _name_of(model), model)
        return next((network for network in _KNOWN if network.model is model), of_user)
    if not isinstance(x, np.ndarray | pd.DataFrame) or x.ndim < 2:
        raise InputError("Without a `model`, the inputs must be a table, or one array with a row for each example.")
    if x.ndim == 4 and min(x.shape[1:3]) >= 4:
        return _SMALL_CNN
    widths = (width for most, width in _WIDTH_UP_TO_EXAMPLES.items() if num_examples <= most)
    return _dense(next(widths, _WIDTH_FOR_MORE), is_tabular=may_be_tabular and x.ndim == 2)


def larger(network: Network) -> Network | None:
    """Return the next larger of our networks, if there is one."""
    if network.width is not None:
        return _dense(2 * network.width, is_tabular=is_tabular(network)) if 2 * network.width <= _WIDEST else None
    if network is LINEAR:
        return _dense(16)
    return _LARGE_CNN if network is _SMALL_CNN else None


def smaller(network: Network) -> Network | None:
    """Return the next smaller of our networks, if there is one."""
    if network.width is not None:
        return _dense(network.width // 2) if network.width // 2 >= _NARROWEST else LINEAR
    return _SMALL_CNN if network is _LARGE_CNN else None


def plainer(network: Network) -> Network | None:
    """Return a network for tables without its additions, which a few columns that all matter are better off without."""
    return _dense(network.width) if network.width is not None and is_tabular(network) else None


def is_tabular(network: Network) -> bool:
    return getattr(network.model, "func", network.model) is models.tabular


def _name_of(model: Model) -> str:
    maker = getattr(model, "func", model)  # That of a `functools.partial`.
    if isinstance(model, functools.partial) and maker is hub.pretrained and model.args:
        return hub.model_name(model.args[0])
    return getattr(model, "name", None) or getattr(maker, "__name__", "model")


def _dense(width: int, *, is_tabular: bool = False) -> Network:
    make = models.tabular if is_tabular else models.mlp
    return _ours(f"{make.__name__}-{width}", functools.partial(make, hidden=(width, width)), width)
