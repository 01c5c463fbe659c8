"""Arrays of class probabilities and labels: their checks, and bins over them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfp_cpe.checks import InputError, known_name, unmasked, whole_number
from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.scoring.positions import CurvePoint, Positions, without_trailing_ones

_INDEPENDENT = "For independent labels, as from a sigmoid, add an axis: `probabilities[..., None]`."


@dataclass(frozen=True)
class Labelled:
    """Probabilities [rows, classes] and class indices [rows], with a row for each of the `positions` that counts."""

    probabilities: Array
    labels: NDArray[Any]
    positions: Positions

    @classmethod
    def of(cls, probabilities: ArrayLike, labels: ArrayLike, weights: ArrayLike | None) -> Self:
        """Check the arguments of `accuracy`, and keep the positions that count."""
        checked = as_probabilities(probabilities, labels=labels)
        positions = Positions(checked.shape[:-1], weights)
        return cls(positions.select(checked), as_labels(labels, checked.shape, positions), positions)

    @property
    def confidence(self) -> Array:
        return self.probabilities.max(axis=1)

    @property
    def is_correct(self) -> Array:
        return (self.probabilities.argmax(axis=1) == self.labels).astype(np.float64)


def as_probabilities(probabilities: ArrayLike, *, draws: bool = False, labels: ArrayLike | None = None) -> Array:
    """Checked probabilities [examples, ..., classes], after any axis of `draws`. One column is class 1 of two.

    Args:
        labels: Where they have the same shape and are not one-hot, probabilities that don't sum to 1 are independent.
    """
    array = np.asarray(unmasked("`probabilities`", probabilities), dtype=np.float64)
    examples_axis = 1 if draws else 0
    if (array.ndim == 1 and not draws) or _are_independent(array, labels, examples_axis):
        array = array[..., None]
    has_class_axis = array.ndim > examples_axis + 1
    if has_class_axis and array.shape[-1] == 1:
        array = np.concatenate([1 - array, array], axis=-1)
    if has_class_axis and array.size and (array >= 0).all() and _sum_to_one(array):
        return array

    shape = "[draws, examples, ..., classes]" if draws else "[examples, ..., classes]"
    source = "posterior.predict_draws(x)" if draws else "posterior.predict(x).mean"
    are_in_range = ((array >= 0) & (array <= 1)).all()
    advice = _INDEPENDENT if are_in_range else "Apply a softmax or a sigmoid to logits."
    raise InputError(
        f"`probabilities` must have the shape {shape}, with rows that are not negative and sum to 1, as `{source}` "
        f"has. {advice}"
    )


def _are_independent(probabilities: Array, labels: ArrayLike | None, examples_axis: int) -> bool:
    """Whether each probability on the last axis belongs to a 0/1 label of its own, and not to a class."""
    if labels is None or probabilities.ndim < 2 or probabilities.shape[-1] < 2:
        return False
    if probabilities.shape[examples_axis:] != np.shape(labels) or _sum_to_one(probabilities):
        return False
    return bool((np.asarray(labels).sum(axis=-1) != 1).any())


def _sum_to_one(probabilities: Array) -> bool:
    return bool(np.allclose(probabilities.sum(axis=-1), 1, atol=1e-2))


def as_labels(labels: ArrayLike, shape: tuple[int, ...], positions: Positions) -> NDArray[Any]:
    """A class index for each position that counts, from indices or one-hot rows for probabilities of that shape."""
    given = np.asarray(unmasked("`labels`", labels))
    num_classes = shape[-1]
    if given.shape == shape:
        rows = positions.select(given)
        if np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all():
            return rows.argmax(axis=1)
    elif without_trailing_ones(given.shape) == without_trailing_ones(shape[:-1]):
        indices = positions.select(given.reshape(shape[:-1]))
        if np.isin(indices, np.arange(num_classes)).all():
            return indices.astype(np.int64)

    count = " × ".join(map(str, shape[:-1]))
    message = (
        f"`labels` must be {count} class indices from 0 to {num_classes - 1}, or one-hot rows. "
        f"Received the shape {given.shape}, with the values {np.unique(given)[:12].tolist()}."
    )
    if len(shape) > 2:
        message += " Give padding the weight 0 in `weights`."
    if given.shape == shape:
        message += f" {_INDEPENDENT}"
    raise InputError(message)


def bin_of(values: Array, num_bins: int, binning: str, top: float = 1.0) -> NDArray[Any]:
    """Each value's bin: of equal `width` from 0 to `top`, or of equal `mass`. Equal values share a bin."""
    shares = np.linspace(0, 1, whole_number("num_bins", num_bins) + 1)[1:-1]
    is_by_mass = known_name("binning", binning, ("width", "mass")) == "mass"
    edges = np.quantile(values, shares) if is_by_mass else top * shares
    return np.digitize(values, edges, right=True)


def binned_accuracy(
    name: str, positions: Positions, values: Array, is_correct: Array, num_bins: int, binning: str, top: float = 1.0
) -> Curve:
    """The accuracy in each bin of `values`, against their mean there."""
    bins = bin_of(values, num_bins, binning, top)
    points = (CurvePoint(x=values, members=bins == index, hits=is_correct) for index in range(num_bins))
    return positions.share_curve(name, points)
