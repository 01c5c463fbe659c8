"""Exact linear regression as a method of `sweep`, and its posterior."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe.checks import InputError
from tfp_cpe.core import noise
from tfp_cpe.core.archive import Arrays
from tfp_cpe.core.copying import inputs_of, operations
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.keras_internals import mask_of
from tfp_cpe.core.likelihoods import Gaussian
from tfp_cpe.core.method import Fit, Method, Run, Target, Training
from tfp_cpe.core.posterior import BATCH_SIZE, Posterior
from tfp_cpe.core.prediction import Prediction, Scores
from tfp_cpe.core.priors import Normal
from tfp_cpe.core.probability import distributions
from tfp_cpe.core.probing import outputs_of_first
from tfp_cpe.methods.exact.closed_form import Regression
from tfp_cpe.metrics.estimate import Array, Statistic
from tfp_cpe.random_streams import RandomStream


class Exact(Method):
    """Φ holds the inputs of the model's last layer, and a column of ones for a bias."""

    is_full_batch = closed_form = True

    def check(self, model: keras.Model, target: Target, training: Training) -> list[str]:
        target.require_whole_data("exact")
        last, _, _ = _head(model)
        needs = {
            "a Gaussian likelihood": isinstance(target.likelihood, Gaussian),
            "targets with no mask and no weights": all(
                part is None for part in (target.train.weights, mask_of(outputs_of_first("train", model, target.train)))
            ),
            "a Normal prior": isinstance(target.prior, Normal),
            "a linear model: one trainable Dense layer with no activation, last, on flat inputs": (
                type(last) is keras.layers.Dense
                and last in model.layers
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
        last, _, offset = _head(model)
        centre = np.vstack(last.get_weights()) * target.is_centred
        fit = Regression.fit(
            features, targets - offset - features @ centre, scale, target.likelihood.variance, target.lam
        )
        posterior = LinearGaussian(model, target.likelihood, centre + fit.mean, fit.factor)
        return Fit(posterior, kl=fit.kl(scale), num_weights=fit.mean.size)


class LinearGaussian(Posterior):
    """A Gaussian over the last Dense layer's weights, with the bias as their last row."""

    kind = "linear-gaussian"

    def __init__(self, model: keras.Model, likelihood: Gaussian, mean: Array, factor: Array) -> None:
        super().__init__(model, likelihood)
        self._mean, self._factor = mean, factor
        self._regression = Regression(mean, factor, likelihood.variance)
        self._last, _, self._offset = _head(model)

    def distribution(self) -> Any:
        """The weights as a TFP distribution, with one batch member for each output."""
        lower = np.linalg.cholesky(self._factor @ self._factor.T)
        return distributions().MultivariateNormalTriL(self._mean.T, lower)

    def predict(
        self, x: Any, *, num_draws: int | None = None, seed: int = 0, batch_size: int = BATCH_SIZE
    ) -> Prediction:
        """The predictive mean and variance in closed form, which needs no draws."""
        return self._predict(_features(self._model, self._inputs(x), batch_size))

    def _predict(self, features: Array) -> Prediction:
        mean = features @ self._mean + self._offset
        variance = self._regression.variance(features)
        return Prediction(mean, self.likelihood.spread(mean), variance + np.zeros_like(mean))

    def _mixture(self, x: Any, num_draws: int | None, seed: int) -> tuple[Array, Any]:
        prediction = self.predict(x)
        return prediction.mean[None], np.sqrt(prediction.total)

    def _served(self, num_draws: int | None, seed: int) -> Any:
        features_of = _feature_map(self._model)

        def predict(x: Any) -> tuple[Any, ...]:
            with keras.StatelessScope(list(zip(self._variables, self._values, strict=True))):
                features = features_of(x)
            mean = features @ self._mean + self._offset
            variance = tf.reduce_sum((features @ self._factor) ** 2, axis=1, keepdims=True)
            return mean, tf.zeros_like(mean) + self._regression.noise_variance, tf.zeros_like(mean) + variance, None

        return predict

    def _sample(self, index: int, seed: int) -> list[Any]:
        standard = noise.normal(self._mean.shape, RandomStream.WEIGHT_NOISE.key(seed), index, "float64").numpy()
        drawn = self._mean + self._factor @ standard
        last = self._last
        rows = {id(last.kernel): drawn[: last.kernel.shape[0]], id(last.bias): drawn[-1]}
        return [
            tf.cast(rows[id(variable)], variable.dtype) if id(variable) in rows else value
            for variable, value in zip(self._variables, self._values, strict=True)
        ]

    def _arrays(self) -> Arrays:
        return {"mean": lambda: self._mean, "factor": lambda: self._factor}

    def _scores(self, sets: Sequence[Examples], num_draws: int, seed: int) -> list[Scores]:
        if any(examples.weights is not None for examples in sets):
            raise InputError("The method 'exact' needs targets with no weights. Otherwise use 'mfvi'.")
        pairs = [(_features(self._model, s), s.y.reshape(len(s), -1) - self._offset) for s in sets]

        def scores(features: Array, targets: Array) -> Scores:
            gibbs, bayes, d_gibbs, d_bayes = map(Statistic, self._regression.losses(pairs[0], features, targets))
            return Scores(gibbs, bayes, d_gibbs, d_bayes, self._predict(features))

        return [scores(*pair) for pair in pairs]


def _head(model: keras.Model) -> tuple[Any, float, float]:
    """The last layer, and the scale and offset of a Rescaling after it, which gives the targets their units."""
    *before, last = operations(model)
    if before and isinstance(last, keras.layers.Rescaling) and np.ndim(last.scale) == np.ndim(last.offset) == 0:
        return before[-1], last.scale, last.offset
    return last, 1.0, 0.0


def _feature_map(model: keras.Model) -> Callable[[Any], Any]:
    """From a batch of inputs to what the last layer's weights multiply, with ones for a bias."""
    last, scale, _ = _head(model)
    body = keras.Model(inputs_of(model), keras.layers.Identity()(last.input))

    def features_of(x: Any) -> Any:
        features = tf.cast(body(x, training=False), tf.float64)
        return scale * (tf.pad(features, [(0, 0), (0, 1)], constant_values=1) if last.use_bias else features)

    return features_of


def _features(model: keras.Model, examples: Examples, batch_size: int = BATCH_SIZE) -> Array:
    features_of = _feature_map(model)
    return examples.map(lambda batch: [features_of(batch.x)], batch_size)[0]
