"""The simplest pool, and what all pools share. A worker imports this before it has started TensorFlow quietly."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from tfp_cpe.aliases import Json

if TYPE_CHECKING:
    from tfp_cpe.study.fitting.job import Job
    from tfp_cpe.study.fitting.result import FitResult

OUT_OF_MEMORY = "out-of-memory"
KILLED = "killed"


@dataclass(frozen=True)
class Workspace:
    """Where jobs write.

    Attributes:
        root: What the names of their files are relative to.
        checkpoints: Holds a folder for each job's key. None saves no checkpoints.
    """

    root: Path
    checkpoints: Path | None = None


@dataclass(frozen=True)
class Failure:
    """A job's outcome when the machine was at fault. It is not kept, so the next run tries again."""

    status: str


Report: TypeAlias = Callable[[float], None]  # Takes the share of a job that is done.
Outcomes: TypeAlias = "Iterator[tuple[int, dict[str, FitResult] | Failure]]"


class Pool:
    """Runs jobs in this process, one after another."""

    def run(self, jobs: "Mapping[int, Job]", workspace: Workspace, report: Callable[[int, float], None]) -> Outcomes:
        """Yield each job's number and its outcome, as they finish."""
        for number, job in jobs.items():
            yield number, job.run(workspace, functools.partial(report, number))

    def close(self) -> None:
        """End whatever is still running."""


def device_choices() -> Json:
    """Return this process's choices of device, XLA and TF32, as plain data that needs no TensorFlow to be read."""
    from tfp_cpe._backend import devices

    return vars(devices.choices())


def take_device_choices(choices: Json) -> None:
    from tfp_cpe._backend import devices

    devices.configure(**choices)
