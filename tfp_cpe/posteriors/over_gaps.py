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
from tfp_cpe.posteriors.average import Moments


@dataclass(frozen=True)
class ExamplesWithGaps(Examples):
    """A table's encoded inputs, some of which are only imputed.

    Attributes:
        gaps: Which those are.
    """

    gaps: NewGaps | None = None

    def chunks(self, size: int) -> Iterator[tuple[slice, Examples]]:
        for rows, chunk in super().chunks(size):
            yield rows, ExamplesWithGaps(chunk.x, gaps=None if self.gaps is None else self.gaps.among(rows))


def mixed(likelihood: Likelihood, of_completions: Prediction, members: Tensor) -> Prediction:
    """Return each row's prediction, in tensors, as the equal mixture of those for its completions.

    How much the completions disagree is aleatoric, since no further training data would tell the missing value.

    Args:
        likelihood: It measures that disagreement.
        of_completions: The prediction for each completion, in arrays or in tensors.
        members: The indices of each row's completions, [stand-ins, rows].
    """
    means = tf.gather(of_completions.mean, members)
    aleatoric = tf.gather(of_completions.aleatoric, members)
    epistemic = tf.gather(of_completions.epistemic, members)
    mask = None if of_completions.mask is None else tf.gather(of_completions.mask, members[0])
    mixture = Moments.of(means, aleatoric + epistemic).prediction(likelihood, mask)
    return Prediction(
        mean=mixture.mean,
        aleatoric=tf.reduce_mean(aleatoric, axis=0) + mixture.epistemic,
        epistemic=tf.reduce_mean(epistemic, axis=0),
        mask=mask,
    )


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
        members = np.arange(len(completed)).reshape(len(rows), NUM_STAND_INS).T
        mixture = mixed(likelihood, predict(completed), members)
        mean[rows] = mixture.mean
        aleatoric[rows] = mixture.aleatoric
        epistemic[rows] = mixture.epistemic
    return replace(prediction, mean=mean, aleatoric=aleatoric, epistemic=epistemic)


def by_stand_in(by_draw: Array) -> Array:
    """Return an array [draws, completions, ...] as [draws, stand-ins, rows, ...]."""
    return by_draw.reshape(len(by_draw), -1, NUM_STAND_INS, *by_draw.shape[2:]).swapaxes(1, 2)
