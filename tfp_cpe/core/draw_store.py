"""Where a chain keeps its draws: in memory, or one file each."""

import functools
import tempfile
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A draw is a function that fetches its vector of weights, so that a posterior needn't hold them all.
Draw = Callable[[], NDArray[Any]]


class DrawStore:
    """Turns vectors into draws.

    Args:
        directory: Where to make a new folder for the draws' files. None keeps them in memory.
    """

    def __init__(self, directory: str | PathLike[str] | None = None) -> None:
        self._folder, self._count = None, 0
        if directory is not None:
            Path(directory).mkdir(parents=True, exist_ok=True)
            self._folder = Path(tempfile.mkdtemp(prefix="draws-", dir=Path(directory).absolute()))

    def add(self, vector: NDArray[Any]) -> Draw:
        if self._folder is None:
            return lambda: vector
        self._count += 1
        path = self._folder / f"{self._count:06}.npy"
        np.save(path, vector)
        return functools.partial(np.load, path, allow_pickle=False)
