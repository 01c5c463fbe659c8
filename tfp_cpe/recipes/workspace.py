"""Where a recipe runs, as opposed to the settings that decide its results."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tfp_cpe.report.terminal import Terminal

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from distributed import Client


@dataclass(frozen=True)
class Workspace:
    """The folder that a recipe writes to, the terminal that it prints on, and who does its fits, as for `sweep`."""

    folder: Path
    terminal: Terminal
    workers: int | None
    executor: "Executor | Client | None"
