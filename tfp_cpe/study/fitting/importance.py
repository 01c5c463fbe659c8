"""How much each column of a table matters to a posterior: the rise in its loss when that column is shuffled."""

from dataclasses import replace

import numpy as np

from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.metrics.estimate import Array, Statistic
from tfp_cpe.posteriors.base import NUM_DRAWS, Posterior
from tfp_cpe.random_streams import RandomStream

_MOST_ROWS = 500
_MOST_COLUMNS = 300


def rise_by_column(
    posterior: Posterior, examples: Examples, preprocessing: Preprocessing, seed: int
) -> dict[str, Statistic]:
    """Return the rise for each column by its name. It is empty for inputs that are no table, or a very wide one."""
    x = examples.x
    if not isinstance(x, np.ndarray) or x.ndim != 2:
        return {}
    places = _places(preprocessing, x.shape[1])
    if not 1 < len(places) <= _MOST_COLUMNS:
        return {}
    rng = RandomStream.SHUFFLED_COLUMNS.generator(seed)
    sample = examples[rng.permutation(len(examples))[:_MOST_ROWS]]

    def losses(inputs: Array) -> Array:
        (evaluation,) = posterior.evaluate({"test": replace(sample, x=inputs)}, NUM_DRAWS, seed).values()
        _, bayes_loss = evaluation.losses()
        return bayes_loss.by_example

    before = losses(sample.x)
    rises = {}
    for name, place in places.items():
        shuffled = sample.x.copy()
        shuffled[:, place] = sample.x[rng.permutation(len(sample)), place]
        rises[name] = Statistic(losses(shuffled) - before, clusters=sample.clusters)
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
