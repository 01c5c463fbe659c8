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
        if folder is not None and (folder / "moments.npz").exists():
            self._read(folder)

    @property
    def variance(self) -> NDArray[Any]:
        return self._squares / self.count

    def add(self, iterate: NDArray[Any], epoch: int) -> None:
        """Welford's update, in float64: the mean square less the squared mean would cancel."""
        if not self.count:
            self.mean = np.zeros(iterate.shape)
            self._squares = np.zeros(iterate.shape)
        self.count = self.count + 1
        self.epoch = epoch
        surprise = iterate - self.mean
        self.mean += surprise / self.count
        deviation = iterate - self.mean
        self._squares += np.multiply(surprise, deviation, out=surprise)
        self.deviations.append(deviation.astype(iterate.dtype))
        if self._folder is not None:
            self._write(self._folder, iterate)
        if self._keep_iterates:
            self.iterates.append(iterate.view if self._folder is None else self._loader("iterate", self.count))

    def _path(self, name: str, number: int) -> Path:
        assert self._folder is not None
        return self._folder / f"{name}-{number:06}.npy"

    def _loader(self, name: str, number: int) -> Draw:
        return functools.partial(read_array_file, self._path(name, number))

    def _write(self, folder: Path, iterate: NDArray[Any]) -> None:
        if self._rank:
            write_array_file(self._path("deviation", self.count), self.deviations[-1])
        if self._keep_iterates:
            write_array_file(self._path("iterate", self.count), iterate)
        header = np.array([FORMAT_VERSION, self.count, self.epoch, self._rank, self._keep_iterates])
        with whole_file(folder / "moments.npz") as stream:
            np.savez(stream, header=header, mean=self.mean, squares=self._squares, positions=self.positions)
        self._path("deviation", self.count - self._rank).unlink(missing_ok=True)

    def _read(self, folder: Path) -> None:
        try:
            with zipfile.ZipFile(folder / "moments.npz") as file:
                version, *header = read_array(file, "header.npy").tolist()
                if version > FORMAT_VERSION:
                    raise InputError(f"{str(folder)!r} has format version {version}. Upgrade tfp_cpe.")
                self.count, self.epoch, rank, kept = header
                self.mean = read_array(file, "mean.npy")
                self._squares = read_array(file, "squares.npy")
                self.positions = read_array(file, "positions.npy").tolist()
            if (rank, bool(kept)) != (self._rank, self._keep_iterates):
                raise InputError(
                    f"{str(folder)!r} was collected with rank={rank} and keep_iterates={bool(kept)}. Pass those, or "
                    "choose a new `directory`."
                )
            numbers = range(1, self.count + 1)
            self.deviations.extend(self._loader("deviation", n)() for n in numbers[max(self.count - rank, 0) :])
            self.iterates = [self._loader("iterate", n) for n in numbers if kept]
        except InputError:
            raise
        except (*DAMAGE, OSError) as error:
            raise InputError(
                f"The SWAG state in {str(folder)!r} is damaged ({error}). Choose a new `directory`."
            ) from None
