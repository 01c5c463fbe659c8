"""Cutting a network into a frozen prefix, which need run only once on each example, and the head that remains.

The prefix is every call that depends on nothing that can change. The tensors that the head reads from it are the
features. They may include the model's inputs, or the start of a skip connection.
"""

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.keras_internals import all_layers, mask_of
from tfp_cpe._backend.tracing import traced_operations
from tfp_cpe.aliases import Tensor
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.networks.layer_calls import probe_batch
from tfp_cpe.networks.layer_state import is_users
from tfp_cpe.networks.programs import MODEL_INPUTS, Part, Program, Slot, Step, Values, program_of
from tfp_cpe.networks.random_layers import at_means

_LEAST_WORK = 100_000  # Multiplications for each example. Below that, a call's overhead outweighs them.
_SOME_ROWS = slice(3, 6)
_UNREPEATABLE = ("Random", "TruncatedNormal", "Multinomial", "PyFunc", "AssignAdd", "AssignSub", "AssignVariable")


@dataclass(frozen=True, eq=False)
class Cut:
    """A model as `head(prefix(x))`. Both share its layers, and list all its weights.

    Attributes:
        prefix_positions: Where the weights that the prefix reads stand among the model's.
        idle_positions: Those of them that the head doesn't read.
        feature_bytes, input_size: The bytes of one probed example's features, and the numbers in its inputs.
    """

    prefix: Part
    head: Part
    prefix_positions: Sequence[int]
    idle_positions: frozenset[int]
    feature_bytes: int
    input_size: int

    @property
    def place(self) -> tuple[Slot, ...]:
        """The features. They tell this cut from any other of the same model."""
        return tuple(self.prefix.program.outputs)

    def bytes_for(self, examples: Examples) -> float:
        """Estimate the memory that the features of some `examples` take. Larger inputs may have larger features."""
        growth = max(_size_of_one(examples.at_hand[:1].x) / self.input_size, 1)
        return len(examples) * self.feature_bytes * growth


def find_cut(
    model: keras.Layer, examples: Examples, *, training: bool, varying: Collection[keras.Layer] = ()
) -> Cut | None:
    """Return the cut after the longest frozen prefix, or None if that has too little work in it to pay.

    Args:
        model: A Sequential or functional model. Any other has no cut.
        examples: Some of them are run through it, since no config shows a mask, noise or state.
        training: Whether the prefix must also give the same features in training.
        varying: Layers to leave to the head.
    """
    if not any(weight.ndim > 1 and not weight.trainable for weight in model.weights):
        return None
    whole = program_of(model)
    if whole is None:
        return None
    frozen = _computable([step for step in whole.steps if _is_frozen(step, varying)])
    if not any(weight.ndim > 1 for step in frozen for weight in step.weights):
        return None
    x = probe_batch(examples)
    probe = _Probe(frozen, x, training=training)
    steps = _with_storable_features(whole, probe)
    if sum(probe.work_of(step) for step in steps) < _LEAST_WORK:
        return None
    cut = _cut_after(steps, model, whole, probe)
    return cut if _is_faithful(cut, model, x, training=training) else None


def _is_frozen(step: Step, varying: Collection[keras.Layer]) -> bool:
    """Whether neither training nor a draw changes what the step's layer holds."""
    if not isinstance(step.operation, keras.Layer):
        return True
    for layer in all_layers(step.operation):
        if layer in varying or (isinstance(layer, keras.layers.BatchNormalization) and layer.trainable):
            return False
    # A variational layer has a KL term as its regularizer, and draws its weights even when it is frozen.
    return not any(weight.trainable or hasattr(weight.regularizer, "kl") for weight in step.weights)


def _computable(steps: Sequence[Step]) -> list[Step]:
    """Those of the steps that need no step outside them."""
    known = {MODEL_INPUTS}
    kept = []
    for step in steps:
        if known.issuperset(step.inputs):
            known.update(step.outputs)
            kept.append(step)
    return kept


class _Probe:
    """Runs frozen steps on a batch in inference, and on some of its rows in the mode that the cut is for.

    Attributes:
        steps: Those that are functions of their inputs alone.
        values: Their outputs for the whole batch.
    """

    def __init__(self, steps: Sequence[Step], x: Any, *, training: bool) -> None:
        self.steps: list[Step] = []
        self.values: Values = {MODEL_INPUTS: x}
        self._num_rows = len(keras.tree.flatten(x)[0])
        self._of_some_rows: Values = {MODEL_INPUTS: keras.tree.map_structure(lambda batch: batch[_SOME_ROWS], x)}
        for step in steps:
            if all(slot in self.values for slot in step.inputs):
                self._try(step, training)

    def is_storable(self, slot: Slot) -> bool:
        """Whether a tensor has no mask, and a row of numbers for each example that depends on that example alone."""
        tensor = self.values[slot]
        if not isinstance(tensor, tf.Tensor) or tensor.dtype == tf.string or mask_of(tensor) is not None:
            return False
        return tensor.shape[:1] == [self._num_rows] and _are_close(tensor[_SOME_ROWS], self._of_some_rows[slot])

    def work_of(self, step: Step) -> float:
        """Estimate a step's multiplications for one example, from its kernels and the positions of its outputs."""
        outputs = self.values[step.outputs[0]]
        if isinstance(step.operation, keras.layers.Embedding) or not isinstance(outputs, tf.Tensor):
            return 0
        num_positions = math.prod(outputs.shape[1:-1])
        return num_positions * sum(math.prod(weight.shape) for weight in step.weights if weight.ndim > 1)

    def _try(self, step: Step, training: bool) -> None:
        with keras.StatelessScope(collect_losses=True) as scope:
            outputs = step.run(self.values, training=False)
            of_some_rows = step.run(self._of_some_rows, training=training)
        has_effects = bool(scope.state_mapping) or (training and bool(scope.losses))
        if has_effects or (_has_users_code(step) and not _is_repeatable(step, self.values, training)):
            return
        self.steps.append(step)
        self.values |= outputs
        self._of_some_rows |= of_some_rows


def _has_users_code(step: Step) -> bool:
    if not isinstance(step.operation, keras.Layer):
        return False
    return any(is_users(layer) or isinstance(layer, keras.layers.Lambda) for layer in all_layers(step.operation))


def _is_repeatable(step: Step, values: Values, training: bool) -> bool:
    """Whether a step's trace has no noise, and is the same in both modes. A probe can miss noise that is rare."""

    def run(mode: bool) -> None:
        with keras.StatelessScope():
            step.run(values, mode)

    in_inference = traced_operations(functools.partial(run, False))
    if any(word in operation.kind for operation in in_inference for word in _UNREPEATABLE):
        return False
    return not training or traced_operations(functools.partial(run, True)) == in_inference


def _with_storable_features(whole: Program, probe: _Probe) -> list[Step]:
    """The probed steps, less as many of the last as it takes for all features to be storable. There may be none."""
    steps = probe.steps
    while steps:
        features = _features_of(steps, whole)
        if set(features) & set(whole.outputs):
            return []  # Nothing is left to train or to draw.
        unfit = {slot for slot in features if not probe.is_storable(slot)}
        if not unfit:
            break
        steps = _computable([step for step in steps if unfit.isdisjoint(step.outputs)])
    return steps


def _features_of(steps: Sequence[Step], whole: Program) -> list[Slot]:
    """The outputs of some steps that the rest of the program reads or returns."""
    read = set(whole.outputs)
    for step in set(whole.steps).difference(steps):
        read.update(step.inputs)
    return [slot for step in steps for slot in step.outputs if slot in read]


def _cut_after(steps: Sequence[Step], model: keras.Model, whole: Program, probe: _Probe) -> Cut:
    features = _features_of(steps, whole)
    later_steps = [step for step in whole.steps if step not in steps]
    prefix_positions = _positions_read_by(steps, model)
    return Cut(
        prefix=Part(model, Program(whole.inputs, steps, features)),
        head=Part(model, Program(features, later_steps, whole.outputs)),
        prefix_positions=prefix_positions,
        idle_positions=frozenset(prefix_positions).difference(_positions_read_by(later_steps, model)),
        feature_bytes=sum(probe.values[slot][:1].numpy().nbytes for slot in features),
        input_size=_size_of_one(probe.values[MODEL_INPUTS]),
    )


def _positions_read_by(steps: Sequence[Step], model: keras.Model) -> list[int]:
    read = {id(weight) for step in steps for weight in step.weights}
    return [position for position, weight in enumerate(model.weights) if id(weight) in read]


def _size_of_one(x: Any) -> int:
    """How many numbers one example of a batch has."""
    return sum(math.prod(batch.shape[1:]) for batch in keras.tree.flatten(x))


def _is_faithful(cut: Cut, model: keras.Model, x: Any, *, training: bool) -> bool:
    """Whether the two parts give the model's outputs and mask for `x`, and change the same variables."""
    with keras.StatelessScope() as of_model, at_means():
        expected = model(x, training=training)
    with keras.StatelessScope() as of_parts, at_means():
        found = cut.head(cut.prefix(x, training=False), training=training)
    if of_parts.state_mapping.keys() != of_model.state_mapping.keys():
        return False
    return _are_close(found, expected) and np.array_equal(mask_of(found), mask_of(expected))


def _are_close(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors are equal, to within the rounding of their type."""
    if not isinstance(second, tf.Tensor) or first.shape != second.shape or first.dtype != second.dtype:
        return False
    if not first.dtype.is_floating:
        return np.array_equal(first, second)
    expected = np.asarray(second, np.float64)
    share = 0.05 if first.dtype.size == 2 else 0.001
    tolerance = share * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(np.asarray(first, np.float64), expected, rtol=0, atol=tolerance, equal_nan=True)
