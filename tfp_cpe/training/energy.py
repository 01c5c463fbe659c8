"""The tempered posterior's energy, as a function of one vector of weights."""

from collections.abc import Sequence
from typing import TypeAlias

import keras
import tensorflow as tf

from tfp_cpe._backend.vectors import flatten, unflatten
from tfp_cpe.aliases import Inputs, Tensor
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.priors.term import prior_terms
from tfp_cpe.training.method import Target

# A batch's inputs, targets and any weights, as in `Examples.parts`.
Parts: TypeAlias = tuple[Inputs, Tensor, Tensor | None]


class Energy:
    """U(θ) = λN · mean NLL − ln p(θ), over the trainable weights. The posterior is ∝ exp(−U).

    Args:
        model, target: The network, and the posterior over its weights.
        training: The mode to call the model in. BatchNorm then uses the batch's statistics, and keeps its own.

    Attributes:
        data_weight: λN, as a variable, so that no traced function depends on λ.
        variables, terms: The trainable weights, and the prior's term for each.
    """

    def __init__(self, model: keras.Model, target: Target, *, training: bool) -> None:
        self._model = model
        self._likelihood = target.likelihood._with_variable_parameter()
        self._training = training
        self.data_weight = tf.Variable(1 / target.penalty_weight, dtype=tf.float64, trainable=False)
        self.variables = model.trainable_weights
        self.terms = prior_terms(target.prior, model)

    def aim_at(self, target: Target) -> None:
        """Take another λ, number of examples, and value of the likelihood's free parameter, with no new trace."""
        self.data_weight.assign(1 / target.penalty_weight)
        self._likelihood._take_parameter(target.likelihood)

    def position(self) -> Tensor:
        """Return the model's weights as they are now, as a float64 vector."""
        return flatten(self.variables, "float64")

    def __call__(self, position: Tensor, x: Inputs, y: Tensor, position_weights: Tensor | None) -> Tensor:
        weights = unflatten(position, self.variables)
        nll = self._mean_nll(weights, x, y, position_weights)
        penalty = 0
        for term, weight in zip(self.terms, weights, strict=True):
            penalty += term.penalty(tf.cast(weight, tf.float64))
        return penalty + self.data_weight * nll

    def mean_nll(self, position: Tensor, parts: Parts) -> Tensor:
        """Return the loss of the examples in `parts`, with no prior."""
        return self._mean_nll(unflatten(position, self.variables), *parts)

    def _mean_nll(self, weights: Sequence[Tensor], x: Inputs, y: Tensor, position_weights: Tensor | None) -> Tensor:
        with keras.StatelessScope(list(zip(self.variables, weights, strict=True))):
            outputs = self._model(x, training=self._training)
        return -tf.reduce_mean(self._likelihood.log_prob_of_model(y, outputs, position_weights))

    def with_gradient(self, position: Tensor, parts: Parts) -> tuple[Tensor, Tensor]:
        """Return U and its gradient, on the inputs, targets and weights in `parts`."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(position)
            energy = self(position, *parts)
        return energy, tape.gradient(energy, position)


def constant_parts(examples: Examples) -> Parts:
    """Return all the `examples` as one batch of tensors."""
    return tf.nest.map_structure(lambda part: None if part is None else tf.constant(part), examples.parts)
