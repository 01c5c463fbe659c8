"""Saving a sweep's training as it goes, so that it resumes exactly."""

import functools
import operator
import os
import time
import warnings
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfp_cpe.checks import InputError
from tfp_cpe.storage.records import DamagedError, read_record, write_record

_SECONDS = 60.0
_TRAINING_PER_SAVING = 20


def checkpoint_seconds() -> float:
    text = os.environ.get("TFP_CPE_CHECKPOINT_SECONDS", _SECONDS)
    try:
        return float(text)
    except ValueError:
        raise InputError(f"TFP_CPE_CHECKPOINT_SECONDS must be a number, such as 60. Received: {text!r}.") from None


class Checkpoint(keras.callbacks.Callback):
    """Keeps the model's and the optimizer's variables, and what each callback names in its `_checkpointed`.

    Those are paths of attributes. A list of draws among them only grows, so each of its draws is written once.
    This must be the last callback.
    """

    def __init__(self, folder: Path, trainer: keras.Model, callbacks: Sequence[Any]) -> None:
        super().__init__()
        self._folder, self._variables = folder, [*trainer.variables, *trainer.optimizer.variables]
        self._places = {
            f"{type(callback).__name__}.{path}": (callback, path)
            for callback in callbacks
            for path in getattr(callback, "_checkpointed", ())
        }
        self._restored: dict[str, Any] = {}
        self._num_draws: dict[str, int] = {}
        self._interval = checkpoint_seconds()
        self._due = time.monotonic() + self._interval

    def restore(self, num_epochs: int) -> int:
        """Load the last checkpoint, if there is one, and return the epoch to go on with."""
        if not (self._folder / "latest").exists():
            return 0
        try:
            saved = read_record(self._folder / "latest")
            draws = {name: [self._draw(name, i) for i in range(count)] for name, count in saved["draws"].items()}
            for fetch in (fetch for own in draws.values() for fetch in own):
                fetch()
            if [np.shape(value) for value in saved["variables"]] != [tuple(v.shape) for v in self._variables]:
                raise DamagedError(f"{str(self._folder)!r} is from another version of tfp_cpe or Keras")
        except DamagedError as error:
            warnings.warn(f"The checkpoint {error}, so its fit starts again.", stacklevel=2)
            return 0
        for variable, value in zip(self._variables, saved["variables"], strict=True):
            variable.assign(value)
        self._restored, self._num_draws = saved["attributes"] | draws, saved["draws"]
        return num_epochs if saved["is_finished"] else saved["epochs"]

    def on_train_begin(self, logs: Any = None) -> None:
        for name, value in self._restored.items():
            callback, path = self._places[name]
            *steps, attribute = path.split(".")
            owner = functools.reduce(getattr, steps, callback)
            present = getattr(owner, attribute)
            setattr(owner, attribute, deque(value, present.maxlen) if isinstance(present, deque) else value)
        self._restored = {}

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        is_finished = bool(self.model.stop_training) or epoch + 1 == self.params["epochs"]
        if is_finished or time.monotonic() >= self._due:
            start = time.monotonic()
            self._save(epoch + 1, is_finished)
            now = time.monotonic()
            self._due = now + (self._interval and max(self._interval, _TRAINING_PER_SAVING * (now - start)))

    def _save(self, epochs: int, is_finished: bool) -> None:
        attributes = {}
        for name, (callback, path) in self._places.items():
            value = operator.attrgetter(path)(callback)
            if isinstance(value, list) and value and callable(value[0]):
                for index in range(self._num_draws.get(name, 0), len(value)):
                    write_record(self._folder / f"{name}-{index}", value[index]())
                self._num_draws[name] = len(value)
            else:
                attributes[name] = value
        variables = [np.asarray(variable.numpy()) for variable in self._variables]
        progress = {"epochs": epochs, "is_finished": is_finished, "draws": self._num_draws}
        write_record(self._folder / "latest", {**progress, "variables": variables, "attributes": attributes})

    def _draw(self, name: str, index: int) -> Any:
        return functools.partial(read_record, self._folder / f"{name}-{index}")
