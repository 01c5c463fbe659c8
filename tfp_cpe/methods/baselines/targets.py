"""A likelihood's targets as the columns that scikit-learn predicts, one at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.aliases import Shape
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods import Bernoulli, Categorical, Gaussian, Likelihood, LogNormal, NegativeBinomial, Poisson
from tfp_cpe.methods.baselines.learners import Kind
from tfp_cpe.metrics.estimate import Array

_LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class TargetColumns:
    """The form of the targets.

    Attributes:
        likelihood: The usual one for them. A density can't be compared with a probability, so it is of the given kind.
        num_classes: In each column of classes.
        is_one_choice: Whether all the outputs make up one choice between classes.
    """

    kind: Kind
    likelihood: Likelihood
    num_classes: int = 0
    is_one_choice: bool = False

    @classmethod
    def of(cls, likelihood: Likelihood, train: Examples, output_shape: Shape) -> Self:
        """Return the form of the targets in `train`, given a model's `likelihood` and its outputs' shape for a row."""
        if len(output_shape) > 1 or train.weights is not None:
            raise InputError("This baseline predicts no sequences or images, and takes no weights.")
        if likelihood.is_classification:
            has_one_target_for_all_outputs = likelihood.positions((1, 2)) == (1,)
            if has_one_target_for_all_outputs:
                return cls(Kind.CLASSES, Categorical(), output_shape[0], is_one_choice=True)
            return cls(Kind.CLASSES, Bernoulli(), 2)
        if isinstance(likelihood, Poisson | NegativeBinomial):
            return cls(Kind.COUNTS, NegativeBinomial(1.0))
        if not likelihood.is_for_amounts:
            raise InputError(f"This baseline has no counterpart of the likelihood {likelihood.label}.")
        amounts = np.log(train.y) if likelihood.is_on_log_scale else train.y
        spreads = amounts.reshape(len(train), -1).std(axis=0, dtype=np.float64)
        spreads = np.where(spreads > 0, spreads, 1)
        noise_scale = spreads.tolist() if len(spreads) > 1 else spreads.item()
        return cls(Kind.AMOUNTS, LogNormal(noise_scale) if likelihood.is_on_log_scale else Gaussian(noise_scale))

    def split(self, y: NDArray[Any]) -> list[NDArray[Any]]:
        """Return the targets `y` as one vector for each estimator."""
        y = y.reshape(len(y), -1)
        if self.is_one_choice and y.shape[1] > 1:  # One-hot rows.
            return [y.argmax(axis=1)]
        if self.likelihood.is_on_log_scale:
            y = np.log(y, dtype=np.float64)
        dtype = np.intp if self.kind is Kind.CLASSES else np.float64
        return list(y.T.astype(dtype))

    def logits(self, probabilities: Sequence[Array]) -> Array:
        """Return the logits that the likelihood takes, given the classes' `probabilities` in each column."""
        logs = [np.log(np.maximum(column, _LEAST_PROBABILITY)) for column in probabilities]
        if self.is_one_choice:
            return logs[0]
        return np.column_stack([log[:, 1] - log[:, 0] for log in logs])
