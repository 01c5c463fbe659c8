"""How many draws a model average needs.

Each point is a mean over disjoint groups of that many draws. A group's draws are spread evenly, for a chain's sake.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.draws import as_log_likelihoods
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.scoring.classes import Labelled, as_probabilities


def accuracy_by_draws(probabilities: ArrayLike, labels: ArrayLike, *, weights: ArrayLike | None = None) -> Curve:
    """The accuracy of averages of 1, 2, 4, … draws.

    Args:
        probabilities: [draws, examples, ..., classes], such as `posterior.predict_draws(x)`.
        labels, weights: As for `accuracy`.
    """

    def by_example(group: Array) -> Array:
        rows = Labelled.of(group.mean(axis=0), labels, weights)
        return rows.positions.mean(rows.is_correct).by_example

    draws = as_probabilities(probabilities, draws=True, labels=labels)
    return _by_draws("accuracy_by_draws", draws, by_example)


def nll_by_draws(log_likelihoods: ArrayLike) -> Curve:
    """The NLL of averages of 1, 2, 4, … draws. It runs from the Gibbs loss to the Bayes loss.

    Args:
        log_likelihoods: [draws, examples] of ln p(yᵢ|xᵢ, θ), such as `posterior.log_likelihoods(data)`.
    """
    log_p = as_log_likelihoods("log_likelihoods", log_likelihoods)
    return _by_draws("nll_by_draws", log_p, _nll_of_average)


def _nll_of_average(log_p: Array) -> Array:
    return np.log(len(log_p)) - special.logsumexp(log_p, axis=0)


def _by_draws(name: str, draws: Array, by_example: Callable[[Array], Array]) -> Curve:
    """A score against the size of a group of draws. `by_example` gives each example's score under one group."""
    powers_of_two = {2**power for power in range(len(draws).bit_length())}
    sizes = sorted(powers_of_two | {len(draws)})
    terms = []
    for size in sizes:
        num_groups = len(draws) // size
        groups = [draws[first::num_groups][:size] for first in range(num_groups)]
        terms.append(np.mean([by_example(group) for group in groups], axis=0))
    return Curve.of_means(name, sizes, terms)
