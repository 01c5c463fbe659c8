"""A posterior as a SavedModel: preprocessing, fixed draws and their average, all in TensorFlow's own operations."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.devices import without_cudnn
from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe.aliases import Inputs, Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.inputs.stand_ins import NUM_STAND_INS
from tfp_cpe.likelihoods import Likelihood
from tfp_cpe.metrics.prediction import Prediction
from tfp_cpe.networks import copying
from tfp_cpe.posteriors import served_columns
from tfp_cpe.posteriors.evaluation import OfOneDraw
from tfp_cpe.posteriors.over_gaps import first_of_each, mixed

# An input's mean, in its standard deviations. Float32 rounds it by about 1e-7 of that.
_OFFSET_WORTH_FLOAT64 = 100
_OFFSET_NEEDING_FLOAT64 = 10_000


class Ensemble(tf.Module):
    """A TensorFlow function from a model's inputs to the fields of a `Prediction` over some draws.

    The graph holds the network once, in a loop, and a weight that is the same in every draw is stored once.
    """

    def __init__(self, draws: Sequence[Sequence[Any]], outputs: Callable[..., Any], likelihood: Likelihood) -> None:
        super().__init__()
        self._count = len(draws)
        self._stacks = [
            tf.Variable(tf.stack(values[:1] if all(value is values[0] for value in values) else values), False)
            for values in zip(*draws, strict=True)
        ]
        # In functions, since a Module would try to save the posterior and the likelihood themselves.
        self._of_draw = lambda weights, x: OfOneDraw.of(likelihood, outputs(weights, x), None, None)
        self._epistemic = lambda *moments: likelihood.epistemic(*moments)

    def __call__(self, x: Inputs) -> dict[str, Tensor]:
        is_masked = []

        def predict(index: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            draw = self._of_draw([stack.sparse_read(index % stack.shape[0]) for stack in self._stacks], x)
            is_masked.append(draw.mask.shape != (0,))
            return draw.mean, draw.aleatoric, tf.cast(draw.mask, tf.bool)

        types = tf.float64, tf.float64, tf.bool
        means, spreads, masks = tf.map_fn(
            predict, tf.range(self._count), fn_output_signature=types, parallel_iterations=1
        )
        mean = tf.reduce_mean(means, 0)
        aleatoric = tf.reduce_mean(spreads, 0)
        mask = masks[0] if any(is_masked) else None
        epistemic = self._epistemic(mean, tf.math.reduce_variance(means, axis=0), aleatoric, mask)
        return {"mean": mean, "aleatoric": aleatoric, "epistemic": epistemic} | ({} if mask is None else {"mask": mask})


def write_saved_model(
    path: Path, model: keras.Model, preprocessing: Preprocessing, likelihood: Likelihood, predict: Any
) -> None:
    """Write a SavedModel from raw inputs to their prediction.

    Args:
        path: A new or empty folder.
        model, preprocessing, likelihood: Those of the posterior.
        predict: A function of TensorFlow from the model's inputs to the fields of a `Prediction`.
    """
    if path.is_file() or any(path.glob("*")):
        raise InputError(f"{str(path)!r} is already in use. Choose a new folder, or delete that one.")

    def serve(inputs: Any) -> dict[str, Any]:
        if preprocessing.columns:
            results = _predict_table(preprocessing, likelihood, predict, inputs)
        else:
            results = predict(_standardised(preprocessing, model, inputs))
        results["total"] = results["aleatoric"] + results["epistemic"]
        mean = results["mean"]
        if preprocessing.classes:
            best = tf.argmax(mean, axis=-1) if mean.shape[-1] > 1 else tf.cast(mean[:, 0] > 0.5, tf.int64)
            results["label"] = tf.gather(list(preprocessing.classes), best)
        return results

    root = tf.Module()
    root.predictor = predict
    resources = tf.saved_model.experimental.TrackableResource, tf.Variable
    root.resources = [own for layer in all_layers(model) for own in vars(layer).values() if isinstance(own, resources)]
    signature = _signature(model, preprocessing)
    offset = np.max(np.abs(preprocessing.mean) / np.array(preprocessing.sd), initial=0)
    with without_cudnn(model):
        if offset <= _OFFSET_WORTH_FLOAT64 or signature.dtype == tf.float64:
            root.serve = tf.function(serve, input_signature=[signature])
            default = root.serve
        else:
            root.serve = tf.function(serve)
            precise = root.serve.get_concrete_function(tf.TensorSpec(signature.shape, tf.float64, signature.name))
            usual = root.serve.get_concrete_function(signature)
            default = precise if offset > _OFFSET_NEEDING_FLOAT64 else usual
        tf.saved_model.save(root, str(path), signatures=default)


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


def _standardised(preprocessing: Preprocessing, model: keras.Model, inputs: Any) -> Any:
    """`Preprocessing.inputs` of an array, in a graph. It is rounded to the model's precision only afterwards."""
    if not preprocessing.mean:
        return inputs
    standardised = preprocessing.standardised(tf.cast(inputs, tf.float64), np.float64, tf.math)
    return tf.cast(standardised, _signature(model, preprocessing).dtype)


def _predict_table(
    preprocessing: Preprocessing, likelihood: Likelihood, predict: Any, table: dict[str, Tensor]
) -> dict[str, Tensor]:
    encoded = [served_columns.encode(column, table[column.name]) for column in preprocessing.columns]
    x = tf.concat([block.inputs for block in encoded], axis=1)
    if not any(column.stand_ins for column in preprocessing.columns):
        return predict(x)

    # A whole row is its own single completion.
    is_unknown = tf.concat([block.is_unknown for block in encoded], axis=1)
    turns = tf.ragged.range(tf.where(tf.reduce_any(is_unknown, axis=1), NUM_STAND_INS, 1))
    rows = turns.value_rowids()
    stand_ins = tf.gather(preprocessing.encoded_stand_ins(), turns.flat_values)
    of_completions = Prediction(**predict(tf.where(tf.gather(is_unknown, rows), stand_ins, tf.gather(x, rows))))
    mean, aleatoric, epistemic = mixed(likelihood, of_completions, rows)
    results = {"mean": mean, "aleatoric": aleatoric, "epistemic": epistemic}
    if of_completions.mask is not None:
        results["mask"] = first_of_each(of_completions.mask, rows)
    return results
