"""`Sampler`: the dynamics that move a Markov chain."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

import keras
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe.metrics.estimate import Array

StateT = TypeVar("StateT")


class Sampler(ABC, Generic[StateT]):
    """Moves one chain at a time. The chains of a fit take turns, and so share its compiled loop.

    A chain warms up in stages, between which the sampler tunes itself. After that nothing is tuned.

    Attributes:
        variables: What the compiled loop reads and changes of the current chain.
        state: All else that belongs to that chain, as a frozen dataclass.
        state_classes: That dataclass and any within it, so that a checkpoint can be read back.
        drawn: The model's weights that a draw holds.
        thermometers: The weights whose temperatures `read_thermometers` gives.
        num_stages: How many stages the warm-up has.
        block_steps: The most steps in one call of `move`. Between calls, Ctrl-C is heard and checkpoints are written.
        can_refine: Whether `caution` has an effect.
    """

    variables: Sequence[keras.Variable | tf.Variable]
    state: StateT
    state_classes: ClassVar[tuple[type, ...]]
    drawn: Sequence[keras.Variable]
    thermometers: Sequence[keras.Variable] = ()
    num_stages: int = 1
    block_steps: int = 50
    can_refine: bool = False

    @abstractmethod
    def start(self, seed: int, caution: float) -> None:
        """Begin a chain at the model's weights. `caution` is at most 1, and multiplies the step that it will choose."""

    @abstractmethod
    def tune(self, stage: int) -> int:
        """Prepare a stage of the warm-up, and return its steps. At `num_stages`, return the steps for each draw."""

    @abstractmethod
    def move(self, first_step: int, steps: int) -> bool:
        """Take some steps, and return whether the chain is still finite."""

    @abstractmethod
    def draw(self) -> NDArray[Any]:
        """Return the values of `drawn`, end to end."""

    @abstractmethod
    def figures(self) -> dict[str, float]:
        """Return the chain's own columns of the results table."""

    def approach(self, index: int, spacing: float) -> int:
        """Prepare the way to the chain's draw of that index, and return its steps, which average about `spacing`."""
        return math.ceil(spacing)

    def shorten(self, steps: int) -> None:
        """Plan the rest of the warm-up for chains of only that many steps, if it depends on their length."""
        return

    def read_thermometers(self) -> Array | None:
        """Return what `SGLD.read_thermometers` does, or None."""
        return None
