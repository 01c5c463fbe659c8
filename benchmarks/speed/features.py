"""Each feature in Python, in the estimators, in stock `model.fit` and in a SavedModel, on a small and a large input."""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import special

import tfp_cpe as cpe
from benchmarks.speed import peers, tables
from benchmarks.speed.cases import Case, Pair, run_cases
from tfp_cpe.posteriors.base import BATCH_SIZE, NUM_DRAWS

_COLUMNS = 8
_DIGITS = (28, 28, 1)
_PHOTOGRAPHS = (32, 32, 3)
_PASSES = "32 plain passes"
_SHORT_SWEEP: dict[str, Any] = {"lams": [1], "epochs": 2, "point_fit": False, "workers": 1, "verbose": False}


def run(arguments: argparse.Namespace) -> None:
    run_cases([*_in_python(), *_deployed(), *_in_stock_fit(), *_at_ten_times_the_size()], arguments)


def _in_python() -> Iterator[Case]:
    case = partial(Case, "Python")
    yield case("`predict`, small CNN, one image", _PASSES + " of two", partial(_predict_images, 1))
    for count in (100, 2000):
        yield case(f"`predict`, small CNN, {count:,} images", _PASSES, partial(_predict_images, count))
    for count in (100, 1000):
        yield case(f"`predict`, frozen ResNet-18, {count:,} images", "One plain pass", partial(_frozen, count))
    yield case("`predict`, one row", "One plain pass", partial(_on_rows, "predict", 1, passes=1))
    yield case("`predict`, 100,000 rows", _PASSES, partial(_on_rows, "predict", 100_000))
    for count in (1000, 100_000):
        yield case(f"`interval`, {count:,} rows", _PASSES, partial(_on_rows, "interval", count))
    for shape in ((32, 2000), (16_000, 500)):
        size = f"{shape[0]:,} draws of {shape[1]:,}"
        yield case(f"`bayes_loss`, {size}", "One `logsumexp`", partial(_metric, shape, of_slopes=False))
        yield case(f"`covariance_slopes`, {size}", "One `logsumexp`", partial(_metric, shape, of_slopes=True))
    for shape in ((1_000_000, 5), (1000, 2000)):
        yield case(f"`data.load`, {shape[0]:,} × {shape[1]:,}", "`pandas.read_csv`", partial(_load, *shape))


def _deployed() -> Iterator[Case]:
    for count, rows in ((1, "one row"), (100_000, "100,000 rows")):
        yield Case("Estimator", f"`predict`, {rows}", _PASSES, partial(_estimator, count))
        yield Case("SavedModel", f"`serve`, {rows}", _PASSES, partial(_served_rows, count, ()))
    yield Case("SavedModel", "With two quantiles, 100,000 rows", _PASSES, partial(_served_rows, 100_000, (0.1, 0.9)))
    yield Case("SavedModel", "`serve`, small CNN, 250 images", _PASSES, _served_images)


def _in_stock_fit() -> Iterator[Case]:
    case = partial(Case, "`model.fit`")
    for name, network in (("small CNN", cpe.models.small_cnn), ("large CNN", cpe.models.large_cnn)):
        yield case(f"MFVI, {name}", "Plain Adam", partial(_variational_steps, network, _DIGITS, 100, "free"))
        yield case(f"Tied MFVI, {name}", "Plain Adam", partial(_variational_steps, network, _DIGITS, 100, "tied"))
        yield case(f"SGLD, {name}", "Plain SGD", partial(_langevin_steps, network))
        yield case(f"SWAG, {name}", "Plain SGD", partial(_swag_epoch, network))
    for work, scales in (("MFVI", "free"), ("Tied MFVI", "tied")):
        prepare = partial(_variational_steps, cpe.models.resnet18, _PHOTOGRAPHS, 32, scales, steps=4)
        yield case(f"{work}, ResNet-18", "Plain Adam", prepare)


def _at_ten_times_the_size() -> Iterator[Case]:
    sizes = {"rows": (200_000, 100, 32), "columns": (20_000, 1000, 32), "draws": (20_000, 100, 320)}
    for name, size in sizes.items():
        yield Case("Python", f"`sweep`, ten times the {name}", "20,000 × 100, 32 draws", partial(_sweeps, *size))


def _normal(*shape: int) -> Any:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _plain_passes(model: keras.Model, x: Any, count: int, batch_size: int) -> Callable[[], object]:
    """The compiled network alone, without the overhead of Keras's `predict`."""
    compiled = tf.function(model, reduce_retracing=True)
    batches = [tf.constant(x[start : start + batch_size]) for start in range(0, len(x), batch_size)]
    return lambda: [compiled(batch).numpy() for _ in range(count) for batch in batches]


def _classifier(plain: keras.Model) -> cpe.Posterior:
    return cpe.MeanField(cpe.to_variational(plain), cpe.likelihoods.Categorical())


def _regression(plain: keras.Model) -> cpe.Posterior:
    return cpe.MeanField(cpe.to_variational(plain), cpe.likelihoods.Heteroscedastic())


def _predict_images(count: int) -> Pair:
    plain = cpe.models.small_cnn(_DIGITS, 10)
    x = _normal(max(count, 2), *_DIGITS)  # Plain Keras may take far longer for one image than for two.
    return Pair(partial(_classifier(plain).predict, x[:count]), _plain_passes(plain, x, NUM_DRAWS, BATCH_SIZE))


def _frozen(count: int) -> Pair:
    plain = cpe.models.resnet18(_PHOTOGRAPHS, 10)
    for layer in plain.layers[:-1]:
        layer.trainable = False
    x = _normal(count, *_PHOTOGRAPHS)
    return Pair(partial(_classifier(plain).predict, x), _plain_passes(plain, x, 1, BATCH_SIZE))


def _on_rows(method: str, count: int, passes: int = NUM_DRAWS) -> Pair:
    plain = cpe.models.mlp((_COLUMNS,), 2)
    x = _normal(count, _COLUMNS)
    return Pair(partial(getattr(_regression(plain), method), x), _plain_passes(plain, x, passes, 10_000))


def _metric(shape: tuple[int, int], *, of_slopes: bool) -> Pair:
    log_p = _normal(*shape).astype(np.float64)
    ours = partial(cpe.metrics.covariance_slopes, log_p) if of_slopes else cpe.metrics.bayes_loss
    return Pair(partial(ours, log_p), partial(special.logsumexp, log_p, axis=0))


def _load(num_rows: int, num_columns: int) -> Pair:
    folder = tempfile.TemporaryDirectory()  # The closures keep it alive.
    tables.regression(num_rows, num_columns).to_csv(Path(folder.name, "table.csv"), index=False)
    return Pair(
        lambda: cpe.data.load(Path(folder.name, "table.csv"), target="y"),
        lambda: pd.read_csv(Path(folder.name, "table.csv")),
    )


def _estimator(count: int) -> Pair:
    train = tables.regression(500, _COLUMNS)
    estimator = cpe.estimators.BayesianRegressor(cpe.models.mlp, method="mfvi", minutes=1e-6, workers=1)
    estimator.fit(train.drop(columns="y"), train["y"])
    x = tables.regression(count, _COLUMNS, seed=1).drop(columns="y")
    floor = _plain_passes(cpe.models.mlp((_COLUMNS,), 2), x.to_numpy(np.float32), NUM_DRAWS, 10_000)
    return Pair(partial(estimator.predict, x), floor)


def _exported(posterior: cpe.Posterior, x: Any, quantiles: tuple[float, ...] = ()) -> Callable[[], object]:
    with tempfile.TemporaryDirectory() as folder:
        posterior.export(folder, quantiles=quantiles)
        served = tf.saved_model.load(folder)
    return lambda: served.serve(x)["mean"].numpy()


def _served_rows(count: int, quantiles: tuple[float, ...]) -> Pair:
    plain = cpe.models.mlp((_COLUMNS,), 2)
    x = _normal(count, _COLUMNS)
    return Pair(_exported(_regression(plain), x, quantiles), _plain_passes(plain, x, NUM_DRAWS, 10_000))


def _served_images() -> Pair:
    plain = cpe.models.small_cnn(_DIGITS, 10)
    x = _normal(BATCH_SIZE, *_DIGITS)
    return Pair(_exported(_classifier(plain), x), _plain_passes(plain, x, NUM_DRAWS, BATCH_SIZE))


def _batches(shape: tuple[int, ...], batch_size: int, steps: int) -> tf.data.Dataset:
    count = batch_size * steps
    return peers.batches((_normal(count, *shape), np.arange(count) % 10), batch_size, steps)


def _training(model: keras.Model, optimizer: Any, batches: tf.data.Dataset, *callbacks: Any) -> Callable[[], object]:
    model.compile(optimizer, cpe.likelihoods.Categorical())
    return partial(model.fit, batches, callbacks=list(callbacks), shuffle=False, verbose=0)


def _variational_steps(network: Any, shape: tuple[int, ...], batch_size: int, scales: str, steps: int = 100) -> Pair:
    batches = _batches(shape, batch_size, steps)
    variational = cpe.to_variational(network(shape, 10), scales=scales)
    elbo = cpe.TemperedELBO(batch_size * steps)
    return Pair(_training(variational, cpe.ScaledAdam(), batches, elbo), _training(network(shape, 10), "adam", batches))


def _langevin_steps(network: Any) -> Pair:
    batches = _batches(_DIGITS, 100, 100)
    ours = _training(network(_DIGITS, 10), cpe.SGLD(1e-3, num_data=10_000), batches)
    return Pair(ours, _training(network(_DIGITS, 10), keras.optimizers.SGD(1e-3), batches))


def _swag_epoch(network: Any) -> Pair:
    batches = _batches(_DIGITS, 100, 40)
    ours = _training(network(_DIGITS, 10), keras.optimizers.SGD(1e-3), batches)
    floor = _training(network(_DIGITS, 10), keras.optimizers.SGD(1e-3), batches)
    return Pair(lambda: ours(epochs=3, callbacks=[cpe.SWAG(start=0, swa_rate=1e-3)]), partial(floor, epochs=3))


def _sweeps(num_rows: int, num_columns: int, num_draws: int) -> Pair:
    return Pair(_sweep(num_rows, num_columns, num_draws), _sweep(20_000, 100, NUM_DRAWS))


def _sweep(num_rows: int, num_columns: int, num_draws: int) -> Callable[[], object]:
    def sweep() -> cpe.Study:  # It makes its table, whose memory is part of the cost.
        parts = [tables.regression(num_rows, num_columns), tables.regression(num_rows // 5, num_columns, seed=1)]
        train, test = ((table.drop(columns="y"), table["y"]) for table in parts)
        likelihood = cpe.likelihoods.Gaussian(0.5)
        return cpe.sweep(cpe.models.mlp, train, test, likelihood=likelihood, num_draws=num_draws, **_SHORT_SWEEP)

    return sweep
