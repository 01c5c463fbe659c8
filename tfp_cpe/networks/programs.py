"""A model's graph as a flat list of calls, so that a part of it can be run.

`keras.Model(inner_tensors, outputs)` can't reach into a nested model, and it adds nodes to the user's layers.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras

from tfp_cpe._backend.keras_internals import GraphCall, graph_calls, graph_of, outer_mode_wins, standardised_inputs
from tfp_cpe.aliases import Tensor
from tfp_cpe.networks.copying import is_graph


@dataclass(frozen=True)
class Slot:
    """Stands for one tensor of a forward pass."""

    number: int


Values = dict[Slot, Any]
MODEL_INPUTS = Slot(0)  # All of them, in the structure that they are passed in.


@dataclass(frozen=True, eq=False)
class Step:
    """One call of a layer or a bare operation, or the conversion of a model's inputs.

    Attributes:
        args, kwargs: With a `Slot` for each tensor.
        training: The mode that the graph fixes for this call, if any.
    """

    operation: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    outputs: Sequence[Slot]
    training: bool | None = None

    @functools.cached_property
    def inputs(self) -> list[Slot]:
        """The tensors that it reads."""
        return [leaf for leaf in keras.tree.flatten((self.args, self.kwargs)) if isinstance(leaf, Slot)]

    @property
    def weights(self) -> list[keras.Variable]:
        """Those of its layer, if it has one."""
        return self.operation.weights if isinstance(self.operation, keras.Layer) else []

    def run(self, values: Values, training: bool | None) -> Values:
        """Return its outputs, given the `values` of its inputs and the mode of the whole pass."""

        def filled(leaf: Any) -> Any:
            return values[leaf] if isinstance(leaf, Slot) else leaf

        args, kwargs = keras.tree.map_structure(filled, (self.args, self.kwargs))
        if isinstance(self.operation, keras.Layer):
            kwargs["training"] = training if self.training is None else self.training
        outputs = self.operation(*args, **kwargs)
        return dict(zip(self.outputs, keras.tree.flatten(outputs), strict=False))


@dataclass(frozen=True, eq=False)
class Program:
    """Steps in the order in which Keras runs them, from some `inputs` to some `outputs`."""

    inputs: Sequence[Slot]
    steps: Sequence[Step]
    outputs: Sequence[Slot]

    def run(self, x: Any, training: bool | None) -> Tensor | tuple[Tensor, ...]:
        """Return the outputs for the inputs `x`. Several of either are a tuple."""
        given = [x] if len(self.inputs) == 1 else x
        values = dict(zip(self.inputs, given, strict=True))
        for step in self.steps:
            values |= step.run(values, training)
        outputs = tuple(values[slot] for slot in self.outputs)
        return outputs[0] if len(outputs) == 1 else outputs


class Part(keras.Layer):
    """Runs a `program` of a model's layers.

    It has all the model's weights, in their order. So priors, optimizers and draws treat it as they do the model.
    """

    def __init__(self, model: keras.Model, program: Program) -> None:
        super().__init__(name=f"part_of_{model.name}", autocast=False, dtype="float32")
        self.model = model
        self.program = program
        self.supports_masking = True
        self.built = True

    def call(self, x: Any, training: bool | None = None) -> Any:
        return self.program.run(x, training)

    def compute_mask(self, inputs: Any, previous_mask: Tensor = None) -> None:
        """The layers have put their mask on the outputs."""


def program_of(model: keras.Layer) -> Program | None:
    """Return the whole of a model as a program, or None if its graph doesn't show all that it does."""
    if not _is_plain_graph(model):
        return None
    flattener = _Flattener()
    outputs = flattener.add_model(model, MODEL_INPUTS, training=None)
    return Program([MODEL_INPUTS], flattener.steps, outputs)


class _Flattener:
    """Collects the steps of a model and of those inside it. A model that is called twice gives its steps twice."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._numbers = itertools.count(MODEL_INPUTS.number + 1)

    def add_model(self, model: keras.Model, inputs: Any, training: bool | None) -> list[Slot]:
        """Add one call of a model, given a structure of slots as its `inputs`. Return the slots of its outputs."""
        graph = graph_of(model)
        converted = self._new_slots(len(graph.inputs))
        self.steps.append(Step(functools.partial(standardised_inputs, model), (inputs,), {}, converted))
        slots = dict(zip(map(id, graph.inputs), converted, strict=True))
        for call in graph_calls(graph):
            outputs = self._add_call(call, slots, training)
            slots.update(zip(map(id, call.outputs), outputs, strict=True))
        return [slots[id(output)] for output in graph.outputs]

    def _add_call(self, call: GraphCall, slots: dict[int, Slot], training: bool | None) -> list[Slot]:
        def as_slot(leaf: Any) -> Any:
            return slots[id(leaf)] if isinstance(leaf, keras.KerasTensor) else leaf

        args, kwargs = keras.tree.map_structure(as_slot, (call.args, call.kwargs))
        if isinstance(call.operation, keras.Layer):
            chosen_mode = kwargs.pop("training", None)
            if chosen_mode is not None and not outer_mode_wins():
                training = chosen_mode
        has_only_inputs = len(args) == 1 and all(leaf is None for leaf in keras.tree.flatten(kwargs))
        if has_only_inputs and _is_plain_graph(call.operation):
            return self.add_model(call.operation, args[0], training)
        outputs = self._new_slots(len(call.outputs))
        self.steps.append(Step(call.operation, args, kwargs, outputs, training))
        return outputs

    def _new_slots(self, count: int) -> list[Slot]:
        return [Slot(next(self._numbers)) for _ in range(count)]


def _is_plain_graph(layer: Any) -> bool:
    """Whether calling it runs its graph and nothing else."""
    if not is_graph(layer) or graph_of(layer) is None or layer.activity_regularizer is not None:
        return False
    return all(method.__module__.startswith("keras.") for method in (type(layer).call, type(layer).__call__))
