"""Running a model on data, to say before any training why they don't fit."""

import itertools
import warnings
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend.bounds import UNBOUNDED
from tfp_cpe._backend.error_text import is_from_empty_lookup
from tfp_cpe._backend.heads import head_of
from tfp_cpe._backend.keras_internals import all_layers, is_squashed, mask_of
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.metrics.scoring.positions import product_of, with_padding_filled
from tfp_cpe.networks.behaviour import check_repeatable, refuse_stateful
from tfp_cpe.networks.layer_calls import Call, recording_calls
from tfp_cpe.networks.lost_masks import refuse_counted_padding
from tfp_cpe.networks.random_layers import at_means, outputs_at_means
from tfp_cpe.networks.stored_models import is_as_stored
from tfp_cpe.random_streams import RandomStream

_BATCH_SIZE = 1000
_FEW_EXAMPLES = 8


def outputs_of_first(name: str, model: keras.Model, examples: Examples) -> Any:
    """The model's outputs for the first example twice over, or an error that says why it can't take the data."""
    refuse_stateful(model)
    first = examples.first_twice()
    x = keras.tree.map_structure(tf.convert_to_tensor, first.x)
    try:
        outputs = outputs_at_means(model, x)
    except (ValueError, tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
        raise InputError(_mismatch_message(name, model, first)) from error
    except tf.errors.FailedPreconditionError as error:
        if not is_from_empty_lookup(error):
            raise
        raise InputError("A lookup layer of the model has no vocabulary. Call its `adapt` first.") from error
    if keras.tree.is_nested(outputs):
        raise InputError("The model must return one tensor, for one likelihood. Concatenate its outputs.")
    return outputs


def _mismatch_message(name: str, model: keras.Model, examples: Examples) -> str:
    """What to tell a user whose model fails on the inputs of the data set `name`."""
    shapes = keras.tree.map_structure(lambda array: str(array.shape[1:]), examples.x)
    sentences = [f"The model can't take the inputs of `{name}`, where one example has the shape {shapes}."]
    expected = getattr(model, "input_shape", None)
    if expected:
        sentences.append(f"It expects batches of shape {expected}.")
    if any(array.dtype == object for array in keras.tree.flatten(examples.x)):
        sentences.append("These inputs are text.")
    sentences.append("Reshape the data or change the model's input. A tf.data.Dataset must be batched.")
    if examples.y is None and type(examples.x) is tuple:
        sentences.append("Pass the inputs alone, with no targets.")
    return " ".join(sentences)


def check_examples(name: str, model: keras.Model, likelihood: Likelihood, examples: Examples) -> None:
    """Refuse a model, a likelihood and data that don't fit each other."""
    outputs = outputs_of_first(name, model, examples)
    refuse_counted_padding(model, examples)
    if examples.y is not None:
        targets = counted_targets(name, model, examples, outputs)
        likelihood.check_targets(name, targets, tuple(outputs.shape[1:]))
    likelihood.check_outputs(outputs, examples.first_twice().weights)


def weights_of(name: str, model: keras.Model, examples: Examples, first_outputs: Any) -> NDArray[Any] | None:
    """The weight of each position of each example: its mask in the model times its weight in the data."""
    if mask_of(first_outputs) is None:
        return examples.weights

    def mask_for(batch: Examples) -> list[Any]:
        return [mask_of(outputs_at_means(model, batch.x))]

    try:
        masks = examples.map(mask_for, _BATCH_SIZE)[0]
        return product_of(masks, examples.weights)
    except tf.errors.InvalidArgumentError:
        check_indices(name, model, examples)
        raise


def counted_targets(name: str, model: keras.Model, examples: Examples, first_outputs: Any) -> NDArray[Any]:
    """The targets, with a real one in the place of each piece of padding."""
    return with_padding_filled(examples.y, weights_of(name, model, examples, first_outputs))


def extreme_outputs(model: keras.Model, examples: Examples) -> NDArray[Any]:
    """Outputs under large random weights. They show a final activation that no config does."""
    x = keras.tree.map_structure(keras.ops.convert_to_tensor, examples.at_hand[:_FEW_EXAMPLES].x)
    outputs = []
    for seed, factor in itertools.product(range(4), (3, -3)):
        rng = RandomStream.PROBES.generator(seed)
        large_weights = [(weight, factor * rng.normal(size=weight.shape)) for weight in model.trainable_weights]
        with keras.StatelessScope(large_weights), at_means():
            outputs.append(np.asarray(model(x, training=False), np.float64))
    return np.array(outputs)


def refuse_hidden_probabilities(model: keras.Model, examples: Examples) -> None:
    """Refuse a softmax or sigmoid that other layers follow, since the logits can't be recovered from it."""
    outputs = outputs_at_means(model, examples.at_hand[:_FEW_EXAMPLES].x)
    values = np.asarray(outputs, np.float64)
    if is_squashed(outputs) or not model.trainable_weights or (np.abs(values - 0.5) > 0.5).any():
        return
    extremes = extreme_outputs(model, examples)
    stay_between_0_and_1 = (np.abs(extremes - 0.5) <= 0.5).all()
    if stay_between_0_and_1 and np.ptp(extremes) > 0:
        rows_sum_to_one = values.shape[-1] > 1 and np.allclose(values.sum(-1), 1, atol=1e-2)
        kind = "softmax" if rows_sum_to_one else "sigmoid"
        raise InputError(
            f"The likelihood takes logits, but the model gives probabilities, as from a {kind} that is not in its "
            f"last layer. Remove that {kind}."
        )


def check_indices(name: str, model: keras.Model, examples: Examples) -> None:
    """Run a model that looks up embeddings on every example: any one of them can hold a bad index."""
    layers = [layer for layer in all_layers(model) if isinstance(layer, keras.layers.Embedding)]
    if not layers:
        return
    refusal = InputError(f"The inputs of `{name}` hold an index that an Embedding layer lacks. Raise its `input_dim`.")
    for batch in examples.batches(_BATCH_SIZE):
        try:
            with keras.StatelessScope(), recording_calls(layers) as calls:
                model(keras.tree.map_structure(tf.convert_to_tensor, batch.x), training=False)
        except tf.errors.InvalidArgumentError as error:
            raise refusal from error
        # A GPU raises nothing, and looks up zeros.
        if any(_has_bad_index(call) for call in calls):
            raise refusal


def _has_bad_index(call: Call) -> bool:
    """Whether an Embedding layer was given an index that it lacks. Keras counts a negative one from the end."""
    if tf.is_symbolic_tensor(call.inputs):
        return False
    indices = np.asarray(call.inputs)
    num_rows = call.layer.input_dim
    return bool(((indices < -num_rows) | (indices >= num_rows)).any())


def likelihood_for(model: keras.Model, likelihood: Likelihood, x: Any = None) -> Likelihood:
    """`likelihood`, set to take the outputs of a positive head for the means or scales that they are.

    Args:
        x: A batch of the model's inputs. By default they are like those that it was built for.
    """
    if is_as_stored(model):
        return likelihood.for_head(UNBOUNDED)
    if likelihood.is_classification or not likelihood.has_link:
        return likelihood  # They take no logarithms, so the model need not be traced.
    return likelihood.for_head(head_of(model, x))


def check_head(model: keras.Model, likelihood: Likelihood, x: Any) -> None:
    """Refuse a head that applies a link which `likelihood` can't undo, given a batch `x` of inputs."""
    if is_as_stored(model) or not likelihood.has_link:
        return
    outputs = outputs_at_means(model, x)
    if likelihood.is_classification and is_squashed(outputs):
        likelihood.check_outputs(outputs)
    else:
        likelihood.check_head(head_of(model, x))


def check_model(model: keras.Model, likelihood: Likelihood, examples: Examples) -> None:
    """Refuse what would make a posterior over this model wrong."""
    outputs = outputs_of_first("train", model, examples)
    likelihood.distribution(likelihood.parameters(outputs))  # An unset parameter fails here, and not in a trace.
    x = examples.at_hand[:_FEW_EXAMPLES].x
    if is_as_stored(model):
        # It must still predict, and its model can no longer be changed.
        try:
            check_repeatable(model, x)
        except InputError as error:
            warnings.warn(str(error), stacklevel=2)
        return
    if likelihood.is_classification:
        refuse_hidden_probabilities(model, examples)
    check_head(model, likelihood, x)
    check_repeatable(model, x)
