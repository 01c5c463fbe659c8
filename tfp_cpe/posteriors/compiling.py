"""Tracing a posterior's network once, for all its draws and batches."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras

from tfp_cpe._backend.devices import can_compile, uses_xla
from tfp_cpe._backend.tracing import traced_for_any_batch
from tfp_cpe.aliases import Inputs, Tensor
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.networks.layer_state import has_users_code
from tfp_cpe.posteriors.evaluation import OfOneDraw
from tfp_cpe.posteriors.network import FrozenNetwork
from tfp_cpe.posteriors.stacked import StackedNetwork, can_stack


class CompiledNetwork(FrozenNetwork):
    """Holds each traced function as a cached property whose name starts with `_compiled_`. So may a subclass."""

    @functools.cached_property
    def _compiled_outputs(self) -> Callable[..., Tensor]:
        return self._compile(self._outputs)

    @functools.cached_property
    def _compiled_step(self) -> Callable[..., OfOneDraw]:
        def step(weights: Sequence[Tensor], x: Inputs, y: Tensor | None, position_weights: Tensor | None) -> OfOneDraw:
            return OfOneDraw.of(self.likelihood, self._outputs(weights, x), y, position_weights)

        return self._compile(step)

    @functools.cached_property
    def _compiled_stacked(self) -> StackedNetwork | None:
        """The network as a function of all draws at once, or None if it has no such form."""
        if self._may_stack and can_stack(self._model, self.likelihood):
            return StackedNetwork(self._variables, self._outputs)
        return None

    @property
    def _may_use_xla(self) -> bool:
        return True

    @property
    def _may_stack(self) -> bool:
        return True

    def _step(self, weights: Sequence[Tensor], batch: Examples) -> OfOneDraw:
        """Evaluate one draw on one batch."""
        return self._compiled_step(weights, *batch.parts)

    def _compile(self, function: Callable[..., Any]) -> "_LazyTrace":
        return _LazyTrace(
            function, self._model, may_use_xla=self._may_use_xla, has_users_likelihood=has_users_code(self.likelihood)
        )

    def _forget_traces(self) -> None:
        """Drop the traces of `_outputs`, in a copy for which that function has changed."""
        for name in ("_compiled_outputs", "_compiled_step", "_compiled_stacked", "_compiled_shortcut"):
            vars(self).pop(name, None)

    def _with_traces_of(self, earlier: "CompiledNetwork | None") -> Self:
        """Take over what an earlier posterior of this class, on the very same model, has traced."""
        if earlier is None:
            return self
        traces = {name: trace for name, trace in vars(earlier).items() if name.startswith("_compiled_")}
        if earlier.likelihood.get_config() != self.likelihood.get_config():
            traces.pop("_compiled_step", None)
            traces.pop("_compiled_shortcut", None)
        vars(self).update(traces)
        return self


class _LazyTrace:
    """A function of a draw and a batch. It is traced at its first call, since only a batch shows if XLA can run it."""

    def __init__(
        self, function: Callable[..., Any], model: keras.Model, *, may_use_xla: bool, has_users_likelihood: bool
    ) -> None:
        self._function = function
        self._model = model
        self._may_use_xla = may_use_xla
        self._has_users_likelihood = has_users_likelihood
        self._traced: Callable[..., Any] | None = None

    def __call__(self, weights: Sequence[Tensor], x: Inputs, *targets: Tensor | None) -> Any:
        if self._traced is None:
            jit_compile = self._suits_xla(weights, x, *targets)
            self._traced = traced_for_any_batch(self._function, jit_compile=jit_compile)
        return self._traced(weights, x, *targets)

    def _suits_xla(self, weights: Sequence[Tensor], x: Inputs, *targets: Tensor | None) -> bool:
        if not self._may_use_xla or not uses_xla(self._model, x):
            return False
        if self._has_users_likelihood:
            return can_compile(self._function, weights, x, *targets)
        return True
