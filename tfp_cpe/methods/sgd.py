"""The point that SGD ends at, as it is or with temperature scaling: the baselines for every posterior."""

from collections.abc import Hashable
from dataclasses import replace

import keras

from tfp_cpe.notices import Notice
from tfp_cpe.posteriors.point import Point
from tfp_cpe.training.descent import Descent, DescentMethod
from tfp_cpe.training.method import Fit, Run, Target, Training
from tfp_cpe.training.temperature import best_temperature


class SGDPoint(DescentMethod):
    """The weights at the end of a run of SGD, with the prior as its weight decay."""

    is_bayesian = False
    keeps_dropout = True

    def make_posterior(self, descent: Descent, target: Target, run: Run) -> Fit:
        return replace(descent.fit, posterior=Point(descent.model, target.likelihood))


class TemperatureScaling(SGDPoint):
    """SGD's point, with its logits divided by the number that suits the validation data best (Guo et al., 2017).

    In regression, that number multiplies the noise scale.
    """

    @property
    def needs_validation(self) -> bool:
        return True

    @property
    def training_key(self) -> Hashable:
        return SGDPoint

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        target.likelihood.completed().softened(1.0)  # Refuses a likelihood that has nothing to scale.
        return super().check(model, target, training)

    def make_posterior(self, descent: Descent, target: Target, run: Run) -> Fit:
        assert run.validation is not None
        temperature = best_temperature(descent.model, target.likelihood, run.validation)
        posterior = Point(descent.model, target.likelihood.softened(temperature))
        return replace(descent.fit, posterior=posterior, figures=descent.fit.figures | {"scaled_by": temperature})
