"""The step of a stock `model.fit`, cleared of all that would change what its chain samples."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras

from tfp_cpe._backend.devices import full_float32
from tfp_cpe.networks.penalties import dropout_rates, dropout_suspended


class ChainStep:
    """A model's `train_function`, run without TF32, Dropout and weight regularizers.

    All three are back after each call, so a `fit` that is interrupted leaves nothing changed.
    """

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._was_built = model.built
        self._has_dropout = bool(dropout_rates(model))
        self._penalised = [weight for weight in model.weights if weight.regularizer is not None]
        # A trace from an earlier `fit` would hold what is now left out.
        model.make_train_function(force=True)
        self._train_function = model.train_function

    @classmethod
    def install(cls, model: keras.Model) -> None:
        """Make a compiled `model` take such steps, until it is compiled again."""
        present = model.train_function
        if not (isinstance(present, cls) and present._was_built):
            model.train_function = cls(model)

    def __call__(self, batches: Any) -> Any:
        dropout = dropout_suspended(self._model) if self._has_dropout else contextlib.nullcontext()
        with full_float32(), dropout, self._regularizers_suspended():
            return self._train_function(batches)

    @contextlib.contextmanager
    def _regularizers_suspended(self) -> Iterator[None]:
        regularizers = [weight.regularizer for weight in self._penalised]
        for weight in self._penalised:
            weight.regularizer = None
        try:
            yield
        finally:
            for weight, regularizer in zip(self._penalised, regularizers, strict=True):
                weight.regularizer = regularizer
