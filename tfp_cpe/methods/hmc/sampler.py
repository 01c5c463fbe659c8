"""TFP's No-U-Turn sampler, in coordinates where the prior has unit scale."""

import math
from typing import Any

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
from tfp_cpe.training.energy import Energy
from tfp_cpe.training.method import Target

MAX_TREE_DEPTH = 10


class NoUTurnSampler(Sampler):
    """A step is one transition. The step size adapts over most of the `burn_in`."""

    def __init__(self, model: keras.Model, target: Target, *, burn_in: int, thinning: int) -> None:
        self._energy = Energy(model, target, training=False)
        self._burn_in = burn_in
        self._thinning = thinning
        self.drawn = model.trainable_weights
        self._scales = weight_scales(target.prior, model)
        parts = tf.nest.map_structure(lambda part: None if part is None else tf.constant(part), target.train.parts)
        sampler = mcmc().NoUTurnSampler(
            lambda position: -self._energy(position * self._scales, *parts),
            step_size=tf.constant(min(math.sqrt(target.penalty_weight) / self._scales.max(), 1), tf.float64),
            max_tree_depth=MAX_TREE_DEPTH,
        )
        self._kernel = mcmc().DualAveragingStepSizeAdaptation(sampler, int(0.8 * burn_in), target_accept_prob=0.8)
        self._structure = self._first_state()
        # TensorFlow keeps int32 variables on the CPU, where a loop that XLA compiled for a GPU can't reach them.
        self.variables = [
            tf.Variable(tf.cast(own, tf.int64) if own.dtype == tf.int32 else own, trainable=False)
            for own in map(tf.convert_to_tensor, tf.nest.flatten(self._structure))
        ]
        # Here XLA pays on a CPU too: a trajectory is thousands of tiny operations.
        self._compiled_loop = traced(self._loop, jit_compile=uses_xla(model, target, pays_on_cpu=True))

    def start(self, seed: int, caution: float) -> None:
        self._assign(self._first_state())
        self.memo = {"seed": seed}

    def tune(self, stage: int) -> int:
        self.memo |= {"transitions": 0, "divergent": 0, "deepest": 0}
        return self._thinning if stage else self._burn_in

    def move(self, first_step: int, steps: int) -> bool:
        key = tf.constant(RandomStream.TRANSITIONS.key(self.memo["seed"]), tf.int64)
        divergent, deepest = self._compiled_loop(key, tf.constant(first_step), tf.constant(first_step + steps)).numpy()
        for name, count in (("transitions", steps), ("divergent", divergent), ("deepest", deepest)):
            self.memo[name] += int(count)
        return True  # A trajectory that diverges is rejected.

    def draw(self) -> NDArray[Any]:
        return self.variables[0].numpy() * self._scales

    def figures(self) -> dict[str, float]:
        return {
            "learning_rate": float(self._state()[1].new_step_size),
            "divergent_share": self.memo["divergent"] / self.memo["transitions"],
            "max_depth_share": self.memo["deepest"] / self.memo["transitions"],
        }

    def _first_state(self) -> Any:
        position = self._energy.position() / self._scales
        return position, self._kernel.bootstrap_results(position)

    def _state(self) -> Any:
        stored = tf.nest.pack_sequence_as(self._structure, [variable.read_value() for variable in self.variables])
        return tf.nest.map_structure(
            lambda own, like: tf.cast(own, tf.convert_to_tensor(like).dtype), stored, self._structure
        )

    def _assign(self, state: Any) -> None:
        for variable, value in zip(self.variables, tf.nest.flatten(state), strict=True):
            variable.assign(tf.cast(value, variable.dtype))

    def _loop(self, key: Tensor, first: Tensor, stop: Tensor) -> Tensor:
        """Make the transitions from `first` to `stop`, and count those that diverged and that hit the tree's depth."""

        def transition(count: Tensor, state: Any, faults: Tensor) -> Any:
            seed = tf.bitcast(key + tf.cast(count, tf.int64), tf.int32)
            position, results = self._kernel.one_step(*state, seed=seed)
            own = tf.stack([results.inner_results.has_divergence, results.inner_results.reach_max_depth])
            return count + 1, (position, results), faults + tf.cast(own, tf.int32)

        start = first, self._state(), tf.zeros(2, tf.int32)
        _, state, faults = tf.while_loop(lambda count, *_: count < stop, transition, start)
        self._assign(state)
        return faults
