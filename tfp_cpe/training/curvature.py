"""The curvature of the mean NLL in the weights, from each example's own Jacobian.

It is the Fisher information, which for our likelihoods is the Gauss-Newton matrix meanᵢ JᵢᵀHᵢJᵢ. Unlike squared
gradients of the loss it needs no targets, and doesn't vanish where the model fits. Each of a few directions z in the
outputs gives one backward pass from √Hᵢ·z.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfp_cpe._backend.devices import full_float32
from tfp_cpe._backend.keras_internals import all_layers, mask_of
from tfp_cpe._backend.masks import zeroed
from tfp_cpe._backend.tracing import traced
from tfp_cpe.aliases import Tensor
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.scoring.positions import spread_over
from tfp_cpe.networks.layer_calls import Call, has_row_per_example, probe_batch, recording_calls
from tfp_cpe.networks.probing import likelihood_for, outputs_of_first
from tfp_cpe.networks.random_layers import as_seen_by
from tfp_cpe.random_streams import RandomStream

_BATCH_SIZE = 64
_MAX_DIRECTIONS = 16  # More outputs than this get random directions, which are exact on average.
_ZERO = tf.UnconnectedGradients.ZERO


def linear_layers(model: keras.Model, train: Examples) -> list[keras.Layer]:
    """The trainable Dense and Conv2D layers whose gradients follow from their calls alone.

    That leaves out those inside a loop, and those whose kernel is also used elsewhere.
    """
    candidates = [
        layer
        for layer in all_layers(model)
        if type(layer) in (keras.layers.Dense, keras.layers.Conv2D)
        and getattr(layer, "groups", 1) == 1
        and len(layer.trainable_weights) == len(layer.weights) == 1 + layer.use_bias
    ]
    found: list[keras.Layer] = []

    def mismatches() -> list[Any]:
        with (
            tf.GradientTape(persistent=True) as tape,
            recording_calls(candidates, before_activation=True) as calls,
            keras.StatelessScope(),
        ):
            outputs = model(probe_batch(train), training=False)
        direction = tf.cast(RandomStream.PROBES.generator().normal(size=outputs.shape), outputs.dtype)
        errors = []
        for layer in {id(call.layer): call.layer for call in calls}.values():
            own = [call for call in calls if call.layer is layer]
            if all(map(has_row_per_example, own)):
                sources = layer.kernel.value, [call.outputs for call in own]
                whole, parts = tape.gradient(outputs, sources, direction, _ZERO)
                from_calls = tf.einsum("bti,bto->io", _patches(own), _by_position(layer, parts))
                gap = tf.reshape(from_calls, [-1])[: math.prod(whole.shape)] - tf.reshape(whole, [-1])
                found.append(layer)
                errors.append(tf.norm(gap) > 0.02 * tf.norm(whole))  # Leaves room for half precision.
        return errors

    is_tied = traced(mismatches).get_concrete_function()()
    return [layer for layer, tied in zip(found, is_tied, strict=True) if not tied]


def require_curvature(model: keras.Model, likelihood: Likelihood, train: Examples) -> None:
    """Refuse, before any training, a likelihood that has no Fisher information to offer."""
    outputs = likelihood.parameters(outputs_of_first("train", model, train))
    likelihood.completed().fisher_root(outputs, outputs)


def diagonal(model: keras.Model, likelihood: Likelihood, train: Examples, variables: Sequence[keras.Variable]) -> Array:
    """The curvature's diagonal for `variables`, end to end. They may belong to any layer."""
    likelihood = likelihood_for(model, likelihood, train.at_hand[:8].x)
    wanted = set(map(id, variables))
    layers = [layer for layer in linear_layers(model, train) if wanted.issuperset(map(id, layer.weights))]
    quick = [variable for layer in layers for variable in layer.weights]
    slow = [variable for variable in variables if not any(variable is other for other in quick)]

    network = as_seen_by(train, model)

    def by_layer(x: Tensor, direction: Tensor) -> list[Any]:
        sums = []
        for layer, (inputs, gradients) in zip(
            layers, _backward(network, likelihood, layers, x, direction), strict=True
        ):
            squares = _summed_squares(inputs, gradients)
            sums += [squares[:-1], squares[-1]] if layer.use_bias else [squares]
        return sums

    def by_example(x: Tensor, direction: Tensor) -> list[Any]:
        def add(row: Any, sums: list[Any]) -> tuple[Any, list[Any]]:
            one_x, one_direction = keras.tree.map_structure(lambda part: part[row][None], (x, direction))
            with tf.GradientTape() as tape, keras.StatelessScope():
                outputs = network(one_x, training=False)
                parameters = likelihood.parameters(outputs)
            root = _root(likelihood, parameters, one_direction)
            gradients = tape.gradient(parameters, [variable.value for variable in slow], root, _ZERO)
            dense = [tf.reshape(tf.convert_to_tensor(g), s.shape) for g, s in zip(gradients, sums, strict=True)]
            return row + 1, [total + tf.square(g) for total, g in zip(sums, dense, strict=True)]

        zeros = [tf.zeros(variable.shape, variable.dtype) for variable in slow]
        return tf.while_loop(lambda row, _: row < tf.shape(direction)[0], add, (0, zeros))[1]

    found: dict[int, Array] = {}
    for group, function in ((quick, by_layer), (slow, by_example)):
        if group:
            found |= dict(zip(map(id, group), _mean(function, _directions(model, train), len(train)), strict=True))
    return np.concatenate([found[id(variable)].ravel() for variable in variables])


def kronecker_factors(
    model: keras.Model, likelihood: Likelihood, train: Examples, layers: Sequence[keras.Layer]
) -> list[tuple[Array, Array]]:
    """For each of some `linear_layers`, A and G such that its block is about A ⊗ G (Martens and Grosse, 2015).

    The layer's weights are a matrix [inputs, outputs] with the bias as its last row. A is the mean product of its
    inputs, and G that of the gradients at its outputs, summed over a convolution's positions.
    """
    likelihood = likelihood_for(model, likelihood, train.at_hand[:8].x)
    model = as_seen_by(train, model)

    def of_inputs(x: Tensor) -> list[Any]:
        with recording_calls(layers) as calls, keras.StatelessScope():
            model(x, training=False)
        patches = (_patches([call for call in calls if call.layer is layer], masked=True) for layer in layers)
        return [_gram(inputs) / tf.cast(tf.shape(inputs)[1], inputs.dtype) for inputs in patches]

    def of_gradients(x: Tensor, direction: Tensor) -> list[Any]:
        return [_gram(gradients) for _, gradients in _backward(model, likelihood, layers, x, direction)]

    inputs = _mean(of_inputs, ((batch.x,) for batch in train.batches(_BATCH_SIZE)), len(train))
    return list(zip(inputs, _mean(of_gradients, _directions(model, train), len(train)), strict=True))


def rotated_diagonals(
    model: keras.Model, likelihood: Likelihood, train: Examples, layers: Sequence[keras.Layer], bases: Sequence[Any]
) -> list[Array]:
    """The diagonal of each layer's block in a basis of rows ⊗ columns, as a matrix [inputs, outputs].

    In the factors' eigenbases these are the best eigenvalues (George et al., 2018). The factors' own take a
    convolution's positions for independent, and before global pooling are too small by about their number.
    """
    likelihood = likelihood_for(model, likelihood, train.at_hand[:8].x)
    model = as_seen_by(train, model)
    bases = keras.tree.map_structure(tf.constant, list(bases))

    def by_layer(x: Tensor, direction: Tensor) -> list[Any]:
        passes = zip(_backward(model, likelihood, layers, x, direction), bases, strict=True)
        return [_summed_squares(*(tf.tensordot(v, b, 1) for v, b in zip(*pair, strict=True))) for pair in passes]

    return _mean(by_layer, _directions(model, train), len(train))


def _summed_squares(inputs: Tensor, gradients: Any) -> Tensor:
    """The sum over examples of the squared gradient for a layer's weights."""
    if inputs.shape[1] == 1:
        return tf.matmul(inputs[:, 0] ** 2, gradients[:, 0] ** 2, transpose_a=True)
    return tf.reduce_sum(tf.square(tf.matmul(inputs, gradients, transpose_a=True)), axis=0)


@full_float32()
def _mean(function: Callable[..., list[Any]], arguments: Iterator[tuple[Any, ...]], count: int) -> list[Array]:
    compiled = traced(function)
    totals = [np.array(part, np.float64) for part in compiled(*next(arguments))]
    for batch in arguments:
        for total, part in zip(totals, compiled(*batch), strict=True):
            total += np.asarray(part)
    return [total / count for total in totals]


def _directions(model: keras.Model, train: Examples) -> Iterator[tuple[Any, Any]]:
    """Each batch of inputs with each direction z, such that Σ z·zᵀ holds the positions' weights on its diagonal."""
    shape = tuple(outputs_of_first("train", model, train).shape[1:])
    size = math.prod(shape)
    rng = RandomStream.CURVATURE.generator()
    for batch in train.batches(_BATCH_SIZE):
        if size <= _MAX_DIRECTIONS:
            directions = np.repeat(np.eye(size)[:, None], len(batch), axis=1)
        else:
            directions = rng.choice([-1, 1], (_MAX_DIRECTIONS, len(batch), size)) / math.sqrt(_MAX_DIRECTIONS)
        roots = 1 if batch.weights is None else np.sqrt(spread_over(batch.weights, (len(batch), *shape)))
        yield from ((batch.x, roots * direction.reshape(len(batch), *shape)) for direction in directions)


def _backward(
    model: keras.Model, likelihood: Likelihood, layers: Sequence[keras.Layer], x: Tensor, direction: Tensor
) -> list[tuple[Any, Any]]:
    """Each layer's inputs and the gradients at its outputs, as [examples, positions, features]."""
    with tf.GradientTape() as tape, recording_calls(layers, before_activation=True) as calls, keras.StatelessScope():
        parameters = likelihood.parameters(model(x, training=False))
    grouped = [[call for call in calls if call.layer is layer] for layer in layers]
    sources = [[call.outputs for call in own] for own in grouped]
    gradients = tape.gradient(parameters, sources, _root(likelihood, parameters, direction), _ZERO)
    return [(_patches(own), _by_position(own[0].layer, parts)) for own, parts in zip(grouped, gradients, strict=True)]


def _root(likelihood: Likelihood, parameters: Any, direction: Tensor) -> Tensor:
    return zeroed(likelihood.fisher_root(parameters, direction), mask_of(parameters))


def _patches(calls: Sequence[Call], *, masked: bool = False) -> Tensor:
    """What one layer's weights multiply, with a 1 for the bias. With `masked`, padded positions are all 0."""
    layer = calls[0].layer
    inputs = [call.inputs for call in calls]
    if isinstance(layer, keras.layers.Conv2D):
        geometry = layer.kernel_size, layer.strides, layer.dilation_rate, layer.padding, layer.data_format
        inputs = [ops.image.extract_patches(images, *geometry) for images in inputs]
    patches = _by_position(layer, inputs)
    patches = tf.concat([patches, tf.ones_like(patches[..., :1])], axis=-1) if layer.use_bias else patches
    if not masked or isinstance(layer, keras.layers.Conv2D):
        return patches
    return patches * _by_position(layer, [zeroed(tf.ones_like(part[..., :1]), mask_of(part)) for part in inputs])


def _by_position(layer: keras.Layer, tensors: Sequence[Any]) -> Tensor:
    """One tensor [examples, positions, features]. The calls of a shared layer count as further positions."""
    if getattr(layer, "data_format", None) == "channels_first":
        tensors = [ops.moveaxis(tensor, 1, -1) for tensor in tensors]
    rows = [tf.reshape(tensor, [tf.shape(tensor)[0], -1, tensor.shape[-1]]) for tensor in tensors]
    return tf.cast(tf.concat(rows, axis=1), layer.variable_dtype)


def _gram(values: Tensor) -> Tensor:
    rows = tf.reshape(values, [-1, values.shape[-1]])
    return tf.matmul(rows, rows, transpose_a=True)
