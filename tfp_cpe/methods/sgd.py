"""The point that SGD ends at: the baseline for every posterior."""

from dataclasses import replace

from tfp_cpe.posteriors.point import Point
from tfp_cpe.training.descent import Descent, DescentMethod
from tfp_cpe.training.method import Fit, Run, Target


class SGDPoint(DescentMethod):
    is_bayesian = False
    keeps_dropout = True

    def make_posterior(self, descent: Descent, target: Target, run: Run) -> Fit:
        return replace(descent.fit, posterior=Point(descent.model, target.likelihood))
