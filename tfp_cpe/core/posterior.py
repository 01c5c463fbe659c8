"""`Posterior`, the one interface to the result of every inference method."""

import contextlib
import copy
import functools
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._lazy import random_state_kept
from tfp_cpe.checks import InputError, fraction, whole_number
from tfp_cpe.core.archive import Archive, Arrays
from tfp_cpe.core.behaviour import check_copy, refuse_stateful
from tfp_cpe.core.copying import custom_objects
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.gathering import as_examples, as_inputs, as_parts, without_targets
from tfp_cpe.core.keras_internals import all_layers, mask_of
from tfp_cpe.core.layer_state import State, unsaved_state
from tfp_cpe.core.likelihoods import Gaussian, Likelihood, as_likelihood
from tfp_cpe.core.model_files import model_from_bytes, model_to_bytes
from tfp_cpe.core.prediction import ModelAverage, Prediction, Scores
from tfp_cpe.core.preprocessing import Preprocessing
from tfp_cpe.core.probing import check_examples, check_model, outputs_of_first
from tfp_cpe.core.random_layers import WithTrainingNoise
from tfp_cpe.core.serving import Ensemble, write_saved_model
from tfp_cpe.core.tracing import traced
from tfp_cpe.core.vectors import unflatten
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.regression import mixture_quantile

NUM_DRAWS = 32
BATCH_SIZE = 250


class Posterior(ABC):
    """A distribution over networks, and the likelihood that turns their outputs into predictions.

    Draw k of a seed is one fixed function: the same for every batch of every data set, and after saving and
    loading. A posterior keeps the weights that the model had when it was made, and never alters the model.

    One that a sweep made takes data in the form that the sweep was given, such as a table with text labels.

    A method supplies `_sample`. Everything else is written once, here.
    """

    kind: ClassVar[str]

    def __init__(self, model: keras.Model, likelihood: Likelihood) -> None:
        if not isinstance(model, keras.Model) or not model.weights:
            raise InputError(f"`model` must be a Keras model that has been built or trained. Received: {model!r}.")
        refuse_stateful(model)
        self.likelihood, self._checked_for = as_likelihood(likelihood), set[bool]()
        self._model, self._preprocessing = model, Preprocessing()
        self._variables = list(model.weights)
        self._values = [tf.identity(variable.value) for variable in self._variables]

    @property
    def classes(self) -> list[Any] | None:
        """The labels in the order of the predicted probabilities, where a sweep numbered them."""
        return list(self._preprocessing.classes) or None

    def draw(self, index: int, seed: int = 0) -> Callable[[Any], NDArray[Any]]:
        """Draw number `index`, as a function from a batch of inputs to the network's outputs."""
        weights = self._sample(whole_number("index", index, 0), whole_number("seed", seed, 0))
        return functools.partial(self._outputs_for, weights)

    def log_likelihoods(
        self, *data: Any, num_draws: int | None = None, seed: int = 0, batch_size: int = BATCH_SIZE
    ) -> Any:
        """ln p(yᵢ|xᵢ,θₖ) on each data set, under the same draws.

        Args:
            data: Each a pair `(x, y)`, a batched `tf.data.Dataset` of such pairs, or a function that makes one.
                A third part holds a weight for each position of the targets.
            num_draws: 32 by default, or all that a chain has.

        Returns:
            A float64 array [draws, examples] for one data set, and a tuple of them for several.
        """
        if not data:
            raise InputError("Pass at least one data set, as in `posterior.log_likelihoods((x, y))`.")
        sets = [self._examples(f"data[{i}]", part) for i, part in enumerate(data)]
        arrays = tuple(log_p for log_p, _ in self._evaluate(sets, num_draws, seed, batch_size))
        return arrays if len(arrays) > 1 else arrays[0]

    def predict(
        self, x: Any, *, num_draws: int | None = None, seed: int = 0, batch_size: int = BATCH_SIZE
    ) -> Prediction:
        """The model average and its uncertainty, for an array of inputs or a batched `tf.data.Dataset`."""
        return self._evaluate([self._inputs(x)], num_draws, seed, batch_size)[0][1]

    def predict_draws(
        self, x: Any, *, num_draws: int | None = None, seed: int = 0, batch_size: int = BATCH_SIZE
    ) -> Array:
        """What each draw predicts, [draws, examples, ...]: class probabilities, or values without their noise."""
        inputs = self._inputs(x)
        return np.array([mean for ((_, mean, _),) in self._by_draw([inputs], num_draws, seed, batch_size)])

    def interval(
        self, x: Any, level: float = 0.95, *, num_draws: int | None = None, seed: int = 0
    ) -> tuple[Array, Array]:
        """For regression: the ends of the central interval that holds `level` of the model average, noise included."""
        if not isinstance(self.likelihood, Gaussian):
            raise InputError("Intervals are for regression. For classes, `predict` gives probabilities.")
        tail = (1 - fraction("level", level)) / 2
        means, scale = self._mixture(x, num_draws, seed)
        return mixture_quantile(means, scale, tail), mixture_quantile(means, scale, 1 - tail)

    def export(self, path: str | PathLike[str], *, num_draws: int | None = None, seed: int = 0) -> None:
        """Write a TensorFlow SavedModel that gives what `predict` does with these draws, and needs no `tfp_cpe`.

        Its `serve` takes raw inputs, a table as a dict of columns, and returns a dict of `mean`, `aleatoric`,
        `epistemic` and `total`, and the `mask` of outputs that have one.

        Args:
            path: A new or empty folder.
        """
        served = self._served(num_draws, whole_number("seed", seed, 0))
        write_saved_model(Path(path).expanduser(), self._model, self._preprocessing, served)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, which `tfp_cpe.load_posterior` opens."""
        with self._in_model():
            model, state = model_to_bytes(self._model), unsaved_state(self._model)
            _warn_of_losses(self._model, model, state)
        likelihood = keras.saving.serialize_keras_object(self.likelihood)
        archive = Archive(self.kind, model, likelihood, self._arrays(), self._preprocessing.to_json(), state)
        archive.write(Path(path).expanduser())

    @abstractmethod
    def _sample(self, index: int, seed: int) -> list[Any]:
        """Draw number `index`: a tensor for each of the model's weights."""

    def _indices(self, num_draws: int | None) -> Sequence[int]:
        """Which draws to use."""
        return range(NUM_DRAWS if num_draws is None else whole_number("num_draws", num_draws))

    def _outputs(self, weights: Sequence[Any], x: Any) -> Any:
        """The network at the given weights."""
        with keras.StatelessScope(list(zip(self._variables, weights, strict=True))):
            return self._model(x, training=False)

    def _mixture(self, x: Any, num_draws: int | None, seed: int) -> tuple[Array, Any]:
        """A regression's model average as Gaussians of equal weight: their means and their standard deviation."""
        assert isinstance(self.likelihood, Gaussian)
        return self.predict_draws(x, num_draws=num_draws, seed=seed), self.likelihood.variance**0.5

    def _served(self, num_draws: int | None, seed: int) -> Any:
        """A function of TensorFlow from the model's inputs to the fields of a `Prediction`."""
        return Ensemble([self._sample(i, seed) for i in self._indices(num_draws)], self._outputs, self.likelihood)

    def _arrays(self) -> Arrays:
        """What to save beside the model and the likelihood."""
        return {}

    @classmethod
    def _restore(cls, model: keras.Model, likelihood: Likelihood, arrays: Arrays) -> Self:
        """Undo `save`."""
        return cls(model, likelihood, **{name: fetch() for name, fetch in arrays.items()})

    def _scores(self, sets: Sequence[Examples], num_draws: int, seed: int) -> list[Scores]:
        """What a sweep measures on each data set. The first is the training set."""
        results = self._evaluate(sets, num_draws, seed, BATCH_SIZE)
        return [Scores.from_draws(results[0][0], log_p, prediction) for log_p, prediction in results]

    def _evaluate(
        self, sets: Sequence[Examples], num_draws: int | None, seed: int, batch_size: int
    ) -> list[tuple[Array, Prediction]]:
        """Log-likelihoods and the model average on each data set."""
        count = len(self._indices(num_draws))
        log_ps = [np.empty((count, 0 if examples.y is None else len(examples))) for examples in sets]
        averages = [ModelAverage(self.likelihood) for _ in sets]
        for row, results in enumerate(self._by_draw(sets, num_draws, seed, batch_size)):
            for (terms, *predicted), log_p, average in zip(results, log_ps, averages, strict=True):
                log_p[row] = terms
                average.add(*predicted)
        return [(log_p, average.result()) for log_p, average in zip(log_ps, averages, strict=True)]

    def _by_draw(
        self, sets: Sequence[Examples], num_draws: int | None, seed: int, batch_size: int
    ) -> Iterator[list[list[Array]]]:
        """Each draw's log-likelihoods, predictions and mask on each data set, with one draw in memory at a time."""
        batch_size = whole_number("batch_size", batch_size)
        steps = [(self._with_training_noise() if own.has_training_noise else self)._step for own in sets]
        for index in self._indices(num_draws):
            weights = self._sample(index, whole_number("seed", seed, 0))
            yield [own.map(functools.partial(step, weights), batch_size) for own, step in zip(sets, steps, strict=True)]

    def _step(self, weights: Sequence[Any], batch: Examples) -> Any:
        return self._compiled_step(weights, *batch.parts)

    def _with_training_noise(self) -> Self:
        other = copy.copy(self)
        other._model = WithTrainingNoise(self._model)
        other._forget_traces()
        return other

    def _forget_traces(self) -> None:
        """For a copy whose `_outputs` have changed."""
        for name in ("_compiled_outputs", "_compiled_step"):
            vars(self).pop(name, None)

    def _outputs_for(self, weights: Sequence[Any], x: Any) -> NDArray[Any]:
        return self._compiled_outputs(weights, self._unchecked_inputs(x).x).numpy()

    def _examples(self, name: str, data: Any) -> Examples:
        """A user's data set, preprocessed and checked."""
        if self._needs_preprocessing(data):
            x, y, *weights = as_parts(name, data)
            data = self._preprocessing.inputs(name, x), self._preprocessing.targets(name, y), *weights
        return self._checked(name, as_examples(name, data, self._model))

    def _inputs(self, x: Any) -> Examples:
        return self._checked("x", self._unchecked_inputs(x))

    def _unchecked_inputs(self, x: Any) -> Examples:
        if self._preprocessing.changes_inputs and self._needs_preprocessing(x):
            x = self._preprocessing.inputs("x", without_targets("x", x, self._model))
        return as_inputs("x", x, self._model)

    def _needs_preprocessing(self, data: Any) -> bool:
        is_needed = bool(self._preprocessing.changes_inputs or self.classes) and not isinstance(data, Examples)
        if is_needed and callable(data):
            raise InputError("This posterior preprocesses its data, which it can't do for a stream. Pass it in parts.")
        return is_needed

    def _checked(self, name: str, examples: Examples) -> Examples:
        check_examples(name, self._model, self.likelihood, examples)
        if (has_targets := examples.y is not None) not in self._checked_for:
            outputs = self.likelihood.parameters(outputs_of_first(name, self._model, examples))
            self.likelihood.distribution(outputs)  # Fails here, not in a trace, if it is unset.
            for notice in check_model(self._model, self.likelihood, examples):
                warnings.warn(notice, stacklevel=4)
            self._checked_for.add(has_targets)
        return examples

    def _locate(self, variables: Sequence[keras.Variable]) -> list[int]:
        """Where each variable stands among the model's weights."""
        position = {id(variable): index for index, variable in enumerate(self._variables)}
        return [position[id(variable)] for variable in variables]

    def _vector(self, weights: Sequence[Any], positions: Iterable[int]) -> Array:
        """Some of the tensors, end to end."""
        return np.concatenate([np.ravel(weights[position]) for position in positions], dtype=np.float64)

    def _replaced(self, weights: Sequence[Any], positions: Any, vector: Any) -> list[Any]:
        """`weights`, with the tensors at `positions` taken from one vector."""
        new = dict(zip(positions, unflatten(vector, [self._variables[i] for i in positions]), strict=True))
        return [new.get(position, weight) for position, weight in enumerate(weights)]

    @contextlib.contextmanager
    def _in_model(self) -> Iterator[None]:
        """Lend the model this posterior's own weights."""
        current = [tf.identity(variable.value) for variable in self._variables]
        try:
            self._assign(self._values)
            yield
        finally:
            self._assign(current)

    def _assign(self, values: Sequence[Any]) -> None:
        for variable, value in zip(self._variables, values, strict=True):
            variable.assign(value)

    @functools.cached_property
    def _compiled_outputs(self) -> Callable[..., Any]:
        return self._compile(self._outputs)

    @functools.cached_property
    def _compiled_step(self) -> Callable[..., Any]:
        def step(weights: Sequence[Any], x: Any, y: Any, position_weights: Any) -> tuple[Any, Any, Any]:
            outputs, likelihood, nothing = self._outputs(weights, x), self.likelihood, tf.zeros(0, tf.float64)
            log_p = nothing if y is None else likelihood.log_prob_of_model(y, outputs, position_weights)
            mask = mask_of(outputs)
            return log_p, likelihood.mean(likelihood.parameters(outputs)), nothing if mask is None else mask

        return self._compile(step)

    def _compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        # XLA pays on a GPU. On a CPU it takes seconds to compile, and bypasses oneDNN.
        use_xla = bool(tf.config.get_visible_devices("GPU")) and all(
            layer.supports_jit for layer in all_layers(self._model)
        )
        return traced(function, jit_compile=use_xla, reduce_retracing=True)


@random_state_kept()
def _warn_of_losses(model: keras.Model, saved: bytes, state: State) -> None:
    """A user's layer may not come back from a file as it was. The posterior in memory is still right."""
    if own := custom_objects(model):
        try:
            check_copy(model, model_from_bytes(saved, own, state, safe_mode=False))
        except (NotImplementedError, TypeError, ValueError) as error:
            warnings.warn(f"This file won't load as the posterior that it was saved from. {error!s:.400}", stacklevel=4)
