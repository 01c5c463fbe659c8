"""`tfp-cpe check`: each method against a closed form, and a CNN in each precision, on the device at hand."""

import functools
import platform
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib import metadata
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from scipy import linalg

import tfp_cpe as cpe
from tfp_cpe._backend import devices
from tfp_cpe._backend.tracing import traced
from tfp_cpe.aliases import Tensor
from tfp_cpe.methods.catalog import MethodChoice
from tfp_cpe.methods.laplace.tangent import linearise
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.notices import notice
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.report.terminal import Terminal

_EXAMPLES = 64
_WEIGHTS = 4
_LAM = 2.0
_DRAWS = 400
_FEATURE_SIZES = np.geomspace(0.05, 0.9, _WEIGHTS)  # The prior rules the first weight, and the data the last.
# Both are over 4 Monte Carlo standard errors, for a chain whose draws are worth half their number.
_MEAN_TOLERANCE = 0.3
_SD_TOLERANCE = 0.2
_BAYESIAN: dict[str, MethodChoice] = {
    "exact": "exact",
    "mfvi": "mfvi",
    "laplace": ("laplace", {"tune_scale": False}),
    "laplace-kfac": ("laplace-kfac", {"tune_scale": False}),
    "sgld": "sgld",
    "cyclical-sgld": "cyclical-sgld",
    "hmc": "hmc",
    "mclmc": ("mclmc", {"chains": 1}),
    "mfvi-ensemble": ("mfvi-ensemble", {"members": 2}),
}
_WITH_ONLY_THE_MEAN: dict[str, MethodChoice] = {"sgd": "sgd", "swag": "swag", "ensemble": ("ensemble", {"members": 2})}
# The relative error from float32 on the CPU. The halves keep 11 and 8 bits, and rounding can flip a ReLU or a maximum.
_TOLERANCES_BY_PRECISION = {"float32": 2e-3, "mixed_float16": 0.1, "mixed_bfloat16": 0.3}
_BATCH_SIZE = 32
_STEPS_PER_EPOCH = 10


@dataclass(frozen=True)
class Finding:
    """Whether a check passed, and what it measured."""

    is_sound: bool
    words: str


class _Probes(NamedTuple):
    """What prediction, training and the linearised Laplace approximation each compute from a model."""

    prediction: list[Tensor]
    gradient: list[Tensor]
    tangent: list[Tensor]


def check_device(terminal: Terminal) -> bool:
    """Print the versions and a line for each check, and return whether all passed."""
    devices.require_chosen_device()
    _print_environment(terminal)
    passed = []

    terminal.say(
        f"\nA linear regression, whose true posterior is known. Errors may reach {_MEAN_TOLERANCE} of its sd in a"
    )
    terminal.say(f"mean, and {_SD_TOLERANCE:.0%} in an sd.")
    for name, check in _checks_of_methods().items():
        passed.append(_run_check(name, check, terminal))

    terminal.say("\nThe small CNN: MFVI's training, and its relative errors from float32 on the CPU.")
    for precision in _TOLERANCES_BY_PRECISION:
        passed.append(_run_check(precision, functools.partial(cnn_in, precision), terminal))

    terminal.say(f"\n{sum(passed)} of {len(passed)} checks passed.")
    return all(passed)


def against_closed_form(method: MethodChoice, noise_scale: float = 1.0, has_width: bool = True) -> Finding:
    """Check a method's posterior of a linear regression: its mean, and its sd if it `has_width`.

    The features are orthogonal, so the weights are independent, and every Gaussian approximation can be exact.
    """
    rng = RandomStream.SELF_CHECK.generator()
    x = linalg.hadamard(_EXAMPLES)[:, 1 : _WEIGHTS + 1] * _FEATURE_SIZES
    y = x @ rng.normal(size=_WEIGHTS) + noise_scale * rng.normal(size=_EXAMPLES)
    precision = _LAM * np.sum(x**2, axis=0) / noise_scale**2 + 1
    mean = _LAM * x.T @ y / noise_scale**2 / precision
    sd = precision**-0.5

    comparison = cpe.compare(
        keras.Sequential([keras.Input((_WEIGHTS,)), keras.layers.Dense(1, use_bias=False)]),
        (x, y),
        (-x, -y),
        methods={"checked": method},
        lam=_LAM,
        prior=cpe.priors.Normal(),
        likelihood=cpe.likelihoods.Gaussian(noise_scale),
        num_draws=_DRAWS,
        baselines=False,
        workers=1,
        verbose=False,
    )
    # The prediction at a unit vector is one weight.
    weights = comparison.posterior("checked").predict(np.eye(_WEIGHTS), num_draws=_DRAWS if has_width else None)
    mean_error = np.max(np.abs(weights.mean.ravel() - mean) / sd)
    is_mean_close = bool(mean_error <= _MEAN_TOLERANCE)
    words = f"error of the mean {mean_error:.2f}"
    if not has_width:
        return Finding(is_mean_close, words)
    sd_error = np.max(np.abs(np.sqrt(weights.epistemic.ravel()) / sd - 1))
    is_sd_close = bool(sd_error <= _SD_TOLERANCE)
    return Finding(is_mean_close and is_sd_close, f"{words}, of the sd {sd_error:.0%}")


def cnn_in(precision: str) -> Finding:
    """Check that training lowers a CNN's loss, and that its predictions, gradients and tangent are the CPU's."""
    images, labels = cpe.data.demo().train
    images = images[: _BATCH_SIZE * _STEPS_PER_EPOCH]
    labels = labels[: _BATCH_SIZE * _STEPS_PER_EPOCH]
    model = cpe.to_variational(_small_cnn(precision), prior=cpe.priors.FanIn())
    uses_xla = devices.uses_xla(model, images[:_BATCH_SIZE], training=True)
    losses, step_seconds = _train(model, images, labels, uses_xla)
    errors = _errors_from_cpu(cpe.to_plain(model), images[:_BATCH_SIZE], labels[:_BATCH_SIZE], uses_xla)

    speed = f"{1000 * step_seconds:.1f} ms a step"
    if uses_xla:
        speed += " with XLA"
    listed_errors = ", ".join(f"{name} {error:.0e}" for name, error in errors.items())
    words = f"loss {losses[0]:.2f} → {losses[-1]:.2f}, {listed_errors}, {speed}"
    is_close = all(error <= _TOLERANCES_BY_PRECISION[precision] for error in errors.values())
    return Finding(losses[-1] < losses[0] and is_close, words)


def _print_environment(terminal: Terminal) -> None:
    packages = ", ".join(f"{name} {metadata.version(name)}" for name in ("keras", "tensorflow-probability", "numpy"))
    terminal.say(f"tfp_cpe {cpe.__version__}, tensorflow {tf.__version__}, {packages}")
    terminal.say(f"Python {platform.python_version()} on {platform.platform()}")
    choices = asdict(devices.choices())
    chosen = ", ".join(f"{name} {'auto' if choice is None else choice}" for name, choice in choices.items())
    terminal.say(f"Device: {devices.device_name()}. Settings: {chosen}.")
    if devices.has_unused_gpu():
        terminal.say(str(notice("unused-gpu")))


def _checks_of_methods() -> dict[str, Callable[[], Finding]]:
    checks: dict[str, Callable[[], Finding]] = {}
    for name, method in _BAYESIAN.items():
        checks[name] = functools.partial(against_closed_form, method)
    # Rounding, as by TF32, shows only in a sharp posterior.
    checks["hmc, little noise"] = functools.partial(against_closed_form, "hmc", noise_scale=0.01)
    for name, method in _WITH_ONLY_THE_MEAN.items():
        checks[name] = functools.partial(against_closed_form, method, has_width=False)
    return checks


def _run_check(name: str, check: Callable[[], Finding], terminal: Terminal) -> bool:
    """Run a check, print its line, and return whether it passed."""
    start = time.perf_counter()
    try:
        with warnings.catch_warnings(action="ignore"):
            finding = check()
    except Exception as error:  # A crash is a result too, and the other checks say how far it reaches.
        message = " ".join(str(error).split())
        finding = Finding(False, f"{type(error).__name__}: {message:.300}")
    verdict = "ok" if finding.is_sound else "FAILED"
    terminal.say(f"  {name:18}{verdict:7}{time.perf_counter() - start:4.0f} s  {finding.words}")
    return finding.is_sound


def _train(model: keras.Model, images: Array, labels: Array, uses_xla: bool) -> tuple[list[float], float]:
    """Train by MFVI. Return each epoch's loss, and the seconds of a step in the fastest epoch after the first."""
    optimizer = devices.with_loss_scaling(cpe.ScaledAdam(), model)
    model.compile(optimizer, cpe.likelihoods.Categorical(), jit_compile=uses_xla, auto_scale_loss=False)
    epoch_ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: epoch_ends.append(time.perf_counter()))
    callbacks = [cpe.TemperedELBO(len(images), lam=100), clock]
    history = model.fit(images, labels, batch_size=_BATCH_SIZE, epochs=3, verbose=0, callbacks=callbacks)
    return history.history["nll"], np.diff(epoch_ends).min() / _STEPS_PER_EPOCH


def _errors_from_cpu(model: keras.Model, images: Array, labels: Array, uses_xla: bool) -> dict[str, float]:
    """For each kind of probe, the largest relative error from the same weights in float32 on the CPU."""
    found = _probes(model, images, labels, uses_xla)
    with tf.device("CPU"):
        reference = _small_cnn("float32")
        reference.set_weights(model.get_weights())
        expected = _probes(reference, images, labels, False)
    errors = {}
    for name, found_tensors, expected_tensors in zip(_Probes._fields, found, expected, strict=True):
        errors[name] = max(map(_relative_error, found_tensors, expected_tensors))
    return errors


@devices.full_float32()
def _probes(model: keras.Model, images: Array, labels: Array, uses_xla: bool) -> _Probes:
    likelihood = cpe.likelihoods.Categorical()
    weights = [weight.value for weight in model.weights]

    def gradients() -> list[Tensor]:
        with tf.GradientTape() as tape:
            loss = likelihood(labels, model(images))
        return tape.gradient(loss, weights)

    point = cpe.Samples.from_weights(model, likelihood, [model.get_weights()])
    return _Probes(
        prediction=[point.predict(images).mean],
        gradient=traced(gradients, jit_compile=uses_xla)(),
        tangent=[linearise(model, weights, dict(enumerate(weights)), tf.constant(images)).change],
    )


def _relative_error(found: Tensor, expected: Tensor) -> float:
    found = tf.cast(found, tf.float64).numpy()
    expected = tf.cast(expected, tf.float64).numpy()
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def _small_cnn(precision: str) -> keras.Model:
    policy_before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision)
    try:
        keras.utils.set_random_seed(0)
        return cpe.models.small_cnn((28, 28, 1), 10)
    finally:
        keras.config.set_dtype_policy(policy_before)
