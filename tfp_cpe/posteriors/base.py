"""`Posterior`, the one interface to the result of every inference method."""

import contextlib
import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend.devices import can_compile, full_float32, uses_xla
from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe._backend.tracing import is_dense, is_known_to_compile, traced
from tfp_cpe._backend.vectors import unflatten
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.aliases import Data, FilePath, Inputs, Tensor
from tfp_cpe.checks import InputError, fraction, whole_number
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.gathering import as_examples, as_inputs, as_parts, without_targets
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.likelihoods import Likelihood
from tfp_cpe.likelihoods.base import as_likelihood
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.prediction import Prediction
from tfp_cpe.networks.behaviour import check_copy, made_up_inputs, refuse_stateful
from tfp_cpe.networks.copying import custom_objects
from tfp_cpe.networks.layer_state import State, has_users_code, is_users, unsaved_state
from tfp_cpe.networks.model_files import model_from_bytes, model_to_bytes
from tfp_cpe.networks.penalties import dropout_suspended
from tfp_cpe.networks.probing import check_examples, check_model, likelihood_for
from tfp_cpe.networks.random_layers import WithTrainingNoise
from tfp_cpe.networks.stored_models import is_as_stored
from tfp_cpe.posteriors.archive import Archive, Arrays
from tfp_cpe.posteriors.arviz import inference_data, require_arviz
from tfp_cpe.posteriors.evaluation import Evaluation, ModelAverage, OfOneDraw
from tfp_cpe.posteriors.over_gaps import ExamplesWithGaps, by_stand_in, completions_of, predict_over_gaps
from tfp_cpe.posteriors.serving import Ensemble, write_saved_model
from tfp_cpe.posteriors.stacked import StackedNetwork

NUM_DRAWS = 32
BATCH_SIZE = 250
_LARGEST_DEFAULT_EXPORT = 2**31  # In bytes.


class Posterior(ABC):
    """A distribution over networks, and the likelihood that turns their outputs into predictions.

    Every method returns one. A prediction is the Bayesian model average p(y|x) = E[p(y|x,θ)], estimated from draws θ.
    Draw k of a seed is one fixed function: the same for every batch of every data set, and after saving and
    loading. A posterior keeps the weights that the model had when it was made, and never alters the model.
    One that a sweep made takes data in the form that the sweep was given, such as a table with text labels.

    A subclass needs only `sample`. If it holds arrays of its own, it also defines `arrays`, and takes them by name in
    its `__init__`.

    Args:
        model: A built Keras model with one output.
        likelihood: One of `tfp_cpe.likelihoods`.

    Attributes:
        weights: A tensor for each of the model's weights, as they were when the posterior was made.
        preprocessing: From the user's data to what the model takes.
        num_draws: How many draws it predicts with by default: 32, or as many as a sweep needed to measure its loss.
        kind: Names the class in a saved file. By default it is the name of the class.
    """

    kind: ClassVar[str]
    num_draws: int = NUM_DRAWS
    _fixes_dropout: ClassVar[bool] = False  # Whether a draw sets the noise of the Dropout layers.
    _is_model_checked = False
    _checked_form: Any = None
    _stack: tuple[Any, Tensor] | None = None

    def __init_subclass__(cls) -> None:
        cls.kind = vars(cls).get("kind", cls.__name__)

    def __init__(self, model: keras.Model, likelihood: Likelihood) -> None:
        if not isinstance(model, keras.Model) or not model.weights:
            raise InputError(f"`model` must be a Keras model that has been built or trained. Received: {model!r}.")
        refuse_stateful(model)
        self.likelihood = likelihood_for(model, as_likelihood(likelihood))
        self.preprocessing = Preprocessing()
        self._model = model
        self._variables = list(model.weights)
        self.weights = [tf.identity(variable.value) for variable in self._variables]

    @property
    def classes(self) -> list[Any] | None:
        """The labels in the order of the predicted probabilities, where a sweep numbered them."""
        return list(self.preprocessing.classes) or None

    @property
    def num_chains(self) -> int:
        """How many Markov chains its draws come from, one after another. Independent draws count as one."""
        return 1

    def draw(self, index: int, seed: int = 0) -> Callable[[Inputs], NDArray[Any]]:
        """Return draw number `index` of `seed`, as a function from a batch of inputs to the network's outputs."""
        weights = self._draw(whole_number("index", index, 0), whole_number("seed", seed, 0))
        return functools.partial(self._outputs_for, weights)

    def log_likelihoods(
        self, *data: Data, num_draws: int | None = None, seed: int = 0, batch_size: int = BATCH_SIZE
    ) -> Array | tuple[Array, ...]:
        """Compute ln p(yᵢ|xᵢ,θₖ) on each data set under the same draws, for the functions of `tfp_cpe.metrics`.

        Args:
            data: Each a pair `(x, y)`, a batched `tf.data.Dataset` of such pairs, or a function that makes one.
                A third part holds a weight for each position of the targets.
            num_draws: How many draws to use. By default they are the attribute `num_draws`, or all that a chain has.
            seed: Picks the draws.
            batch_size: How many examples to evaluate at once, which changes only the memory and the speed.

        Returns:
            A float64 array [draws, examples] for one data set, and a tuple of them for several.
        """
        if not data:
            raise InputError("Pass at least one data set, as in `posterior.log_likelihoods((x, y))`.")
        sets = [self._examples(f"data[{i}]", part) for i, part in enumerate(data)]
        arrays = tuple(own.log_likelihoods for own in self._averaged(sets, num_draws, seed, batch_size))
        return arrays if len(arrays) > 1 else arrays[0]

    def predict(
        self, x: Inputs, *, num_draws: int | None = None, seed: int = 0, batch_size: int = BATCH_SIZE
    ) -> Prediction:
        """Return the model average, with its aleatoric and its epistemic uncertainty.

        For a gap in a column that had none in training, it also averages over that column's training values.

        Args:
            x: The inputs, as arrays, a table or a batched `tf.data.Dataset`.
            num_draws, seed, batch_size: As for `log_likelihoods`.
        """
        inputs = self._inputs(x)
        predict = functools.partial(self._prediction, num_draws=num_draws, seed=seed, batch_size=batch_size)
        return predict_over_gaps(predict, self.likelihood, inputs)

    def predict_draws(
        self, x: Inputs, *, num_draws: int | None = None, seed: int = 0, batch_size: int = BATCH_SIZE
    ) -> Array:
        """Return what each draw predicts, [draws, examples, ...]: class probabilities, or values without their noise.

        Args:
            x, num_draws, seed, batch_size: As for `predict`.
        """

        def means_of(examples: Examples) -> Array:
            return np.asarray(self._averaged([examples], num_draws, seed, batch_size, keep_means=True)[0].means)

        inputs = self._inputs(x)
        means = means_of(inputs)
        for rows, completed in completions_of(inputs):
            means[:, rows] = by_stand_in(means_of(completed)).mean(axis=1)
        return means

    def interval(
        self, x: Inputs, level: float = 0.95, *, num_draws: int | None = None, seed: int = 0
    ) -> tuple[Array, Array]:
        """Return the lower and the upper ends of the model average's central intervals, noise included.

        Args:
            level: The share of the targets that the intervals should hold. Classes have no intervals.
            x, num_draws, seed: As for `predict`.
        """
        level = fraction("level", level)
        inputs = self._inputs(x)
        low, high = self._interval(inputs, level, num_draws, seed)
        for rows, completed in completions_of(inputs):
            # Each draw meets every stand-in, so a few draws make a large mixture.
            few_draws = min(len(self._indices(num_draws)), NUM_DRAWS)
            outputs = by_stand_in(self._outputs_by_draw(completed, few_draws, seed))
            low[rows], high[rows] = self._central_interval(outputs.reshape(-1, *outputs.shape[2:]), level)
        return low, high

    def merge(self, *others: "Posterior") -> "Posterior":
        """Return the equal mixture of this posterior and `others`, which are of the same model and method.

        Fits from several seeds lie in different modes, and their mixture usually predicts better than each. Its
        `members` are those fits. Merging mixtures pools their members.
        """
        from tfp_cpe.posteriors.mixture import Mixture  # It is a subclass.

        return Mixture.of([self, *others])

    def export(self, path: FilePath, *, num_draws: int | None = None, seed: int = 0) -> None:
        """Write a TensorFlow SavedModel that gives what `predict` does with these draws, and needs no `tfp_cpe`.

        Its `serve` takes raw inputs, a table as a dict of columns, and returns a dict of `mean`, `aleatoric`,
        `epistemic` and `total`, and the `mask` of outputs that have one.

        Args:
            path: A new or empty folder.
            num_draws, seed: As for `predict`.
        """
        size = self.num_draws * sum(weight.numpy().nbytes for weight in self._model.trainable_weights)
        if num_draws is None and self.num_draws > NUM_DRAWS and size > _LARGEST_DEFAULT_EXPORT:
            raise InputError(
                f"This posterior predicts with {self.num_draws:,} draws, which take up to {size / 2**30:.0f} GiB. "
                f"Pass `num_draws={self.num_draws}` to write them all, or fewer for a somewhat higher loss."
            )
        x = None if self._is_model_checked else made_up_inputs(self._model)
        if x is not None:  # An exported model checks nothing, so this is the last chance.
            self._check_model(Examples(keras.tree.map_structure(np.asarray, x)))
        served = self._served(num_draws, seed)
        write_saved_model(Path(path).expanduser(), self._model, self.preprocessing, self.likelihood, served)

    @full_float32()
    def to_arviz(self, data: Data | None = None, *, num_draws: int | None = None, seed: int = 0) -> Any:
        """Return the draws and their pointwise log-likelihoods in ArviZ's container, which needs `arviz` installed.

        Its group `posterior` has a variable for each tensor that differs between draws, and `log_likelihood` has `y`.
        That is ln p(yᵢ|xᵢ,θ) without the factor λ, so `arviz.loo` is right only at λ = 1.

        Args:
            data: The examples whose log-likelihoods to give. By default they are those of the training data, for the
                chains of a sweep or of `hmc`, and otherwise there are none.
            num_draws: How many draws to take from each chain. Longer chains lose their first, to match the shortest.
            seed: As for `predict`.
        """
        require_arviz()
        chains, log_p = self._for_arviz(num_draws)
        draws = [self._draw(index, whole_number("seed", seed, 0)) for chain in chains for index in chain]
        if data is not None:
            examples = self._examples("data", data)
            log_p = np.array([examples.map(functools.partial(self._step, own), BATCH_SIZE)[0] for own in draws])
        return inference_data(self._variables, [own[: len(self._variables)] for own in draws], log_p, len(chains))

    def save(self, path: FilePath) -> None:
        """Write one file at `path`, which `tfp_cpe.load_posterior` opens."""
        with self._in_model():
            model = model_to_bytes(self._model)
            state = unsaved_state(self._model)
            _check_reloading(self._model, model, state)
        likelihood = keras.saving.serialize_keras_object(self.likelihood)
        preprocessing = self.preprocessing.to_json()
        reads_head = not is_as_stored(self._model)
        archive = Archive(self.kind, model, likelihood, self.arrays(), preprocessing, state, reads_head, self.num_draws)
        archive.write(Path(path).expanduser())

    @abstractmethod
    def sample(self, index: int, seed: int) -> list[Tensor]:
        """Return draw number `index` of `seed`, the same at every call: a tensor for each of the model's weights."""

    def arrays(self) -> Arrays:
        """Return what to save beside the model and the likelihood: by its name, a function that gives each array."""
        return {}

    @classmethod
    def from_arrays(cls, model: keras.Model, likelihood: Likelihood, arrays: Arrays) -> Self:
        """Undo `save`, given the loaded `model`, `likelihood` and `arrays`."""
        return cls(model, likelihood, **{name: fetch() for name, fetch in arrays.items()})

    def evaluate(
        self, parts: Mapping[str, Examples], num_draws: int, seed: int, *, keep_means: bool = False
    ) -> dict[str, Evaluation]:
        """Return what a sweep measures, by the same draws on each part of the data.

        Args:
            parts: Checked and preprocessed examples by their names, among which `train` is the training set.
            num_draws, seed: As for `predict`.
            keep_means: Whether to keep what each draw predicts.
        """
        return dict(zip(parts, self._averaged([*parts.values()], num_draws, seed, BATCH_SIZE, keep_means), strict=True))

    def _prediction(self, inputs: Examples, num_draws: int | None, seed: int, batch_size: int) -> Prediction:
        """`predict`, for inputs that are encoded and whole."""
        return self._averaged([inputs], num_draws, seed, batch_size)[0].prediction

    def _interval(self, inputs: Examples, level: float, num_draws: int | None, seed: int) -> tuple[Array, Array]:
        """`interval`, for inputs that are encoded and whole."""
        return self._central_interval(self._outputs_by_draw(inputs, num_draws, seed), level)

    def _central_interval(self, outputs: Array, level: float) -> tuple[Array, Array]:
        """The interval of the equal mixture over the first axis of the network's outputs."""
        tail = (1 - level) / 2
        parameters = np.asarray(self.likelihood.parameters(tf.constant(outputs)))
        return self.likelihood.quantile(parameters, tail), self.likelihood.quantile(parameters, 1 - tail)

    def _draw(self, index: int, seed: int) -> list[Tensor]:
        """What `_outputs` takes for one draw: its weights, and after them any other tensors that it depends on."""
        return self.sample(index, seed)

    def _take_weights(self) -> None:
        """Become the posterior that the model holds now, and keep what has been compiled."""
        self.weights = [tf.identity(variable.value) for variable in self._variables]
        self._stack = None

    def _indices(self, num_draws: int | None) -> Sequence[int]:
        """Which draws to use."""
        return range(self.num_draws if num_draws is None else whole_number("num_draws", num_draws))

    def _for_arviz(self, num_draws: int | None) -> tuple[list[Sequence[int]], Array | None]:
        """The draws to hand over from each chain, and their log-likelihoods on the training data if those are known."""
        return [self._indices(num_draws)], None

    def _outputs(self, weights: Sequence[Tensor], x: Tensor) -> Tensor:
        """The network at the given weights."""
        with keras.StatelessScope(list(zip(self._variables, weights, strict=True))):
            return self._model(x, training=False)

    def _draws_of(self, num_draws: int | None, seed: int) -> Iterator[list[Tensor]]:
        return (self._draw(index, whole_number("seed", seed, 0)) for index in self._indices(num_draws))

    def _served(self, num_draws: int | None, seed: int) -> Callable[[Any], dict[str, Tensor]]:
        """A function of TensorFlow from the model's inputs to the fields of a `Prediction`."""
        return Ensemble(list(self._draws_of(num_draws, seed)), self._outputs, self.likelihood)

    @full_float32()
    def _averaged(
        self, sets: Sequence[Examples], num_draws: int | None, seed: int, batch_size: int, keep_means: bool = False
    ) -> list[Evaluation]:
        """The model average on each data set, with one draw in memory at a time."""
        batch_size = whole_number("batch_size", batch_size)
        count = len(self._indices(num_draws))
        if not any(own.has_training_noise for own in sets) and (stacked := self._stacked(num_draws, seed)):
            network, stack = stacked
            return [network.evaluate(stack, self.likelihood, own, batch_size, keep_means) for own in sets]
        steps = [(self._with_training_noise() if own.has_training_noise else self)._step for own in sets]
        averages = [ModelAverage(self.likelihood, count, keeps_means=keep_means) for _ in sets]
        for weights in self._draws_of(num_draws, seed):
            for examples, step, average in zip(sets, steps, averages, strict=True):
                average.add(OfOneDraw(*examples.map(functools.partial(step, weights), batch_size)))
        return [average.result() for average in averages]

    @full_float32()
    def _outputs_by_draw(self, inputs: Examples, num_draws: int | None, seed: int) -> Array:
        """The network's outputs, [draws, examples, ...]."""

        def of_one(weights: Sequence[Tensor]) -> NDArray[Any]:
            return inputs.map(lambda batch: [self._compiled_outputs(weights, batch.x)], BATCH_SIZE)[0]

        stacked = self._stacked(num_draws, seed)
        if stacked:
            return stacked[0].outputs(stacked[1], inputs, BATCH_SIZE)
        return np.array([of_one(own) for own in self._draws_of(num_draws, seed)], np.float64)

    def _stacked(self, num_draws: int | None, seed: int) -> tuple[StackedNetwork, Tensor] | None:
        """What evaluates all the draws at once, if the network is small enough. The last draws are remembered."""
        key = (tuple(self._indices(num_draws)), whole_number("seed", seed, 0))
        network = self._compiled_stacked
        if network is None or not network.takes(len(key[0])):
            return None
        if self._stack is None or self._stack[0] != key:
            self._stack = key, network.stack(self._draws_of(num_draws, seed))
        return network, self._stack[1]

    def _step(self, weights: Sequence[Tensor], batch: Examples) -> OfOneDraw:
        return self._compiled_step(weights, *batch.parts)

    def _with_training_noise(self) -> Self:
        other = copy.copy(self)
        other._model = WithTrainingNoise(self._model)
        other._forget_traces()
        return other

    def _forget_traces(self) -> None:
        """Drop the compiled functions of a copy whose `_outputs` have changed."""
        for name in ("_compiled_outputs", "_compiled_step", "_compiled_stacked"):
            vars(self).pop(name, None)

    def _with_traces_of(self, other: "Posterior | None") -> Self:
        """Take over what an earlier posterior of this class, on the very same model, has traced."""
        if other is not None:
            is_same = other.likelihood.get_config() == self.likelihood.get_config()
            kept = (name for name in vars(other) if name.startswith("_compiled_") and (is_same or "step" not in name))
            vars(self).update({name: vars(other)[name] for name in kept})
        return self

    def __copy__(self) -> Self:
        """A copy is made to have other draws."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _stack=None)
        return other

    @full_float32()
    def _outputs_for(self, weights: Sequence[Tensor], x: Inputs) -> NDArray[Any]:
        return self._compiled_outputs(weights, self._unchecked_inputs(x).x).numpy()

    def _examples(self, name: str, data: Data) -> Examples:
        """A user's data set, preprocessed and checked."""
        if self._needs_preprocessing(data):
            x, y, *weights = as_parts(name, data)
            data = self.preprocessing.inputs(name, x), self.preprocessing.targets(name, y), *weights
        return self._checked(name, as_examples(name, data, self._model))

    def _inputs(self, x: Inputs) -> Examples:
        return self._checked("x", self._unchecked_inputs(x))

    def _unchecked_inputs(self, x: Inputs) -> Examples:
        if not (self.preprocessing.changes_inputs and self._needs_preprocessing(x)):
            return as_inputs("x", x, self._model)
        given = without_targets("x", x, self._model)
        inputs = as_inputs("x", self.preprocessing.inputs("x", given), self._model)
        self.preprocessing.warn_of_strange_cells(given)
        gaps = self.preprocessing.new_gaps(given)
        return inputs if gaps is None else ExamplesWithGaps(inputs.x, gaps=gaps)

    def _needs_preprocessing(self, data: Data) -> bool:
        is_needed = bool(self.preprocessing.changes_inputs or self.classes) and not isinstance(data, Examples)
        if is_needed and callable(data):
            raise InputError("This posterior preprocesses its data, which it can't do for a stream. Pass it in parts.")
        return is_needed

    def _checked(self, name: str, examples: Examples) -> Examples:
        form = isinstance(x := examples.at_hand.x, np.ndarray) and (x.shape[1:], x.dtype)
        if examples.y is None and examples.weights is None and self._compiled_stacked and form == self._checked_form:
            return examples  # A dense network takes any inputs of that form, and checking takes longer than predicting.
        check_examples(name, self._model, self.likelihood, examples)
        if not self._is_model_checked:
            self._check_model(examples)
        self._checked_form = form or None
        return examples

    def _check_model(self, examples: Examples) -> None:
        # Only real inputs can show the head of a subclassed model that takes text or integers.
        self.likelihood = likelihood_for(self._model, self.likelihood, examples.at_hand[:8].x)
        with dropout_suspended(self._model) if self._fixes_dropout else contextlib.nullcontext():
            check_model(self._model, self.likelihood, examples)
        self._is_model_checked = True

    def _locate(self, variables: Sequence[keras.Variable]) -> list[int]:
        """Where each variable stands among the model's weights."""
        position = {id(variable): index for index, variable in enumerate(self._variables)}
        return [position[id(variable)] for variable in variables]

    def _vector(self, weights: Sequence[Tensor], positions: Iterable[int]) -> Array:
        """Some of the tensors, end to end."""
        return np.concatenate([np.ravel(weights[position]) for position in positions], dtype=np.float64)

    def _replaced(self, weights: Sequence[Tensor], positions: Any, vector: Any) -> list[Any]:
        """`weights`, with the tensors at `positions` taken from one vector."""
        new = dict(zip(positions, unflatten(vector, [self._variables[i] for i in positions]), strict=True))
        return [new.get(position, weight) for position, weight in enumerate(weights)]

    @contextlib.contextmanager
    def _in_model(self) -> Iterator[None]:
        """Lend the model this posterior's own weights."""
        current = [tf.identity(variable.value) for variable in self._variables]
        try:
            self._assign(self.weights)
            yield
        finally:
            self._assign(current)

    def _assign(self, values: Sequence[Tensor]) -> None:
        for variable, value in zip(self._variables, values, strict=True):
            variable.assign(value)

    @functools.cached_property
    def _compiled_outputs(self) -> Callable[..., Any]:
        return self._compile(self._outputs)

    @functools.cached_property
    def _compiled_step(self) -> Callable[..., Any]:
        def step(weights: Sequence[Tensor], x: Inputs, *targets: Tensor | None) -> OfOneDraw:
            return OfOneDraw.of(self.likelihood, self._outputs(weights, x), *targets)

        return self._compile(step)

    @functools.cached_property
    def _compiled_stacked(self) -> StackedNetwork | None:
        """None unless the network is dense, a draw is its weights alone, and no code of the user's own takes part."""
        is_plain = type(self)._draw is Posterior._draw and not (is_users(type(self)) or is_users(self.likelihood))
        activations = [getattr(layer, "activation", None) for layer in all_layers(self._model)]
        # Keras attaches the logits to their probabilities, and stacking would lose them.
        may_squash = keras.activations.softmax in activations or keras.activations.sigmoid in activations
        if self.likelihood.is_classification and not is_known_to_compile(self._model):
            may_squash = True  # By one of `keras.ops`, which is no layer.
        is_fit = is_plain and not may_squash and is_dense(self._model)
        return StackedNetwork(self._variables, self._outputs) if is_fit else None

    def _compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Trace a function of a draw and a batch. Whether XLA can compile it is found out on the first batch."""
        model = self._model
        may_use_xla = self._may_use_xla
        made = list[Any]()
        is_ours = not has_users_code(self.likelihood)

        def call(weights: Sequence[Tensor], x: Inputs, *others: Any) -> Any:
            if not made:
                compiles = (
                    may_use_xla and uses_xla(model, x) and (is_ours or can_compile(function, weights, x, *others))
                )
                made.append(traced(function, jit_compile=compiles, reduce_retracing=True))
            return made[0](weights, x, *others)

        return call

    @property
    def _may_use_xla(self) -> bool:
        return True


@random_state_kept()
def _check_reloading(model: keras.Model, saved: bytes, state: State) -> None:
    """Refuse to write a file from which a user's layer would not come back as it was."""
    users_objects = custom_objects(model)
    if not users_objects:
        return
    try:
        check_copy(model, model_from_bytes(saved, users_objects, state, safe_mode=False))
    except (NotImplementedError, TypeError, ValueError) as error:
        raise InputError(
            f"Nothing is saved, since the file won't load as the posterior that it was saved from. {error!s:.400} "
            "The posterior in memory is still right, and `export` stores it without any layer's config."
        ) from error
