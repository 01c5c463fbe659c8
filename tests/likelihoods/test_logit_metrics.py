"""Keras's metrics beside the likelihoods that take logits."""

import gc

import keras
import numpy as np
import pytest
from scipy import special

from tfp_cpe.likelihoods import Bernoulli, Categorical, Gaussian, logit_metrics

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LOGITS = np.array([[0.4], [-0.4], [0.2], [3.0], [-2.0]], "float32")
LABELS = np.array([1, 0, 1, 0, 0])
P = special.expit(LOGITS[:, 0])


def evaluate(metric, likelihood, logits=LOGITS, labels=LABELS, **options):
    model = keras.Sequential([keras.Input(logits.shape[1:]), keras.layers.Identity()])
    model.compile(loss=likelihood, metrics=[metric], **options)
    return model.evaluate(logits, labels, verbose=0)[1]


def mean_output(y_true, y_pred):
    return y_pred


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (lambda: "accuracy", 4 / 5),
        (lambda: "binary_accuracy", 4 / 5),
        (lambda: keras.metrics.binary_accuracy, 4 / 5),
        (lambda: keras.metrics.BinaryAccuracy(threshold=0.0), 4 / 5),
        (lambda: keras.metrics.BinaryAccuracy(threshold=0.58), 3 / 5),
        (keras.metrics.Precision, 2 / 3),
        (lambda: keras.metrics.Precision(thresholds=0), 2 / 3),
        (keras.metrics.AUC, 2 / 3),
        (lambda: keras.metrics.AUC(from_logits=True), 2 / 3),
        (lambda: "mse", np.mean((P - LABELS) ** 2)),
        (keras.metrics.BinaryCrossentropy, -np.mean(np.log(np.where(LABELS, P, 1 - P)))),
        (lambda: mean_output, LOGITS.mean()),
    ],
)
def test_a_metric_beside_bernoulli_gets_what_it_expects(metric, expected):
    assert evaluate(metric(), Bernoulli(), labels=LABELS[:, None]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("options", [{"jit_compile": True}, {"run_eagerly": True}])
def test_accuracy_counts_each_of_several_labels(options):
    logits = np.hstack([LOGITS, -LOGITS])
    labels = np.stack([LABELS, np.ones(5)], axis=1)
    assert evaluate("accuracy", Bernoulli(), logits, labels, **options) == pytest.approx(6 / 10)


def test_a_cross_entropy_beside_categorical_is_the_loss():
    logits = np.hstack([0 * LOGITS, LOGITS])
    expected = -np.mean(np.log(np.where(LABELS, P, 1 - P)))
    assert evaluate(keras.metrics.SparseCategoricalCrossentropy(), Categorical(), logits) == pytest.approx(expected)
    assert evaluate("accuracy", Categorical(), logits) == pytest.approx(4 / 5)


@pytest.mark.slow
def test_only_the_output_with_logits_is_converted_also_in_fit_and_after_loading(tmp_path):
    inputs = keras.Input((1,))
    outputs = [keras.layers.Dense(1, kernel_initializer="ones", name=name)(inputs) for name in ("label", "value")]
    model = keras.Model(inputs, outputs)
    model.compile(keras.optimizers.SGD(0.0), [Bernoulli(), Gaussian(1.0)], metrics=[["accuracy"], ["mae"]])
    history = model.fit(LOGITS, [LABELS, LOGITS + 1], verbose=0).history
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    logs = loaded.evaluate(LOGITS, [LABELS, LOGITS + 1], verbose=0, return_dict=True)
    assert history["label_accuracy"] + history["value_mae"] == pytest.approx([4 / 5, 1])
    assert [logs["label_accuracy"], logs["value_mae"]] == pytest.approx([4 / 5, 1])


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_logits_are_forgotten_with_their_model(run_eagerly):
    """They are known by their `id`, which a later tensor may get."""
    gc.collect()
    before = set(logit_metrics._likelihood_by_logits)
    assert evaluate("accuracy", Bernoulli(), run_eagerly=run_eagerly) == pytest.approx(4 / 5)
    gc.collect()
    assert set(logit_metrics._likelihood_by_logits) <= before
