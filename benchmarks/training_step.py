"""Time one training step of MFVI and of SGLD beside plain Keras and `tfp.layers`, in one run.

    python benchmarks/training_step.py [--rounds N] [--steps N] [--methods mfvi sgld]

All contenders get the same network, batches, oneDNN and threads, and train through stock `fit`. They take
turns, so that a change in the machine's load hits them alike. Each ratio is the median of the rounds' ratios.
"""

import argparse
import os
import platform
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import tfp_cpe as cpe
from tfp_cpe.study.quiet_start import start_tensorflow

BATCH_SIZE = 100
NUM_DATA = 4000
PRIOR_SCALE = 0.1

Fit = Callable[[Any], object]


def plain_keras(plain: Any, optimizer: Any) -> Fit:
    import keras

    model = keras.models.clone_model(plain)
    model.compile(optimizer, cpe.likelihoods.Categorical())
    return lambda batches: model.fit(batches, shuffle=False, verbose=0)


def ours(plain: Any, estimator: str) -> Fit:
    model = cpe.to_variational(plain, prior=cpe.priors.Normal(PRIOR_SCALE), estimator=estimator)
    model.compile("adam", cpe.likelihoods.Categorical())
    return lambda batches: model.fit(batches, callbacks=[cpe.TemperedELBO(NUM_DATA)], shuffle=False, verbose=0)


def tfp_layers(plain: Any, estimator: str) -> Fit:
    """The same network from `tfp.layers`, which run on Keras 2 only. Their biases are Gaussian too."""
    import tensorflow as tf
    import tensorflow_probability as tfp
    import tf_keras

    def prior(dtype: Any, shape: Any, *_: Any) -> Any:
        return tfp.distributions.Independent(tfp.distributions.Normal(tf.zeros(shape, dtype), PRIOR_SCALE), len(shape))

    def divergence(posterior: Any, prior: Any, _: Any) -> Any:
        return posterior.kl_divergence(prior) / NUM_DATA

    def twin(layer: Any) -> Any:
        kind, config = type(layer).__name__, layer.get_config()
        if not layer.weights:
            return getattr(tf_keras.layers, kind)()
        options = {key: config[key] for key in ("units", "filters", "kernel_size", "padding") if key in config}
        for weight in ("kernel", "bias"):
            options[f"{weight}_posterior_fn"] = tfp.layers.default_mean_field_normal_fn()
            options |= {f"{weight}_prior_fn": prior, f"{weight}_divergence_fn": divergence}
        name = kind.replace("Conv", "Convolution") + estimator
        return getattr(tfp.layers, name)(activation=config["activation"], **options)

    model = tf_keras.Sequential([tf_keras.Input(plain.input_shape[1:]), *map(twin, plain.layers)])
    model.compile("adam", tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return lambda batches: model.fit(batches, shuffle=False, verbose=0)


def milliseconds_per_step(contenders: dict[str, Fit], rounds: int, steps: int) -> dict[str, Any]:
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = False
    batches = tf.data.Dataset.from_tensor_slices(cpe.data.demo().train).batch(BATCH_SIZE, drop_remainder=True)
    batches = batches.cache().repeat().take(steps).with_options(options)
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, fit in contenders.items():
            start = time.perf_counter()
            fit(batches)
            times[name].append(1000 * (time.perf_counter() - start) / steps)
    return {name: np.array(values[1:]) for name, values in times.items()}  # The first round traces.


def print_table(title: str, times: dict[str, Any], peers: list[str]) -> None:
    print(f"\n{title:30} {'ms per step (range)':>22}", *(f"  ÷ {peer}" for peer in peers))
    for name, own in times.items():
        spread = f"{np.median(own):.1f} ({own.min():.1f} to {own.max():.1f})"
        print(f"{name:30} {spread:>22}", *(f"{np.median(own / times[peer]):{len(peer) + 4}.2f}" for peer in peers))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--steps", type=int, default=80, help="steps in each round")
    parser.add_argument("--methods", nargs="+", choices=["mfvi", "sgld"], default=["mfvi", "sgld"])
    arguments = parser.parse_args()
    start_tensorflow()
    warnings.filterwarnings("ignore", module="tensorflow_probability|tf_keras")
    print(f"{platform.machine()}, {os.cpu_count()} cores, TF_ENABLE_ONEDNN_OPTS={os.environ['TF_ENABLE_ONEDNN_OPTS']}")

    import keras

    def sgld(momentum: float) -> Any:
        return cpe.SGLD(1e-3, num_data=NUM_DATA, prior=cpe.priors.Normal(PRIOR_SCALE), momentum=momentum)

    for network in (cpe.models.small_cnn, cpe.models.large_cnn):
        model = network((28, 28, 1), 10)
        variational = {
            "plain Adam": plain_keras(model, "adam"),
            "tfp_cpe reparameterization": ours(model, "reparameterization"),
            "tfp.layers Reparameterization": tfp_layers(model, "Reparameterization"),
            "tfp_cpe flipout": ours(model, "flipout"),
            "tfp.layers Flipout": tfp_layers(model, "Flipout"),
        }
        sampling = {
            "plain SGD": plain_keras(model, keras.optimizers.SGD(1e-3)),
            "tfp_cpe SGLD": plain_keras(model, sgld(momentum=0.0)),
            "tfp_cpe SGLD with momentum": plain_keras(model, sgld(momentum=0.9)),
        }
        groups = {
            "mfvi": (variational, ["plain Adam", "tfp.layers Reparameterization"]),
            "sgld": (sampling, ["plain SGD"]),
        }
        for method in arguments.methods:
            contenders, peers = groups[method]
            print_table(model.name, milliseconds_per_step(contenders, arguments.rounds, arguments.steps), peers)


if __name__ == "__main__":
    main()
