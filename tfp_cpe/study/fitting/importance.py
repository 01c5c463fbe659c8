"""How much each column of a table matters to a posterior: the rise in its error when that column is shuffled.

For classes the error is the loss. For a regression it is the squared error over the targets' variance, since a sharp
density makes the loss rise as much for a column that moves the predictions a little as for one that rules them.
"""

from collections.abc import Sized
from dataclasses import replace

import numpy as np

from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.likelihoods.shapes import by_example
from tfp_cpe.metrics.estimate import Array, Statistic
from tfp_cpe.posteriors.base import NUM_DRAWS, Posterior
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.study.fitting.result import rows_for_columns
from tfp_cpe.training.deadline import Deadline

_MOST_COLUMNS = 300
_NEGLIGIBLE_SECONDS = 2.0


def rise_by_column(
    posterior: Posterior, examples: Examples, preprocessing: Preprocessing, seed: int, deadline: Deadline
) -> dict[str, Statistic]:
    """Return the rise for each column by its name. It is empty for what is no table, too wide, or too slow."""
    x = examples.x
    if not isinstance(x, np.ndarray) or x.ndim != 2 or examples.weights is not None:
        return {}
    places = _places(preprocessing, x.shape[1])
    if not 1 < len(places) <= _MOST_COLUMNS:
        return {}
    rng = RandomStream.SHUFFLED_COLUMNS.generator(seed)
    sample = examples[rows_for_columns(len(examples))]
    num_draws = min(NUM_DRAWS, len(posterior)) if isinstance(posterior, Sized) else NUM_DRAWS

    def errors(inputs: Array) -> Array:
        (evaluation,) = posterior.evaluate({"test": replace(sample, x=inputs)}, num_draws, seed).values()
        if posterior.likelihood.is_classification:
            _, bayes_loss = evaluation.losses()
            return bayes_loss.by_example
        targets = by_example(sample.y).astype(np.float64)
        variances = np.where(np.ptp(targets, axis=0) > 0, targets.var(axis=0), 1)
        return np.mean((targets - by_example(evaluation.prediction.mean)) ** 2 / variances, axis=1)

    before = errors(sample.x)
    rises = {}
    for name, place in places.items():
        start = deadline.elapsed
        shuffled = sample.x.copy()
        shuffled[:, place] = sample.x[rng.permutation(len(sample)), place]
        rises[name] = Statistic(errors(shuffled) - before)
        seconds_for_rest = (len(places) - len(rises)) * (deadline.elapsed - start)
        if seconds_for_rest > _NEGLIGIBLE_SECONDS and not deadline.allows(seconds_for_rest):
            return {}
    return rises


def _places(preprocessing: Preprocessing, num_inputs: int) -> dict[str, slice]:
    """The inputs that each column gives. Those of one category or date are shuffled together."""
    if not preprocessing.columns:
        return {f"column {index}": slice(index, index + 1) for index in range(num_inputs)}
    places = {}
    start = 0
    for column in preprocessing.columns:
        places[column.name] = slice(start, start + column.width)
        start += column.width
    return places
