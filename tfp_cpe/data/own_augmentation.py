"""Augmentation by the user's own Keras layer or function."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.keras_internals import all_layers, seed_states
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.aliases import Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.data.augmentation import Augmentation, NamedAugmentation
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.networks.copying import custom_objects, leaf_layers
from tfp_cpe.networks.layer_state import unsaved_state
from tfp_cpe.networks.model_files import model_from_bytes, model_to_bytes

AugmentChoice = str | keras.Layer | Callable[..., Any]
_PROBE_EXAMPLES = 8


def augmentation_of(choice: Any, train: Examples, preprocessing: Preprocessing | None = None) -> Augmentation | None:
    """Return the augmentation that a value of `augment` stands for, checked on the `train` data.

    Args:
        preprocessing: What has been applied to that data. The user's own augmentation sees the inputs without it.
    """
    if not callable(choice):
        return NamedAugmentation.named(choice, train)
    if not isinstance(train.x, np.ndarray):
        raise InputError("`augment` needs one array of inputs, in memory. Put its layers into the model instead.")
    probe = train.x[:_PROBE_EXAMPLES]
    if preprocessing is None or not preprocessing.mean:
        return _checked_augmentation(choice, tf.constant(probe))
    unscaled_probe = (probe * preprocessing.sd + preprocessing.mean).astype(probe.dtype)
    augmentation = _checked_augmentation(choice, tf.constant(unscaled_probe))
    return _AsGiven(augmentation.name, augmentation, preprocessing.mean, preprocessing.sd)


def _checked_augmentation(choice: Callable[..., Any], x: Tensor) -> Augmentation:
    """The augmentation by a layer or a function, if it runs on the batch `x` and keeps its shape."""
    try:
        augmentation = _ByLayers.of(choice, x) if isinstance(choice, keras.Layer) else _ByFunction.of(choice, x)
        augment = augmentation.compiled(x, key=0)
        shape = tuple(augment(x, 0).shape)
    except InputError:
        raise
    except (NotImplementedError, TypeError, ValueError, tf.errors.OpError) as error:
        raise InputError(
            "`augment` must be a Keras layer that can be saved, or a function that takes one batch of inputs and "
            f"returns it changed, by TensorFlow's operations. It failed with: {error!s:.300}"
        ) from error
    if shape != x.shape:
        raise InputError(f"`augment` must keep the inputs' shape, but it turned {tuple(x.shape)} into {shape}.")
    return augmentation


@dataclass(frozen=True)
class _AsGiven(Augmentation):
    """Undoes the standardisation around an augmentation, which was written for the inputs as the user has them."""

    inner: Augmentation
    mean: Sequence[float]
    sd: Sequence[float]

    @property
    def is_stateless(self) -> bool:
        return self.inner.is_stateless

    def __call__(self, images: Tensor, key: int, count: Tensor) -> Tensor:
        mean = tf.constant(self.mean, images.dtype)
        sd = tf.constant(self.sd, images.dtype)
        return (self.inner(images * sd + mean, key, count) - mean) / sd


@dataclass(frozen=True)
class _ByLayers(Augmentation):
    """Calls the layers as in training, with their seeds taken from the key and the count."""

    load: Callable[[], keras.Model]
    _model: keras.Model = field(init=False, compare=False)

    def __post_init__(self) -> None:
        with random_state_kept():
            object.__setattr__(self, "_model", self.load())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.load)

    @classmethod
    def of(cls, layer: keras.Layer, x: Tensor) -> Self:
        inputs = keras.Input(x.shape[1:], dtype=x.dtype.name)
        model = keras.Model(inputs, layer(inputs))
        leaves = leaf_layers(model)
        for leaf in leaves:
            _check_range(leaf, x)
        name = "+".join(type(leaf).__name__ for leaf in leaves)
        load = functools.partial(
            model_from_bytes, model_to_bytes(model), custom_objects(model), unsaved_state(model), safe_mode=False
        )
        return cls(name, load)

    def __call__(self, images: Tensor, key: int, count: Tensor) -> Tensor:
        states = []
        for layer in all_layers(self._model):
            states += seed_states(layer)
        seeds = []
        for index, state in enumerate(states):
            # A layer adds 1 to its count for each number that it draws, so the steps' counts lie far apart.
            seed = _seed(key + index, count, stride=64)
            seeds.append((state, tf.cast(seed, state.dtype)))
        with keras.StatelessScope(seeds):
            return tf.cast(self._model(images, training=True), images.dtype)


@dataclass(frozen=True)
class _ByFunction(Augmentation):
    """Gives the function a `seed` if it requires one, and otherwise seeds the graph that it is traced in."""

    function: Callable[..., Any]

    @classmethod
    def of(cls, function: Callable[..., Any], x: Tensor) -> Self:
        name = getattr(function, "__name__", type(function).__name__).replace("<lambda>", "custom")
        augmentation = cls(name, function)
        first_trace, *other_traces = [augmentation.compiled(x, key=0) for _ in range(4)]
        first_result = first_trace(x, 0)
        if not all(np.array_equal(first_result, trace(x, 0)) for trace in other_traces):
            raise InputError(
                "`augment` takes random numbers from NumPy or Python, which would be drawn only once. Use "
                "`tf.random`, or Keras's layers."
            )
        return augmentation

    @property
    def is_stateless(self) -> bool:
        """Whether the function requires a `seed`. An optional one is an integer in TensorFlow's own functions."""
        seed = inspect.signature(self.function).parameters.get("seed")
        return seed is not None and seed.default is seed.empty

    def __call__(self, images: Tensor, key: int, count: Tensor) -> Tensor:
        tf.compat.v1.get_default_graph().seed = key % 2**31
        given = tf.cast(images, keras.config.floatx()) if images.dtype == tf.float64 else images  # As a layer would.
        changed = self.function(given, seed=_seed(key, count)) if self.is_stateless else self.function(given)
        return tf.cast(changed, images.dtype)


def _check_range(layer: keras.Layer, x: Tensor) -> None:
    """Refuse inputs outside the `value_range` to which Keras's colour layers clip their results."""
    value_range = getattr(layer, "value_range", None)
    if not value_range:
        return
    low, high = value_range
    least = np.min(x)
    most = np.max(x)
    rounding = 1e-5 * (high - low)
    if least < low - rounding or most > high + rounding:
        raise InputError(
            f"The layer {type(layer).__name__} of `augment` clips to its `value_range` of {low:g} to {high:g}, but the "
            f"inputs run from {least:.3g} to {most:.3g}. Pass unscaled images with `standardise=True`, or change that "
            "range."
        )


def _seed(key: int, count: Tensor, stride: int = 1) -> Tensor:
    position = tf.cast(count, tf.int64) * stride % 2**31
    return tf.stack([key % 2**31, tf.cast(position, tf.int32)])
