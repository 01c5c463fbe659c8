"""What the recipes on images share: their data, their network, and an estimate of their time."""

import math
import time
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np

import tfp_cpe as cpe
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.checks import known_name, whole_number
from tfp_cpe.data.splits import Splits
from tfp_cpe.study.planning.request import plan_seeds

# The shape, the classes, and the training and test examples, so that an estimate needs no download.
_SIZES = {
    "mnist": ((28, 28, 1), 10, 60_000, 10_000),
    "fashion-mnist": ((28, 28, 1), 10, 60_000, 10_000),
    "cifar10": ((32, 32, 3), 10, 50_000, 10_000),
    "cifar100": ((32, 32, 3), 100, 50_000, 10_000),
}
_DEFAULT_STEPS = 3000
_DEFAULT_EPOCHS = 20
_BATCH_SIZE = 100
_SECONDS_TO_START = 5
# Against a plain training step.
_COST_OF_STEP = 1.25
_COST_OF_PREDICTING = 0.4


def load_data(settings: SimpleNamespace, test_source: Any = None) -> Splits:
    """A size is an upper limit here, so that a recipe runs on any data."""
    data = cpe.data.load(settings.data, test_source, validation_size=settings.validation_size)
    limits = {"train": settings.train_size, "test": settings.test_size}
    rows = {part: slice(whole_number(f"{part}_size", size)) for part, size in limits.items() if size is not None}
    return data._replace(**{part: tuple(array[kept] for array in getattr(data, part)) for part, kept in rows.items()})


def network(name: str, shape: tuple[int, ...], classes: int) -> keras.Model:
    names = [known.replace("_", "-") for known in cpe.models.__all__]
    with random_state_kept():
        return getattr(cpe.models, known_name("model", name, names).replace("-", "_"))(shape, classes)


def network_for(name: str, data: Splits) -> keras.Model:
    labels = np.concatenate([data.train[1], data.test[1]])
    count = len(np.unique(labels)) if labels.dtype.kind == "U" else int(labels.max()) + 1
    return network(name, data.train[0].shape[1:], count)


def estimate_seconds(settings: SimpleNamespace, runs: float, posteriors: float) -> float:
    """Estimate the time for training and scoring from a few steps of the network on this machine."""
    if settings.data in _SIZES:
        shape, classes, train, test = _SIZES[settings.data]
    else:
        (x, y), _, (_, test_labels) = load_data(settings)
        shape = x.shape[1:]
        classes = int(y.max()) + 1
        train = len(y)
        test = len(test_labels)
    train = min(settings.train_size or train, train)
    test = min(settings.test_size or test, test)
    batch_size = settings.batch_size or _BATCH_SIZE
    batches = math.ceil(train / batch_size)
    steps = settings.epochs * batches if settings.epochs else max(_DEFAULT_STEPS, _DEFAULT_EPOCHS * batches)
    predicted = settings.num_draws * (train + test) / batch_size
    step = _seconds_per_step(network(settings.model, shape, classes), batch_size)
    each_seed = runs * (_SECONDS_TO_START + steps * step * _COST_OF_STEP)
    return len(plan_seeds(settings.seeds)) * (each_seed + posteriors * predicted * step * _COST_OF_PREDICTING)


def _seconds_per_step(model: keras.Model, batch_size: int) -> float:
    model.compile("sgd", cpe.likelihoods.Categorical())
    batch = np.zeros((batch_size, *model.input_shape[1:]), "float32"), np.zeros(batch_size)
    model.train_on_batch(*batch)
    times: list[float] = []
    while sum(times) < 1:
        start = time.perf_counter()
        model.train_on_batch(*batch)
        times.append(time.perf_counter() - start)
    return min(times)
