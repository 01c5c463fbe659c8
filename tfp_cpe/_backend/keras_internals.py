"""Every use of Keras's private names, kept together so that a new Keras breaks one file at most.

None has a fallback. A name that Keras drops or stops using raises an error that names the tested versions.
"""

import functools
import importlib
import random
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfp_cpe.aliases import Tensor

TESTED_VERSIONS = "3.12", "3.16"

# For the call context of each forward pass that is under way, the `id`s of the layers that have been called in it.
_called_in_pass: weakref.WeakKeyDictionary[object, set[int]] = weakref.WeakKeyDictionary()


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """`model` and every layer inside it, at any depth, each once."""
    return _attribute(model, "_flatten_layers")()


class GraphCall(NamedTuple):
    """One call in a functional model's graph, with symbolic tensors among its arguments and as its outputs."""

    operation: keras.Operation
    args: Sequence[Any]
    kwargs: dict[str, Any]
    outputs: Sequence[keras.KerasTensor]


def graph_of(model: keras.Model) -> Any:
    """A functional model itself, or the one that a Sequential model runs, which is None if it has made none."""
    return _attribute(model, "_functional") if isinstance(model, keras.Sequential) else model


def graph_calls(graph: keras.Model) -> list[GraphCall]:
    """The calls of a functional model, in the order in which it runs them."""
    nodes_by_depth = _attribute(graph, "_nodes_by_depth")
    calls = []
    for depth in sorted(nodes_by_depth, reverse=True):
        for node in nodes_by_depth[depth]:
            if node.operation and not node.is_input:
                calls.append(GraphCall(node.operation, node.arguments.args, node.arguments.kwargs, node.outputs))
    return calls


def standardised_inputs(model: keras.Model, inputs: Any) -> list[Tensor]:
    """What a Sequential or functional model makes of its `inputs` before any layer: tensors of its types and ranks."""

    def converted(tensor: Tensor) -> Tensor:
        return with_mask(model.dtype_policy.convert_input(tensor, model.autocast, model.input_dtype), mask_of(tensor))

    if _attribute(model, "_convert_input_args"):
        inputs = keras.tree.map_structure(converted, inputs)
    return _attribute(graph_of(model), "_standardize_inputs")(inputs)


@functools.cache
def outer_mode_wins() -> bool:
    """Whether a functional model's `training` overrides one that its graph fixes for a layer, as in older Keras."""
    with tf.init_scope():
        inputs = keras.Input((1,), dtype="float32", name="mode_inputs")
        outputs = _ModeCheck(name="mode_check", dtype="float32")(inputs, training=False)
        return bool(keras.Model(inputs, outputs, name="mode_model")(tf.zeros((1, 1)), training=True))


def calls_replaced(calls: Mapping[keras.Layer, Callable[..., Any]]) -> AbstractContextManager[None]:
    """Give each layer another `call` for a while. Keras has no hooks on a forward pass."""
    return _attribute_replaced("call", calls)


def activations_removed(layers: Iterable[keras.Layer]) -> AbstractContextManager[None]:
    """Make each layer's `activation` the identity for a while. Keras has no other way to show what goes into it."""
    return _attribute_replaced("activation", dict.fromkeys(layers, keras.activations.linear))


@contextmanager
def _attribute_replaced(name: str, values: Mapping[keras.Layer, object]) -> Iterator[None]:
    """Set an attribute of each layer for a while. `setattr` would make Keras track or untrack the values."""
    originals = {layer: vars(layer)[name] for layer in values if name in vars(layer)}
    try:
        for layer, value in values.items():
            vars(layer)[name] = value
        yield
    finally:
        for layer in values:
            if layer in originals:
                vars(layer)[name] = originals[layer]
            else:
                vars(layer).pop(name, None)


def is_deterministic() -> bool:
    """Whether the user has asked TensorFlow for deterministic operations. It has no public way to tell."""
    config = importlib.import_module("tensorflow.python.framework.config")
    return _attribute(config, "is_op_determinism_enabled")()


def seed_states(layer: keras.Layer) -> list[keras.Variable]:
    """The states of the `SeedGenerator`s that a layer holds itself, apart from those of the layers inside it."""
    return [generator.state for generator in _attribute(layer, "_seed_generators")]


def compiled_loss(model: keras.Model) -> Any:
    """The callable that `compile(loss=...)` made: the data term, without regularizers. None if there is no loss."""
    if getattr(model, "loss", None) is None:
        return None
    return _attribute(model, "_compile_loss")


def compiled_metrics(model: keras.Model) -> list[Any]:
    """What `compile` was given as `metrics` and `weighted_metrics`: names, functions and objects."""
    compiled = _attribute(model, "_compile_metrics")
    if compiled is None:
        return []
    given = [_attribute(compiled, "_user_metrics"), _attribute(compiled, "_user_weighted_metrics")]
    return [metric for metric in keras.tree.flatten(given) if metric is not None]


def replace_metric_updates(model: keras.Model, update: Callable[..., None]) -> None:
    """Have `update(metrics, y_true, y_pred, sample_weight)` update the compiled metrics of each output.

    A loss has no other way to change what the metrics beside it see. This patches the lists that Keras makes for one
    call of `compile`, now or as soon as it has made them. The metrics in them are the user's, and stay as they are.
    """
    compiled = _attribute(model, "_compile_metrics")

    def patch_lists() -> None:
        for metric_list in [*_attribute(compiled, "_flat_metrics"), *_attribute(compiled, "_flat_weighted_metrics")]:
            if metric_list is not None:
                vars(metric_list)["update_state"] = functools.partial(update, metric_list.metrics)

    def build_and_patch(y_true: Tensor, y_pred: Tensor) -> None:
        type(compiled).build(compiled, y_true, y_pred)
        patch_lists()

    if compiled.built:
        patch_lists()
    else:
        vars(compiled)["build"] = build_and_patch


def metric_function(metric: keras.metrics.MeanMetricWrapper) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The function that a metric averages, and the settings that it passes to it."""
    return _attribute(metric, "_fn"), dict(_attribute(metric, "_fn_kwargs"))


def replace_metric_function(metric: keras.metrics.MeanMetricWrapper, function: Callable[..., Any]) -> None:
    """Have a metric average another function. A new metric would need new variables, which a traced step can't make."""
    _replace_attribute(metric, "_fn", function)


def variable_index(optimizer: keras.optimizers.Optimizer, variable: keras.Variable) -> int:
    """Where a variable stands among those that the optimizer was built for."""
    return _attribute(optimizer, "_get_variable_index")(variable)


def mask_of(tensor: Tensor) -> Any:
    """The mask that Keras has attached to a tensor, or None."""
    return _imported("backend.common.masking", "get_keras_mask")(tensor)


def with_mask(tensor: Tensor, mask: Any) -> Any:
    """`tensor`, with `mask` attached unless that is None. Every operation on a tensor drops its mask."""
    if mask is not None:
        _imported("backend.common.masking", "set_keras_mask")(tensor, mask)
    return tensor


def is_squashed(outputs: Any) -> bool:
    """Whether `outputs` came straight from a Keras softmax or sigmoid activation."""
    for activation in (keras.activations.softmax, keras.activations.sigmoid):
        _attribute(activation(tf.zeros((1, 2))), "_keras_logits")  # Or every answer would be no.
    return hasattr(outputs, "_keras_logits")


def logits_of(outputs: Any) -> Any:
    """What went into the activation, with the same mask, for outputs that `is_squashed`."""
    return with_mask(tf.identity(_attribute(outputs, "_keras_logits")), mask_of(outputs))


def is_first_call_of_pass(layer: keras.Layer) -> bool:
    """Ask once in each call of `layer`. A forward pass lasts as long as the call of its outermost layer."""
    context = _call_context()
    if context is None:  # Rightly so only where `call` is used directly.
        check = _ContextCheck(name="context_check")
        check.built = True
        check(tf.zeros((1, 1)))
        return True
    called = _called_in_pass.setdefault(context, set())
    is_first = id(layer) not in called
    called.add(id(layer))
    return is_first


def take_calls_like(wrapper: keras.Layer, layer: keras.Layer) -> None:
    """Make Keras read a wrapper's arguments by the wrapped layer's signature, and pass them on unconverted."""
    _replace_attribute(wrapper, "_call_signature", _attribute(layer, "_call_signature"))
    _replace_attribute(wrapper, "_convert_input_args", False)
    _replace_attribute(wrapper, "_allow_non_tensor_positional_args", True)


def is_inferring_shapes() -> bool:
    """Whether Keras is only running the code for its shapes, as `fit` does before any callback."""
    return _imported("backend.common.symbolic_scope", "in_symbolic_scope")()


def trusting_lambdas() -> AbstractContextManager[None]:
    """A context in which Lambda layers can be rebuilt. Only for a model that is in memory, never for a file."""
    return _imported("saving.serialization_lib", "SafeModeScope")(False)


def seed_source() -> Any:
    """Where Keras gets a seed for whatever is given none: Python's `random`, except in `seeding_from`."""
    return _imported("random.seed_generator", "python_random")


@contextmanager
def seeding_from(seed: int) -> Iterator[None]:
    """Give Keras a source of its own. Other threads, such as a Dask worker's, draw from Python's at any moment."""
    shared = seed_source()
    seeded = random.Random(seed)
    module: Any = importlib.import_module("keras.src.random.seed_generator")
    try:
        # An initializer with no seed must draw from the source that is replaced, or Keras has moved to another.
        trial = random.Random(0)
        module.python_random = trial
        keras.initializers.RandomNormal()
        if trial.getstate() == random.Random(0).getstate():
            raise _changed("seed_generator.python_random")
        module.python_random = seeded
        yield
    finally:
        module.python_random = shared


class _ContextCheck(keras.Layer):
    """A layer that fails if Keras's call context can't be found during its call."""

    def call(self, inputs: Any) -> Any:
        if _call_context() is None:
            raise _changed("current_call_ctx")
        return inputs


class _ModeCheck(keras.Layer):
    """A layer that adds 1 in training."""

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        return inputs + 1 if training else inputs


def _call_context() -> Any:
    return _imported("backend.common.global_state", "get_global_attribute")("current_call_ctx")


def _attribute(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        raise _changed(name) from None


def _replace_attribute(owner: object, name: str, value: object) -> None:
    """Set a private attribute, which must exist, or Keras would no longer read it."""
    _attribute(owner, name)
    vars(owner)[name] = value


def _imported(module: str, name: str) -> Any:
    try:
        return _attribute(importlib.import_module(f"keras.src.{module}"), name)
    except ImportError:
        raise _changed(f"keras.src.{module}") from None


def _changed(name: str) -> RuntimeError:
    """The error for a private name that this version of Keras doesn't have or use."""
    oldest, newest = TESTED_VERSIONS
    return RuntimeError(
        f"tfp_cpe relies on `{name}`, which Keras {keras.__version__} has changed. It is tested with Keras {oldest} "
        f'and {newest}. Upgrade tfp_cpe, or run `pip install "keras=={newest}.*"`.'
    )
