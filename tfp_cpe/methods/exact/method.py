"""Exact linear regression as a method of `sweep`, and its posterior."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe.checks import InputError
from tfp_cpe.core import noise
from tfp_cpe.core.archive import Arrays
from tfp_cpe.core.copying import inputs_of, operations
from tfp_cpe.core.examples import Examples, as_inputs
from tfp_cpe.core.likelihoods import Gaussian
from tfp_cpe.core.method import Fit, Method, Run, Target, Training
from tfp_cpe.core.posterior import BATCH_SIZE, Posterior
from tfp_cpe.core.prediction import Prediction, Scores
from tfp_cpe.core.priors import Normal
from tfp_cpe.core.probability import distributions
from tfp_cpe.methods.exact.closed_form import Regression
from tfp_cpe.metrics.estimate import Array, Statistic


class Exact(Method):
    """Φ holds the inputs of the model's last layer, and a column of ones for a bias."""

    closed_form = True

    def check(self, model: keras.Model, target: Target, training: Training) -> list[str]:
        target.refuse_augmentation("exact")
        last = model.layers[-1]
        needs = {
            "a Gaussian likelihood": isinstance(target.likelihood, Gaussian),
            "a Normal prior": isinstance(target.prior, Normal),
            "a linear model: one trainable Dense layer with no activation, last, on flat inputs": (
                type(last) is keras.layers.Dense
                and last is operations(model)[-1]
                and last.activation is keras.activations.linear
                and len(model.outputs[0].shape) == 2
                and len(model.trainable_weights) == len(last.weights) == len(last.trainable_weights)
            ),
        }
        if missing := [need for need, is_met in needs.items() if not is_met]:
            raise InputError(f"The method 'exact' needs {' and '.join(missing)}. Otherwise use 'mfvi'.")
        return []

    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        features = _features(model, target.train)
        targets, scale = target.train.y.reshape(len(features), -1), target.prior.scale
        fit = Regression.fit(features, targets, scale, target.likelihood.variance, target.lam)
        posterior = LinearGaussian(model, target.likelihood, fit.mean, fit.factor)
        return Fit(posterior, kl=fit.kl(scale), num_weights=fit.mean.size)


class LinearGaussian(Posterior):
    """A Gaussian over the last Dense layer's weights, with the bias as their last row."""

    kind = "linear-gaussian"

    def __init__(self, model: keras.Model, likelihood: Gaussian, mean: Array, factor: Array) -> None:
        super().__init__(model, likelihood)
        self._mean, self._factor = mean, factor
        self._regression = Regression(mean, factor, likelihood.variance)

    def distribution(self) -> Any:
        """The weights as a TFP distribution, with one batch member for each output."""
        lower = np.linalg.cholesky(self._factor @ self._factor.T)
        return distributions().MultivariateNormalTriL(self._mean.T, lower)

    def predict(
        self, x: Any, *, num_draws: int | None = None, seed: int = 0, batch_size: int = BATCH_SIZE
    ) -> Prediction:
        """The predictive mean and variance in closed form, which needs no draws."""
        return self._predict(_features(self._model, self._checked("x", as_inputs("x", x, self._model)), batch_size))

    def _predict(self, features: Array) -> Prediction:
        mean = features @ self._mean
        variance = self._regression.variance(features)
        return Prediction(mean, self.likelihood.spread(mean), variance + np.zeros_like(mean))

    def _sample(self, index: int, seed: int) -> list[Any]:
        drawn = (
            self._mean + self._factor @ noise.normal(self._mean.shape, noise.key_from(seed), index, "float64").numpy()
        )
        last = self._model.layers[-1]
        rows = {id(last.kernel): drawn[: last.kernel.shape[0]], id(last.bias): drawn[-1]}
        return [
            tf.cast(rows[id(variable)], variable.dtype) if id(variable) in rows else value
            for variable, value in zip(self._variables, self._values, strict=True)
        ]

    def _arrays(self) -> Arrays:
        return {"mean": lambda: self._mean, "factor": lambda: self._factor}

    def _scores(self, sets: Sequence[Examples], num_draws: int, seed: int) -> list[Scores]:
        pairs = [(_features(self._model, s), s.y.reshape(len(s), -1)) for s in sets]

        def scores(features: Array, targets: Array) -> Scores:
            gibbs, bayes, d_gibbs, d_bayes = map(Statistic, self._regression.losses(pairs[0], features, targets))
            return Scores(gibbs, bayes, d_gibbs, d_bayes, self._predict(features))

        return [scores(*pair) for pair in pairs]


def _features(model: keras.Model, examples: Examples, batch_size: int = BATCH_SIZE) -> Array:
    """What the last layer receives, with a column of ones if it has a bias."""
    last = model.layers[-1]
    body = keras.Model(inputs_of(model), keras.layers.Identity()(last.input))
    batches = [body(batch.x, training=False) for batch in examples.batches(batch_size)]
    features = np.concatenate(batches, dtype=np.float64)
    return np.column_stack([features, np.ones(len(features))]) if last.use_bias else features
