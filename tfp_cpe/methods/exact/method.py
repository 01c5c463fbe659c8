"""Exact linear regression as a method of `sweep`, and its posterior."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import special

from tfp_cpe._backend import noise
from tfp_cpe._backend.devices import full_float32
from tfp_cpe._backend.keras_internals import mask_of
from tfp_cpe._backend.probability import distributions
from tfp_cpe.aliases import Distribution, Inputs, Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods import Gaussian
from tfp_cpe.methods.exact.closed_form import Regression
from tfp_cpe.metrics.estimate import Array, Statistic
from tfp_cpe.metrics.prediction import Prediction
from tfp_cpe.networks.copying import inputs_of, operations
from tfp_cpe.networks.probing import outputs_of_first
from tfp_cpe.notices import Notice
from tfp_cpe.posteriors.archive import Arrays
from tfp_cpe.posteriors.base import BATCH_SIZE, Posterior
from tfp_cpe.posteriors.evaluation import Evaluation
from tfp_cpe.priors.learned import is_unlearned, towards_most_evidence
from tfp_cpe.priors.term import prior_terms, require_normal
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.training.method import Fit, Method, Run, Target, Training

_REACH = 1e4
_MAX_ITERATIONS = 300


class Exact(Method):
    """Φ holds the inputs of the model's last layer, and a column of ones for a bias."""

    is_full_batch = closed_form = learns_prior = True

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        target.require_whole_data("exact")
        last, _, _ = _head(model)
        needs = {
            "a Gaussian likelihood": isinstance(target.likelihood, Gaussian),
            "targets with no mask and no weights": all(
                part is None for part in (target.train.weights, mask_of(outputs_of_first("train", model, target.train)))
            ),
            "a linear model: one trainable Dense layer with no activation, last, on flat inputs": (
                type(last) is keras.layers.Dense
                and last in model.layers
                and last.activation is keras.activations.linear
                and len(model.outputs[0].shape) == 2
                and len(model.trainable_weights) == len(last.weights) == len(last.trainable_weights)
            ),
        }
        missing = [need for need, is_met in needs.items() if not is_met]
        if missing:
            raise InputError(f"The method 'exact' needs {' and '.join(missing)}. Otherwise use 'mfvi'.")
        require_normal(target.prior, model, "The method 'exact'")
        return []

    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        assert isinstance(target.likelihood, Gaussian)
        features = _features(model, target.train)
        last, unit, offset = _head(model)
        terms = prior_terms(target.prior, model, last.weights)
        centre = np.vstack([-term.offset(np.zeros(term.weight.shape)) for term in terms])
        residuals = target.train.y.reshape(len(features), -1) - offset - unit * (features @ centre)
        # The triangle holds all that a fit needs of the data, in no more rows than it has columns.
        inputs, targets = np.hsplit(np.linalg.qr(np.hstack([features, residuals]), "r"), [features.shape[1]])
        variance = target.likelihood.variance
        solve = functools.partial(Regression.fit, inputs, targets, noise_variance=variance, lam=target.lam, unit=unit)
        rows = np.array([weight.shape[0] if weight.ndim > 1 else 1 for weight in last.weights])
        scales = np.array([term.scale for term in terms])
        learned = {}
        if is_unlearned(target.prior):
            scales = _most_evident(solve, scales, rows)
            learned = {str(term.weight.index): [scales[i : i + 1]] for i, term in enumerate(terms)}
        fit = solve(scale := np.repeat(scales, rows))
        posterior = LinearGaussian(model, target.likelihood, centre + fit.mean, fit.factor)
        return Fit(posterior, kl=fit.kl(scale), num_weights=fit.mean.size, prior_scales=learned)


def _most_evident(solve: Callable[[Array], Regression], start: Array, rows: Any) -> Array:
    """The scales of the kernel and the bias that maximise the evidence, given how many `rows` of weights each has."""
    # From a narrow prior the iteration could stall at 0.
    scales = _REACH * start
    firsts = np.cumsum(rows) - rows
    for _ in range(_MAX_ITERATIONS):
        fit = solve(np.repeat(scales, rows))
        before = scales
        sums = (np.add.reduceat(own.sum(axis=1), firsts) for own in (fit.mean**2, fit.weight_variances))
        scales = np.maximum(towards_most_evidence(scales, rows * fit.mean.shape[1], *sums), start / _REACH)
        if np.allclose(scales, before, rtol=1e-6, atol=0):
            break
    return scales


class LinearGaussian(Posterior):
    """The exact Gaussian posterior over a last Dense layer's weights, which the method `exact` returns.

    Args:
        model, likelihood: As for `Posterior`.
        mean: [features, outputs], with the bias as the last row.
        factor: A square root of the covariance, which is factor·factorᵀ. Where the outputs differ in their noise or
            their units, there is one for each, on a first axis.
    """

    kind = "linear-gaussian"

    def __init__(self, model: keras.Model, likelihood: Gaussian, mean: Array, factor: Array) -> None:
        super().__init__(model, likelihood)
        self._mean = mean
        self._factor = factor
        self._last, self._unit, self._offset = _head(model)
        self._regression = Regression(mean, factor, likelihood.variance, self._unit)

    def distribution(self) -> Distribution:
        """The weights as a TFP distribution, with one batch member for each output."""
        lower = np.linalg.cholesky(self._factor @ self._factor.swapaxes(-1, -2))
        return distributions().MultivariateNormalTriL(self._mean.T, lower)

    def _prediction(self, inputs: Examples, num_draws: int | None, seed: int, batch_size: int) -> Prediction:
        return self._predict(_features(self._model, inputs, batch_size))

    def _predict(self, features: Array) -> Prediction:
        mean = self._unit * (features @ self._mean) + self._offset
        variance = self._regression.variance(features)
        return Prediction(mean, np.full_like(mean, self._regression.noise_variance), variance + np.zeros_like(mean))

    def _interval(self, inputs: Examples, level: float, num_draws: int | None, seed: int) -> tuple[Array, Array]:
        prediction = self._prediction(inputs, num_draws, seed, BATCH_SIZE)
        half_width = special.ndtri((1 + level) / 2) * np.sqrt(prediction.total)
        return prediction.mean - half_width, prediction.mean + half_width

    def _served(self, num_draws: int | None, seed: int) -> Any:
        features_of = _feature_map(self._model)

        def predict(x: Inputs) -> dict[str, Tensor]:
            with keras.StatelessScope(list(zip(self._variables, self.weights, strict=True))):
                features = features_of(x)
            mean = features @ (self._unit * self._mean) + self._offset
            factors = self._factor.reshape(-1, *self._factor.shape[-2:])
            variance = tf.reduce_sum(tf.einsum("nf,kfg->nkg", features, factors) ** 2, axis=-1) * np.square(self._unit)
            zeros = tf.zeros_like(mean)
            return {"mean": mean, "aleatoric": zeros + self._regression.noise_variance, "epistemic": zeros + variance}

        return predict

    def sample(self, index: int, seed: int) -> list[Any]:
        standard = noise.normal(self._mean.shape, RandomStream.WEIGHT_NOISE.key(seed), index, "float64").numpy()
        drawn = self._mean + (self._factor @ standard.T[..., None])[..., 0].T
        last = self._last
        rows = {id(last.kernel): drawn[: last.kernel.shape[0]], id(last.bias): drawn[-1]}
        return [
            tf.cast(rows[id(variable)], variable.dtype) if id(variable) in rows else value
            for variable, value in zip(self._variables, self.weights, strict=True)
        ]

    def arrays(self) -> Arrays:
        return {"mean": lambda: self._mean, "factor": lambda: self._factor}

    def evaluate(
        self, parts: Mapping[str, Examples], num_draws: int, seed: int, *, keep_means: bool = False
    ) -> dict[str, Evaluation]:
        if any(examples.weights is not None for examples in parts.values()):
            raise InputError("The method 'exact' needs targets with no weights. Otherwise use 'mfvi'.")
        features = {name: _features(self._model, own) for name, own in parts.items()}
        targets = {name: own.y.reshape(len(own), -1) for name, own in parts.items() if own.y is not None}
        # Only the slopes depend on the training set, and they are not read without it.
        train = "train" if "train" in parts else next(iter(targets))

        def closed_form(name: str) -> Evaluation:
            prediction = self._predict(features[name])
            if name not in targets:
                return Evaluation(prediction, None)
            below = special.ndtr((targets[name] - prediction.mean) / np.sqrt(prediction.total))
            fitted, own = ((features[part], targets[part] - self._offset) for part in (train, name))
            losses = tuple(map(Statistic, self._regression.losses(fitted, *own)))
            return Evaluation(prediction, np.stack([below, 1 - below], axis=-1), closed_form=losses)

        return {name: closed_form(name) for name in parts}


def _head(model: keras.Model) -> tuple[Any, Any, Any]:
    """The last layer, and the scale and offset of a Rescaling after it, which gives the targets their units."""
    *before, last = operations(model)
    if before and isinstance(last, keras.layers.Rescaling) and max(np.ndim(last.scale), np.ndim(last.offset)) < 2:
        return before[-1], np.asarray(last.scale, float), np.asarray(last.offset, float)
    return last, 1.0, 0.0


def _feature_map(model: keras.Model) -> Callable[[Any], Any]:
    """A function from a batch of inputs to what the last layer's weights multiply, with ones for a bias."""
    last, _, _ = _head(model)
    body = keras.Model(inputs_of(model), keras.layers.Identity()(last.input))

    def features_of(x: Any) -> Any:
        features = tf.cast(body(x, training=False), tf.float64)
        return tf.pad(features, [(0, 0), (0, 1)], constant_values=1) if last.use_bias else features

    return features_of


@full_float32()
def _features(model: keras.Model, examples: Examples, batch_size: int = BATCH_SIZE) -> Array:
    features_of = _feature_map(model)
    return examples.map(lambda batch: [features_of(batch.x)], batch_size)[0]
