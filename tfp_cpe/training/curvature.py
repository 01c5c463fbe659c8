"""The curvature of the mean NLL in the weights, from each example's own Jacobian.

It is the Fisher information, which for our likelihoods is the Gauss-Newton matrix meanᵢ JᵢᵀHᵢJᵢ. Unlike squared
gradients of the loss it needs no targets, and doesn't vanish where the model fits. Each of a few directions z in the
outputs gives one backward pass from √Hᵢ·z.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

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


class KroneckerPair(NamedTuple):
    """Two matrices whose Kronecker product acts on a layer's weights, taken as a matrix [inputs, outputs]."""

    of_inputs: Array
    of_outputs: Array


class _ForwardPass:
    """One pass of a batch through a model, which the backward passes from all directions share.

    Attributes:
        inputs: What the weights of each of the `layers` multiply, as [examples, positions, features].
    """

    def __init__(self, model: keras.Model, likelihood: Likelihood, layers: Sequence[keras.Layer], x: Tensor) -> None:
        self._likelihood = likelihood
        self._layers = layers
        self._tape = tf.GradientTape(persistent=True)
        with self._tape, recording_calls(layers, before_activation=True) as calls, keras.StatelessScope():
            self._parameters = likelihood.parameters(model(x, training=False))
        calls_by_layer = [_calls_of(layer, calls) for layer in layers]
        self._outputs = [[call.outputs for call in layer_calls] for layer_calls in calls_by_layer]
        self.inputs = [_patches(layer_calls) for layer_calls in calls_by_layer]

    def summed(self, terms_of: Callable[[list[Tensor]], list[Tensor]], directions: Tensor) -> list[Tensor]:
        """Return the sums over the `directions` of what `terms_of` gives for the gradients at the layers' outputs."""

        def add(totals: list[Tensor], direction: Tensor) -> list[Tensor]:
            return list(map(tf.add, totals, terms_of(self._gradients(direction))))

        return tf.foldl(add, directions[1:], terms_of(self._gradients(directions[0])), parallel_iterations=1)

    def _gradients(self, direction: Tensor) -> list[Tensor]:
        root = _root(self._likelihood, self._parameters, direction)
        by_layer = self._tape.gradient(self._parameters, self._outputs, root, _ZERO)
        return list(map(_by_position, self._layers, keras.tree.map_structure(_shaped_like, by_layer, self._outputs)))


def _shaped_like(gradient: Tensor, source: Tensor) -> Tensor:
    """Inside a loop, TensorFlow may lose track of a gradient's shape."""
    return tf.ensure_shape(gradient, source.shape)


def linear_layers(model: keras.Model, train: Examples) -> list[keras.Layer]:
    """The trainable Dense and Conv2D layers whose gradients follow from their calls alone.

    That leaves out those inside a loop, and those whose kernel is also used elsewhere.
    """
    candidates = [layer for layer in all_layers(model) if _is_plain_linear(layer)]
    checked: list[keras.Layer] = []

    def find_tied_kernels() -> list[Tensor]:
        with (
            tf.GradientTape(persistent=True) as tape,
            recording_calls(candidates, before_activation=True) as calls,
            keras.StatelessScope(),
        ):
            outputs = model(probe_batch(train), training=False)
        direction = tf.cast(RandomStream.PROBES.generator().normal(size=outputs.shape), outputs.dtype)
        called = {id(call.layer): call.layer for call in calls}
        are_tied = []
        for layer in called.values():
            layer_calls = _calls_of(layer, calls)
            if all(map(has_row_per_example, layer_calls)):
                sources = layer.kernel.value, [call.outputs for call in layer_calls]
                of_kernel, of_outputs = tape.gradient(outputs, sources, direction, _ZERO)
                checked.append(layer)
                are_tied.append(_has_other_uses(layer_calls, of_kernel, of_outputs))
        return are_tied

    are_tied = traced(find_tied_kernels).get_concrete_function()()
    return [layer for layer, is_tied in zip(checked, are_tied, strict=True) if not is_tied]


def require_curvature(model: keras.Model, likelihood: Likelihood, train: Examples) -> None:
    """Refuse, before any training, a likelihood that has no Fisher information to offer."""
    outputs = likelihood.parameters(outputs_of_first("train", model, train))
    likelihood.completed().fisher_root(outputs, outputs)


def diagonal(model: keras.Model, likelihood: Likelihood, train: Examples, variables: Sequence[keras.Variable]) -> Array:
    """The curvature's diagonal for `variables`, end to end. They may belong to any layer."""
    likelihood = likelihood_for(model, likelihood, train.at_hand[:8].x)
    wanted = set(map(id, variables))
    layers = [layer for layer in linear_layers(model, train) if wanted.issuperset(map(id, layer.weights))]
    in_layers = [variable for layer in layers for variable in layer.weights]
    covered = set(map(id, in_layers))
    remaining = [variable for variable in variables if id(variable) not in covered]
    network = as_seen_by(train, model)

    def by_layer(x: Tensor, directions: Tensor) -> list[Tensor]:
        return _squares_by_layer(network, likelihood, layers, x, directions)

    def by_example(x: Tensor, directions: Tensor) -> list[Tensor]:
        return _squares_by_example(network, likelihood, remaining, x, directions)

    diagonals: dict[int, Array] = {}
    for group, summed_squares in ((in_layers, by_layer), (remaining, by_example)):
        if group:
            means = _mean(summed_squares, _directions(model, train), len(train))
            diagonals.update(zip(map(id, group), means, strict=True))
    return np.concatenate([diagonals[id(variable)].ravel() for variable in variables])


def kronecker_factors(
    model: keras.Model, likelihood: Likelihood, train: Examples, layers: Sequence[keras.Layer]
) -> list[KroneckerPair]:
    """For each of some `linear_layers`, A and G such that its block is about A ⊗ G (Martens and Grosse, 2015).

    The layer's weights are a matrix [inputs, outputs] with the bias as its last row. A is the mean product of its
    inputs, and G that of the gradients at its outputs, summed over a convolution's positions.
    """
    likelihood = likelihood_for(model, likelihood, train.at_hand[:8].x)
    network = as_seen_by(train, model)

    def input_products(x: Tensor) -> list[Tensor]:
        with recording_calls(layers) as calls, keras.StatelessScope():
            network(x, training=False)
        products = []
        for layer in layers:
            inputs = _patches(_calls_of(layer, calls), masked=True)
            num_positions = tf.cast(tf.shape(inputs)[1], inputs.dtype)
            products.append(_gram(inputs) / num_positions)
        return products

    def gradient_products(x: Tensor, directions: Tensor) -> list[Tensor]:
        forward = _ForwardPass(network, likelihood, layers, x)
        return forward.summed(lambda gradients: list(map(_gram, gradients)), directions)

    batches = ((batch.x,) for batch in train.batches(_BATCH_SIZE))
    of_inputs = _mean(input_products, batches, len(train))
    of_outputs = _mean(gradient_products, _directions(network, train), len(train))
    return [KroneckerPair(*factors) for factors in zip(of_inputs, of_outputs, strict=True)]


def rotated_diagonals(
    model: keras.Model,
    likelihood: Likelihood,
    train: Examples,
    layers: Sequence[keras.Layer],
    bases: Sequence[KroneckerPair],
) -> list[Array]:
    """The diagonal of each layer's block in a basis of rows ⊗ columns, as a matrix [inputs, outputs].

    In the factors' eigenbases these are the best eigenvalues (George et al., 2018). The factors' own take a
    convolution's positions for independent, and before global pooling are too small by about their number.
    """
    likelihood = likelihood_for(model, likelihood, train.at_hand[:8].x)
    network = as_seen_by(train, model)
    input_bases = [tf.constant(basis.of_inputs) for basis in bases]
    output_bases = [tf.constant(basis.of_outputs) for basis in bases]

    def rotated_squares(x: Tensor, directions: Tensor) -> list[Tensor]:
        forward = _ForwardPass(network, likelihood, layers, x)
        inputs = list(map(_rotated, forward.inputs, input_bases))

        def squares_of(gradients: list[Tensor]) -> list[Tensor]:
            return list(map(_summed_squares, inputs, map(_rotated, gradients, output_bases)))

        return forward.summed(squares_of, directions)

    return _mean(rotated_squares, _directions(network, train), len(train))


def _is_plain_linear(layer: keras.Layer) -> bool:
    """Whether it is a Dense or ungrouped Conv2D layer, with no weights but a trainable kernel and bias."""
    if type(layer) not in (keras.layers.Dense, keras.layers.Conv2D) or getattr(layer, "groups", 1) != 1:
        return False
    expected = 2 if layer.use_bias else 1
    return len(layer.trainable_weights) == len(layer.weights) == expected


def _has_other_uses(calls: Sequence[Call], of_kernel: Tensor, of_outputs: Sequence[Tensor]) -> Tensor:
    """Whether a kernel's gradient differs from what follows from the gradients at the outputs of its layer's calls."""
    from_calls = tf.einsum("bti,bto->io", _patches(calls), _by_position(calls[0].layer, of_outputs))
    without_bias = tf.reshape(from_calls, [-1])[: math.prod(of_kernel.shape)]
    gap = without_bias - tf.reshape(of_kernel, [-1])
    return tf.norm(gap) > 0.02 * tf.norm(of_kernel)  # Leaves room for half precision.


def _squares_by_layer(
    model: keras.Model, likelihood: Likelihood, layers: Sequence[keras.Layer], x: Tensor, directions: Tensor
) -> list[Tensor]:
    """The sum over a batch of the squared gradients for each weight of some `linear_layers`, all examples at once."""
    forward = _ForwardPass(model, likelihood, layers, x)
    by_layer = forward.summed(lambda gradients: list(map(_summed_squares, forward.inputs, gradients)), directions)
    sums = []
    for layer, squares in zip(layers, by_layer, strict=True):
        if layer.use_bias:
            sums += [squares[:-1], squares[-1]]
        else:
            sums.append(squares)
    return sums


def _squares_by_example(
    model: keras.Model, likelihood: Likelihood, variables: Sequence[keras.Variable], x: Tensor, directions: Tensor
) -> list[Tensor]:
    """The sum over a batch of the squared gradients for any `variables`, from a pass for each example and direction."""
    num_directions, num_rows = tf.unstack(tf.shape(directions)[:2])

    def has_more(turn: Tensor, sums: list[Tensor]) -> Tensor:
        return turn < num_directions * num_rows

    def add_example(turn: Tensor, sums: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        row = turn % num_rows
        # A copy with the direction 0 goes along, since oneDNN may be very slow on a batch of one.
        example = keras.tree.map_structure(lambda part: tf.stack([part[row], part[row]]), x)
        direction = directions[turn // num_rows, row]
        with tf.GradientTape() as tape, keras.StatelessScope():
            parameters = likelihood.parameters(model(example, training=False))
        root = _root(likelihood, parameters, tf.stack([direction, tf.zeros_like(direction)]))
        gradients = tape.gradient(parameters, [variable.value for variable in variables], root, _ZERO)
        new_sums = []
        for total, gradient in zip(sums, gradients, strict=True):
            dense = tf.reshape(tf.convert_to_tensor(gradient), total.shape)  # That of an Embedding is sparse.
            new_sums.append(total + tf.square(dense))
        return turn + 1, new_sums

    zeros = [tf.zeros(variable.shape, variable.dtype) for variable in variables]
    _, sums = tf.while_loop(has_more, add_example, (0, zeros))
    return sums


def _rotated(values: Tensor, basis: Tensor) -> Tensor:
    return tf.tensordot(values, basis, 1)


def _summed_squares(inputs: Tensor, gradients: Tensor) -> Tensor:
    """The sum over examples of the squared gradient for a layer's weights."""
    if inputs.shape[1] == 1:
        return tf.matmul(inputs[:, 0] ** 2, gradients[:, 0] ** 2, transpose_a=True)
    return tf.reduce_sum(tf.square(tf.matmul(inputs, gradients, transpose_a=True)), axis=0)


@full_float32()
def _mean(function: Callable[..., list[Tensor]], batches: Iterator[tuple[Any, ...]], count: int) -> list[Array]:
    """Add up, in float64, what `function` returns for the arguments in each of the `batches`, and divide by `count`."""
    compiled = traced(function)
    totals = [np.array(part, np.float64) for part in compiled(*next(batches))]
    for batch in batches:
        for total, part in zip(totals, compiled(*batch), strict=True):
            total += np.asarray(part)
    return [total / count for total in totals]


def _directions(model: keras.Model, train: Examples) -> Iterator[tuple[Any, Array]]:
    """Each batch of inputs with its directions z, such that Σ z·zᵀ holds the positions' weights on its diagonal."""
    output_shape = tuple(outputs_of_first("train", model, train).shape[1:])
    size = math.prod(output_shape)
    rng = RandomStream.CURVATURE.generator()
    for batch in train.batches(_BATCH_SIZE):
        shape = (len(batch), *output_shape)
        if size <= _MAX_DIRECTIONS:
            directions = np.repeat(np.eye(size)[:, None], len(batch), axis=1)
        else:
            directions = rng.choice([-1, 1], (_MAX_DIRECTIONS, len(batch), size)) / math.sqrt(_MAX_DIRECTIONS)
        roots = 1 if batch.weights is None else np.sqrt(spread_over(batch.weights, shape))
        yield batch.x, roots * directions.reshape(-1, *shape)


def _calls_of(layer: keras.Layer, calls: Sequence[Call]) -> list[Call]:
    return [call for call in calls if call.layer is layer]


def _root(likelihood: Likelihood, parameters: Tensor, direction: Tensor) -> Tensor:
    """√H·`direction`, with H the Fisher information in the likelihood's `parameters`. It is 0 at any padding."""
    return zeroed(likelihood.fisher_root(parameters, direction), mask_of(parameters))


def _patches(calls: Sequence[Call], *, masked: bool = False) -> Tensor:
    """What one layer's weights multiply, with a 1 for the bias. With `masked`, padded positions are all 0."""
    layer = calls[0].layer
    is_convolution = isinstance(layer, keras.layers.Conv2D)
    inputs = [call.inputs for call in calls]
    if is_convolution:
        inputs = [_image_patches(layer, images) for images in inputs]
    patches = _by_position(layer, inputs)
    if layer.use_bias:
        patches = tf.concat([patches, tf.ones_like(patches[..., :1])], axis=-1)
    if not masked or is_convolution:
        return patches
    masks = [zeroed(tf.ones_like(part[..., :1]), mask_of(part)) for part in inputs]
    return patches * _by_position(layer, masks)


def _image_patches(layer: keras.layers.Conv2D, images: Tensor) -> Tensor:
    return ops.image.extract_patches(
        images, layer.kernel_size, layer.strides, layer.dilation_rate, layer.padding, layer.data_format
    )


def _by_position(layer: keras.Layer, tensors: Sequence[Tensor]) -> Tensor:
    """One tensor [examples, positions, features]. The calls of a shared layer count as further positions."""
    if getattr(layer, "data_format", None) == "channels_first":
        tensors = [ops.moveaxis(tensor, 1, -1) for tensor in tensors]
    rows = [tf.reshape(tensor, [tf.shape(tensor)[0], -1, tensor.shape[-1]]) for tensor in tensors]
    return tf.cast(tf.concat(rows, axis=1), layer.variable_dtype)


def _gram(values: Tensor) -> Tensor:
    """The sum of v·vᵀ over all the vectors v on the last axis."""
    rows = tf.reshape(values, [-1, values.shape[-1]])
    return tf.matmul(rows, rows, transpose_a=True)
