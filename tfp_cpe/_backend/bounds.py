"""The range that a traced tensor has whatever the weights are, read from the operations that make it.

No config shows a final `exp` in a Lambda or a subclassed model, and no trial run proves that outputs are always
positive. The graph shows both. An operation that has no rule here may give any number.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray
from scipy import special

from tfp_cpe.aliases import Tensor

_UNLINKED = "tfp_cpe_unlinked"  # The name of an identity operation at which the walk through the graph stops.
_DEEPEST = 40  # A head is a few operations, and a residual network's chain of sums can be hundreds.

# Operations that never fall as their argument rises, and so map bounds to bounds.
_RISING: dict[str, Callable[[NDArray[np.float64]], NDArray[np.float64]]] = {
    "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log": lambda x: np.log(np.maximum(x, 0)),
    "Log1p": lambda x: np.log1p(np.maximum(x, -1)),
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.clip(x, 0, 6),
    "Sigmoid": special.expit,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sqrt": lambda x: np.sqrt(np.maximum(x, 0)),
    "Tanh": np.tanh,
}
# Operations that keep the values in place, that move them, and that pick or average some of them.
_KEEPING = ("Cast", "EnsureShape", "Identity", "StopGradient")
_RESHAPING = ("ExpandDims", "Reshape", "Squeeze")
_SELECTING = ("AvgPool", "GatherV2", "Max", "MaxPool", "Mean", "Min", "ResizeBilinear", "Slice", "StridedSlice", "Tile")


@dataclass(frozen=True)
class Bounds:
    """The least and the greatest value for each column, which is a place on the last axis, or one pair for all."""

    lower: NDArray[np.float64]
    upper: NDArray[np.float64]

    @classmethod
    def between(cls, lower: ArrayLike, upper: ArrayLike) -> "Bounds":
        """Make them from numbers or vectors. NaN, as from ∞ − ∞, stands for no bound."""
        lower = np.where(np.isnan(lower), -np.inf, lower)
        upper = np.where(np.isnan(upper), np.inf, upper)
        lower, upper = np.broadcast_arrays(np.atleast_1d(lower), np.atleast_1d(upper))
        return cls(lower, upper)

    @property
    def is_positive(self) -> NDArray[np.bool_]:
        """Which columns vary, and are never below 0."""
        return (self.lower >= 0) & (self.upper > self.lower)

    @property
    def is_negative(self) -> NDArray[np.bool_]:
        """Which columns vary, and are never above 0."""
        return (self.upper <= 0) & (self.upper > self.lower)

    @property
    def are_probabilities(self) -> bool:
        """Whether all the columns vary between 0 and 1."""
        return bool(self.is_positive.all() and (self.upper <= 1 + 1e-6).all())

    def pooled(self) -> "Bounds":
        """One pair that holds for every column."""
        return Bounds.between(self.lower.min(), self.upper.max())

    def widened(self, width: int) -> "Bounds":
        """A pair for each of `width` columns."""
        source = self if self.lower.size == width else self.pooled()
        return Bounds(np.broadcast_to(source.lower, width), np.broadcast_to(source.upper, width))


UNBOUNDED = Bounds.between(-np.inf, np.inf)


def bounds_of(tensor: Tensor) -> Bounds:
    """The bounds of each column of a traced tensor. An eager one has no history, and so no bounds."""
    if not tf.is_symbolic_tensor(tensor):
        return UNBOUNDED
    if tf.get_static_value(tensor) is not None:
        return UNBOUNDED.widened(width_of(tensor))
    with np.errstate(all="ignore"):
        return _Reader().read(tensor, depth=0).widened(width_of(tensor))


def width_of(tensor: Tensor) -> int:
    """How many columns are told apart: one, unless there is a last axis of known length after that of the examples."""
    if tensor.shape.rank is None or tensor.shape.rank < 2:
        return 1
    return tensor.shape[-1] or 1


def marked_as_unlinked(tensor: Tensor) -> Tensor:
    """The same values, which `bounds_of` takes for unbounded whatever made them."""
    return tf.identity(tensor, name=_UNLINKED)


class _Reader:
    """Walks back through a graph, and visits each tensor once."""

    def __init__(self) -> None:
        self._known: dict[str, Bounds] = {}

    def read(self, tensor: Tensor, depth: int) -> Bounds:
        if depth > _DEEPEST or not tf.is_symbolic_tensor(tensor):
            return UNBOUNDED
        if tensor.name not in self._known:
            self._known[tensor.name] = self._of_operation(tensor, depth + 1)
        return self._known[tensor.name]

    def _of_operation(self, tensor: Tensor, depth: int) -> Bounds:
        operation = tensor.op
        kind = operation.type

        def argument(index: int) -> Bounds:
            return self.read(operation.inputs[index], depth)

        if _UNLINKED in operation.name:
            return UNBOUNDED
        if kind == "Const":
            return _of_constant(tensor)
        if kind in _KEEPING:
            return argument(0)
        if kind in _RESHAPING or kind == "Transpose":
            return argument(0) if _keeps_columns(tensor) else argument(0).pooled()
        if kind in _SELECTING:
            return argument(0).pooled()
        if kind in ("ConcatV2", "Pack"):
            return self._of_joined(tensor, depth)
        if kind in ("Select", "SelectV2"):
            return _union([argument(1), argument(2)])
        bounds = _of_function(operation, argument)
        if bounds is None:
            bounds = _of_arithmetic(operation, argument)
        return bounds

    def _of_joined(self, tensor: Tensor, depth: int) -> Bounds:
        """The bounds of a stack or a concatenation."""
        operation = tensor.op
        parts = list(operation.inputs)
        if operation.type == "Pack":
            axis = operation.get_attr("axis")
            widths = [1] * len(parts)
        else:
            axis = tf.get_static_value(parts.pop())
            widths = [width_of(part) for part in parts]
        by_part = [self.read(part, depth) for part in parts]
        if axis is None or width_of(tensor) == 1:
            return _union([bounds.pooled() for bounds in by_part])
        if axis not in (-1, tensor.shape.rank - 1):
            return _union(by_part)
        columns = [bounds.widened(width) for bounds, width in zip(by_part, widths, strict=True)]
        lower = np.concatenate([bounds.lower for bounds in columns])
        upper = np.concatenate([bounds.upper for bounds in columns])
        return Bounds.between(lower, upper)


def _of_function(operation: tf.Operation, argument: Callable[[int], Bounds]) -> Bounds | None:
    """The bounds of a function of one tensor, or None if it is no such function that has a rule."""
    kind = operation.type
    if kind in _RISING:
        function = _RISING[kind]
        return Bounds.between(function(argument(0).lower), function(argument(0).upper))
    if kind == "Softmax" or _is_share_of_sum(operation, argument):
        return Bounds.between(0, 1)
    if kind == "LogSoftmax":
        return Bounds.between(-np.inf, 0)
    if kind == "Neg":
        return _negated(argument(0))
    if kind == "Reciprocal":
        return _reciprocal(argument(0))
    if kind == "Abs":
        return Bounds.between(0, np.maximum(-argument(0).lower, argument(0).upper))
    if kind == "Square" or _is_square(operation):
        return Bounds.between(0, np.maximum(argument(0).lower ** 2, argument(0).upper ** 2))
    if kind == "Sum" and (argument(0).lower >= 0).all():
        return Bounds.between(0, np.inf)
    return None


def _of_arithmetic(operation: tf.Operation, argument: Callable[[int], Bounds]) -> Bounds:
    """The bounds of an operation on two tensors, by interval arithmetic. Any other operation is unbounded."""
    kind = operation.type
    if kind in ("Add", "AddV2"):
        return _sum(argument(0), argument(1))
    if kind == "Sub":
        return _sum(argument(0), _negated(argument(1)))
    if kind == "Mul":
        if _has_exposure(operation, argument):
            return Bounds.between(0, np.inf)
        return _product(argument(0), argument(1))
    if kind == "RealDiv":
        return _product(argument(0), _reciprocal(argument(1)))
    if kind in ("Maximum", "Minimum"):
        pick = np.maximum if kind == "Maximum" else np.minimum
        first = argument(0)
        second = argument(1)
        return Bounds.between(pick(first.lower, second.lower), pick(first.upper, second.upper))
    return UNBOUNDED


def _of_constant(tensor: Tensor) -> Bounds:
    values = np.asarray(tf.get_static_value(tensor))
    if values.dtype.kind in "OSUc" or not values.size:
        return UNBOUNDED
    values = values.astype(np.float64)
    return Bounds.between(values.min(), values.max())


def _keeps_columns(tensor: Tensor) -> bool:
    """Whether a reshape or a transposition leaves the last axis as it is."""
    source = tensor.op.inputs[0]
    if tensor.op.type == "Transpose":
        order = tf.get_static_value(tensor.op.inputs[1])
        return order is not None and order[-1] == len(order) - 1
    return width_of(source) == width_of(tensor)


def _is_square(operation: tf.Operation) -> bool:
    if operation.type == "Pow":
        return np.array_equal(tf.get_static_value(operation.inputs[1]), 2)
    return operation.type == "Mul" and operation.inputs[0] is operation.inputs[1]


def _is_share_of_sum(operation: tf.Operation, argument: Callable[[int], Bounds]) -> bool:
    """Whether it divides positive values by their sum, as a softmax that is written out does."""
    if operation.type != "RealDiv":
        return False
    divisor = operation.inputs[1].op
    return divisor.type == "Sum" and divisor.inputs[0] is operation.inputs[0] and bool(argument(0).is_positive.all())


def _has_exposure(product: tf.Operation, argument: Callable[[int], Bounds]) -> bool:
    """Whether a rate is multiplied by one of the model's inputs, such as the time for which events were counted."""
    for rate, exposure in ((0, 1), (1, 0)):
        is_rate = argument(rate).is_positive.all() and np.isinf(argument(rate).upper).all()
        if is_rate and _is_input(product.inputs[exposure]):
            return True
    return False


def _is_input(tensor: Tensor) -> bool:
    """Whether a tensor is one of the graph's inputs, or a part of one."""
    while tensor.op.type in (*_KEEPING, *_RESHAPING, "Slice", "StridedSlice"):
        tensor = tensor.op.inputs[0]
    return tensor.op.type in ("IteratorGetNext", "Placeholder")


def _negated(bounds: Bounds) -> Bounds:
    return Bounds(-bounds.upper, -bounds.lower)


def _sum(first: Bounds, second: Bounds) -> Bounds:
    return Bounds.between(first.lower + second.lower, first.upper + second.upper)


def _product(first: Bounds, second: Bounds) -> Bounds:
    corners = np.array(
        [first.lower * second.lower, first.lower * second.upper, first.upper * second.lower, first.upper * second.upper]
    )
    corners[np.isnan(corners)] = 0  # The bound 0 times the bound ∞.
    return Bounds.between(corners.min(axis=0), corners.max(axis=0))


def _reciprocal(bounds: Bounds) -> Bounds:
    if (bounds.lower < 0).any():
        return UNBOUNDED
    return Bounds.between(1 / bounds.upper, 1 / np.abs(bounds.lower))


def _union(parts: list[Bounds]) -> Bounds:
    lower = np.broadcast_arrays(*(bounds.lower for bounds in parts))
    upper = np.broadcast_arrays(*(bounds.upper for bounds in parts))
    return Bounds.between(np.min(lower, axis=0), np.max(upper, axis=0))
