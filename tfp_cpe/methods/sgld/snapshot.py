"""Copying a draw out of a model that `SGLD` trains."""

from typing import Any

import keras
from numpy.typing import NDArray

from tfp_cpe._backend.vectors import flatten, unflatten, widest_dtype
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.methods.sgld.optimizer import SGLD
from tfp_cpe.networks.batch_statistics import BatchStatistics, moving_statistics
from tfp_cpe.posteriors.samples import changing_weights


class Snapshot:
    """Called, it returns the values of `variables`, end to end: all the weights of a built model that training changes.

    Args:
        train: The inputs on which to measure BatchNorm's statistics anew, or None to take the moving ones.
        midpoints: Take the middle of the last step, not its end.
    """

    def __init__(self, model: keras.Model, optimizer: SGLD, train: Examples | None, *, midpoints: bool) -> None:
        self._model = model
        self._optimizer = optimizer
        self._moved = model.trainable_weights if midpoints else []
        self._statistics = [] if train is None else moving_statistics(model)
        self._measure = BatchStatistics(model, train) if train is not None and self._statistics else None
        self.variables = changing_weights(model)

    def __call__(self) -> NDArray[Any]:
        values = [(weight, self._optimizer._midpoint(weight)) for weight in self._moved]
        if self._measure is not None:
            with keras.StatelessScope(values):
                weights = [keras.ops.convert_to_tensor(weight.value) for weight in self._model.weights]
            values += zip(self._statistics, unflatten(self._measure(weights), self._statistics), strict=True)
        with keras.StatelessScope(values):
            return flatten(self.variables, widest_dtype(self.variables)).numpy()
