"""Saving a sweep's training as it goes, so that it resumes exactly."""

import functools
import operator
import os
import time
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfp_cpe.aliases import Json, Logs
from tfp_cpe.checks import InputError
from tfp_cpe.posteriors.draw_store import Draw
from tfp_cpe.storage.records import DamagedError, read_record, write_record

_SECONDS = 60.0
_TRAINING_PER_SAVING = 20
_LATEST = "latest"


def checkpoint_seconds() -> float:
    """The interval between checkpoints, which the environment may set."""
    text = os.environ.get("TFP_CPE_CHECKPOINT_SECONDS", _SECONDS)
    try:
        return float(text)
    except ValueError:
        raise InputError(f"TFP_CPE_CHECKPOINT_SECONDS must be a number, such as 60. Received: {text!r}.") from None


class Pace:
    """When to save: after each interval, or less often where that would cost over 5% of the time."""

    def __init__(self) -> None:
        self._interval = checkpoint_seconds()
        self._due = time.monotonic() + self._interval

    def save_if_due(self, save: Callable[[], None], is_finished: bool) -> None:
        """Call `save` if the interval has passed, or the work is finished."""
        start = time.monotonic()
        if not is_finished and start < self._due:
            return
        save()
        now = time.monotonic()
        self._due = now
        if self._interval:  # An interval of 0 asks for every chance to save, whatever that costs.
            self._due += max(self._interval, _TRAINING_PER_SAVING * (now - start))


def read_latest(folder: Path, variables: Sequence[Any]) -> Json | None:
    """The last checkpoint, if there is a sound one whose `variables` have the shapes of these."""
    if not (folder / _LATEST).exists():
        return None
    try:
        saved = read_record(folder / _LATEST)
        saved_shapes = [np.shape(value) for value in saved["variables"]]
        if saved_shapes != [tuple(variable.shape) for variable in variables]:
            raise DamagedError(f"{str(folder)!r} is from another version of tfp_cpe or Keras")
        for name, count in saved["draws"].items():
            for read_draw in _stored_draws(folder, name, count):
                read_draw()  # Shows any damage now, while the fit can still start again.
    except DamagedError as error:
        warnings.warn(f"The checkpoint {error}, so its fit starts again.", stacklevel=2)
        return None
    return saved


def _stored_draws(folder: Path, name: str, count: int) -> list[Draw]:
    return [functools.partial(read_record, folder / f"{name}-{index}") for index in range(count)]


def _store_draws(folder: Path, name: str, draws: Sequence[Draw], first: int) -> None:
    """Write the draws from the index `first` on. A list of draws only grows, so each is written once."""
    for index in range(first, len(draws)):
        write_record(folder / f"{name}-{index}", draws[index]())


@dataclass(frozen=True)
class _Saved:
    """The fields of a checkpoint's record.

    Attributes:
        epochs: How many are done.
        draws: The length of each list of draws, which have files of their own.
        variables: The values of the model's and the optimizer's variables.
        attributes: The callbacks' other state.
    """

    epochs: int
    is_finished: bool
    draws: dict[str, int]
    variables: list[Any]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class _Attribute:
    """An attribute of a callback, by a dotted path such as `_moments.mean`."""

    callback: keras.callbacks.Callback
    path: str

    def read(self) -> Any:
        return operator.attrgetter(self.path)(self.callback)

    def write(self, value: Any) -> None:
        present = self.read()
        if isinstance(present, deque):  # It was stored as a list.
            value = deque(value, present.maxlen)
        *parents, name = self.path.split(".")
        owner = functools.reduce(getattr, parents, self.callback)
        setattr(owner, name, value)


class Checkpoint(keras.callbacks.Callback):
    """Keeps the model's and the optimizer's variables, and what each callback names in its `_checkpointed`.

    Those are paths of attributes. This must be the last callback.
    """

    def __init__(self, folder: Path, trainer: keras.Model, callbacks: Sequence[keras.callbacks.Callback]) -> None:
        super().__init__()
        self._folder = folder
        self._variables = [*trainer.variables, *trainer.optimizer.variables]
        self._attributes: dict[str, _Attribute] = {}
        for callback in callbacks:
            for path in getattr(callback, "_checkpointed", ()):
                self._attributes[f"{type(callback).__name__}.{path}"] = _Attribute(callback, path)
        self._restored: dict[str, Any] = {}
        self._num_draws: dict[str, int] = {}
        self._pace = Pace()

    def restore(self, num_epochs: int) -> int:
        """Load the last checkpoint, if there is one, and return the epoch to go on with."""
        record = read_latest(self._folder, self._variables)
        if record is None:
            return 0
        saved = _Saved(**record)
        for variable, value in zip(self._variables, saved.variables, strict=True):
            variable.assign(value)
        draws = {name: _stored_draws(self._folder, name, count) for name, count in saved.draws.items()}
        self._restored = saved.attributes | draws
        self._num_draws = saved.draws
        return num_epochs if saved.is_finished else saved.epochs

    def on_train_begin(self, logs: Logs = None) -> None:
        # Not sooner, since a callback may reset its state as training begins.
        for name, value in self._restored.items():
            self._attributes[name].write(value)
        self._restored = {}

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        is_finished = bool(self.model.stop_training) or epoch + 1 == self.params["epochs"]
        self._pace.save_if_due(lambda: self._save(epoch + 1, is_finished), is_finished)

    def _save(self, epochs: int, is_finished: bool) -> None:
        attributes = {}
        for name, attribute in self._attributes.items():
            value = attribute.read()
            if _is_list_of_draws(value):
                _store_draws(self._folder, name, value, first=self._num_draws.get(name, 0))
                self._num_draws[name] = len(value)
            else:
                attributes[name] = value
        variables = [np.asarray(variable.numpy()) for variable in self._variables]
        saved = _Saved(epochs, is_finished, self._num_draws, variables, attributes)
        write_record(self._folder / _LATEST, vars(saved))


def _is_list_of_draws(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 0 and callable(value[0])
