"""Saving a sweep's training as it goes, so that it resumes exactly."""

import functools
import operator
import os
import time
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfp_cpe.aliases import Logs
from tfp_cpe.checks import InputError
from tfp_cpe.posteriors.draw_store import Draw
from tfp_cpe.storage.records import DamagedError, read_record, write_record

_SECONDS = 60.0
_TRAINING_PER_SAVING = 20


def checkpoint_seconds() -> float:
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
        if is_finished or time.monotonic() >= self._due:
            start = time.monotonic()
            save()
            now = time.monotonic()
            self._due = now + (self._interval and max(self._interval, _TRAINING_PER_SAVING * (now - start)))


def read_latest(folder: Path, variables: Sequence[Any]) -> dict[str, Any] | None:
    """The last checkpoint, if there is a sound one whose `variables` have the shapes of these."""
    if not (folder / "latest").exists():
        return None
    try:
        saved = read_record(folder / "latest")
        if [np.shape(value) for value in saved["variables"]] != [tuple(v.shape) for v in variables]:
            raise DamagedError(f"{str(folder)!r} is from another version of tfp_cpe or Keras")
        for name, count in saved["draws"].items():
            for draw in stored_draws(folder, name, count):
                draw()
    except DamagedError as error:
        warnings.warn(f"The checkpoint {error}, so its fit starts again.", stacklevel=2)
        return None
    return saved


def stored_draws(folder: Path, name: str, count: int) -> list[Draw]:
    return [functools.partial(read_record, folder / f"{name}-{index}") for index in range(count)]


def store_draws(folder: Path, name: str, draws: Sequence[Draw], first: int) -> None:
    """A list of draws only grows, so each is written once."""
    for index in range(first, len(draws)):
        write_record(folder / f"{name}-{index}", draws[index]())


class Checkpoint(keras.callbacks.Callback):
    """Keeps the model's and the optimizer's variables, and what each callback names in its `_checkpointed`.

    Those are paths of attributes. This must be the last callback.
    """

    def __init__(self, folder: Path, trainer: keras.Model, callbacks: Sequence[Any]) -> None:
        super().__init__()
        self._folder = folder
        self._variables = [*trainer.variables, *trainer.optimizer.variables]
        self._places = {
            f"{type(callback).__name__}.{path}": (callback, path)
            for callback in callbacks
            for path in getattr(callback, "_checkpointed", ())
        }
        self._restored: dict[str, Any] = {}
        self._num_draws: dict[str, int] = {}
        self._pace = Pace()

    def restore(self, num_epochs: int) -> int:
        """Load the last checkpoint, if there is one, and return the epoch to go on with."""
        saved = read_latest(self._folder, self._variables)
        if saved is None:
            return 0
        draws = {name: stored_draws(self._folder, name, count) for name, count in saved["draws"].items()}
        for variable, value in zip(self._variables, saved["variables"], strict=True):
            variable.assign(value)
        self._restored = saved["attributes"] | draws
        self._num_draws = saved["draws"]
        return num_epochs if saved["is_finished"] else saved["epochs"]

    def on_train_begin(self, logs: Logs = None) -> None:
        for name, value in self._restored.items():
            callback, path = self._places[name]
            *steps, attribute = path.split(".")
            owner = functools.reduce(getattr, steps, callback)
            present = getattr(owner, attribute)
            setattr(owner, attribute, deque(value, present.maxlen) if isinstance(present, deque) else value)
        self._restored = {}

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        is_finished = bool(self.model.stop_training) or epoch + 1 == self.params["epochs"]
        self._pace.save_if_due(lambda: self._save(epoch + 1, is_finished), is_finished)

    def _save(self, epochs: int, is_finished: bool) -> None:
        attributes = {}
        for name, (callback, path) in self._places.items():
            value = operator.attrgetter(path)(callback)
            if isinstance(value, list) and value and callable(value[0]):
                store_draws(self._folder, name, value, first=self._num_draws.get(name, 0))
                self._num_draws[name] = len(value)
            else:
                attributes[name] = value
        variables = [np.asarray(variable.numpy()) for variable in self._variables]
        progress = {"epochs": epochs, "is_finished": is_finished, "draws": self._num_draws}
        write_record(self._folder / "latest", {**progress, "variables": variables, "attributes": attributes})
