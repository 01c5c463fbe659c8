"""The CPE paper's toy problem: five points of a sum of Fourier features, and four linear models of them."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

import tfp_cpe as cpe
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.aliases import Json
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.study.results import Study


class Points(NamedTuple):
    """The inputs [examples], and their targets [examples, 1]."""

    x: Array
    y: Array


@dataclass(frozen=True)
class LinearModel:
    """A Bayesian linear regression on the first so many `features` of the basis."""

    name: str
    features: int
    noise_variance: float
    prior_variance: float

    def with_features(self, points: Points) -> tuple[Array, Array]:
        """Return the features of the points, and their targets."""
        return basis(points.x, self.features), points.y


@dataclass(frozen=True, kw_only=True)
class FourierSettings:
    """The data, and the models to sweep over `lams`.

    Attributes:
        models: The fields of each `LinearModel` by its name, as users give them and as they are stored.
        true_features: How many features make up the truth.
    """

    models: dict[str, Json]
    true_features: int
    train_size: int
    test_size: int
    lams: list[float]
    seed: int

    @property
    def linear_models(self) -> list[LinearModel]:
        """The `models` as records."""
        return [
            LinearModel(name, fields["features"], fields["noise_variance"], fields["prior_variance"])
            for name, fields in self.models.items()
        ]

    def truth(self, x: Array) -> Array:
        """Return the true function at `x`. Every true weight is 1."""
        return basis(x, self.true_features).sum(axis=1)

    def sample(self, rng: np.random.Generator) -> tuple[Points, Points]:
        """Draw training and test data. The inputs are uniform on [−1, 1], and the noise has variance 1."""
        train = self._points(self.train_size, rng)
        test = self._points(self.test_size, rng)
        return train, test

    def _points(self, size: int, rng: np.random.Generator) -> Points:
        x = rng.uniform(-1, 1, size)
        return Points(x, self.truth(x)[:, None] + rng.normal(size=(size, 1)))


def basis(x: Array, count: int) -> Array:
    """Return the features: 1/√(2π), and then cos(kx)/√π for even k and sin(kx)/√π for odd k, from k = 2."""
    k = np.arange(1, count + 1)
    waves = np.where(k % 2, np.sin(k * x[:, None]), np.cos(k * x[:, None])) / math.sqrt(math.pi)
    return np.where(k == 1, 1 / math.sqrt(2 * math.pi), waves)


def sweep_models(settings: FourierSettings, train: Points, test: Points, folder: Path) -> dict[LinearModel, Study]:
    """Return an exact sweep of each model on the same data."""
    studies = {}
    for index, model in enumerate(settings.linear_models):
        studies[model] = _sweep(model, train, test, settings.lams, folder / f"model{index}")
    return studies


@random_state_kept()
def _sweep(model: LinearModel, train: Points, test: Points, lams: list[float], out: Path) -> Study:
    layers = [keras.Input((model.features,)), keras.layers.Dense(1, use_bias=False)]
    return cpe.sweep(
        keras.Sequential(layers, name="linear"),
        model.with_features(train),
        model.with_features(test),
        lams=lams,
        method="exact",
        prior=cpe.priors.Normal(math.sqrt(model.prior_variance)),
        likelihood=cpe.likelihoods.Gaussian(math.sqrt(model.noise_variance)),
        out=out,
    )
