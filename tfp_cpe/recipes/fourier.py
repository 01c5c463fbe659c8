"""The CPE paper's toy problem: five points of a sum of Fourier features, and four linear models of them."""

import math
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np

import tfp_cpe as cpe
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.metrics.estimate import Array


def basis(x: Array, count: int) -> Array:
    """1/√(2π), and then cos(kx)/√π for even k and sin(kx)/√π for odd k, from k = 2."""
    k = np.arange(1, count + 1)
    waves = np.where(k % 2, np.sin(k * x[:, None]), np.cos(k * x[:, None])) / math.sqrt(math.pi)
    return np.where(k == 1, 1 / math.sqrt(2 * math.pi), waves)


def sample(settings: SimpleNamespace, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """x is uniform on [−1, 1], every true weight is 1, and the noise has variance 1."""
    x = rng.uniform(-1, 1, size)
    return x, basis(x, settings.true_features).sum(axis=1, keepdims=True) + rng.normal(size=(size, 1))


def sweep_models(settings: SimpleNamespace, folder: Path) -> tuple[dict[str, Any], Any, Any]:
    """An exact sweep of each model, by its name, and the training and test data that they share."""
    rng = np.random.default_rng(settings.seed)
    data = sample(settings, settings.train_size, rng), sample(settings, settings.test_size, rng)
    studies = {}
    for index, (name, model) in enumerate(settings.models.items()):
        out = folder / f"model{index}"
        _sweep(model, data, settings.lams, out)
        studies[name] = cpe.Study(out)
    return studies, *data


@random_state_kept()
def _sweep(model: dict[str, Any], data: Any, lams: list[float], out: Path) -> None:
    layers = [keras.Input((model["features"],)), keras.layers.Dense(1, use_bias=False)]
    cpe.sweep(
        keras.Sequential(layers, name="linear"),
        *((basis(x, model["features"]), y) for x, y in data),
        lams=lams,
        method="exact",
        prior=cpe.priors.Normal(math.sqrt(model["prior_variance"])),
        likelihood=cpe.likelihoods.Gaussian(math.sqrt(model["noise_variance"])),
        out=out,
    )
