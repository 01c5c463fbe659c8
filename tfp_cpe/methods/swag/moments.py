"""What SWAG remembers of SGD's iterates, in memory and on disk."""

import collections
import functools
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.checks import InputError
from tfp_cpe.posteriors.draw_store import Draw
from tfp_cpe.storage.atomic import whole_file, write_array_file
from tfp_cpe.storage.limits import DAMAGE, read_array, read_array_file

FORMAT_VERSION = 1
_FILE = "moments.npz"


class Moments:
    """The iterates' mean and variance, and their last `rank` deviations from the running mean.

    Args:
        folder: Where to keep a copy, which is read first if it is there. Each iterate writes a few vectors,
            whatever the rank, and a crash at any moment leaves the state before it or after it.

    Attributes:
        epoch: The epoch of the last iterate.
        positions: Which of a model's weights they hold.
        iterates: All of them, if they are kept.
    """

    STATE = ("count", "epoch", "mean", "_squares", "positions", "deviations", "iterates")

    def __init__(self, rank: int, keep_iterates: bool, folder: Path | None = None) -> None:
        self._rank = rank
        self._keep_iterates = keep_iterates
        self._folder = folder
        self.count = 0
        self.epoch = -1
        self.mean: NDArray[Any] = np.empty(0)
        self._squares: NDArray[Any] = np.empty(0)
        self.positions: list[int] = []
        self.deviations: collections.deque[NDArray[Any]] = collections.deque(maxlen=rank)
        self.iterates: list[Draw] = []
        if folder is not None and (folder / _FILE).exists():
            self._read(folder)

    @property
    def variance(self) -> NDArray[Any]:
        """Each weight's variance over the iterates."""
        return self._squares / self.count

    def add(self, iterate: NDArray[Any], epoch: int) -> None:
        """Take in an iterate by Welford's update, in float64: the mean square less the squared mean would cancel."""
        if not self.count:
            self.mean = np.zeros(iterate.shape)
            self._squares = np.zeros(iterate.shape)
        self.count += 1
        self.epoch = epoch
        surprise = iterate - self.mean
        self.mean += surprise / self.count
        deviation = iterate - self.mean
        self._squares += np.multiply(surprise, deviation, out=surprise)
        self.deviations.append(deviation.astype(iterate.dtype))
        if self._folder is not None:
            self._write(self._folder, iterate)
        if self._keep_iterates:
            read = iterate.view if self._folder is None else self._iterate_reader(self.count)
            self.iterates.append(read)

    def _path(self, name: str, number: int) -> Path:
        assert self._folder is not None
        return self._folder / f"{name}-{number:06}.npy"

    def _iterate_reader(self, number: int) -> Draw:
        return functools.partial(read_array_file, self._path("iterate", number))

    def _write(self, folder: Path, iterate: NDArray[Any]) -> None:
        if self._rank:
            write_array_file(self._path("deviation", self.count), self.deviations[-1])
        if self._keep_iterates:
            write_array_file(self._path("iterate", self.count), iterate)
        header = np.array([FORMAT_VERSION, self.count, self.epoch, self._rank, self._keep_iterates])
        with whole_file(folder / _FILE) as stream:
            np.savez(stream, header=header, mean=self.mean, squares=self._squares, positions=self.positions)
        self._path("deviation", self.count - self._rank).unlink(missing_ok=True)

    def _read(self, folder: Path) -> None:
        try:
            self._read_moments(folder)
            self._read_vectors()
        except InputError:
            raise
        except (*DAMAGE, OSError) as error:
            raise InputError(
                f"The SWAG state in {str(folder)!r} is damaged ({error}). Choose a new `directory`."
            ) from None

    def _read_moments(self, folder: Path) -> None:
        with zipfile.ZipFile(folder / _FILE) as file:
            version, *header = read_array(file, "header.npy").tolist()
            if version > FORMAT_VERSION:
                raise InputError(f"{str(folder)!r} has format version {version}. Upgrade tfp_cpe.")
            self.count, self.epoch, rank, keep_iterates = header
            self.mean = read_array(file, "mean.npy")
            self._squares = read_array(file, "squares.npy")
            self.positions = read_array(file, "positions.npy").tolist()
        if rank != self._rank or bool(keep_iterates) != self._keep_iterates:
            raise InputError(
                f"{str(folder)!r} was collected with rank={rank} and keep_iterates={bool(keep_iterates)}. Pass those, "
                "or choose a new `directory`."
            )

    def _read_vectors(self) -> None:
        """Read the last deviations, and find any kept iterates. Both are numbered from 1."""
        first_deviation = max(self.count - self._rank, 0) + 1
        for number in range(first_deviation, self.count + 1):
            self.deviations.append(read_array_file(self._path("deviation", number)))
        if self._keep_iterates:
            self.iterates = [self._iterate_reader(number) for number in range(1, self.count + 1)]
