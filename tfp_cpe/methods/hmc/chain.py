"""A chain of the No-U-Turn sampler, which can be saved between its blocks of transitions."""

import math
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe._backend.probability import mcmc
from tfp_cpe._backend.tracing import traced
from tfp_cpe.aliases import Tensor
from tfp_cpe.posteriors.draw_store import Draw, DrawStore
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.storage.records import write_record
from tfp_cpe.training.checkpoint import read_latest, store_draws, stored_draws
from tfp_cpe.training.energy import Energy
from tfp_cpe.training.method import Target

_BLOCK = 50  # Transitions. Between blocks, progress is reported and Ctrl-C is heard.


class Chain:
    """A No-U-Turn chain that starts from the model's weights, and adapts its step size over most of the burn-in.

    Attributes:
        length: Its transitions in all, of which `steps` are done.
        divergent: How many of those after the burn-in diverged.
    """

    def __init__(
        self, model: keras.Model, target: Target, *, num_draws: int, burn_in: int, thinning: int, seed: int
    ) -> None:
        self.length, self.burn_in, self._thinning, self._seed = burn_in + num_draws * thinning, burn_in, thinning, seed
        self.steps = self.divergent = self._num_stored = 0
        self.draws: list[Draw] = []
        energy = Energy(model, target, training=False)
        parts = tf.nest.map_structure(lambda part: None if part is None else tf.constant(part), target.train.parts)
        sampler = mcmc().NoUTurnSampler(
            lambda position: -energy(position, *parts) / target.penalty_weight,
            step_size=tf.constant(min(math.sqrt(target.penalty_weight), *(t.scale for t in energy.terms)), tf.float64),
        )
        self._kernel = mcmc().DualAveragingStepSizeAdaptation(sampler, int(0.8 * burn_in), target_accept_prob=0.8)
        self._state = energy.position(), self._kernel.bootstrap_results(energy.position())
        # Here XLA pays on a CPU too: a trajectory is thousands of tiny operations.
        self._compiled_block = traced(self._block, jit_compile=all(layer.supports_jit for layer in all_layers(model)))

    @property
    def step_size(self) -> float:
        return float(self._state[1].new_step_size)

    def advance(self) -> None:
        key = tf.constant(np.array([RandomStream.HMC.key(self._seed, self.steps)]).view(np.int32))
        positions, has_diverged, results = self._compiled_block(*self._state, key)
        past_burn_in = np.arange(self.steps, min(self.steps + _BLOCK, self.length)) + 1 - self.burn_in
        self.divergent += int(has_diverged.numpy()[np.flatnonzero(past_burn_in > 0)].sum())
        kept = positions.numpy()[np.flatnonzero((past_burn_in > 0) & (past_burn_in % self._thinning == 0))]
        self.draws += map(DrawStore().add, kept)
        self._state, self.steps = (positions[-1], results), self.steps + len(past_burn_in)

    def save(self, folder: Path) -> None:
        store_draws(folder, "chain", self.draws, first=self._num_stored)
        self._num_stored = len(self.draws)
        variables = [np.asarray(tensor) for tensor in tf.nest.flatten(self._state)]
        progress = {"steps": self.steps, "divergent": self.divergent, "draws": {"chain": self._num_stored}}
        write_record(folder / "latest", {**progress, "variables": variables})

    def restore(self, folder: Path) -> None:
        if (saved := read_latest(folder, tf.nest.flatten(self._state))) is not None:
            self._state = tf.nest.pack_sequence_as(self._state, list(map(tf.constant, saved["variables"])))
            self.steps, self.divergent, self._num_stored = saved["steps"], saved["divergent"], saved["draws"]["chain"]
            self.draws = stored_draws(folder, "chain", self._num_stored)

    def _block(self, position: Tensor, results: Any, key: Tensor) -> Any:
        return mcmc().sample_chain(
            _BLOCK,
            position,
            previous_kernel_results=results,
            kernel=self._kernel,
            trace_fn=lambda _, results: results.inner_results.has_divergence,
            return_final_kernel_results=True,
            seed=key,
        )
