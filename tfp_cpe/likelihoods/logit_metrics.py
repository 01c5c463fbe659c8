"""Keras's metrics expect probabilities, and beside our likelihoods a model gives logits. This converts between them."""

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from tfp_cpe._backend.keras_internals import (
    compiled_metrics,
    mask_of,
    metric_function,
    replace_metric_function,
    replace_metric_updates,
    with_mask,
)
from tfp_cpe.aliases import Json, Tensor

if TYPE_CHECKING:
    from tfp_cpe.likelihoods.classification import Classification

# These compare the outputs with each other, or are meant for scores of either sign.
_ON_LOGITS = ("categoricalaccuracy", "hinge")

# A model may have several outputs, each with its own loss, so each tensor of logits has its own entry. A tensor can't
# be a key, so this goes by its `id`, for as long as it lives.
_likelihood_by_logits: dict[int, "Classification"] = {}


def give_metrics_probabilities(model: keras.Model, likelihood: "Classification", logits: Tensor) -> None:
    """Make the metrics that were compiled into `model` see the probabilities of `logits`, if they expect such."""
    if not compiled_metrics(model):
        return
    _likelihood_by_logits[id(logits)] = likelihood
    weakref.finalize(logits, _likelihood_by_logits.pop, id(logits), None)
    replace_metric_updates(model, _update_metrics)


def _update_metrics(
    metrics: Sequence[keras.Metric], y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
) -> None:
    """Update the metrics of one output, each with the logits or the probabilities, as it expects."""
    likelihood = _likelihood_by_logits.get(id(y_pred))
    for metric in metrics:
        outputs = y_pred
        if likelihood is not None:
            if likelihood.has_independent_outputs:
                _make_binary(metric)
            if _expects_probabilities(metric):
                probabilities = likelihood.mean(likelihood.parameters(y_pred, likelihood.dtype))
                outputs = with_mask(probabilities, mask_of(y_pred))
        metric.update_state(y_true, outputs, sample_weight=sample_weight)


def _make_binary(metric: keras.Metric) -> None:
    """Keras reads "accuracy" by the outputs' shape, and so takes several labels of 0 or 1 for one class."""
    is_categorical = isinstance(metric, keras.metrics.CategoricalAccuracy | keras.metrics.SparseCategoricalAccuracy)
    if is_categorical and metric.name.lower() in ("accuracy", "acc"):
        replace_metric_function(metric, keras.metrics.binary_accuracy)


def _expects_probabilities(metric: keras.Metric) -> bool:
    """Whether a metric is one of Keras's own that works on probabilities. Any other gets the outputs as they are."""
    if not _is_from_keras(type(metric)):
        return False
    if not isinstance(metric, keras.metrics.MeanMetricWrapper):
        return _is_set_up_for_probabilities(type(metric).__name__, metric.get_config())
    function, settings = metric_function(metric)
    if not _is_from_keras(function):
        return False
    if isinstance(function, keras.losses.Loss):
        settings = function.get_config()
    name = getattr(function, "__name__", type(function).__name__)
    return _is_set_up_for_probabilities(name, settings)


def _is_set_up_for_probabilities(name: str, settings: Json) -> bool:
    """Judge one of Keras's metrics by the name of its class or function, and by its config."""
    folded_name = name.lower().replace("_", "")
    if any(kind in folded_name for kind in _ON_LOGITS):
        return False
    if "from_logits" in settings:
        return not settings["from_logits"]
    thresholds = settings.get("threshold", settings.get("thresholds"))
    if thresholds is None:
        return True
    thresholds = np.array(thresholds)
    return bool(np.all((thresholds > 0) & (thresholds < 1)))


def _is_from_keras(code: Callable[..., Any]) -> bool:
    return str(getattr(code, "__module__", "")).startswith("keras.")
