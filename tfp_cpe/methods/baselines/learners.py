"""scikit-learn's estimators as baselines, each along a path from its simplest fit to its most flexible."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar

import keras
import numpy as np
from sklearn import dummy, ensemble, linear_model
from sklearn.base import BaseEstimator

from tfp_cpe._backend.boosted_trees import forest_of
from tfp_cpe.aliases import Json
from tfp_cpe.layers.trees import Trees
from tfp_cpe.metrics.estimate import Array

_LEAST_RATE = 1e-9
_PENALTY_ON_LEAVES = 1.0  # Without one, the first trees of rare classes take huge steps.


class Kind(Enum):
    """What a column of targets holds."""

    CLASSES = auto()
    COUNTS = auto()
    AMOUNTS = auto()


class Learner(ABC):
    """A family of estimators."""

    # Trees must go without: a threshold can equal a tied value, and rounding would then send all those rows astray.
    needs_scaling: ClassVar[bool] = False

    @abstractmethod
    def estimator(self, kind: Kind, seed: int) -> BaseEstimator:
        """Return a new one, which goes on from its last fit where it can."""

    @abstractmethod
    def path(self, kind: Kind, num_examples: int) -> Sequence[Json]:
        """Return its settings, from the most regularised to the least."""

    @abstractmethod
    def layer(self, fitted: Any, kind: Kind, num_inputs: int) -> keras.Layer:
        """Return a layer that gives a `fitted` estimator's means, log-rates or logits. Two classes have one logit."""


@dataclass(frozen=True)
class Linear(Learner):
    """Logistic, Poisson or ridge regression."""

    needs_scaling = True

    def estimator(self, kind: Kind, seed: int) -> BaseEstimator:
        if kind is Kind.CLASSES:
            return linear_model.LogisticRegression(max_iter=300, warm_start=True)
        if kind is Kind.COUNTS:
            return linear_model.PoissonRegressor(max_iter=300, warm_start=True)
        return linear_model.Ridge()

    def path(self, kind: Kind, num_examples: int) -> Sequence[Json]:
        penalties = np.geomspace(1e4, 1e-3, 15)
        if kind is Kind.CLASSES:
            return [{"C": 1 / penalty} for penalty in penalties]
        if kind is Kind.COUNTS:  # Poisson regression averages its loss over the examples, and the others sum it.
            return [{"alpha": penalty / num_examples} for penalty in penalties]
        return [{"alpha": penalty} for penalty in penalties]

    def layer(self, fitted: Any, kind: Kind, num_inputs: int) -> keras.Layer:
        return fixed_dense(np.atleast_2d(fitted.coef_).T, np.atleast_1d(fitted.intercept_))


@dataclass(frozen=True)
class Boosting(Learner):
    """Histogram gradient boosting, with ever more trees."""

    def estimator(self, kind: Kind, seed: int) -> BaseEstimator:
        if kind is Kind.CLASSES:
            estimator = ensemble.HistGradientBoostingClassifier(l2_regularization=_PENALTY_ON_LEAVES)
        elif kind is Kind.COUNTS:
            estimator = ensemble.HistGradientBoostingRegressor("poisson")
        else:
            estimator = ensemble.HistGradientBoostingRegressor("squared_error")
        return estimator.set_params(early_stopping=False, warm_start=True, random_state=seed % 2**32)

    def path(self, kind: Kind, num_examples: int) -> Sequence[Json]:
        return [{"max_iter": count} for count in (1, 5, 10, 16, 25, 40, 64, 100, 160, 250, 400, 640, 1000)]

    def layer(self, fitted: Any, kind: Kind, num_inputs: int) -> keras.Layer:
        return Trees.of(forest_of(fitted))


@dataclass(frozen=True)
class Constant(Learner):
    """The classes' shares, or the mean target."""

    def estimator(self, kind: Kind, seed: int) -> BaseEstimator:
        return dummy.DummyClassifier() if kind is Kind.CLASSES else dummy.DummyRegressor()

    def path(self, kind: Kind, num_examples: int) -> Sequence[Json]:
        return [{}]

    def layer(self, fitted: Any, kind: Kind, num_inputs: int) -> keras.Layer:
        if kind is Kind.CLASSES:
            logits = np.log(fitted.class_prior_)
            bias = np.diff(logits) if len(logits) == 2 else logits
        elif kind is Kind.COUNTS:
            bias = np.log(np.maximum(fitted.constant_.ravel(), _LEAST_RATE))
        else:
            bias = fitted.constant_.ravel()
        return fixed_dense(np.zeros((num_inputs, len(bias))), bias)


def fixed_dense(kernel: Array, bias: Array) -> keras.Layer:
    """Return a Dense layer with those weights."""
    layer = keras.layers.Dense(len(bias), kernel_initializer="zeros", dtype="float32")
    layer.build((None, len(kernel)))
    layer.set_weights([kernel, bias])
    return layer
