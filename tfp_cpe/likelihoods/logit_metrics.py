"""Keras's metrics expect probabilities, and beside our likelihoods a model gives logits. This converts between them."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from tfp_cpe._backend.keras_internals import (
    compiled_metrics,
    mask_of,
    metric_function,
    replace_metric_function,
    watch_metric_lists,
    with_mask,
)
from tfp_cpe.aliases import Tensor

_LIKELIHOOD = "_tfp_cpe_likelihood"
# These compare the outputs with each other, or are meant for scores of either sign.
_ON_LOGITS = ("categoricalaccuracy", "hinge")


def give_metrics_probabilities(model: keras.Model, likelihood: Any, logits: Tensor) -> None:
    """Make the metrics that were compiled into `model` see the probabilities of `logits`, if they expect such."""
    if not compiled_metrics(model):
        return
    # A model may have several outputs, each with its own loss, so the tensor says which one it belongs to.
    setattr(logits, _LIKELIHOOD, likelihood)
    watch_metric_lists(model, _convert_for)


def _convert_for(metric_list: Any) -> None:
    """The list belongs to one call of `compile`. The metrics in it are the user's, and stay as they are."""
    vars(metric_list)["update_state"] = functools.partial(_update, metric_list.metrics)


def _update(metrics: list[keras.Metric], y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> None:
    likelihood = getattr(y_pred, _LIKELIHOOD, None)
    for metric in metrics:
        outputs = y_pred
        if likelihood is not None:
            if likelihood.has_independent_outputs:
                _make_binary(metric)
            if _expects_probabilities(metric):
                outputs = with_mask(likelihood.mean(likelihood.parameters(y_pred, likelihood.dtype)), mask_of(y_pred))
        metric.update_state(y_true, outputs, sample_weight=sample_weight)


def _make_binary(metric: keras.Metric) -> None:
    """Keras reads "accuracy" by the outputs' shape, and so takes several labels of 0 or 1 for one class."""
    is_categorical = isinstance(metric, keras.metrics.CategoricalAccuracy | keras.metrics.SparseCategoricalAccuracy)
    if is_categorical and metric.name.lower() in ("accuracy", "acc"):
        replace_metric_function(metric, keras.metrics.binary_accuracy)


def _expects_probabilities(metric: keras.Metric) -> bool:
    """A metric of the user's own gets the outputs as they are, and so does one that was set up for logits."""
    if not _is_from_keras(type(metric)):
        return False
    name = type(metric).__name__
    if isinstance(metric, keras.metrics.MeanMetricWrapper):
        function, settings = metric_function(metric)
        if not _is_from_keras(function):
            return False
        name = getattr(function, "__name__", type(function).__name__)
        if isinstance(function, keras.losses.Loss):
            settings = function.get_config()
    else:
        settings = metric.get_config()
    if any(kind in name.lower().replace("_", "") for kind in _ON_LOGITS):
        return False
    if "from_logits" in settings:
        return not settings["from_logits"]
    thresholds = settings.get("threshold", settings.get("thresholds"))
    return thresholds is None or bool(np.all((np.array(thresholds) > 0) & (np.array(thresholds) < 1)))


def _is_from_keras(code: Callable[..., Any]) -> bool:
    return str(getattr(code, "__module__", "")).startswith("keras.")
