"""Seeded problems for a small network, of which the even ones are regressions and the odd ones have classes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

LAMS = (0.5, 1, 2)
_TEST_SIZE, _POPULATION, _TEACHER_WIDTH = 500, 20_000, 6
# The activation and the hidden widths, the inputs, and the training examples.
_DESIGNS = (("tanh", (8,), 2, 40), ("relu", (12,), 4, 80), ("tanh", (6, 6), 3, 60), ("relu", (8, 8), 2, 120))


@dataclass(frozen=True)
class Problem:
    """Data from a random teacher, and a model whose prior and noise scale are misjudged by random factors.

    Attributes:
        prior_scale: Multiplies the fan-in prior.
        noise_scale: That of the Gaussian likelihood, or None for classes.
        population: So many more test examples that they stand for all.
    """

    activation: str
    widths: tuple[int, ...]
    prior_scale: float
    noise_scale: float | None
    train: tuple[Any, Any]
    test: tuple[Any, Any]
    population: tuple[Any, Any]


def make_problem(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    activation, hidden, features, size = _DESIGNS[seed // 2 % len(_DESIGNS)]
    outputs = 3 if seed % 2 else 1
    x = rng.normal(size=(size + _TEST_SIZE + _POPULATION, features))
    inner = x @ rng.normal(size=(features, _TEACHER_WIDTH)) * 2 / math.sqrt(features) + rng.normal(size=_TEACHER_WIDTH)
    signal = np.tanh(inner) @ rng.normal(size=(_TEACHER_WIDTH, outputs))
    signal = (signal - signal.mean(axis=0)) / signal.std(axis=0)
    if outputs == 1:
        noise = rng.uniform(0.2, 0.6)
        y, noise_scale = signal[:, 0] + noise * rng.normal(size=len(x)), noise * math.exp(rng.uniform(-0.7, 0.7))
    else:
        y, noise_scale = np.argmax(rng.uniform(0.5, 3) * signal + rng.gumbel(size=signal.shape), axis=1), None
    data = zip(*(np.split(array, [size, size + _TEST_SIZE]) for array in (x, y)), strict=True)
    return Problem(activation, (features, *hidden, outputs), math.exp(rng.uniform(-0.7, 0.9)), noise_scale, *data)
