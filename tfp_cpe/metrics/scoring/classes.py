"""Arrays of class probabilities and labels: their checks, and bins over them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfp_cpe.checks import InputError, known_name, unmasked, whole_number
from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.scoring.positions import Positions, without_trailing_ones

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
        p = as_probabilities(probabilities, labels=labels)
        positions = Positions(p.shape[:-1], weights)
        return cls(positions.select(p), as_labels(labels, p.shape, positions), positions)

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
    p = np.asarray(unmasked("`probabilities`", probabilities), dtype=np.float64)

    def sum_to_one() -> bool:
        return bool(np.allclose(p.sum(axis=-1), 1, atol=1e-2))

    has_label_each = p.ndim > 1 and p.shape[-1] > 1 and p.shape[draws:] == np.shape(labels)  # type: ignore[arg-type]
    is_independent = has_label_each and not sum_to_one() and (np.asarray(labels).sum(axis=-1) != 1).any()
    if (p.ndim == 1 and not draws) or is_independent:
        p = p[..., None]
    if p.ndim > 1 + draws and p.shape[-1] == 1:
        p = np.concatenate([1 - p, p], axis=-1)
    if p.ndim < 2 + draws or not p.size or not (p >= 0).all() or not sum_to_one():
        shape, source = ("[draws, examples", "predict_draws(x)") if draws else ("[examples", "predict(x).mean")
        advice = _INDEPENDENT if ((p >= 0) & (p <= 1)).all() else "Apply a softmax or a sigmoid to logits."
        raise InputError(
            f"`probabilities` must have the shape {shape}, ..., classes], with rows that are not negative and sum to "
            f"1, as `posterior.{source}` has. {advice}"
        )
    return p


def as_labels(labels: ArrayLike, shape: tuple[int, ...], positions: Positions) -> NDArray[Any]:
    """A class index for each position that counts, from indices or one-hot rows for probabilities of that shape."""
    given = np.asarray(unmasked("`labels`", labels))
    classes = shape[-1]
    if given.shape == shape:
        rows = positions.select(given)
        if np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all():
            return rows.argmax(axis=1)
    elif without_trailing_ones(given.shape) == without_trailing_ones(shape[:-1]):
        indices = positions.select(given.reshape(shape[:-1]))
        if np.isin(indices, np.arange(classes)).all():
            return indices.astype(np.int64)
    raise InputError(
        f"`labels` must be {' × '.join(map(str, shape[:-1]))} class indices from 0 to {classes - 1}, or one-hot rows. "
        f"Received the shape {given.shape}, with the values {np.unique(given)[:12].tolist()}."
        + " Give padding the weight 0 in `weights`." * (len(shape) > 2)
        + f" {_INDEPENDENT}" * (given.shape == shape)
    )


def bin_of(values: Array, num_bins: int, binning: str, top: float = 1.0) -> NDArray[Any]:
    """Each value's bin: of equal `width` from 0 to `top`, or of equal `mass`. Equal values share a bin."""
    shares = np.linspace(0, 1, whole_number("num_bins", num_bins) + 1)[1:-1]
    is_by_mass = known_name("binning", binning, ("width", "mass")) == "mass"
    return np.digitize(values, np.quantile(values, shares) if is_by_mass else top * shares, right=True)


def binned_accuracy(
    name: str, positions: Positions, values: Array, is_correct: Array, num_bins: int, binning: str, top: float = 1.0
) -> Curve:
    """The accuracy in each bin of `values`, against their mean there."""
    bins = bin_of(values, num_bins, binning, top)
    return positions.share_curve(name, ((values, bins == index, is_correct) for index in range(num_bins)))
