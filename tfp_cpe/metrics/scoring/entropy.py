"""How unsure predictions are, and whether they are wrong where they are unsure."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.scoring.classes import Labelled, as_probabilities, binned_accuracy
from tfp_cpe.metrics.scoring.positions import CurvePoint, Positions

NUM_THRESHOLDS = 51


def predictive_entropy(probabilities: ArrayLike) -> Array:
    """The entropy of each example's class probabilities, in nats: its total uncertainty.

    Args:
        probabilities: [examples, classes]. With further axes before the classes, each position gets an entropy.
    """
    return special.entr(as_probabilities(probabilities)).sum(axis=-1)


def mutual_information(probabilities: ArrayLike) -> Array:
    """For each example, the model average's entropy less the draws' mean entropy: its epistemic uncertainty.

    Args:
        probabilities: [draws, examples, classes], such as `posterior.predict_draws(x)`. With further axes before the
            classes, each position gets a value.
    """
    draws = as_probabilities(probabilities, draws=True)
    entropy_of_mean = special.entr(draws.mean(axis=0)).sum(axis=-1)
    mean_entropy = special.entr(draws).sum(axis=-1).mean(axis=0)
    return np.maximum(entropy_of_mean - mean_entropy, 0)


def accuracy_by_entropy(
    probabilities: ArrayLike,
    labels: ArrayLike,
    num_bins: int = 15,
    *,
    binning: str = "width",
    weights: ArrayLike | None = None,
) -> Curve:
    """Accuracy against mean predictive entropy, in bins of that entropy.

    Args:
        probabilities, labels, weights: As for `accuracy`.
        num_bins, binning: As for `ece`.
    """
    rows = Labelled.of(probabilities, labels, weights)
    entropy = predictive_entropy(rows.probabilities)
    top = math.log(rows.probabilities.shape[1])
    return binned_accuracy("accuracy_by_entropy", rows.positions, entropy, rows.is_correct, num_bins, binning, top)


def accuracy_below_entropy(probabilities: ArrayLike, labels: ArrayLike, *, weights: ArrayLike | None = None) -> Curve:
    """The accuracy of a model that answers only where its entropy is at most a threshold, by that threshold.

    Args:
        probabilities, labels, weights: As for `accuracy`.
    """
    rows = Labelled.of(probabilities, labels, weights)
    entropy = predictive_entropy(rows.probabilities)
    return accuracy_below(rows.positions, entropy, rows.is_correct, rows.probabilities.shape[1])


def accuracy_below(positions: Positions, entropy: Array, is_correct: Array, num_classes: int) -> Curve:
    """The curve of `accuracy_below_entropy`, from the entropy and the correctness of each position that counts."""
    thresholds = np.linspace(0, math.log(num_classes), NUM_THRESHOLDS)
    entropy = np.minimum(entropy, thresholds[-1])
    points = (CurvePoint(x=threshold, members=entropy <= threshold, hits=is_correct) for threshold in thresholds)
    return positions.share_curve("accuracy_below_entropy", points)
