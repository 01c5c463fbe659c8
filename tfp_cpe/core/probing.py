"""Running a model on data, to say before any training why they don't fit."""

from typing import Any

import keras
import tensorflow as tf

from tfp_cpe.checks import InputError
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.keras_internals import all_layers


def outputs_of_first(name: str, model: keras.Model, examples: Examples) -> Any:
    """The model's outputs for the first example, or an error that says why it can't take the data."""
    examples = examples.at_hand[:1]
    x = keras.tree.map_structure(tf.convert_to_tensor, examples.x)
    try:
        with keras.StatelessScope():
            outputs = model(x, training=False)
    except (ValueError, tf.errors.InvalidArgumentError) as error:
        shapes = keras.tree.map_structure(lambda array: str(array.shape[1:]), examples.x)
        expected = getattr(model, "input_shape", None)
        raise InputError(
            f"The model can't take the inputs of `{name}`, where one example has the shape {shapes}. "
            + (f"It expects batches of shape {expected}. " if expected else "")
            + "Reshape the data or change the model's input. A tf.data.Dataset must be batched."
            + (" Pass the inputs alone, with no targets." if examples.y is None and type(examples.x) is tuple else "")
        ) from error
    if keras.tree.is_nested(outputs):
        raise InputError("The model must return one tensor, for one likelihood. Concatenate its outputs.")
    return outputs


def check_indices(name: str, model: keras.Model, examples: Examples) -> None:
    """Run a model that looks up embeddings on every example: any one of them can hold a bad index."""
    if not any(isinstance(layer, keras.layers.Embedding) for layer in all_layers(model)):
        return
    try:
        with keras.StatelessScope():
            for batch in examples.batches(1000):
                model(keras.tree.map_structure(tf.convert_to_tensor, batch.x), training=False)
    except tf.errors.InvalidArgumentError as error:
        raise InputError(
            f"The inputs of `{name}` hold an index that an Embedding layer lacks. Raise its `input_dim`."
        ) from error
