"""Small problems with known answers, and ways to run them."""

import json
import math
import subprocess
import sys
import textwrap
from pathlib import Path

import keras
import numpy as np
import pandas as pd

import tfp_cpe as cpe
from tfp_cpe.study.options import SweepOptions
from tfp_cpe.study.planning.choices import Choices
from tfp_cpe.study.planning.plan import plan_settings
from tfp_cpe.study.planning.procedure import Procedure
from tfp_cpe.study.planning.raw_data import RawData

# Two regressions without a bias, with the closed-form losses and slopes of their exact and mean-field posteriors.
LINEAR_REFERENCE = json.loads(Path(__file__).with_name("linear_reference.json").read_text())

# Problem A: six weights, each N(1, 0.5²), under the prior N(0, 1). Zero inputs give three equal logits.
KL_A = 4.908883
NLL_A = math.log(3)
DATA_A = np.zeros((1000, 2), "float32"), np.arange(1000) % 3

# Problem B: y = wx + N(0, 1) under the prior N(0, 1). The posterior has the precision 1 + 5λ.
DATA_B = np.array([[1.0], [2.0]]), np.array([1.0, 2.0])

# Three overlapping classes in the plane.
BLOBS = np.random.default_rng(0).normal(size=(60, 2)) + np.eye(3, 2)[np.arange(60) % 3] * 2, np.arange(60) % 3


class Network(keras.Model):
    """Subclassed, with a regularizer, Dropout and a softmax that no config shows."""

    def __init__(self, classes=3):
        super().__init__()
        self.hidden = keras.layers.Dense(4, "tanh", kernel_regularizer="l2")
        self.dropout, self.head = keras.layers.Dropout(0.5), keras.layers.Dense(classes, "softmax")

    def call(self, x):
        return self.head(self.dropout(self.hidden(x)))


def layer_a(units=3, **options):
    options = {"prior": cpe.priors.Normal(1.0)} | options
    return cpe.layers.VariationalDense(units, use_bias=False, kernel_initializer="ones", initial_scale=0.5, **options)


def model_a(rate=0.0, jit_compile=False, **options):
    model = keras.Sequential([keras.Input((2,)), layer_a(**options)])
    model.compile(keras.optimizers.SGD(rate), cpe.likelihoods.Categorical(), jit_compile=jit_compile)
    return model


def linear_model(inputs, outputs=1, **options):
    return keras.Sequential([keras.Input((inputs,)), keras.layers.Dense(outputs, **{"use_bias": False, **options})])


def sweep_reference(name, method, **options):
    problem = LINEAR_REFERENCE[name]
    defaults = {
        "train": (problem["x"], problem["y"]),
        "test": (problem["x_test"], problem["y_test"]),
        "lams": [0.5, 1, 2, 4],
        "prior": cpe.priors.Normal(problem["prior_scale"]),
        "likelihood": cpe.likelihoods.Gaussian(problem["noise_scale"]),
        "workers": 1,
        "point_fit": method == "exact",
    }
    return cpe.sweep(linear_model(4), method=method, **defaults | options)


def planned(*arguments, **keywords):
    """The settings that `sweep` would fit, without any fit."""
    options = SweepOptions(*arguments, **keywords)
    choices = Choices.of(options, options.method)
    return plan_settings(choices, RawData.of(options), Procedure.of(options, choices.methods))


def run_python(code, *arguments):
    """What `code` prints in a new process."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def assert_same_results(run, other):
    """Two runs' tables are equal to the last bit, but for times and Keras's numbering of unnamed models."""
    tables = (own.table.filter(regex="^(?!seconds|model$)") for own in (run, other))
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def assert_mean(samples, expected):
    """The samples' mean is within 4.5 Monte Carlo standard errors of `expected`, in every component."""
    samples = np.asarray(samples, float)
    stderr = samples.std(axis=0, ddof=1) / math.sqrt(len(samples))
    np.testing.assert_array_less(np.abs(samples.mean(axis=0) - expected), 4.5 * stderr)


def assert_covariance(samples, mean, covariance):
    """The samples have that mean and that covariance, as `assert_mean` judges."""
    offsets = np.asarray(samples, float) - mean
    assert_mean(offsets, 0)
    assert_mean(offsets[:, :, None] * offsets[:, None, :], covariance)
