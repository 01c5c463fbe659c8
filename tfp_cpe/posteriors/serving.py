"""A posterior as a SavedModel: preprocessing, fixed draws and their average, all in TensorFlow's own operations."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.devices import without_cudnn
from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe.aliases import Inputs, Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.columns import Column
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.inputs.stand_ins import NUM_STAND_INS
from tfp_cpe.likelihoods import Likelihood
from tfp_cpe.likelihoods.intervals import Marginals, first_axes_joined
from tfp_cpe.metrics.prediction import Prediction
from tfp_cpe.networks import copying
from tfp_cpe.posteriors import served_columns
from tfp_cpe.posteriors.average import Moments
from tfp_cpe.posteriors.evaluation import OfOneDraw
from tfp_cpe.posteriors.over_gaps import mixed

# An input's mean, in its standard deviations. Float32 rounds it by about 1e-7 of that.
_OFFSET_WORTH_FLOAT64 = 100
_OFFSET_NEEDING_FLOAT64 = 10_000


class Average(NamedTuple):
    """A model average for a batch, in tensors: its moments, and its members' parameters [members, examples, ...]."""

    prediction: Prediction
    parameters: Tensor


class Quantiles(NamedTuple):
    """The quantiles to serve, and the likelihood that takes the parameters of an `Average`."""

    likelihood: Likelihood
    shares: Sequence[float]

    def of(self, average: Average) -> Tensor:
        return Marginals(self.likelihood, average.parameters).quantiles(self.shares)


Served = Callable[[Any], Average]  # A function of TensorFlow, which takes the model's inputs.


class Ensemble(tf.Module):
    """A TensorFlow function from a model's inputs to the `Average` over some draws.

    The graph holds the network once, in a loop, and a weight that is the same in every draw is stored once.

    Args:
        draws: The tensors of each draw.
        outputs: The network, as a function of a draw and a batch of inputs.
        likelihood: It turns those outputs into predictions.
    """

    def __init__(
        self, draws: Sequence[Sequence[Tensor]], outputs: Callable[..., Tensor], likelihood: Likelihood
    ) -> None:
        super().__init__()
        self._num_draws = len(draws)
        self._stacks = [_stacked_variable(values) for values in zip(*draws, strict=True)]
        # In functions, since a Module would try to save the posterior and the likelihood themselves.
        self._outputs = lambda weights, x: outputs(weights, x)
        self._of_draw = lambda found: (OfOneDraw.of(likelihood, found, None, None), likelihood.parameters(found))
        self._prediction = lambda moments, mask: moments.prediction(likelihood, mask)

    def __call__(self, x: Inputs) -> Average:
        is_masked = False

        def predict(index: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
            nonlocal is_masked  # Only tracing the network shows it.
            weights = [stack.sparse_read(index % stack.shape[0]) for stack in self._stacks]
            draw, parameters = self._of_draw(self._outputs(weights, x))
            is_masked = draw.mask.shape != (0,)
            return draw.mean, draw.aleatoric, parameters, tf.cast(draw.mask, tf.bool)

        means, aleatoric, parameters, masks = tf.map_fn(
            predict,
            tf.range(self._num_draws),
            fn_output_signature=(tf.float64, tf.float64, tf.float64, tf.bool),
            parallel_iterations=1,
        )
        mask = masks[0] if is_masked else None
        return Average(self._prediction(Moments.of(means, aleatoric), mask), parameters)


def _stacked_variable(values: Sequence[Tensor]) -> tf.Variable:
    """Stack one tensor's values in all the draws, or only the first if the draws share it."""
    if all(value is values[0] for value in values):
        values = values[:1]
    return tf.Variable(tf.stack(values), trainable=False)


def _fields_of(prediction: Prediction) -> dict[str, Tensor]:
    fields: dict[str, Tensor] = {
        "mean": prediction.mean,
        "aleatoric": prediction.aleatoric,
        "epistemic": prediction.epistemic,
        "total": prediction.total,
    }
    if prediction.mask is not None:
        fields["mask"] = prediction.mask
    return fields


def write_saved_model(
    path: Path,
    model: keras.Model,
    preprocessing: Preprocessing,
    likelihood: Likelihood,
    predict: Served,
    quantiles: Quantiles | None,
) -> None:
    """Write a SavedModel from raw inputs to their prediction.

    Args:
        path: A new or empty folder.
        model, preprocessing, likelihood: Those of the posterior.
        predict: Gives the model average for the model's inputs.
        quantiles: Any to serve beside its moments.
    """
    if path.is_file() or any(path.glob("*")):
        raise InputError(f"{str(path)!r} is already in use. Choose a new folder, or delete that one.")

    def serve(inputs: Any) -> dict[str, Tensor]:
        if preprocessing.columns:
            average = _predict_table(preprocessing, likelihood, predict, inputs)
        else:
            average = predict(_standardised(preprocessing, model, inputs))
        results = _fields_of(average.prediction)
        if quantiles is not None:
            results["quantiles"] = quantiles.of(average)
        if preprocessing.classes:
            results["label"] = _likeliest(preprocessing.classes, average.prediction.mean)
        return results

    root = tf.Module()
    root.predictor = predict
    root.resources = _resources(model)
    signature = _signature(model, preprocessing)
    offset = np.max(np.abs(preprocessing.mean) / np.array(preprocessing.sd), initial=0)
    with without_cudnn(model):
        if offset <= _OFFSET_WORTH_FLOAT64 or signature.dtype == tf.float64:
            root.serve = tf.function(serve, input_signature=[signature], autograph=False)
            default = root.serve
        else:
            root.serve = tf.function(serve, autograph=False)
            precise = root.serve.get_concrete_function(tf.TensorSpec(signature.shape, tf.float64, signature.name))
            usual = root.serve.get_concrete_function(signature)
            default = precise if offset > _OFFSET_NEEDING_FLOAT64 else usual
        tf.saved_model.save(root, str(path), signatures=default)


def _likeliest(classes: Sequence[Any], probabilities: Tensor) -> Tensor:
    """Return each example's likeliest label. A single column holds the probability of the second of two."""
    if probabilities.shape[-1] > 1:
        best = tf.argmax(probabilities, axis=-1)
    else:
        best = tf.cast(probabilities[:, 0] > 0.5, tf.int64)
    return tf.gather(list(classes), best)


def _resources(model: keras.Model) -> list[Any]:
    """Return the lookup tables and the raw variables of the model's layers, which a SavedModel must track."""
    resources = []
    for layer in all_layers(model):
        for attribute in vars(layer).values():
            if isinstance(attribute, tf.saved_model.experimental.TrackableResource | tf.Variable):
                resources.append(attribute)
    return resources


def _signature(model: keras.Model, preprocessing: Preprocessing) -> Any:
    """Return the `TensorSpec`s of the raw inputs, nested as those are."""
    if preprocessing.columns:
        return _table_signature(preprocessing.columns)
    inputs = copying.inputs_of(model) if copying.is_graph(model) else copying.symbolic_inputs(model)
    if not keras.tree.is_nested(inputs):
        return tf.TensorSpec((None, *inputs.shape[1:]), inputs.dtype, "inputs")
    return keras.tree.map_structure(lambda part: tf.TensorSpec((None, *part.shape[1:]), part.dtype, part.name), inputs)


def _table_signature(columns: Sequence[Column]) -> dict[str, tf.TensorSpec]:
    # A tensor's name allows few characters, and must be unique.
    names = [re.sub(r"\W+", "_", column.name.lower(), flags=re.ASCII).strip("_") for column in columns]
    signature = {}
    for position, column in enumerate(columns):
        name = names[position]
        if not name.isidentifier() or names.count(name) > 1:
            name = f"x{position}_{name}"
        dtype = tf.string if column.categories else tf.float64
        signature[column.name] = tf.TensorSpec([None], dtype, name)
    return signature


def _standardised(preprocessing: Preprocessing, model: keras.Model, inputs: Any) -> Any:
    """Standardise an array of inputs in float64, and only then round it to the model's precision."""
    if not preprocessing.mean:
        return inputs
    standardised = preprocessing.standardised(tf.cast(inputs, tf.float64), np.float64, tf.math)
    return tf.cast(standardised, _signature(model, preprocessing).dtype)


def _predict_table(
    preprocessing: Preprocessing, likelihood: Likelihood, predict: Served, table: dict[str, Tensor]
) -> Average:
    encoded = [served_columns.encode(column, table[column.name]) for column in preprocessing.columns]
    x = tf.concat([block.inputs for block in encoded], axis=1)
    if not any(column.stand_ins for column in preprocessing.columns):
        return predict(x)

    # A whole row is its own single completion.
    is_unknown = tf.concat([block.is_unknown for block in encoded], axis=1)
    num_completions = tf.where(tf.reduce_any(is_unknown, axis=1), NUM_STAND_INS, 1)
    turns = tf.ragged.range(num_completions)
    rows = turns.value_rowids()
    stand_ins = tf.gather(preprocessing.encoded_stand_ins(), turns.flat_values)
    completions = tf.where(tf.gather(is_unknown, rows), stand_ins, tf.gather(x, rows))
    # All rows need equally many members, so beside a row with a gap, a whole row repeats its one prediction.
    num_members = tf.maximum(tf.reduce_max(num_completions), 1)
    first_completions = tf.cumsum(num_completions, exclusive=True)
    members = first_completions + tf.range(num_members)[:, None] % num_completions
    of_completions = predict(completions)
    parameters = tf.gather(of_completions.parameters, members, axis=1)
    return Average(mixed(likelihood, of_completions.prediction, members), first_axes_joined(parameters))
