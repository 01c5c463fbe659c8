"""The tempered posterior's energy, as a function of one vector of weights."""

from typing import Any

import keras
import tensorflow as tf

from tfp_cpe.core.method import Target
from tfp_cpe.core.priors import prior_offset
from tfp_cpe.core.tempering import penalty_weight
from tfp_cpe.core.vectors import flatten, unflatten


class Energy:
    """U(θ) = mean NLL − ln p(θ)/(λN), over the trainable weights. The posterior is ∝ exp(−λN·U).

    Args:
        training: The mode to call the model in. BatchNorm then uses the batch's statistics, and keeps its own.
    """

    def __init__(self, model: keras.Model, target: Target, *, training: bool) -> None:
        self._model, self._target, self._training = model, target, training
        self.variables = model.trainable_weights
        self.penalty_weight = penalty_weight(target.lam, len(target.train))

    def position(self) -> Any:
        """The model's weights as they are now, as a float64 vector."""
        return flatten(self.variables, "float64")

    def __call__(self, position: Any, x: Any, y: Any, position_weights: Any) -> Any:
        weights = list(zip(self.variables, unflatten(position, self.variables), strict=True))
        with keras.StatelessScope(weights):
            outputs = self._model(x, training=self._training)
        prior = self._target.prior.distribution("float64")
        log_prior = sum(tf.reduce_sum(prior.log_prob(prior_offset(v, tf.cast(w, tf.float64)))) for v, w in weights)
        log_p = self._target.likelihood.log_prob_of_model(y, outputs, position_weights)
        return -tf.reduce_mean(log_p) - self.penalty_weight * log_prior
