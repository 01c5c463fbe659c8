"""TFP's No-U-Turn sampler, in coordinates where the prior has unit scale."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend.probability import mcmc
from tfp_cpe._backend.tracing import traced
from tfp_cpe.aliases import Tensor
from tfp_cpe.priors.term import weight_scales
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.training.chains.sampler import Sampler
from tfp_cpe.training.compiling import uses_xla
from tfp_cpe.training.energy import Energy, constant_parts
from tfp_cpe.training.method import Target

MAX_TREE_DEPTH = 10


@dataclass(frozen=True)
class NoUTurnState:
    """A chain's seed, and its transitions since the last tuning: all, the divergent, and those at the tree's limit."""

    seed: int
    transitions: int = 0
    divergent: int = 0
    at_max_depth: int = 0


class _KernelState(NamedTuple):
    """What TFP's kernel takes and returns: the position, and its nested record of the last transition."""

    position: Tensor
    results: Any


class NoUTurnSampler(Sampler[NoUTurnState]):
    """A step is one transition. The step size adapts over most of the `burn_in`."""

    state_classes = (NoUTurnState,)

    def __init__(self, model: keras.Model, target: Target, *, burn_in: int, thinning: int) -> None:
        self._energy = Energy(model, target, training=False)
        self._burn_in = burn_in
        self._thinning = thinning
        self.drawn = model.trainable_weights
        self._scales = weight_scales(target.prior, model)
        self._kernel = self._adapting_kernel(target)
        self._template = self._first_kernel_state()
        self.variables = [_variable_for(value) for value in tf.nest.flatten(self._template)]
        # Here XLA pays on a CPU too: a trajectory is thousands of tiny operations.
        self._compiled_loop = traced(self._loop, jit_compile=uses_xla(model, target, pays_on_cpu=True))

    def start(self, seed: int, caution: float) -> None:
        self._write_variables(self._first_kernel_state())
        self.state = NoUTurnState(seed)

    def tune(self, stage: int) -> int:
        self.state = NoUTurnState(self.state.seed)
        return self._burn_in if stage == 0 else self._thinning

    def move(self, first_step: int, steps: int) -> bool:
        state = self.state
        key = tf.constant(RandomStream.TRANSITIONS.key(state.seed), tf.int64)
        faults = self._compiled_loop(key, tf.constant(first_step), tf.constant(first_step + steps))
        divergent, at_max_depth = faults.numpy().tolist()
        self.state = replace(
            state,
            transitions=state.transitions + steps,
            divergent=state.divergent + divergent,
            at_max_depth=state.at_max_depth + at_max_depth,
        )
        return True  # A trajectory that diverges is rejected.

    def draw(self) -> NDArray[Any]:
        position = self.variables[0].numpy()
        return position * self._scales

    def figures(self) -> dict[str, float]:
        return {
            "learning_rate": float(self._read_variables().results.new_step_size),
            "divergent_share": self.state.divergent / self.state.transitions,
            "max_depth_share": self.state.at_max_depth / self.state.transitions,
        }

    def _adapting_kernel(self, target: Target) -> Any:
        parts = constant_parts(target.train)

        def log_density(position: Tensor) -> Tensor:
            return -self._energy(position * self._scales, *parts)

        first_step_size = min(math.sqrt(target.penalty_weight) / self._scales.max(), 1)
        kernel = mcmc().NoUTurnSampler(
            log_density, step_size=tf.constant(first_step_size, tf.float64), max_tree_depth=MAX_TREE_DEPTH
        )
        adaptation_steps = int(0.8 * self._burn_in)
        return mcmc().DualAveragingStepSizeAdaptation(kernel, adaptation_steps, target_accept_prob=0.8)

    def _first_kernel_state(self) -> _KernelState:
        position = self._energy.position() / self._scales
        return _KernelState(position, self._kernel.bootstrap_results(position))

    def _read_variables(self) -> _KernelState:
        values = []
        for variable, like in zip(self.variables, tf.nest.flatten(self._template), strict=True):
            values.append(tf.cast(variable.read_value(), tf.convert_to_tensor(like).dtype))
        return tf.nest.pack_sequence_as(self._template, values)

    def _write_variables(self, kernel_state: _KernelState) -> None:
        for variable, value in zip(self.variables, tf.nest.flatten(kernel_state), strict=True):
            variable.assign(tf.cast(value, variable.dtype))

    def _loop(self, key: Tensor, first: Tensor, stop: Tensor) -> Tensor:
        """Make the transitions from `first` to `stop`, and count those that diverged and that hit the tree's depth."""

        def transition(count: Tensor, before: _KernelState, faults: Tensor) -> tuple[Tensor, _KernelState, Tensor]:
            seed = tf.bitcast(key + tf.cast(count, tf.int64), tf.int32)
            position, results = self._kernel.one_step(before.position, before.results, seed=seed)
            new_faults = tf.stack([results.inner_results.has_divergence, results.inner_results.reach_max_depth])
            return count + 1, _KernelState(position, results), faults + tf.cast(new_faults, tf.int32)

        start = (first, self._read_variables(), tf.zeros(2, tf.int32))
        _, last, faults = tf.while_loop(lambda count, *_: count < stop, transition, start)
        self._write_variables(last)
        return faults


def _variable_for(value: Any) -> tf.Variable:
    tensor = tf.convert_to_tensor(value)
    if tensor.dtype == tf.int32:
        # TensorFlow keeps int32 variables on the CPU, where a loop that XLA compiled for a GPU can't reach them.
        tensor = tf.cast(tensor, tf.int64)
    return tf.Variable(tensor, trainable=False)
