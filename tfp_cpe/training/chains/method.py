"""`ChainMethod`: a sampler as a method of `sweep`."""

import math
from dataclasses import dataclass, replace

import keras

from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.layers.weight import refuse_variational
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.networks.batch_statistics import moving_statistics
from tfp_cpe.posteriors.samples import Samples
from tfp_cpe.training.method import Fit, Method, Target, Training


@dataclass(frozen=True, kw_only=True)
class ChainMethod(Method):
    """A method whose posterior is the pooled `Samples` of some Markov chains.

    Attributes:
        chains: How many to run. Each starts from fresh weights of its own, and gives `num_draws` draws.
        max_steps: The steps up to which a chain may grow, in place of the method's own budget.
    """

    chains: int = 1
    max_steps: int | None = None

    is_chain = True
    checks_draws = True

    def __post_init__(self) -> None:
        whole_number("chains", self.chains)
        if self.max_steps is not None:
            whole_number("max_steps", self.max_steps)

    def refuse_a_budget_if(self, has_fixed_length: bool) -> None:
        """Refuse `max_steps` for a chain that `has_fixed_length`."""
        if has_fixed_length and self.max_steps is not None:
            raise InputError(
                "The option max_steps limits a chain that grows, but `epochs` or a given rate fixes its length. "
                "Leave out one of them."
            )

    def check_draws(self, fit: Fit, target: Target, train: Array, test: Array) -> Fit:
        assert isinstance(fit.posterior, Samples)
        fit.posterior.remember(train)
        mixing = fit.posterior.mixing(train, test)
        trouble = fit.trouble
        if not trouble:
            trouble = next(iter(mixing.findings), None)
        # A chain has no KL, so the size of its weights stands in.
        is_near_prior = trouble is None and 0.5 < fit.posterior.size_over(target.prior) < 2
        return replace(
            fit,
            trouble=trouble,
            figures=fit.figures | mixing.figures,
            temperatures=mixing.temperatures,
            is_near_prior=is_near_prior,
        )


def count_weights(model: keras.Model) -> int:
    """Count the scalars that a chain moves."""
    return sum(math.prod(weight.shape) for weight in model.trainable_weights)


def check_full_batch(name: str, model: keras.Model, target: Target, training: Training) -> None:
    """Refuse what the sampler of that name can't do, as it calls the model as in inference on all the data."""
    target.require_whole_data(name)
    if training.batch_size or training.optimizer or training.learning_rate:
        raise InputError(
            f"The method {name!r} uses all the data in each step, and adapts its step size. Leave out `batch_size`, "
            "`optimizer` and `learning_rate`."
        )
    refuse_variational(model.weights)
    if moving_statistics(model):
        raise InputError(
            f"{name.upper()} can't sample through BatchNorm that is still training. Freeze or remove it, or use SGLD."
        )
