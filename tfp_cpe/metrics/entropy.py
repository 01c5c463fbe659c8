"""How unsure predictions are, and whether they are wrong where they are unsure."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from tfp_cpe.metrics.classes import as_probabilities, bin_of, is_correct, sums_by_bin
from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.estimate import Array

NUM_THRESHOLDS = 51


def predictive_entropy(probabilities: ArrayLike) -> Array:
    """The entropy of each example's class probabilities, in nats: its total uncertainty."""
    return special.entr(as_probabilities(probabilities)).sum(axis=-1)


def mutual_information(probabilities: ArrayLike) -> Array:
    """For each example, the model average's entropy less the draws' mean entropy: its epistemic uncertainty.

    Args:
        probabilities: [draws, examples, classes], such as `posterior.predict_draws(x)`.
    """
    p = as_probabilities(probabilities, draws=True)
    return np.maximum(special.entr(p.mean(axis=0)).sum(axis=-1) - special.entr(p).sum(axis=-1).mean(axis=0), 0)


def accuracy_by_entropy(
    probabilities: ArrayLike, labels: ArrayLike, num_bins: int = 15, *, binning: str = "width"
) -> Curve:
    """Accuracy against mean predictive entropy, in bins of that entropy. Takes the arguments of `ece`."""
    p = as_probabilities(probabilities)
    entropy = predictive_entropy(p)
    bins = bin_of(entropy, num_bins, binning, top=math.log(p.shape[1]))
    return Curve.of_shares("accuracy_by_entropy", *sums_by_bin(bins, num_bins, entropy, is_correct(p, labels)))


def accuracy_below_entropy(probabilities: ArrayLike, labels: ArrayLike) -> Curve:
    """The accuracy of a model that answers only where its entropy is at most a threshold, by that threshold."""
    p = as_probabilities(probabilities)
    thresholds = np.linspace(0, math.log(p.shape[1]), NUM_THRESHOLDS)
    is_answered = np.minimum(predictive_entropy(p), thresholds[-1]) <= thresholds[:, None]
    hits, counts = is_answered @ is_correct(p, labels), is_answered.sum(axis=1)
    return Curve.of_shares("accuracy_below_entropy", thresholds, hits, counts)
