"""How far the chains of a fit have come, and the folder from which they resume."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tfp_cpe.metrics.estimate import Array
from tfp_cpe.posteriors.draw_store import Draw
from tfp_cpe.storage.records import DamagedError, read_record, write_record
from tfp_cpe.training.chains.sampler import Sampler


@dataclass
class Chain:
    """One chain's progress, as plain data.

    Attributes:
        steps: Those taken so far, also before any restart.
        stop: The step at which its stage ends, or its next draw is due.
        stage: The stage of the warm-up that it is in. From the sampler's `num_stages` on, it takes draws.
        restarts: How often it has started again with a smaller step.
        spacing: The steps for each draw.
        taken: How many draws it has taken.
        kept: The steps of those that count.
        readings: The thermometers at each of those.
        variables, state: Those of the sampler when it last moved this chain. Empty and None before the start.
    """

    steps: int = 0
    stop: int = 0
    stage: int = -1
    restarts: int = 0
    spacing: float = 0.0
    taken: int = 0
    kept: list[int] = field(default_factory=list)
    readings: list[Array | None] = field(default_factory=list)
    variables: list[NDArray[Any]] = field(default_factory=list)
    state: Any = None


@dataclass(frozen=True)
class Progress:
    """All the chains of a fit, and how many draws each is to give."""

    chains: list[Chain]
    num_draws: int


def draw_name(index: int, step: int) -> str:
    """Name the draw that the chain of that `index` took at `step`."""
    return f"{index}-{step}"


def kept_names(chains: Sequence[Chain]) -> list[str]:
    """Name all the draws that count."""
    return [draw_name(index, step) for index, chain in enumerate(chains) for step in chain.kept]


class ChainCheckpoint:
    """A folder with the latest `Progress` in one file, and each draw in a file that is written once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._latest = folder / "latest"
        self._written: set[str] = set()

    def write(self, progress: Progress, draws: Mapping[str, Draw]) -> None:
        """Save the `progress`, and before it those of its `draws` that are new."""
        for name in kept_names(progress.chains):
            if name not in self._written:
                write_record(self._folder / name, draws[name]())
                self._written.add(name)
        write_record(self._latest, progress)

    def read(self, sampler: Sampler[Any]) -> Progress | None:
        """Return the saved progress. If there is none, or none that this `sampler` can go on from, return None."""
        if not self._latest.exists():
            return None
        try:
            progress = self._read_sound(sampler)
        except DamagedError as error:
            warnings.warn(f"The checkpoint {error}, so its fit starts again.", stacklevel=2)
            return None
        self._written = set(kept_names(progress.chains))
        return progress

    def draw(self, name: str) -> Draw:
        """Return the saved draw of that `name`."""
        return functools.partial(read_record, self._folder / name)

    def _read_sound(self, sampler: Sampler[Any]) -> Progress:
        """Read the progress and all its draws, or raise `DamagedError`."""
        classes = {cls.__name__: cls for cls in (Progress, Chain, *sampler.state_classes)}
        progress = read_record(self._latest, classes)
        if not isinstance(progress, Progress) or not all(_fits(chain, sampler) for chain in progress.chains):
            raise DamagedError(f"{str(self._folder)!r} is from another version of tfp_cpe or Keras")
        for name in kept_names(progress.chains):
            read_record(self._folder / name)
        return progress


def _fits(chain: Chain, sampler: Sampler[Any]) -> bool:
    """Whether a chain has yet to start, or holds values in the shapes of the sampler's variables."""
    if not chain.variables:
        return True
    return [value.shape for value in chain.variables] == [tuple(variable.shape) for variable in sampler.variables]
