"""What the methods that run a Markov chain share: judging it by its draws."""

from dataclasses import replace

from tfp_cpe.metrics.estimate import Array
from tfp_cpe.posteriors.samples import Samples
from tfp_cpe.training.method import Fit, Method, Target


class ChainMethod(Method):
    """A method whose posterior is the `Samples` of a Markov chain."""

    checks_draws = True

    def check_draws(self, fit: Fit, target: Target, train: Array, test: Array) -> Fit:
        assert isinstance(fit.posterior, Samples)
        mixing = fit.posterior.mixing(train, test)
        trouble = fit.trouble or next(iter(mixing.findings), None)
        # A chain has no KL, so the size of its weights stands in.
        is_near_prior = trouble is None and 0.5 < fit.posterior.size_over(target.prior) < 2
        figures, temperatures = fit.figures | mixing.figures, mixing.temperatures
        return replace(fit, trouble=trouble, figures=figures, temperatures=temperatures, is_near_prior=is_near_prior)
