"""What a layer holds beyond its config, and how it gets to a copy or into a file.

Keras's own files keep most weights, and vocabularies. They forget what is frozen inside a layer, merge LoRA's factors
into the kernel, and drop the numbers and arrays that a layer keeps as plain attributes.
"""

import contextlib
import functools
import json
import tempfile
from collections.abc import Mapping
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
        if _is_adapted(original) and original.get_config()["output_mode"] == "tf_idf" and not can_reload_tf_idf():
            raise InputError(
                f"Keras {keras.__version__} can't reload the adapted TF-IDF weights of {original.name}. Upgrade Keras."
            )
        if original.built or not original.weights:
            type(twin).load_own_variables(twin, _saved_variables(original))  # Assigning leaves Normalization stale.
        if hasattr(original, "save_assets") and getattr(twin, "input_vocabulary", None) is None:
            _copy_assets(original, twin)
        if getattr(original, "stateful", False):
            keras.tree.map_structure(lambda own, state: own.assign(state), twin.states, original.states)
    restore_state(copy, unsaved_state(source))


@functools.cache
def can_reload_tf_idf() -> bool:
    """Keras 3.12 saves a TF-IDF layer that it then fails to load."""
    with contextlib.suppress(AttributeError):
        keras.layers.StringLookup(output_mode="tf_idf").load_own_variables({"idf_weights": np.ones(1, "float32")})
        return True
    return False


def unsaved_state(model: keras.Layer) -> dict[str, NDArray[Any]]:
    """What a `.keras` file of the model would lose."""
    layers = all_layers(model)
    position = {id(weight): index for index, weight in enumerate(model.weights)}
    numbers = [{name: part for name, part in vars(layer).items() if isinstance(part, float)} for layer in layers]
    state = {
        "trainable_layers": np.array([layer.trainable for layer in layers], bool),
        "trainable_weights": np.array([weight.trainable for weight in model.weights], bool),
        "masking": np.array([layer.supports_masking for layer in layers], bool),
        "numbers": np.array(json.dumps(numbers)),
    }
    for index, layer in enumerate(layers):
        state |= {f"weight{position[id(weight)]}": weight.numpy() for weight in _unsaved_weights(layer)}
        for name, part in vars(layer).items() if is_users(layer) else ():
            if _is_array(part) and (array := np.asarray(part)).dtype.kind in "biuf":
                state[f"{'array' if isinstance(part, np.ndarray | np.number) else 'tensor'}{index}.{name}"] = array
    return state


def restore_state(model: keras.Layer, state: State) -> None:
    """Undo that loss, in a model of the same structure."""
    layers = all_layers(model)
    weights = model.weights
    if (len(layers), len(weights)) != (len(state["trainable_layers"]), len(state["trainable_weights"])):
        raise InputError(
            f"Rebuilt from its config, {model.name!r} has other layers or weights than it had. Create them all in "
            "`__init__` or `build`, and return every argument of `__init__` from `get_config`."
        )
    # A layer passes its flag on to all that it holds, so the outer ones come first.
    for part, flag in zip([*layers, *weights], [*state["trainable_layers"], *state["trainable_weights"]], strict=True):
        if part.trainable != flag:
            part.trainable = bool(flag)
    for layer, numbers, flag in zip(layers, json.loads(str(state["numbers"])), state["masking"], strict=True):
        layer.supports_masking = bool(flag)
        vars(layer).update({name: value for name, value in numbers.items() if _holds_data(layer, name)})
    for key, array in state.items():
        place, _, name = key.partition(".")
        if place.startswith("weight"):
            weights[int(place.removeprefix("weight"))].assign(array)
        elif name and _holds_data(layer := layers[int(place.removeprefix("array").removeprefix("tensor"))], name):
            present = vars(layer).get(name)
            if isinstance(present, tf.Variable):
                present.assign(array)
            else:
                vars(layer)[name] = tf.constant(array) if place.startswith("tensor") else array


def with_vocabulary(layer: keras.Layer, config: dict[str, Any]) -> dict[str, Any]:
    """A lookup layer's config with its adapted vocabulary, which survives there whatever characters it has."""
    if not _is_adapted(layer) or config["output_mode"] == "tf_idf":
        return config
    return config | {"vocabulary": _tokens(layer)}


def check_vocabularies(model: keras.Layer) -> None:
    """Keras saves an adapted vocabulary as lines of text, so a token with a line break comes back as two."""
    for layer in filter(_is_adapted, all_layers(model)):
        broken = [token for token in map(str, _tokens(layer)) if "".join(token.splitlines()) != token]
        if broken:
            raise InputError(
                f"The vocabulary of {layer.name!r} has the token {broken[0]!r}, whose line break Keras can't save. "
                "Remove such characters before `adapt`, or give a new layer `vocabulary=layer.get_vocabulary()`."
            )


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    """A layer's weights, apart from those of the layers inside it."""
    inner = {id(weight) for part in all_layers(layer)[1:] for weight in part.weights}
    return [weight for weight in layer.weights if id(weight) not in inner]


def is_users(item: Any) -> bool:
    """Whether a function, or an object's class, is neither Keras's, TensorFlow's nor ours."""
    return not str(item.__module__).startswith(("keras.", "tensorflow.", "tfp_cpe."))


def has_users_code(part: Any) -> bool:
    """Whether a prior or a likelihood is of the user's own class, or wraps a function."""
    return is_users(part) or callable(getattr(part, "function", None))


def _saved_variables(layer: keras.Layer) -> dict[str, NDArray[Any]]:
    store: dict[str, Any] = {}
    type(layer).save_own_variables(layer, store)
    return {key: np.asarray(value) for key, value in store.items()}


def _unsaved_weights(layer: keras.Layer) -> list[keras.Variable]:
    if type(layer).save_own_variables is keras.Layer.save_own_variables or not layer.built:
        return []
    saved = _saved_variables(layer).values()
    return [weight for weight in own_weights(layer) if not any(np.array_equal(weight.numpy(), own) for own in saved)]


def _copy_assets(original: keras.Layer, twin: keras.Layer) -> None:
    if isinstance(original, keras.layers.TextVectorization):  # Its lookup layer comes next.
        return
    check_vocabularies(original)
    with tempfile.TemporaryDirectory(prefix="tfp-cpe-") as folder:
        original.save_assets(folder)
        twin.load_assets(folder)


def _is_adapted(layer: keras.Layer) -> bool:
    lookups = keras.layers.TextVectorization, keras.layers.StringLookup, keras.layers.IntegerLookup
    return (
        isinstance(layer, lookups)
        and layer.get_config().get("vocabulary", ()) is None
        and bool(layer.get_vocabulary(False))
    )


def _tokens(layer: keras.Layer) -> list[Any]:
    return [token.item() if isinstance(token, np.generic) else token for token in layer.get_vocabulary()]


def _is_array(part: Any) -> bool:
    return isinstance(part, np.ndarray | np.number | tf.Variable) or (
        isinstance(part, tf.Tensor) and not tf.is_symbolic_tensor(part)
    )


def _holds_data(layer: keras.Layer, name: str) -> bool:
    """A file may set only what is a number, an array or still unset."""
    present = getattr(layer, name, None)
    return present is None or isinstance(present, int | float) or _is_array(present)
