"""`ScaledAdam`, the default optimizer for variational models, and what it shares with our other two."""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import keras
import tensorflow as tf

from tfp_cpe._backend import devices
from tfp_cpe._backend.fusion import fused
from tfp_cpe._backend.keras_internals import variable_index
from tfp_cpe.aliases import Tensor
from tfp_cpe.checks import InputError, boolean, positive_number
from tfp_cpe.layers.point_prior import PointPrior
from tfp_cpe.layers.weight import GaussianWeight
from tfp_cpe.training.adam import adam_step

_CLIP_FACTOR = 1.5
_NORM_MEMORY = 0.95
_RATE_FOR_POINT_WEIGHTS = 0.006  # When the optimizer has its default rate.
_FINE_TUNING_STEP = 0.001  # Longer ones fit the training data at once, and forget what the network had learned.
_FINE_TUNING_STEP_OVER_PRIOR = 1 / 60


class NewState(NamedTuple):
    """A variable and its two running means after one step. A rule leaves out a mean that it doesn't use."""

    value: Tensor
    momentum: Tensor | None = None
    square: Tensor | None = None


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
        if learning_rate is None:
            learning_rate = self.default_rate
        if not callable(learning_rate):
            learning_rate = positive_number("learning_rate", learning_rate)
        super().__init__(learning_rate, **kwargs)

    def build(self, variables: list[keras.Variable]) -> None:
        """Create the state. Saved models rely on its order."""
        if self.built:
            return
        gaussians = [variable.regularizer for variable in variables if isinstance(variable.regularizer, GaussianWeight)]
        if not gaussians:
            raise InputError(f"{type(self).__name__} is for variational layers, and the model trains none. Use Adam.")
        super().build(variables)
        self._momenta = [self.add_variable_from_reference(variable, "momentum") for variable in variables]
        self._squares = [self.add_variable_from_reference(variable, "mean_square") for variable in variables]
        self._usual_norm = self.add_variable((), name="usual_norm", aggregation="only_first_replica")
        self._clipping = self.add_variable((), name="clipping", aggregation="only_first_replica")
        self._point_priors = {
            variable_index(self, variable): variable.regularizer
            for variable in variables
            if isinstance(variable.regularizer, PointPrior)
        }
        self._updates = {}
        for gaussian in gaussians:
            if gaussian.mean.trainable:
                index = variable_index(self, gaussian.mean)
                self._updates[index] = functools.partial(self._update_mean, gaussian)
            if gaussian.log_scale.trainable:
                index = variable_index(self, gaussian.log_scale)
                self._updates[index] = functools.partial(self._update_log_scale, gaussian)

    def apply(self, grads: list[Tensor | None], trainable_variables: list[keras.Variable] | None = None) -> None:
        self.build(trainable_variables or [])
        self._choose_clipping(self._global_norm(grads))
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        gradient = tf.cast(tf.convert_to_tensor(gradient), variable.dtype)
        rate = tf.cast(learning_rate, variable.dtype)
        update = self._updates.get(variable_index(self, variable), self._update_point)
        update(variable, gradient, rate)

    def _global_norm(self, grads: list[Tensor | None]) -> Tensor:
        """The norm of the whole gradient, summed over any replicas."""
        gradients = [tf.cast(gradient, self._usual_norm.dtype) for gradient in grads if gradient is not None]
        if tf.distribute.has_strategy():
            dense = [tf.convert_to_tensor(gradient) for gradient in gradients]
            gradients = tf.distribute.get_replica_context().all_reduce("sum", dense)
        if devices.has_gpu():  # It pays for each reduction, where a CPU would pay for the copy.
            gradients = [tf.concat([tf.reshape(gradient, [-1]) for gradient in gradients], axis=0)]
        return tf.linalg.global_norm(gradients)

    def _choose_clipping(self, norm: Tensor) -> None:
        """Set the factor on this step's gradients, and update the running mean of the clipped norm."""
        usual = tf.where(self._usual_norm.value > 0, self._usual_norm.value, norm)
        rate = tf.cast(self.learning_rate, norm.dtype)
        leniency = tf.maximum(tf.math.divide_no_nan(self.default_rate, rate), 1)
        clipped = tf.minimum(norm, _CLIP_FACTOR * usual * leniency)
        self._usual_norm.assign(_NORM_MEMORY * usual + (1 - _NORM_MEMORY) * clipped)
        self._clipping.assign(tf.math.divide_no_nan(clipped, norm))

    def _update_mean(self, gaussian: GaussianWeight, variable: keras.Variable, gradient: Tensor, rate: Tensor) -> None:
        raise NotImplementedError

    def _update_log_scale(
        self, gaussian: GaussianWeight, variable: keras.Variable, gradient: Tensor, rate: Tensor
    ) -> None:
        raise NotImplementedError

    def _update_point(self, variable: keras.Variable, gradient: Tensor, rate: Tensor) -> None:
        self._follow(plain_step, variable, gradient, rate * (_RATE_FOR_POINT_WEIGHTS / self.default_rate))

    def _point_prior(self, variable: keras.Variable) -> PointPrior | None:
        return self._point_priors.get(variable_index(self, variable))

    def _follow(
        self, rule: Callable[..., NewState], variable: keras.Variable, gradient: Tensor, *arguments: Tensor
    ) -> None:
        """Update a variable and its running means by `rule`.

        Args:
            rule: Takes the variable, its momentum, its mean square, the gradient, the clipping factor and the step's
                number, and then the `arguments`.
        """
        index = variable_index(self, variable)
        momentum = self._momenta[index].value
        square = self._squares[index].value
        step = tf.cast(self.iterations + 1, variable.dtype)
        clipping = tf.cast(self._clipping, variable.dtype)
        new = rule(variable, momentum, square, gradient, clipping, step, *arguments)
        self.assign(variable, new.value)
        if new.momentum is not None:
            self.assign(momentum, new.momentum)
        if new.square is not None:
            self.assign(square, new.square)


@keras.saving.register_keras_serializable("tfp_cpe")
class ScaledAdam(GaussianOptimizer):
    """Adam whose step for each posterior mean is 2·√scale times its step for the log-scales.

    No single rate suits a whole posterior. One that brings the unused weights to a wide prior in time shakes
    the weights that the data has pinned down. Point weights move as a mean of scale 0.01 would.

    Args:
        learning_rate: The log-scales' rate, or a schedule. 0.03 by default. Lower it to 0 by the end of the fit.
        fine_tuning: Give the means and the point weights the short steps that a pretrained network needs. At the
            default rate, those are 0.001 or a sixtieth of their prior's scale, whichever is less.
        kwargs: As for any Keras optimizer, except for `weight_decay`.
    """

    default_rate = 0.03

    def __init__(
        self,
        learning_rate: float | keras.optimizers.schedules.LearningRateSchedule | None = None,
        *,
        fine_tuning: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.fine_tuning = boolean("fine_tuning", fine_tuning)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "fine_tuning": self.fine_tuning}

    def _update_mean(self, gaussian: GaussianWeight, variable: keras.Variable, gradient: Tensor, rate: Tensor) -> None:
        if self.fine_tuning:
            self._fine_tune(gaussian.own_prior.standard_deviation, variable, gradient, rate)
        else:
            self._follow(_scaled_step, variable, gradient, rate, gaussian.log_scale.value)

    def _update_point(self, variable: keras.Variable, gradient: Tensor, rate: Tensor) -> None:
        if self.fine_tuning:
            penalty = self._point_prior(variable)
            self._fine_tune(math.inf if penalty is None else penalty.prior.standard_deviation, variable, gradient, rate)
        else:
            super()._update_point(variable, gradient, rate)

    def _fine_tune(self, prior_scale: float, variable: keras.Variable, gradient: Tensor, rate: Tensor) -> None:
        step = _FINE_TUNING_STEP
        if math.isfinite(prior_scale):  # Pretrained networks differ tenfold in the size of their weights.
            step = min(step, _FINE_TUNING_STEP_OVER_PRIOR * prior_scale)
        self._follow(plain_step, variable, gradient, rate * (step / self.default_rate))

    def _update_log_scale(
        self, gaussian: GaussianWeight, variable: keras.Variable, gradient: Tensor, rate: Tensor
    ) -> None:
        self._follow(plain_step, variable, gradient, rate)


@fused
def plain_step(
    value: Tensor, momentum: Tensor, square: Tensor, gradient: Tensor, clipping: Tensor, step: Tensor, rate: Tensor
) -> NewState:
    """Adam's step at `rate`."""
    adam = adam_step(momentum, square, clipping * gradient, step)
    return NewState(value - rate * adam.direction, adam.momentum, adam.square)


@fused
def _scaled_step(
    mean: Tensor,
    momentum: Tensor,
    square: Tensor,
    gradient: Tensor,
    clipping: Tensor,
    step: Tensor,
    rate: Tensor,
    log_scale: Tensor,
) -> NewState:
    """Adam's step at 2·√scale times `rate`."""
    adam = adam_step(momentum, square, clipping * gradient, step)
    scaled_rate = 2 * rate * tf.exp(log_scale / 2)
    return NewState(mean - scaled_rate * adam.direction, adam.momentum, adam.square)
