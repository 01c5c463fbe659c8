"""Running a posterior's draws over data: one after another, or all at once where the network is small."""

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend.devices import full_float32
from tfp_cpe._backend.tracing import is_dense
from tfp_cpe.aliases import Inputs, Tensor
from tfp_cpe.checks import whole_number
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods import Likelihood
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.prediction import Prediction
from tfp_cpe.networks.features import Extractor, is_remembering_features
from tfp_cpe.networks.frozen_prefix import find_cut
from tfp_cpe.networks.random_layers import WithTrainingNoise
from tfp_cpe.posteriors.checking import CheckedNetwork
from tfp_cpe.posteriors.evaluation import Evaluation, ModelAverage, OfOneDraw, evaluated_by_batch
from tfp_cpe.posteriors.serving import Ensemble, Served
from tfp_cpe.posteriors.shortcut import Route, Shortcut, direct_route
from tfp_cpe.posteriors.stacked import StackedNetwork

NUM_DRAWS = 32
BATCH_SIZE = 250
_DENSE_BATCH_SIZE = 4000
_STACKED_ROWS = 2**15  # Draws times examples.


class _Stack(NamedTuple):
    """The draws of a seed at some indices, as a matrix with a row of weights for each."""

    indices: tuple[int, ...]
    seed: int
    network: StackedNetwork
    weights: Tensor


class DrawnNetwork(CheckedNetwork, ABC):
    """Predicts from draws, given encoded data. A closed form overrides `_prediction` and the three after it."""

    num_draws: int = NUM_DRAWS
    _stack: _Stack | None = None
    _compiled_shortcut: Shortcut | None  # Unset until some data has shown whether there is one.

    @abstractmethod
    def _draw(self, index: int, seed: int) -> list[Tensor]:
        """Return what `_outputs` takes for one draw: its weights, and then any other tensors that it depends on."""

    def _indices(self, num_draws: int | None) -> Sequence[int]:
        """Return the indices of the draws to use when a caller asks for `num_draws`."""
        if num_draws is None:
            return range(self.num_draws)
        return range(whole_number("num_draws", num_draws))

    def _draws_of(self, num_draws: int | None, seed: int) -> Iterator[list[Tensor]]:
        for index in self._indices(num_draws):
            yield self._draw(index, whole_number("seed", seed, 0))

    def _prediction(self, inputs: Examples, num_draws: int | None, seed: int, batch_size: int | None) -> Prediction:
        """Return the model average for inputs that have no gaps."""
        return self._averaged([inputs], num_draws, seed, batch_size)[0].prediction

    @property
    def _marginal_likelihood(self) -> Likelihood:
        """The likelihood that takes `_parameters_by_draw`."""
        return self.likelihood

    def _parameters_by_draw(self, inputs: Examples, num_draws: int | None, seed: int) -> Array:
        """Return the parameters of each member of the model average, [members, examples, ...]."""
        outputs = self.outputs_by_draw(inputs, num_draws, seed)
        return np.asarray(self.likelihood.parameters(tf.constant(outputs)))

    def _served(self, num_draws: int | None, seed: int) -> Served:
        """Return the model average as a TensorFlow function of the model's inputs."""
        return Ensemble(list(self._draws_of(num_draws, seed)), self._outputs, self.likelihood)

    @full_float32()
    def _averaged(
        self,
        sets: Sequence[Examples],
        num_draws: int | None,
        seed: int,
        batch_size: int | None,
        keep_means: bool = False,
    ) -> list[Evaluation]:
        """Return the model average on each data set, under the same draws."""
        has_training_noise = any(examples.has_training_noise for examples in sets)
        stack = None if has_training_noise else self._stacked(num_draws, seed)
        if batch_size is None:
            batch_size = self._usual_batch_size(sets, stack)
        batch_size = whole_number("batch_size", batch_size)
        if stack is not None:
            return [
                stack.network.evaluate(stack.weights, self.likelihood, examples, batch_size, keep_means)
                for examples in sets
            ]
        if not any(self._has_too_many_features(examples, num_draws) for examples in sets):
            return self._averaged_in_turn(sets, num_draws, seed, batch_size, keep_means)

        def of_batch(batch: Examples) -> Evaluation:
            return self._averaged_in_turn([batch], num_draws, seed, batch_size, keep_means)[0]

        return [evaluated_by_batch(of_batch, examples, batch_size) for examples in sets]

    def _averaged_in_turn(
        self, sets: Sequence[Examples], num_draws: int | None, seed: int, batch_size: int, keep_means: bool
    ) -> list[Evaluation]:
        """Return the model average on each data set, with one draw in memory at a time."""
        count = len(self._indices(num_draws))
        routes = [self._route(examples, num_draws, batch_size) for examples in sets]
        averages = [ModelAverage(self.likelihood, count, keeps_means=keep_means) for _ in sets]
        for draw in self._draws_of(num_draws, seed):
            for route, average in zip(routes, averages, strict=True):
                network, weights, examples = route(draw)
                average.add(network._evaluate_draw(weights, examples, batch_size))
        return [average.result() for average in averages]

    def _evaluate_draw(self, weights: Sequence[Tensor], examples: Examples, batch_size: int) -> OfOneDraw:
        return OfOneDraw(*examples.map(functools.partial(self._step, weights), batch_size))

    @full_float32()
    def outputs_by_draw(self, inputs: Examples, num_draws: int | None, seed: int) -> Array:
        """Return the outputs [draws, examples, ...] of `num_draws` draws of a `seed`, on preprocessed `inputs`."""
        stack = self._stacked(num_draws, seed)
        if stack is not None:
            return stack.network.outputs(stack.weights, inputs, self._usual_batch_size([inputs], stack))
        if not self._has_too_many_features(inputs, num_draws):
            return self._outputs_in_turn(inputs, num_draws, seed)

        def of_batch(batch: Examples) -> list[Array]:
            return [self._outputs_in_turn(batch, num_draws, seed).swapaxes(0, 1)]

        return inputs.map(of_batch, BATCH_SIZE)[0].swapaxes(0, 1)

    def _outputs_in_turn(self, inputs: Examples, num_draws: int | None, seed: int) -> Array:
        batch_size = self._usual_batch_size([inputs], None)
        route = self._route(inputs, num_draws, batch_size)

        def outputs_at(draw: Sequence[Tensor]) -> NDArray[Any]:
            network, weights, examples = route(draw)
            return examples.map(lambda batch: [network._compiled_outputs(weights, batch.x)], batch_size)[0]

        return np.array([outputs_at(draw) for draw in self._draws_of(num_draws, seed)], np.float64)

    def _usual_batch_size(self, sets: Sequence[Examples], stack: _Stack | None) -> int:
        """Return a larger one for a table in a dense network, where each call costs as much as thousands of rows."""
        arrays = keras.tree.flatten(sets[0].at_hand.x) if sets else []
        if any(array.ndim > 2 for array in arrays) or max(map(len, sets), default=0) <= BATCH_SIZE:
            return BATCH_SIZE
        if stack is not None:
            return max(_STACKED_ROWS // len(stack.indices), BATCH_SIZE)
        return _DENSE_BATCH_SIZE if is_dense(self._model) else BATCH_SIZE

    def _route(self, examples: Examples, num_draws: int | None, batch_size: int) -> Route:
        """Return how to evaluate that many draws on the `examples`. It runs any frozen prefix now, for all of them."""
        shortcut = self._shortcut(examples, num_draws)
        if shortcut is None:
            return direct_route(self, examples)
        return shortcut.route(self, examples, batch_size)

    def _has_too_many_features(self, examples: Examples, num_draws: int | None) -> bool:
        """Whether the features of the `examples` don't fit in memory, so that they must go batch by batch."""
        shortcut = self._shortcut(examples, num_draws)
        return shortcut is not None and not shortcut.extract.has_room_for(examples)

    def _shortcut(self, examples: Examples, num_draws: int | None) -> Shortcut | None:
        """Return the network in two parts, or None if it has no frozen prefix or nothing would share its features."""
        if len(self._indices(num_draws)) == 1 and not is_remembering_features():
            return None
        if "_compiled_shortcut" not in vars(self):
            cut = find_cut(self._model, examples, training=False, varying=self._layers_with_drawn_noise)
            self._compiled_shortcut = None if cut is None else Shortcut(Extractor(cut), self._with_model(cut.head))
        return self._compiled_shortcut

    @property
    def _layers_with_drawn_noise(self) -> Collection[keras.Layer]:
        """The layers that differ between draws in more than their weights."""
        return ()

    @full_float32()
    def _outputs_for(self, weights: Sequence[Tensor], x: Inputs) -> NDArray[Any]:
        """Return one draw's outputs for a batch of raw inputs."""
        (outputs,) = self._unchecked_inputs(x).through(lambda batch: [self._compiled_outputs(weights, batch.x)])
        return outputs.numpy()

    def _stacked(self, num_draws: int | None, seed: int) -> _Stack | None:
        """Return the draws as one stack, or None if the network can't take one. The last stack is cached."""
        indices = tuple(self._indices(num_draws))
        seed = whole_number("seed", seed, 0)
        network = self._compiled_stacked
        if network is None or not network.takes(len(indices)):
            return None
        last = self._stack
        if last is None or last.indices != indices or last.seed != seed or last.network is not network:
            self._stack = _Stack(indices, seed, network, network.stack(self._draws_of(num_draws, seed)))
        return self._stack

    def _take_weights(self) -> None:
        """Become the posterior that the model holds now, and keep what has been compiled."""
        self.weights = self._weights_in_model()
        self._stack = None

    def _with_training_noise(self) -> Self:
        """Return a copy whose random layers, such as RandomFlip, act as they do in training."""
        return self._with_model(WithTrainingNoise(self._model))

    def _with_model(self, model: keras.Layer) -> Self:
        """Return a copy that calls another `model` of the same weights."""
        changed = copy.copy(self)
        changed._model = model
        changed._forget_traces()
        return changed

    def __copy__(self) -> Self:
        """Leave out the cached stack, since a copy is made to have other draws."""
        copied = object.__new__(type(self))
        vars(copied).update(vars(self))
        copied._stack = None
        return copied
