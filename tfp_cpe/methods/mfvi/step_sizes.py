"""Steps that suit each tensor of a posterior, under Adam and its relatives.

Those move every variable by about the learning rate, whatever its size. A log-scale has much further to go than a
weight. And the step that brings a narrow layer's large means to their place in time shakes a wide layer's small ones,
which the KL charges for. Over a few epochs at one rate, either costs more than tempering changes.
"""

import functools
import math

import keras
import tensorflow as tf

from tfp_cpe._backend.rates import RateRule, has_rate_rules, set_rate_rules
from tfp_cpe.aliases import Tensor
from tfp_cpe.layers.weight import GaussianWeight, gaussian_weights
from tfp_cpe.priors import FanIn

_NORMALISING = (
    keras.optimizers.Adam,
    keras.optimizers.Adamax,
    keras.optimizers.Lion,
    keras.optimizers.Nadam,
    keras.optimizers.RMSprop,
)
_FACTOR_FOR_LOG_SCALES = 8.0
_USUAL_SIZE = 0.07  # Of a weight that takes the rate as it is, as in a layer with 400 inputs.
_WIDEST_FACTOR = 4.0
_HIGHEST_RAISED_RATE = 0.01


def suit_steps(model: keras.Model, is_wanted: bool) -> None:
    """Turn the rates for each tensor on or off in a compiled model, if its optimizer is Adam or a relative."""
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    if not isinstance(optimizer, _NORMALISING) or has_rate_rules(optimizer) == is_wanted:
        return
    rules = functools.partial(_rules, model) if is_wanted else None
    set_rate_rules(optimizer, rules)
    model.make_train_function(force=True)


def _rules(model: keras.Model) -> list[tuple[keras.Variable, RateRule]]:
    rules: list[tuple[keras.Variable, RateRule]] = []
    for gaussian in gaussian_weights(model):
        rules.append((gaussian.mean, functools.partial(_rate, _factor_for_means(gaussian))))
        rules.append((gaussian.log_scale, functools.partial(_rate, _FACTOR_FOR_LOG_SCALES)))
    return [(variable, rule) for variable, rule in rules if variable.trainable]


def _factor_for_means(gaussian: GaussianWeight) -> float:
    """The factor on the rate of a tensor's means, in proportion to the way that they have to go."""
    size = FanIn().for_weight(gaussian.info).scale
    prior_scale = gaussian.own_prior.standard_deviation
    if math.isfinite(prior_scale):
        # Trained weights may be far larger than fresh ones, and their prior says how far they are to move.
        size = min(size, prior_scale) if gaussian.centre is None else prior_scale
    return min(max(size / _USUAL_SIZE, 1 / _WIDEST_FACTOR), _WIDEST_FACTOR)


def _rate(factor: float, rate: Tensor) -> Tensor:
    """The `rate` times `factor`, but raised no further than to 0.01."""
    return tf.minimum(factor * rate, tf.maximum(rate, _HIGHEST_RAISED_RATE))
