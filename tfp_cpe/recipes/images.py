"""What the recipes on images share: their data, their network, and an estimate of their time."""

import math
import time
from dataclasses import dataclass
from typing import NamedTuple

import keras
import numpy as np

import tfp_cpe as cpe
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.aliases import FilePath, Shape
from tfp_cpe.checks import known_name, whole_number
from tfp_cpe.data.splits import Pair, Splits
from tfp_cpe.study.planning.procedure import plan_seeds


@dataclass(frozen=True, kw_only=True)
class ImageSettings:
    """The data, the network and its training. Where one of the last three is None, the method chooses.

    Attributes:
        data: A data set's name, or a path.
        train_size, test_size: Upper limits, so that a recipe runs on any data. None takes all the examples.
        model: One of `tfp_cpe.models`, by its name on the command line.
    """

    data: FilePath
    train_size: int | None
    validation_size: int
    test_size: int | None
    model: str
    seeds: int | list[int]
    num_draws: int
    epochs: int | None
    batch_size: int | None
    learning_rate: float | None


class _Size(NamedTuple):
    """The shape of an image, and the numbers of classes, of training examples and of test examples."""

    shape: Shape
    classes: int
    train: int
    test: int


# So that an estimate of the time needs no download.
_KNOWN_SIZES: dict[FilePath, _Size] = {
    "mnist": _Size((28, 28, 1), 10, 60_000, 10_000),
    "fashion-mnist": _Size((28, 28, 1), 10, 60_000, 10_000),
    "cifar10": _Size((32, 32, 3), 10, 50_000, 10_000),
    "cifar100": _Size((32, 32, 3), 100, 50_000, 10_000),
}
_DEFAULT_STEPS = 3000
_DEFAULT_EPOCHS = 20
_DEFAULT_BATCH_SIZE = 100
_SECONDS_TO_START = 5
# Relative to a plain training step.
_COST_OF_STEP = 1.25
_COST_OF_PREDICTING = 0.4


def load_data(settings: ImageSettings, test_source: FilePath | None = None) -> Splits:
    """Load the data, cut to the sizes of the settings. The test data may come from another source."""
    data = cpe.data.load(settings.data, test_source, validation_size=settings.validation_size)
    if settings.train_size is not None:
        data = data._replace(train=_first(data.train, whole_number("train_size", settings.train_size)))
    if settings.test_size is not None:
        data = data._replace(test=_first(data.test, whole_number("test_size", settings.test_size)))
    return data


def network_for(name: str, data: Splits) -> keras.Model:
    """Build the network of that name, with an output for each class of the data."""
    images, train_labels = data.train
    _, test_labels = data.test
    labels = np.concatenate([train_labels, test_labels])
    classes = len(np.unique(labels)) if labels.dtype.kind == "U" else int(labels.max()) + 1
    return _network(name, images.shape[1:], classes)


def estimate_seconds(settings: ImageSettings, runs: float, posteriors: float) -> float:
    """Estimate the time for training and scoring from a few steps of the network on this machine.

    Args:
        settings: The recipe's.
        runs, posteriors: How many networks are trained, and how many posteriors are scored, for each seed.
    """
    size = _size_of_data(settings)
    train_size = min(settings.train_size or size.train, size.train)
    test_size = min(settings.test_size or size.test, size.test)
    batch_size = settings.batch_size or _DEFAULT_BATCH_SIZE
    batches = math.ceil(train_size / batch_size)
    steps = settings.epochs * batches if settings.epochs else max(_DEFAULT_STEPS, _DEFAULT_EPOCHS * batches)
    predicted_batches = settings.num_draws * (train_size + test_size) / batch_size

    step_time = _seconds_per_step(_network(settings.model, size.shape, size.classes), batch_size)
    training = runs * (_SECONDS_TO_START + steps * step_time * _COST_OF_STEP)
    scoring = posteriors * predicted_batches * step_time * _COST_OF_PREDICTING
    return len(plan_seeds(settings.seeds)) * (training + scoring)


def _first(data: Pair, count: int) -> Pair:
    images, labels = data
    return images[:count], labels[:count]


def _network(name: str, shape: Shape, classes: int) -> keras.Model:
    builders = {builder.replace("_", "-"): getattr(cpe.models, builder) for builder in cpe.models.__all__}
    build = builders[known_name("model", name, builders)]
    with random_state_kept():
        return build(shape, classes)


def _size_of_data(settings: ImageSettings) -> _Size:
    if settings.data in _KNOWN_SIZES:
        return _KNOWN_SIZES[settings.data]
    data = load_data(settings)
    images, labels = data.train
    _, test_labels = data.test
    return _Size(images.shape[1:], classes=int(labels.max()) + 1, train=len(labels), test=len(test_labels))


def _seconds_per_step(model: keras.Model, batch_size: int) -> float:
    """The fastest of a second's worth of training steps, after one that traces the graph."""
    model.compile("sgd", cpe.likelihoods.Categorical())
    images = np.zeros((batch_size, *model.input_shape[1:]), "float32")
    labels = np.zeros(batch_size)
    model.train_on_batch(images, labels)
    times: list[float] = []
    while sum(times) < 1:
        start = time.perf_counter()
        model.train_on_batch(images, labels)
        times.append(time.perf_counter() - start)
    return min(times)
