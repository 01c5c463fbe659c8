"""Evaluating a posterior with as many draws as its Bayes losses need."""

from collections.abc import Callable, Mapping, Sized

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.inputs.examples import Examples
from tfp_cpe.metrics.enough_draws import growth_of_draws
from tfp_cpe.posteriors.base import Posterior
from tfp_cpe.posteriors.evaluation import Evaluation


def with_enough_draws(
    posterior: Posterior,
    parts: Mapping[str, Examples],
    found: Mapping[str, Evaluation],
    seed: int,
    has_time_for: Callable[[int], bool],
) -> dict[str, Evaluation]:
    """Evaluate the held-out `parts` again, with more draws than gave `found`, until the bias of their losses is small.

    The posterior then predicts with that many draws by default, so that it gives the loss that was reported.

    Args:
        has_time_for: Takes a number of draws.
    """
    found = {name: found[name] for name in parts}
    scored = [name for name, part in parts.items() if part.y is not None]
    if isinstance(posterior, Sized):  # It holds all the draws that it has.
        return found
    if found[scored[0]].log_likelihoods is None:  # A closed form.
        return found
    while True:
        num_draws = len(found[scored[0]].log_likelihoods)
        bayes_losses = [found[name].losses()[1] for name in scored]
        wanted = num_draws * growth_of_draws(bayes_losses, num_draws)
        if wanted == num_draws or len(posterior._indices(wanted)) != wanted:
            return found
        while wanted > num_draws and not has_time_for(wanted):
            wanted //= 2
        if wanted == num_draws:
            return found
        posterior.num_draws = wanted
        found = posterior.evaluate(parts, posterior.num_draws, seed)


def groups_of_draws(posterior: Posterior, num_draws: int, num_groups: int) -> NDArray[np.intp]:
    """Return the group of each draw. A chain's groups are stretches, and otherwise group k holds draw k."""
    if isinstance(posterior, Sized):
        return np.arange(num_draws) * num_groups // num_draws
    places = np.argsort(posterior._indices(num_groups))
    return places[np.asarray(posterior._indices(num_draws)) % num_groups]
