"""A model with a copy of its weights, which can be called at any others without being changed."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend.vectors import scope_with, unflatten
from tfp_cpe.aliases import Tensor
from tfp_cpe.likelihoods import Likelihood
from tfp_cpe.metrics.estimate import Array


class FrozenNetwork:
    """A model and its likelihood. Weights are passed as lists of tensors, in the order of `model.weights`."""

    def __init__(self, model: keras.Model, likelihood: Likelihood) -> None:
        self.likelihood = likelihood
        self._model = model
        self._variables = list(model.weights)
        self.weights = self._weights_in_model()

    def _outputs(self, weights: Sequence[Tensor], x: Tensor) -> Tensor:
        """Call the network at the given weights."""
        with scope_with(self._variables, weights):
            return self._model(x, training=False)

    def _locate(self, variables: Sequence[keras.Variable]) -> list[int]:
        """Return the position of each variable among the model's weights."""
        positions = {id(variable): position for position, variable in enumerate(self._variables)}
        return [positions[id(variable)] for variable in variables]

    def _vector(self, weights: Sequence[Tensor], positions: Iterable[int]) -> Array:
        """Flatten the tensors at `positions` into one vector."""
        return np.concatenate([np.ravel(weights[position]) for position in positions], dtype=np.float64)

    def _replaced(self, weights: Sequence[Tensor], positions: Sequence[int] | NDArray[Any], vector: Any) -> list[Any]:
        """Return `weights`, with the tensors at `positions` taken from one vector."""
        tensors = unflatten(vector, [self._variables[position] for position in positions])
        replaced = list(weights)
        for position, tensor in zip(positions, tensors, strict=True):
            replaced[position] = tensor
        return replaced

    @contextlib.contextmanager
    def _in_model(self) -> Iterator[None]:
        """Set the model's variables to `weights`, and restore them on exit."""
        before = self._weights_in_model()
        try:
            self._assign(self.weights)
            yield
        finally:
            self._assign(before)

    def _weights_in_model(self) -> list[Tensor]:
        return [tf.identity(variable.value) for variable in self._variables]

    def _assign(self, weights: Sequence[Tensor]) -> None:
        for variable, value in zip(self._variables, weights, strict=True):
            variable.assign(value)
