"""The point that SGD ends at, as it is or with temperature scaling: the baselines for every posterior."""

import math
from collections.abc import Hashable
from dataclasses import replace

import keras
import tensorflow as tf
from scipy import optimize

from tfp_cpe._backend.keras_internals import mask_of, with_mask
from tfp_cpe.notices import Notice
from tfp_cpe.posteriors.base import BATCH_SIZE
from tfp_cpe.posteriors.point import Point
from tfp_cpe.training.descent import Descent, DescentMethod
from tfp_cpe.training.method import Fit, Run, Target, Training

_WIDEST_FACTOR = 30


class SGDPoint(DescentMethod):
    is_bayesian = False
    keeps_dropout = True

    def make_posterior(self, descent: Descent, target: Target, run: Run) -> Fit:
        return replace(descent.fit, posterior=Point(descent.model, target.likelihood))


class TemperatureScaling(SGDPoint):
    """That point, with its logits divided by the number that suits the validation data best (Guo et al., 2017).

    In regression, that number multiplies the noise scale.
    """

    @property
    def needs_validation(self) -> bool:
        return True

    @property
    def training_key(self) -> Hashable:
        return SGDPoint

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        target.likelihood.completed().softened(1.0)
        return super().check(model, target, training)

    def make_posterior(self, descent: Descent, target: Target, run: Run) -> Fit:
        assert run.validation is not None
        likelihood = target.likelihood
        batches = []
        for batch in run.validation.at_hand.batches(BATCH_SIZE):
            outputs = descent.model(keras.tree.map_structure(tf.convert_to_tensor, batch.x), training=False)
            batches.append((batch, likelihood.parameters(outputs), mask_of(outputs)))

        def loss(log_temperature: float) -> float:
            own = likelihood.softened(math.exp(log_temperature))
            terms = (own.log_prob_of_model(b.y, with_mask(outputs, mask), b.weights) for b, outputs, mask in batches)
            return -sum(float(tf.reduce_sum(log_p)) for log_p in terms)

        reach = math.log(_WIDEST_FACTOR)
        temperature = math.exp(optimize.minimize_scalar(loss, bounds=(-reach, reach), method="bounded").x)
        posterior = Point(descent.model, likelihood.softened(temperature))
        return replace(descent.fit, posterior=posterior, figures=descent.fit.figures | {"scaled_by": temperature})
