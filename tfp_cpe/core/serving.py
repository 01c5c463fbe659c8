"""A posterior as a SavedModel: preprocessing, fixed draws and their average, all in TensorFlow's own operations."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe.checks import InputError
from tfp_cpe.core import copying
from tfp_cpe.core.keras_internals import all_layers, mask_of
from tfp_cpe.core.likelihoods import Bernoulli, Gaussian, Likelihood
from tfp_cpe.core.masks import zeroed
from tfp_cpe.core.preprocessing import Column, Preprocessing


class Ensemble(tf.Module):
    """From a model's inputs to the fields of a `Prediction` over some draws.

    The graph holds the network once, in a loop, and a weight that is the same in every draw is stored once.
    """

    def __init__(self, draws: Sequence[Sequence[Any]], outputs: Callable[..., Any], likelihood: Likelihood) -> None:
        super().__init__()
        self._count = len(draws)
        self._stacks = [
            tf.Variable(tf.stack(values[:1] if all(value is values[0] for value in values) else values), False)
            for values in zip(*draws, strict=True)
        ]
        self._parameters = lambda weights, x: likelihood.parameters(outputs(weights, x))
        self._mean_of = lambda parameters: likelihood.mean(parameters)
        self._noise_variance = likelihood.variance if isinstance(likelihood, Gaussian) else None
        self._is_binary = isinstance(likelihood, Bernoulli)

    def __call__(self, x: Any) -> tuple[Any, ...]:
        def parameters(index: Any) -> Any:
            return self._parameters([stack.sparse_read(index % stack.shape[0]) for stack in self._stacks], x)

        indices, is_masked = tf.range(self._count), []

        def predict(index: Any) -> Any:
            is_masked.append(mask_of(own := parameters(index)) is not None)
            return self._mean_of(own)

        draws = tf.map_fn(predict, indices, fn_output_signature=tf.float64, parallel_iterations=1)
        mean, mask = tf.reduce_mean(draws, axis=0), mask_of(parameters(indices[0])) if any(is_masked) else None
        if self._noise_variance is not None:
            return mean, tf.zeros_like(mean) + self._noise_variance, tf.math.reduce_variance(draws, axis=0), mask
        aleatoric = tf.reduce_mean(self._entropy(zeroed(draws, None if mask is None else mask[None]), 2), axis=0)
        return mean, aleatoric, tf.nn.relu(self._entropy(zeroed(mean, mask), first_axis=1) - aleatoric), mask

    def _entropy(self, p: Any, first_axis: int) -> Any:
        terms = tf.math.xlogy(p, p) + (tf.math.xlogy(1 - p, 1 - p) if self._is_binary else 0)
        return -tf.reduce_sum(terms, axis=list(range(first_axis, p.shape.rank)))


def write_saved_model(path: Path, model: keras.Model, preprocessing: Preprocessing, predict: Any) -> None:
    if path.is_file() or any(path.glob("*")):
        raise InputError(f"{str(path)!r} is already in use. Choose a new folder, or delete that one.")

    def serve(inputs: Any) -> dict[str, Any]:
        mean, aleatoric, epistemic, mask = predict(_preprocessed(preprocessing, inputs))
        results = {"mean": mean, "aleatoric": aleatoric, "epistemic": epistemic, "total": aleatoric + epistemic}
        if mask is not None:
            results["mask"] = mask
        if preprocessing.classes:
            best = tf.argmax(mean, axis=-1) if mean.shape[-1] > 1 else tf.cast(mean[:, 0] > 0.5, tf.int64)
            results["label"] = tf.gather(list(preprocessing.classes), best)
        return results

    root = tf.Module()
    root.predictor = predict
    resources = tf.saved_model.experimental.TrackableResource, tf.Variable
    root.resources = [own for layer in all_layers(model) for own in vars(layer).values() if isinstance(own, resources)]
    root.serve = tf.function(serve, input_signature=[_signature(model, preprocessing)])
    tf.saved_model.save(root, str(path), signatures=root.serve)


def _signature(model: keras.Model, preprocessing: Preprocessing) -> Any:
    if preprocessing.columns:
        # A tensor's name allows few characters, and must be unique.
        names = [
            re.sub(r"\W+", "_", column.name.lower(), flags=re.ASCII).strip("_") for column in preprocessing.columns
        ]
        names = [
            name if name.isidentifier() and names.count(name) == 1 else f"x{i}_{name}" for i, name in enumerate(names)
        ]
        return {
            column.name: tf.TensorSpec([None], tf.string if column.categories else tf.float64, name)
            for column, name in zip(preprocessing.columns, names, strict=True)
        }
    inputs = copying.inputs_of(model) if copying.is_graph(model) else copying.symbolic_inputs(model)
    if not keras.tree.is_nested(inputs):
        return tf.TensorSpec((None, *inputs.shape[1:]), inputs.dtype, "inputs")
    return keras.tree.map_structure(lambda part: tf.TensorSpec((None, *part.shape[1:]), part.dtype, part.name), inputs)


def _preprocessed(preprocessing: Preprocessing, inputs: Any) -> Any:
    """`Preprocessing.inputs`, in a graph."""
    if preprocessing.columns:
        return tf.concat([_encoded(column, inputs[column.name][:, None]) for column in preprocessing.columns], axis=1)
    return (inputs - np.array(preprocessing.mean)) / np.array(preprocessing.sd) if preprocessing.mean else inputs


def _encoded(column: Column, values: Any) -> Any:
    if column.categories:
        return tf.cast(tf.equal(tf.strings.strip(values), list(column.categories)), tf.float32)
    return tf.cast((values - column.mean) / column.sd, tf.float32)
