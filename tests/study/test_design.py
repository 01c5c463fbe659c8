"""The way from a command to Keras stays short enough to read."""

import inspect
from pathlib import Path

import keras
import pytest

import tfp_cpe as cpe
from tests.problems import BLOBS, linear_model


class ReachedError(Exception):
    """Ends the run at Keras's `fit`."""


def test_at_most_eight_of_our_frames_lie_between_sweep_and_keras(monkeypatch):
    def fit(*_, **__):
        package = Path(cpe.__file__).parent
        raise ReachedError([frame.function for frame in inspect.stack(0) if package in Path(frame.filename).parents])

    monkeypatch.setattr(keras.Model, "fit", fit)
    with pytest.raises(ReachedError) as reached:
        cpe.sweep(linear_model(2, 3), BLOBS, BLOBS, workers=1, verbose=False)
    (ours,) = reached.value.args
    assert ours.index("sweep") <= 8, ours
