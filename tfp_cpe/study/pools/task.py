"""What a pool runs, and the simplest pool."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from tfp_cpe.aliases import Json

Report = Callable[[float], None]

OUT_OF_MEMORY = "out-of-memory"
KILLED = "killed"


@dataclass(frozen=True)
class Workspace:
    """Where tasks write.

    Attributes:
        root: What the names of their files are relative to.
        checkpoints: Holds a folder for each task's key. None saves no checkpoints.
    """

    root: Path
    checkpoints: Path | None = None


@dataclass(frozen=True)
class Failure:
    """A task's result when the machine was at fault. It is not kept, so the next run tries again."""

    status: str


class Task(Protocol):
    @property
    def key(self) -> str:
        """Names it among the tasks of all runs in one folder."""

    @property
    def name(self) -> str:
        """What the progress report calls it."""

    @property
    def files(self) -> list[str]:
        """The posteriors that it saves, unless it diverges."""

    def run(self, workspace: Workspace, report: Report) -> Any: ...


class Pool:
    """Runs tasks in this process, one after another."""

    def run(
        self, tasks: Mapping[int, Task], workspace: Workspace, report: Callable[[int, float], None]
    ) -> Iterator[tuple[int, Any]]:
        """Yield each task's number and its result or `Failure`, as they finish."""
        for index, task in tasks.items():
            yield index, attempt(task, workspace, functools.partial(report, index))

    def close(self) -> None:
        """End whatever is still running."""


def attempt(task: Task, workspace: Workspace, report: Report) -> Any:
    from tfp_cpe._backend import devices  # Late, since a worker must first start TensorFlow quietly.

    devices.require_chosen_device()
    try:
        return task.run(workspace, report)
    except Exception as error:
        if not devices.is_out_of_memory(error):
            raise
        return Failure(OUT_OF_MEMORY)


def device_choices() -> Json:
    """This process's choices of device, XLA and TF32, as plain data that a worker can read without TensorFlow."""
    from tfp_cpe._backend import devices

    return vars(devices.choices())


def take_device_choices(choices: Json) -> None:
    from tfp_cpe._backend import devices

    devices.configure(**choices)
