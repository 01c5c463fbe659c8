"""`PacedSGD`, the default optimizer for long fits of deep classifiers with BatchNorm.

Before a BatchNorm, a kernel's size doesn't matter, and the prior acts as weight decay of the strength 1/(λN·s²), where
s is its scale. How well such a network trains depends on the product of that decay and the step. So a tensor's step is

    min(c·λN·s², limit),

where c lets the decay forget the first weights ten times over in the planned steps, whatever λ and the prior are.
"""

import math
from typing import Any

import keras
import tensorflow as tf

from tfp_cpe._backend.fusion import fused
from tfp_cpe.aliases import Tensor
from tfp_cpe.checks import whole_number
from tfp_cpe.layers.weight import GaussianWeight
from tfp_cpe.methods.mfvi.optimizer import GaussianOptimizer, NewState, ScaledAdam, plain_step
from tfp_cpe.priors import Prior

_MOMENTUM = 0.9
_FORGETTINGS = 10
_FASTEST_STABLE_PACE = 0.1
_USUAL_STEP = 0.1
_LONGEST_STEP_OF_A_CONVOLUTION = 0.4


@keras.saving.register_keras_serializable("tfp_cpe")
class PacedSGD(GaussianOptimizer):
    """Momentum SGD for the posterior means, with steps that suit every λ, and Adam for the log-scales.

    It is for classifiers with BatchNorm that start from fresh weights, and train for 10,000 steps or more. For any
    other fit, use `ScaledAdam`.

    Args:
        learning_rate: The log-scales' rate, or a schedule. 0.03 by default. The other steps are in proportion to it.
            Lower it to 0 by the end of the fit.
        num_steps: About how many steps the fit will take.
        kwargs: As for any Keras optimizer, except for `weight_decay`.
    """

    default_rate = ScaledAdam.default_rate

    def __init__(
        self,
        learning_rate: float | keras.optimizers.schedules.LearningRateSchedule | None = None,
        *,
        num_steps: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.num_steps = whole_number("num_steps", num_steps)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_steps": self.num_steps}

    def _update_mean(self, gaussian: GaussianWeight, variable: keras.Variable, gradient: Tensor, rate: Tensor) -> None:
        is_convolution = len(variable.shape) > 2
        limit = _LONGEST_STEP_OF_A_CONVOLUTION if is_convolution else _USUAL_STEP
        pace = _FORGETTINGS * (1 - _MOMENTUM) / self.num_steps
        step = _paced_step(pace, gaussian.own_prior, gaussian.kl_weight, limit)
        self._descend(variable, gradient, step, rate)

    def _update_log_scale(
        self, gaussian: GaussianWeight, variable: keras.Variable, gradient: Tensor, rate: Tensor
    ) -> None:
        self._follow(plain_step, variable, gradient, rate)

    def _update_point(self, variable: keras.Variable, gradient: Tensor, rate: Tensor) -> None:
        step = _USUAL_STEP
        penalty = self._point_prior(variable)
        if penalty is not None and penalty.kl_weight is not None:
            step = _paced_step(_FASTEST_STABLE_PACE, penalty.prior, penalty.kl_weight, _USUAL_STEP)
        self._descend(variable, gradient, step, rate)

    def _descend(self, variable: keras.Variable, gradient: Tensor, step: Tensor, rate: Tensor) -> None:
        """Take a `step`, which is that at the default rate."""
        self._follow(_momentum_step, variable, gradient, tf.cast(step, rate.dtype) * rate / self.default_rate)


def _paced_step(pace: float, prior: Prior, kl_weight: keras.Variable, limit: float) -> Tensor:
    """The step whose product with the prior's weight decay is `pace`, up to a `limit`."""
    if not math.isfinite(prior.standard_deviation):
        return limit
    return tf.minimum(pace * prior.standard_deviation**2 / tf.convert_to_tensor(kl_weight), limit)


@fused
def _momentum_step(
    value: Tensor, momentum: Tensor, square: Tensor, gradient: Tensor, clipping: Tensor, step: Tensor, rate: Tensor
) -> NewState:
    """SGD's step at `rate`."""
    momentum = _MOMENTUM * momentum + clipping * gradient
    return NewState(value - rate * momentum, momentum)
