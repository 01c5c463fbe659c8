"""The networks that a search tries, and their larger and smaller relatives."""

import functools
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import pandas as pd

from tfp_cpe import models
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.layers.noise_scale import NoiseScale
from tfp_cpe.study.planning.preparation import built_copy, followed_by
from tfp_cpe.study.planning.request import Model
from tfp_cpe.study.planning.settings import made

_WIDTH_BY_EXAMPLES = {3000: 16, 30_000: 32}  # Up to each count. Beyond them it is 64.
_NARROWEST = 8
_WIDEST = 256
_MLP_WIDTH = 50


@dataclass(frozen=True)
class Network:
    """A model by the name that results give it.

    Attributes:
        width: That of both hidden layers, if it is one of our dense networks.
        is_users: Whether the user made it.
    """

    name: str
    model: Model
    width: int | None = None
    is_users: bool = False

    @classmethod
    def of(cls, model: Model | None, x: Any, num_examples: int) -> "Network":
        """The user's model, or else ours for those inputs."""
        if model is not None:
            name = getattr(model, "name", None) or getattr(model, "__name__", "model")
            return next((own for own in _OURS if own.model is model), cls(name, model, is_users=True))
        if not isinstance(x, np.ndarray | pd.DataFrame) or x.ndim < 2:
            raise InputError("Without a `model`, the inputs must be a table, or one array with a row for each example.")
        if x.ndim == 4 and min(x.shape[1:3]) >= 4:
            return _SMALL_CNN
        return _dense(next((width for most, width in _WIDTH_BY_EXAMPLES.items() if num_examples <= most), 64))

    @property
    def key(self) -> str:
        """A folder has one model of the user's, whose name Keras changes each time that it is built."""
        return "own" if self.is_users else self.name

    @property
    def larger(self) -> "Network | None":
        if self.width:
            return _dense(2 * self.width) if 2 * self.width <= _WIDEST else None
        return _LARGE_CNN if self is _SMALL_CNN else _dense(16) if self is LINEAR else None

    @property
    def smaller(self) -> "Network | None":
        if self.width:
            return _dense(self.width // 2) if self.width // 2 >= _NARROWEST else LINEAR
        return _SMALL_CNN if self is _LARGE_CNN else None

    def build(self, train: Examples, num_outputs: int, *, with_noise_scale: bool) -> keras.Model:
        """A model with that many outputs, of which `with_noise_scale` the second half are constant log-scales."""
        if not with_noise_scale:
            return made(self.model, train, num_outputs)
        return followed_by(built_copy(made(self.model, train, num_outputs // 2), train)[0], NoiseScale())


def _dense(width: int) -> Network:
    return Network(f"mlp-{width}", functools.partial(models.mlp, hidden=(width, width)), width)


LINEAR = Network("linear", models.linear)
_SMALL_CNN = Network("small-cnn", models.small_cnn)
_LARGE_CNN = Network("large-cnn", models.large_cnn)
_OURS = LINEAR, _SMALL_CNN, _LARGE_CNN, Network(f"mlp-{_MLP_WIDTH}", models.mlp, _MLP_WIDTH)
