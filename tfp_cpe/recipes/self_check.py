"""`tfp-cpe check`: each method against a closed form, and a CNN in each precision, on the device at hand."""

import functools
import platform
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import linalg

import tfp_cpe as cpe
from tfp_cpe._backend import devices
from tfp_cpe._backend.tracing import traced
from tfp_cpe.methods.catalog import MethodChoice
from tfp_cpe.methods.laplace.tangent import linearise
from tfp_cpe.notices import notice
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.report.terminal import Terminal

_EXAMPLES = 64
_WEIGHTS = 4
_LAM = 2.0
_DRAWS = 400
_SIZES = np.geomspace(0.05, 0.9, _WEIGHTS)  # Of the features. The prior rules the first weight, and the data the last.
# Both are over 4 Monte Carlo standard errors, for a chain whose draws are worth half their number.
_MEAN_TOLERANCE = 0.3
_SD_TOLERANCE = 0.2
_BAYESIAN: dict[str, MethodChoice] = {
    **{name: name for name in ("exact", "mfvi")},
    **{name: (name, {"tune_scale": False}) for name in ("laplace", "laplace-kfac")},
    **{name: name for name in ("sgld", "cyclical-sgld", "hmc")},
    "mclmc": ("mclmc", {"chains": 1}),
    "mfvi-ensemble": ("mfvi-ensemble", {"members": 2}),
}
_WITH_ONLY_THE_MEAN: dict[str, MethodChoice] = {"sgd": "sgd", "swag": "swag", "ensemble": ("ensemble", {"members": 2})}
# The relative error from float32 on the CPU. The halves keep 11 and 8 bits, and rounding can flip a ReLU or a maximum.
_PRECISIONS = {"float32": 2e-3, "mixed_float16": 0.1, "mixed_bfloat16": 0.3}
_BATCH_SIZE = 32
_STEPS = 10


@dataclass(frozen=True)
class Finding:
    is_sound: bool
    words: str


def check_device(terminal: Terminal) -> bool:
    """Print the versions and a line for each check, and return whether all passed."""
    devices.require_chosen_device()
    packages = ", ".join(f"{name} {metadata.version(name)}" for name in ("keras", "tensorflow-probability", "numpy"))
    terminal.say(f"tfp_cpe {cpe.__version__}, tensorflow {tf.__version__}, {packages}")
    terminal.say(f"Python {platform.python_version()} on {platform.platform()}")
    chosen = ", ".join(f"{name} {'auto' if own is None else own}" for name, own in vars(devices.choices()).items())
    terminal.say(f"Device: {devices.device_name()}. Settings: {chosen}.")
    if devices.has_unused_gpu():
        terminal.say(str(notice("unused-gpu")))

    of_methods = {name: functools.partial(against_closed_form, own) for name, own in _BAYESIAN.items()}
    # Rounding, as by TF32, shows only in a sharp posterior.
    of_methods["hmc, little noise"] = functools.partial(against_closed_form, "hmc", noise_scale=0.01)
    for name, own in _WITH_ONLY_THE_MEAN.items():
        of_methods[name] = functools.partial(against_closed_form, own, has_width=False)
    terminal.say(
        f"\nA linear regression, whose true posterior is known. Errors may reach {_MEAN_TOLERANCE} of its sd in a"
    )
    terminal.say(f"mean, and {_SD_TOLERANCE:.0%} in an sd.")
    results = [_shown(name, own, terminal) for name, own in of_methods.items()]
    terminal.say("\nThe small CNN: MFVI's training, and its relative errors from float32 on the CPU.")
    results += [_shown(name, functools.partial(cnn_in, name), terminal) for name in _PRECISIONS]
    terminal.say(f"\n{sum(results)} of {len(results)} checks passed.")
    return all(results)


def _shown(name: str, check: Callable[[], Finding], terminal: Terminal) -> bool:
    start = time.perf_counter()
    try:
        with warnings.catch_warnings(action="ignore"):
            finding = check()
    except Exception as error:  # A crash is a result too, and the other checks say how far it reaches.
        finding = Finding(False, f"{type(error).__name__}: {' '.join(str(error).split()):.300}")
    verdict = "ok" if finding.is_sound else "FAILED"
    terminal.say(f"  {name:18}{verdict:7}{time.perf_counter() - start:4.0f} s  {finding.words}")
    return finding.is_sound


def against_closed_form(method: MethodChoice, noise_scale: float = 1.0, has_width: bool = True) -> Finding:
    """The features are orthogonal, so the weights are independent, and every Gaussian approximation can be exact."""
    rng = RandomStream.SELF_CHECK.generator()
    x = linalg.hadamard(_EXAMPLES)[:, 1 : _WEIGHTS + 1] * _SIZES
    y = x @ rng.normal(size=_WEIGHTS) + noise_scale * rng.normal(size=_EXAMPLES)
    precision = _LAM * np.sum(x**2, axis=0) / noise_scale**2 + 1
    mean = _LAM * x.T @ y / noise_scale**2 / precision
    sd = precision**-0.5

    model = keras.Sequential([keras.Input((_WEIGHTS,)), keras.layers.Dense(1, use_bias=False)])
    options = {"lam": _LAM, "likelihood": cpe.likelihoods.Gaussian(noise_scale), "num_draws": _DRAWS, "workers": 1}
    options |= {"prior": cpe.priors.Normal(), "baselines": False}
    result = cpe.compare(model, (x, y), (-x, -y), methods={"checked": method}, verbose=False, **options)  # type: ignore[arg-type]
    found = result.posterior("checked").predict(np.eye(_WEIGHTS), num_draws=_DRAWS if has_width else None)
    of_mean = np.max(np.abs(found.mean.ravel() - mean) / sd)
    of_sd = np.max(np.abs(np.sqrt(found.epistemic.ravel()) / sd - 1)) if has_width else 0
    words = f"error of the mean {of_mean:.2f}" + f", of the sd {of_sd:.0%}" * has_width
    return Finding(bool(of_mean <= _MEAN_TOLERANCE and of_sd <= _SD_TOLERANCE), words)


def cnn_in(precision: str) -> Finding:
    """Training must lower the loss, and the result's predictions, gradients and tangent must be those of the CPU."""
    x, y = (part[: _BATCH_SIZE * _STEPS] for part in cpe.data.demo().train)
    likelihood = cpe.likelihoods.Categorical()
    few = slice(_BATCH_SIZE)
    model = cpe.to_variational(_small_cnn(precision), prior=cpe.priors.FanIn())
    uses_xla = devices.uses_xla(model, x[few], training=True)
    optimizer = devices.with_loss_scaling(cpe.ScaledAdam(), model)
    model.compile(optimizer, likelihood, jit_compile=uses_xla, auto_scale_loss=False)
    ends = list[float]()
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    losses = model.fit(x, y, _BATCH_SIZE, 3, 0, [cpe.TemperedELBO(len(x), lam=100), clock]).history["nll"]

    found = _probes(plain := cpe.to_plain(model), x[few], y[few], uses_xla)
    with tf.device("CPU"):
        (reference := _small_cnn("float32")).set_weights(plain.get_weights())
        expected = _probes(reference, x[few], y[few], False)
    errors = {name: max(map(_relative_error, found[name], expected[name])) for name in found}
    step = f"{1000 * np.diff(ends).min() / _STEPS:.1f} ms a step{' with XLA' * uses_xla}"
    words = f"loss {losses[0]:.2f} → {losses[-1]:.2f}, " + "".join(f"{name} {errors[name]:.0e}, " for name in errors)
    is_close = all(own <= _PRECISIONS[precision] for own in errors.values())
    return Finding(bool(losses[-1] < losses[0] and is_close), words + step)


@devices.full_float32()
def _probes(model: keras.Model, x: Any, y: Any, uses_xla: bool) -> dict[str, list[Any]]:
    """What prediction, training and the linearised Laplace approximation each compute from a model."""
    likelihood = cpe.likelihoods.Categorical()
    weights = [own.value for own in model.weights]

    def gradients() -> Any:
        with tf.GradientTape() as tape:
            loss = likelihood(y, model(x))
        return tape.gradient(loss, weights)

    point = cpe.Samples.from_weights(model, likelihood, [model.get_weights()])
    return {
        "prediction": [point.predict(x).mean],
        "gradient": traced(gradients, jit_compile=uses_xla)(),
        "tangent": [linearise(model, weights, dict(enumerate(weights)), tf.constant(x))[-1]],
    }


def _relative_error(found: Any, expected: Any) -> float:
    found, expected = (tf.cast(own, tf.float64).numpy() for own in (found, expected))
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def _small_cnn(precision: str) -> keras.Model:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision)
    try:
        keras.utils.set_random_seed(0)
        return cpe.models.small_cnn((28, 28, 1), 10)
    finally:
        keras.config.set_dtype_policy(before)
