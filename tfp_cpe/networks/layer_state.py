"""What a layer holds beyond its config, and how it gets to a copy or into a file.

Keras's own files keep most weights, and vocabularies. They forget what is frozen inside a layer, merge LoRA's factors
into the kernel, and drop the numbers and arrays that a layer keeps as plain attributes.
"""

import functools
import json
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe.checks import InputError

State = Mapping[str, NDArray[Any]]


def copy_state(source: keras.Layer, copy: keras.Layer) -> None:
    """Give a layer that was rebuilt from the config of `source` all that `source` holds."""
    for original, twin in zip(all_layers(source), all_layers(copy), strict=True):
        if _is_adapted(original) and _is_tf_idf(original.get_config()) and not can_reload_tf_idf():
            raise InputError(
                f"Keras {keras.__version__} can't reload the adapted TF-IDF weights of {original.name}. Upgrade Keras."
            )
        if original.built or not original.weights:
            type(twin).load_own_variables(twin, _saved_variables(original))  # Assigning leaves Normalization stale.
        if hasattr(original, "save_assets") and getattr(twin, "input_vocabulary", None) is None:
            _copy_assets(original, twin)
        if getattr(original, "stateful", False):
            keras.tree.map_structure(lambda variable, value: variable.assign(value), twin.states, original.states)
    restore_state(copy, unsaved_state(source))


@functools.cache
def can_reload_tf_idf() -> bool:
    """Keras 3.12 saves a TF-IDF layer that it then fails to load."""
    try:
        keras.layers.StringLookup(output_mode="tf_idf").load_own_variables({"idf_weights": np.ones(1, "float32")})
    except AttributeError:
        return False
    return True


def unsaved_state(model: keras.Layer) -> dict[str, NDArray[Any]]:
    """What a `.keras` file of the model would lose.

    The keys are a stored format. Beside the four below, there are `weight3` for the model's weight at that position,
    and `array2.name` or `tensor2.name` for an attribute of the layer at that position.
    """
    layers = all_layers(model)
    state = {
        "trainable_layers": np.array([layer.trainable for layer in layers], bool),
        "trainable_weights": np.array([weight.trainable for weight in model.weights], bool),
        "masking": np.array([layer.supports_masking for layer in layers], bool),
        "numbers": np.array(json.dumps([_float_attributes(layer) for layer in layers])),
    }
    position_by_id = {id(weight): position for position, weight in enumerate(model.weights)}
    for index, layer in enumerate(layers):
        for weight in _unsaved_weights(layer):
            state[f"weight{position_by_id[id(weight)]}"] = weight.numpy()
        if is_users(layer):
            state |= _array_attributes(layer, index)
    return state


def restore_state(model: keras.Layer, state: State) -> None:
    """Give a model of the same structure what `unsaved_state` returned."""
    layers = all_layers(model)
    weights = model.weights
    layer_flags = state["trainable_layers"]
    weight_flags = state["trainable_weights"]
    if len(layers) != len(layer_flags) or len(weights) != len(weight_flags):
        raise InputError(
            f"Rebuilt from its config, {model.name!r} has other layers or weights than it had. Create them all in "
            "`__init__` or `build`, and return every argument of `__init__` from `get_config`."
        )
    # A layer passes its flag on to all that it holds, so the outer ones come first.
    _restore_trainable(layers, layer_flags)
    _restore_trainable(weights, weight_flags)

    numbers_by_layer = json.loads(str(state["numbers"]))
    for layer, numbers, supports_masking in zip(layers, numbers_by_layer, state["masking"], strict=True):
        layer.supports_masking = bool(supports_masking)
        for name, number in numbers.items():
            if _holds_data(layer, name):
                vars(layer)[name] = number

    for key, array in state.items():
        place, _, name = key.partition(".")
        if place.startswith("weight"):
            weights[int(place.removeprefix("weight"))].assign(array)
        elif name:
            layer = layers[int(place.removeprefix("array").removeprefix("tensor"))]
            _restore_array(layer, name, array, as_tensor=place.startswith("tensor"))


def with_vocabulary(layer: keras.Layer, config: dict[str, Any]) -> dict[str, Any]:
    """A lookup layer's config with its adapted vocabulary, which survives there whatever characters it has."""
    if not _is_adapted(layer) or _is_tf_idf(config):
        return config
    return config | {"vocabulary": _tokens(layer)}


def check_vocabularies(model: keras.Layer) -> None:
    """Refuse a token with a line break. Keras saves an adapted vocabulary as lines, and would load it as two."""
    for layer in filter(_is_adapted, all_layers(model)):
        for token in map(str, _tokens(layer)):
            if "".join(token.splitlines()) != token:
                raise InputError(
                    f"The vocabulary of {layer.name!r} has the token {token!r}, whose line break Keras can't save. "
                    "Remove such characters before `adapt`, or give a new layer `vocabulary=layer.get_vocabulary()`."
                )


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    """A layer's weights, apart from those of the layers inside it."""
    inner_ids = {id(weight) for inner_layer in all_layers(layer)[1:] for weight in inner_layer.weights}
    return [weight for weight in layer.weights if id(weight) not in inner_ids]


def is_users(value: object) -> bool:
    """Whether a function, or an object's class, is neither Keras's, TensorFlow's nor ours."""
    return not str(value.__module__).startswith(("keras.", "tensorflow.", "tfp_cpe."))


def has_users_code(density: object) -> bool:
    """Whether a prior or a likelihood is of the user's own class, or wraps a function."""
    return is_users(density) or callable(getattr(density, "function", None))


def _float_attributes(layer: keras.Layer) -> dict[str, float]:
    return {name: value for name, value in vars(layer).items() if isinstance(value, float)}


def _array_attributes(layer: keras.Layer, index: int) -> dict[str, NDArray[Any]]:
    """The numeric arrays and tensors that the layer at `index` keeps as attributes, by their keys in a state."""
    arrays = {}
    for name, value in vars(layer).items():
        if not _is_array(value):
            continue
        array = np.asarray(value)
        if array.dtype.kind in "biuf":
            kind = "array" if isinstance(value, np.ndarray | np.number) else "tensor"
            arrays[f"{kind}{index}.{name}"] = array
    return arrays


def _restore_trainable(holders: Sequence[keras.Layer | keras.Variable], flags: NDArray[np.bool_]) -> None:
    for holder, is_trainable in zip(holders, flags, strict=True):
        if holder.trainable != is_trainable:
            holder.trainable = bool(is_trainable)


def _restore_array(layer: keras.Layer, name: str, array: NDArray[Any], *, as_tensor: bool) -> None:
    """Put a stored array back into the layer's attribute `name`. Going by `vars` runs no setter of the user's."""
    if not _holds_data(layer, name):
        return
    present = vars(layer).get(name)
    if isinstance(present, tf.Variable):
        present.assign(array)
    elif as_tensor:
        vars(layer)[name] = tf.constant(array)
    else:
        vars(layer)[name] = array


def _saved_variables(layer: keras.Layer) -> dict[str, NDArray[Any]]:
    """What Keras would write to a file for this layer, apart from the layers inside it."""
    store: dict[str, Any] = {}
    type(layer).save_own_variables(layer, store)
    return {key: np.asarray(value) for key, value in store.items()}


def _unsaved_weights(layer: keras.Layer) -> list[keras.Variable]:
    """The layer's own weights that its `save_own_variables` leaves out or changes, such as LoRA's factors."""
    if type(layer).save_own_variables is keras.Layer.save_own_variables or not layer.built:
        return []
    saved = _saved_variables(layer).values()
    unsaved = []
    for weight in own_weights(layer):
        value = weight.numpy()
        if not any(np.array_equal(value, array) for array in saved):
            unsaved.append(weight)
    return unsaved


def _copy_assets(original: keras.Layer, twin: keras.Layer) -> None:
    if isinstance(original, keras.layers.TextVectorization):  # Its lookup layer comes next.
        return
    check_vocabularies(original)
    with tempfile.TemporaryDirectory(prefix="tfp-cpe-") as folder:
        original.save_assets(folder)
        twin.load_assets(folder)


def _is_adapted(layer: keras.Layer) -> bool:
    """Whether it is a lookup layer whose vocabulary came from `adapt`, and so is not in its config."""
    if not isinstance(layer, keras.layers.TextVectorization | keras.layers.StringLookup | keras.layers.IntegerLookup):
        return False
    if layer.get_config().get("vocabulary", ()) is not None:
        return False
    return bool(layer.get_vocabulary(include_special_tokens=False))


def _is_tf_idf(config: dict[str, Any]) -> bool:
    return config["output_mode"] == "tf_idf"


def _tokens(layer: keras.Layer) -> list[Any]:
    return [token.item() if isinstance(token, np.generic) else token for token in layer.get_vocabulary()]


def _is_array(value: object) -> bool:
    if isinstance(value, tf.Tensor) and not tf.is_symbolic_tensor(value):
        return True
    return isinstance(value, np.ndarray | np.number | tf.Variable)


def _holds_data(layer: keras.Layer, name: str) -> bool:
    """Whether a file may set this attribute: only if it is a number, an array or still unset."""
    present = getattr(layer, name, None)
    return present is None or isinstance(present, int | float) or _is_array(present)
