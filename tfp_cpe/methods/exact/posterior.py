"""The Gaussian over a last Dense layer's weights, which predicts and is scored without draws."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf
from scipy import special

from tfp_cpe._backend import noise
from tfp_cpe._backend.devices import full_float32
from tfp_cpe._backend.probability import distributions
from tfp_cpe.aliases import Distribution, Inputs, Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods import Gaussian, Heteroscedastic, Likelihood
from tfp_cpe.methods.exact.closed_form import Regression
from tfp_cpe.metrics.estimate import Array, Statistic
from tfp_cpe.metrics.prediction import Prediction
from tfp_cpe.networks.copying import inputs_of, operations
from tfp_cpe.posteriors.archive import Arrays
from tfp_cpe.posteriors.base import BATCH_SIZE, Posterior
from tfp_cpe.posteriors.evaluation import Evaluation
from tfp_cpe.posteriors.serving import Average, Served
from tfp_cpe.random_streams import RandomStream


class Head(NamedTuple):
    """A model's last layer, and the scale and offset of any Rescaling after it, which gives the targets their units."""

    layer: keras.Layer
    unit: Array | float = 1.0
    offset: Array | float = 0.0

    @classmethod
    def of(cls, model: keras.Model) -> Self:
        *before, last = operations(model)
        if before and isinstance(last, keras.layers.Rescaling) and max(np.ndim(last.scale), np.ndim(last.offset)) < 2:
            return cls(before[-1], np.asarray(last.scale, float), np.asarray(last.offset, float))
        return cls(last)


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
        self._head = Head.of(model)
        self._regression = Regression(mean, factor, likelihood.variance, self._head.unit)

    def distribution(self) -> Distribution:
        """The weights as a TFP distribution, with one batch member for each output."""
        lower = np.linalg.cholesky(self._regression.covariance)
        return distributions().MultivariateNormalTriL(self._regression.mean.T, lower)

    def sample(self, index: int, seed: int) -> list[Tensor]:
        key = RandomStream.WEIGHT_NOISE.key(seed)
        standard = noise.normal(self._regression.mean.shape, key, index, "float64").numpy()
        drawn = self._regression.weights_for(standard)
        layer = self._head.layer
        weights = []
        for variable, value in zip(self._variables, self.weights, strict=True):
            if variable is layer.kernel:
                weights.append(tf.cast(drawn[: layer.kernel.shape[0]], variable.dtype))
            elif variable is layer.bias:
                weights.append(tf.cast(drawn[-1], variable.dtype))
            else:
                weights.append(value)
        return weights

    def arrays(self) -> Arrays:
        return {"mean": lambda: self._regression.mean, "factor": lambda: self._regression.factor}

    def evaluate(
        self, parts: Mapping[str, Examples], num_draws: int, seed: int, *, keep_means: bool = False
    ) -> dict[str, Evaluation]:
        if any(examples.weights is not None for examples in parts.values()):
            raise InputError("The method 'exact' needs targets with no weights. Otherwise use 'mfvi'.")
        features = {}
        targets = {}
        for name, examples in parts.items():
            features[name] = features_of(self._model, examples)
            if examples.y is not None:
                targets[name] = examples.y.reshape(len(examples), -1)
        # Only the slopes depend on the training set, and they are not read without it.
        train_name = "train" if "train" in parts else next(iter(targets))

        evaluations = {}
        for name in parts:
            if name in targets:
                train = features[train_name], targets[train_name] - self._head.offset
                evaluations[name] = self._scored_exactly(features[name], targets[name], train)
            else:
                evaluations[name] = Evaluation(self._predict(features[name]), None)
        return evaluations

    def _scored_exactly(self, features: Array, targets: Array, train: tuple[Array, Array]) -> Evaluation:
        """The scores of some examples, given the training features, and the training targets less their offset."""
        prediction = self._predict(features)
        below = special.ndtr((targets - prediction.mean) / np.sqrt(prediction.total))
        tails = np.stack([below, 1 - below], axis=-1)
        losses = self._regression.losses(train, features, targets - self._head.offset)
        return Evaluation(prediction, tails, closed_form=tuple(map(Statistic, losses)))

    def _predict(self, features: Array) -> Prediction:
        mean = self._head.unit * (features @ self._regression.mean) + self._head.offset
        aleatoric = np.full_like(mean, self._regression.noise_variance)
        epistemic = self._regression.variance(features) + np.zeros_like(mean)
        return Prediction(mean, aleatoric, epistemic)

    def _prediction(self, inputs: Examples, num_draws: int | None, seed: int, batch_size: int | None) -> Prediction:
        return self._predict(features_of(self._model, inputs, batch_size or BATCH_SIZE))

    @property
    def _marginal_likelihood(self) -> Likelihood:
        return Heteroscedastic()

    def _parameters_by_draw(self, inputs: Examples, num_draws: int | None, seed: int) -> Array:
        return np.asarray(_as_one_normal(self._prediction(inputs, num_draws, seed, BATCH_SIZE)))

    def _served(self, num_draws: int | None, seed: int) -> Served:
        feature_map = _feature_map(self._model)
        head = self._head
        regression = self._regression
        factors = regression.factor.reshape(-1, *regression.factor.shape[-2:])

        def predict(x: Inputs) -> Average:
            with keras.StatelessScope(list(zip(self._variables, self.weights, strict=True))):
                features = feature_map(x)
            mean = features @ (head.unit * regression.mean) + head.offset
            spreads = tf.einsum("nf,kfg->nkg", features, factors)
            variance = tf.reduce_sum(spreads**2, axis=-1) * np.square(head.unit)
            zeros = tf.zeros_like(mean)
            prediction = Prediction(mean, zeros + regression.noise_variance, zeros + variance)
            return Average(prediction, _as_one_normal(prediction))

        return predict


def _as_one_normal(prediction: Prediction) -> Tensor:
    """The means and the log-scales of a mixture with a single member, as `Heteroscedastic` takes them."""
    return tf.concat([prediction.mean, tf.math.log(prediction.total) / 2], axis=-1)[None]


@full_float32()
def features_of(model: keras.Model, examples: Examples, batch_size: int = BATCH_SIZE) -> Array:
    """Φ: for each of the `examples`, what the last layer's weights multiply, with a 1 for any bias."""
    feature_map = _feature_map(model)
    return examples.map(lambda batch: [feature_map(batch.x)], batch_size)[0]


def _feature_map(model: keras.Model) -> Callable[[Inputs], Tensor]:
    """The function from a batch of inputs to its rows of Φ."""
    layer = Head.of(model).layer
    body = keras.Model(inputs_of(model), keras.layers.Identity()(layer.input))

    def feature_map(x: Inputs) -> Tensor:
        features = tf.cast(body(x, training=False), tf.float64)
        if layer.use_bias:
            return tf.pad(features, [(0, 0), (0, 1)], constant_values=1)
        return features

    return feature_map
