"""A prediction for a row with a new gap: the equal mixture of the predictions for the row's completions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe.aliases import Tensor
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.new_gaps import NewGaps
from tfp_cpe.inputs.stand_ins import NUM_STAND_INS
from tfp_cpe.likelihoods import Likelihood
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.prediction import Prediction


@dataclass(frozen=True)
class ExamplesWithGaps(Examples):
    """A table's encoded inputs, some of which are only imputed.

    Attributes:
        gaps: Which those are.
    """

    gaps: NewGaps | None = None


def mixed(likelihood: Likelihood, of_completions: Prediction, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each row's mean, and its aleatoric and its epistemic uncertainty.

    How much the completions disagree is aleatoric, since no further training data would tell the missing value.

    Args:
        likelihood: It measures that disagreement.
        of_completions: The prediction for each, in arrays or in tensors.
        rows: The row that each completes, in rising order from 0.
    """
    mean = tf.math.segment_mean(of_completions.mean, rows)
    variance = tf.math.segment_mean((of_completions.mean - tf.gather(mean, rows)) ** 2, rows)
    aleatoric = tf.math.segment_mean(of_completions.aleatoric, rows)
    epistemic = tf.math.segment_mean(of_completions.epistemic, rows)
    mask = None if of_completions.mask is None else first_of_each(of_completions.mask, rows)
    disagreement = likelihood.epistemic(mean, variance, aleatoric + epistemic, mask)
    return mean, aleatoric + disagreement, epistemic


def first_of_each(values: Tensor, rows: Tensor) -> Tensor:
    """Return the `values` of each row's first completion, given the `rows` as for `mixed`."""
    return tf.gather(values, tf.math.segment_min(tf.range(tf.size(rows)), rows))


def completions_of(inputs: Examples) -> Iterator[tuple[NDArray[np.intp], Examples]]:
    """Yield the rows of the `inputs` that have a new gap, a few at a time, with their completions."""
    if isinstance(inputs, ExamplesWithGaps) and inputs.gaps is not None:
        for rows, completed in inputs.gaps.completions(inputs.x):
            yield rows, Examples(completed)


def predict_over_gaps(
    predict: Callable[[Examples], Prediction], likelihood: Likelihood, inputs: Examples
) -> Prediction:
    """Return what `predict` gives for the `inputs`, with the mixture in each row that has a new gap."""
    prediction = predict(inputs)
    mean = np.array(prediction.mean)
    aleatoric = np.array(prediction.aleatoric)
    epistemic = np.array(prediction.epistemic)
    for rows, completed in completions_of(inputs):
        completed_rows = np.repeat(np.arange(len(rows)), NUM_STAND_INS)
        mean[rows], aleatoric[rows], epistemic[rows] = mixed(likelihood, predict(completed), completed_rows)
    return replace(prediction, mean=mean, aleatoric=aleatoric, epistemic=epistemic)


def by_stand_in(by_draw: Array) -> Array:
    """Return an array [draws, completions, ...] as [draws, stand-ins, rows, ...]."""
    return by_draw.reshape(len(by_draw), -1, NUM_STAND_INS, *by_draw.shape[2:]).swapaxes(1, 2)
