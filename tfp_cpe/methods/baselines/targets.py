"""A likelihood's targets as the columns that scikit-learn predicts, one at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.aliases import Shape
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods import Bernoulli, Categorical, Gaussian, Likelihood, NegativeBinomial, Poisson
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
        """From the likelihood of a model whose outputs for one example have that shape."""
        if len(output_shape) > 1 or train.weights is not None:
            raise InputError("This baseline predicts no sequences or images, and takes no weights.")
        if likelihood.is_classification:
            if likelihood.positions((1, 2)) == (1,):
                return cls(Kind.CLASSES, Categorical(), output_shape[0], is_one_choice=True)
            return cls(Kind.CLASSES, Bernoulli(), 2)
        if isinstance(likelihood, Poisson | NegativeBinomial):
            return cls(Kind.COUNTS, NegativeBinomial(1.0))
        if not likelihood.is_in_target_units:
            raise InputError(f"This baseline has no counterpart of the likelihood {likelihood.label}.")
        spreads = train.y.reshape(len(train), -1).std(axis=0, dtype=np.float64)
        spreads = np.where(spreads > 0, spreads, 1)
        return cls(Kind.AMOUNTS, Gaussian(spreads.tolist() if len(spreads) > 1 else spreads.item()))

    def split(self, y: NDArray[Any]) -> list[NDArray[Any]]:
        y = y.reshape(len(y), -1)
        if self.is_one_choice and y.shape[1] > 1:  # One-hot rows.
            return [y.argmax(axis=1)]
        return list(y.T.astype(np.intp if self.kind is Kind.CLASSES else np.float64))

    def logits(self, probabilities: Sequence[Array]) -> Array:
        """From those of each class, for each column."""
        logs = [np.log(np.maximum(column, _LEAST_PROBABILITY)) for column in probabilities]
        return logs[0] if self.is_one_choice else np.column_stack([log[:, 1] - log[:, 0] for log in logs])
