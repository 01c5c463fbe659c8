"""What no config shows of a model, found by running it: state between calls, randomness, and whether a copy is true."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend.keras_internals import all_layers, seed_states
from tfp_cpe.aliases import Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.networks.copying import custom_objects, inputs_of, is_graph, leaf_layers, symbolic_inputs
from tfp_cpe.networks.layer_calls import Call, recording_calls
from tfp_cpe.networks.layer_state import is_users, own_weights
from tfp_cpe.networks.lost_masks import lost_mask
from tfp_cpe.networks.random_layers import WithTrainingNoise, at_means, only_noise_training
from tfp_cpe.notices import Notice, notice
from tfp_cpe.random_streams import RandomStream

_ROWS = 8
_FREE_LENGTH = 8
_INDEPENDENT = "A posterior takes each example by itself, in any order"


def refuse_stateful(model: keras.Layer) -> None:
    """Refuse recurrent layers that carry their state from one batch to the next."""
    names = [layer.name for layer in all_layers(model) if getattr(layer, "stateful", False) is True]
    if names:
        raise InputError(
            f"{names[0]!r} is `stateful`: it carries its state from one batch to the next. {_INDEPENDENT}. Set "
            "`stateful=False`, and make each whole sequence one example."
        )


def check_repeatable(model: keras.Model, x: Tensor) -> None:
    """Refuse a model whose outputs in inference depend on its earlier calls, or on chance."""
    refuse_stateful(model)
    with _Recording() as scope:
        outputs = _passes(model, x, training=False)
    if _are_alike(model, outputs):
        return
    for layer in all_layers(model):
        if scope.has_changed_any(own_weights(layer)):
            raise InputError(
                f"{layer.name!r} is stateful: a call changes its variables, and with them its next outputs. "
                f"{_INDEPENDENT}. Update them only `if training`."
            )
    names = [layer.name for layer in _drawing_layers(model, scope)]
    raise InputError(str(notice("random-in-inference", layers=names)))


def refuse_unseeded_noise(model: keras.Model, x: Tensor) -> None:
    """Refuse a model that is `random_in_training`, if `WithTrainingNoise` can't make that noise repeat."""
    outputs = []
    for _ in range(2):
        with keras.StatelessScope():
            outputs += _passes(WithTrainingNoise(model), x, training=False, count=1)
    if not _are_alike(model, outputs):
        raise InputError(str(notice("unseeded-noise")))


def posterior_obstacles(model: keras.Model, x: Tensor) -> list[Notice]:
    """What a posterior would refuse after training, as notices for a model that can be trained all the same."""
    try:
        check_repeatable(model, x)
    except InputError as error:
        return [notice("no-posterior-later", cause=str(error))]
    lost = lost_mask(model, x)
    if lost is None:
        return []
    return [notice("mask-lost-later", layer=lost.layer.name)]


def random_in_training(model: keras.Model, x: Tensor) -> list[str]:
    """The names of the layers, other than Dropout, that make the model random in training."""
    with _Recording() as scope, only_noise_training(model):
        outputs = _passes(model, x, training=True)
    if _are_alike(model, outputs) and not _seeded_layers(model, scope):
        return []
    return [layer.name for layer in _drawing_layers(model, scope)]


def learned_in_passing(model: keras.Model, x: Tensor) -> list[keras.Variable]:
    """The weights that a call in training changes, such as BatchNorm's statistics."""
    with _Recording() as scope:
        _passes(model, x, training=True, count=1)
    return [weight for weight in model.weights if scope.has_changed(weight)]


def check_copy(model: keras.Model, copy: keras.Model, x: Tensor = None) -> None:
    """Refuse a copy that computes another function, as it does when a user's layer has lost something.

    Args:
        x: A batch of inputs. By default made-up ones, if the model takes those.
    """
    if not custom_objects(model) or not model.built:
        return
    if x is None:
        x = made_up_inputs(model)
    if x is None:
        return
    with _Recording():
        expected = _passes(model, x, training=False)
    if not _are_alike(model, expected):  # A random model has nothing to compare with.
        return
    with _Recording():
        copied = _passes(copy, x, training=False, count=1)
    if _are_alike(model, [expected[0], copied[0]]):
        return
    raise InputError(
        f"A copy of {_first_to_differ(model, copy, x)!r} gives other outputs, so that layer holds something that is "
        "neither a weight, an array nor in its config. Return it from `get_config`, or keep it by `add_weight`."
    )


def made_up_inputs(model: keras.Model) -> Any:
    """A batch that the model takes, or None if it refuses such a one. Its numbers also serve as indices."""
    rng = RandomStream.PROBES.generator()

    def batch_like(spec: keras.KerasTensor) -> Tensor:
        num_rows = spec.shape[0] or _ROWS
        lengths = [length or _FREE_LENGTH for length in spec.shape[1:]]
        numbers = rng.uniform(0, 2, [num_rows, *lengths])
        if spec.dtype == "string":
            return tf.strings.as_string(numbers)
        return tf.cast(numbers, spec.dtype)

    try:
        specs = inputs_of(model) if is_graph(model) else symbolic_inputs(model)
        x = keras.tree.map_structure(batch_like, specs)
        with _Recording():
            _passes(model, x, training=False, count=1)
    except (AttributeError, TypeError, ValueError, tf.errors.OpError):
        return None
    return x


class _Recording(keras.StatelessScope):
    """Calls inside see each other's changes to variables, and the model doesn't."""

    def has_changed(self, variable: keras.Variable) -> bool:
        return self.get_current_value(variable) is not None

    def has_changed_any(self, variables: Sequence[keras.Variable]) -> bool:
        return any(self.has_changed(variable) for variable in variables)


def _passes(model: keras.Model, x: Tensor, *, training: bool, count: int = 3) -> list[NDArray[Any]]:
    """The outputs of `count` forward passes in a row, each as one vector."""
    x = keras.tree.map_structure(tf.convert_to_tensor, x)
    with at_means():
        return [_as_vector(model(x, training=training)) for _ in range(count)]


def _as_vector(outputs: Any) -> NDArray[Any]:
    """All the numeric tensors in a structure, end to end in float64."""
    vectors = [np.zeros(0, np.float32)]  # There may be no such tensor.
    for output in keras.tree.flatten(outputs):
        if isinstance(output, tf.Tensor) and output.dtype != tf.string:
            vectors.append(np.ravel(output))
    return np.concatenate(vectors, dtype=np.float64)


def _are_alike(model: keras.Model, outputs: Sequence[NDArray[Any]]) -> bool:
    """Whether the vectors are equal, to within the model's precision and the order of a GPU's sums."""
    first, *others = outputs
    is_half = any(layer.compute_dtype in ("float16", "bfloat16") for layer in all_layers(model))
    largest = np.abs(first[np.isfinite(first)]).max(initial=0)
    tolerance = (0.05 if is_half else 0.001) * largest
    return all(
        other.shape == first.shape and np.allclose(other, first, rtol=0, atol=tolerance, equal_nan=True)
        for other in others
    )


def _seeded_layers(model: keras.Model, scope: _Recording) -> list[keras.Layer]:
    """The layers whose `SeedGenerator` has moved."""
    return [layer for layer in all_layers(model) if scope.has_changed_any(seed_states(layer))]


def _drawing_layers(model: keras.Model, scope: _Recording) -> list[keras.Layer]:
    """The layers to blame for a model's randomness. Noise with no `SeedGenerator` comes from the user's code."""
    seeded = _seeded_layers(model, scope)
    if seeded:
        return seeded
    custom = [layer for layer in all_layers(model) if is_users(layer) or isinstance(layer, keras.layers.Lambda)]
    if custom:
        return custom
    return [model]


def _first_to_differ(model: keras.Model, copy: keras.Model, x: Tensor) -> str:
    """The name of the first layer whose copy gives other outputs, or else that of the model."""
    if is_graph(model) and is_graph(copy):
        for call, copied_call in zip(_leaf_calls(model, x), _leaf_calls(copy, x), strict=False):
            if not _are_alike(model, [_as_vector(call.outputs), _as_vector(copied_call.outputs)]):
                return str(call.layer.name)
    return str(model.name)


def _leaf_calls(model: keras.Model, x: Tensor) -> list[Call]:
    with _Recording(), recording_calls(leaf_layers(model)) as calls:
        _passes(model, x, training=False, count=1)
    return calls
