"""Where a chain keeps its draws: in memory, or one file each."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tfp_cpe.aliases import FilePath
from tfp_cpe.storage.atomic import write_array_file
from tfp_cpe.storage.limits import read_array_file

# A draw is a function that fetches its vector of weights, so that a posterior needn't hold them all.
Draw = Callable[[], NDArray[Any]]


class DrawStore:
    """Turns vectors into draws.

    Args:
        directory: Where to make a new folder for the draws' files. None keeps them in memory.
    """

    def __init__(self, directory: FilePath | None = None) -> None:
        self._folder = None
        self._count = 0
        if directory is not None:
            parent = Path(directory).expanduser().absolute()
            parent.mkdir(parents=True, exist_ok=True)
            self._folder = Path(tempfile.mkdtemp(prefix="draws-", dir=parent))

    def add(self, vector: NDArray[Any]) -> Draw:
        """Keep a vector of weights, and return the function that fetches it."""
        if self._folder is None:
            return lambda: vector
        self._count += 1
        path = self._folder / f"{self._count:06}.npy"
        write_array_file(path, vector)
        return functools.partial(read_array_file, path)
