"""Keras metrics that take logits for probabilities, and so report wrong numbers beside our likelihoods."""

import inspect
import warnings
from typing import Any

import keras

from tfp_cpe._backend.keras_internals import compiled_metrics

_FIXES = {"from_logits": "from_logits=True", "threshold": "threshold=0.0", "thresholds": "thresholds=0"}


def warn_of_metrics(loss: keras.losses.Loss, *, are_thresholded: bool) -> None:
    """Warn of the metrics that were compiled beside `loss` and expect probabilities.

    Args:
        are_thresholded: Whether each output is a label of its own, which a metric compares with a threshold.
    """
    model = _model_using(loss)
    for metric in [] if model is None else compiled_metrics(model):
        if fix := _fix_for(metric, are_thresholded):
            name = metric if isinstance(metric, str) else getattr(metric, "name", None) or metric.__name__
            warnings.warn(
                f"{type(loss).__name__} makes the model's outputs logits, but the metric {name!r} takes them for "
                f"probabilities, so its values are wrong. Use {fix}.",
                stacklevel=2,
            )


def _model_using(loss: keras.losses.Loss) -> keras.Model | None:
    """Keras tells a loss nothing of its model, and a plain model needs no callback of ours. So ask the call stack."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        owner = frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None
        if isinstance(owner, keras.Model) and any(loss == own for own in keras.tree.flatten(vars(owner).get("loss"))):
            return owner
    return None


def _fix_for(metric: Any, are_thresholded: bool) -> str | None:
    if isinstance(metric, str) and metric.lower() in ("accuracy", "acc"):
        return "`keras.metrics.BinaryAccuracy(threshold=0.0)`" if are_thresholded else None
    if isinstance(metric, str):  # Making the metric would make variables, which a traced step may not.
        metric = {name.lower(): item for name, item in vars(keras.metrics).items()}.get(metric.lower())
    if not str(getattr(metric, "__module__", "")).startswith("keras."):
        return None
    if isinstance(metric, keras.metrics.Metric):
        settings = metric.get_config()
    else:
        settings = {name: own.default for name, own in inspect.signature(metric).parameters.items()}
    if "from_logits" in settings:
        return None if settings["from_logits"] else f"`{_FIXES['from_logits']}` in it"
    for name in ("threshold", "thresholds") if are_thresholded else ():
        if name in settings and settings[name] in (None, 0.5):
            return f"`{_FIXES[name]}` in it, or `tfp_cpe.metrics` on the posterior's predictions"
    return None
