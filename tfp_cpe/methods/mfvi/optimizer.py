"""What the optimizers for variational models share."""

import functools
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tfp_cpe._backend.fusion import fused
from tfp_cpe._backend.keras_internals import variable_index
from tfp_cpe.aliases import Tensor
from tfp_cpe.checks import InputError, positive_number
from tfp_cpe.layers.weight import GaussianWeight

MOMENTUM = 0.9
_MEMORY = 0.99  # The gradients change fast while the scales grow, so their squares get a short one.
_CLIP_FACTOR = 1.5
_NORM_MEMORY = 0.95


class GaussianOptimizer(keras.optimizers.Optimizer):
    """Tells posterior means, log-scales and point weights apart, and guards against rare huge gradients.

    Under a wide prior one bad draw can silence a network for good. So the gradient's norm is clipped near its
    running mean. Clipping biases the optimum, so the limit rises as the rate falls below `default_rate`.
    """

    default_rate: ClassVar[float]

    def __init__(
        self, learning_rate: float | keras.optimizers.schedules.LearningRateSchedule | None = None, **kwargs: Any
    ) -> None:
        if kwargs.get("weight_decay"):
            raise InputError(f"{type(self).__name__} takes no `weight_decay`: it would act as a second prior.")
        if not callable(learning_rate):
            learning_rate = positive_number(
                "learning_rate", self.default_rate if learning_rate is None else learning_rate
            )
        super().__init__(learning_rate, **kwargs)

    def build(self, variables: list[keras.Variable]) -> None:
        """Create the state. Saved models rely on its order."""
        if self.built:
            return
        gaussians = [v.regularizer for v in variables if isinstance(v.regularizer, GaussianWeight)]
        if not gaussians:
            raise InputError(f"{type(self).__name__} is for variational layers, and the model trains none. Use Adam.")
        super().build(variables)
        self._momenta = [self.add_variable_from_reference(variable, "momentum") for variable in variables]
        self._squares = [self.add_variable_from_reference(variable, "mean_square") for variable in variables]
        self._usual_norm = self.add_variable((), name="usual_norm", aggregation="only_first_replica")
        self._clipping = self.add_variable((), name="clipping", aggregation="only_first_replica")
        self._updates = {}
        for gaussian in gaussians:
            for variable, update in ((gaussian.mean, self._update_mean), (gaussian.log_scale, self._update_log_scale)):
                if variable.trainable:
                    self._updates[variable_index(self, variable)] = functools.partial(update, gaussian)

    def apply(self, grads: list[Any], trainable_variables: list[keras.Variable] | None = None) -> None:
        self.build(trainable_variables or [])
        whole = [tf.cast(grad, self._usual_norm.dtype) for grad in grads if grad is not None]
        if tf.distribute.has_strategy():
            whole = tf.distribute.get_replica_context().all_reduce("sum", [*map(tf.convert_to_tensor, whole)])
        norm = tf.linalg.global_norm(whole)
        usual = tf.where(self._usual_norm.value > 0, self._usual_norm.value, norm)
        leniency = tf.maximum(tf.math.divide_no_nan(self.default_rate, tf.cast(self.learning_rate, norm.dtype)), 1)
        clipped = tf.minimum(norm, _CLIP_FACTOR * usual * leniency)
        self._usual_norm.assign(_NORM_MEMORY * usual + (1 - _NORM_MEMORY) * clipped)
        self._clipping.assign(tf.math.divide_no_nan(clipped, norm))
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        update = self._updates.get(variable_index(self, variable), self._update_point)
        update(
            variable, tf.cast(tf.convert_to_tensor(gradient), variable.dtype), tf.cast(learning_rate, variable.dtype)
        )

    def _update_mean(self, gaussian: GaussianWeight, variable: keras.Variable, gradient: Tensor, rate: Tensor) -> None:
        raise NotImplementedError

    def _update_log_scale(
        self, gaussian: GaussianWeight, variable: keras.Variable, gradient: Tensor, rate: Tensor
    ) -> None:
        raise NotImplementedError

    def _update_point(self, variable: keras.Variable, gradient: Tensor, rate: Tensor) -> None:
        """Adam, at 0.006 for the default rate."""
        self._follow(adam, variable, gradient, rate * (0.006 / self.default_rate))

    def _follow(self, rule: Any, variable: keras.Variable, gradient: Tensor, *arguments: Any) -> None:
        """Apply a rule that takes and returns what `adam` does, and takes `arguments` in the place of its rate."""
        index = variable_index(self, variable)
        state = variable, self._momenta[index].value, self._squares[index].value
        scalars = (tf.cast(value, variable.dtype) for value in (self._clipping, self.iterations + 1))
        for target, value in zip(state, rule(*state, gradient, *scalars, *arguments), strict=True):
            if value is not None:
                self.assign(target, value)


def adam_direction(momentum: Tensor, square: Tensor, gradient: Tensor, step: Tensor) -> tuple[Any, Any, Any]:
    """Adam's step at rate 1, and its new state."""
    momentum += (1 - MOMENTUM) * (gradient - momentum)
    square, correction = mean_square(square, gradient, step)
    return tf.sqrt(correction) / (1 - MOMENTUM**step) * momentum / (tf.sqrt(square) + 1e-8), momentum, square


def mean_square(square: Tensor, gradient: Tensor, step: Tensor) -> tuple[Any, Any]:
    """The running mean of the squares, and what to divide it by for its start at 0."""
    return square + (1 - _MEMORY) * (tf.square(gradient) - square), 1 - _MEMORY**step


@fused
def adam(
    value: Tensor, momentum: Tensor, square: Tensor, gradient: Tensor, clipping: Tensor, step: Tensor, rate: Tensor
) -> Any:
    direction, *state = adam_direction(momentum, square, clipping * gradient, step)
    return value - rate * direction, *state
