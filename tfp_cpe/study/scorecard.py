"""Every measure of one posterior's predictions that a comparison reports."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfp_cpe import metrics
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.likelihoods import Gaussian, Likelihood
from tfp_cpe.core.prediction import ModelAverage, Prediction, class_probabilities
from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.entropy import NUM_THRESHOLDS
from tfp_cpe.metrics.estimate import Array, Estimate
from tfp_cpe.metrics.losses import bayes_statistic
from tfp_cpe.metrics.positions import Positions, product_of


@dataclass(frozen=True)
class Scorecard:
    """Empty for a fit that diverged.

    Attributes:
        uncertainties: For each kind, and for `test` and `ood`, a value for each example.
        losses: The NLL of each test example.
    """

    scores: dict[str, Estimate] = field(default_factory=dict)
    curves: list[Curve] = field(default_factory=list)
    uncertainties: dict[str, dict[str, Array]] = field(default_factory=dict)
    losses: Array | None = None


def score(
    likelihood: Likelihood, test: Examples, log_p: Array, draws: Array, mask: Any, ood: Prediction | None
) -> Scorecard:
    """From each draw's log-likelihoods and predictions on the test data, and the model average on outside data."""
    average = ModelAverage(likelihood)
    for draw in draws:
        average.add(draw, mask)
    predictions = {"test": average.result()} | ({} if ood is None else {"ood": ood})
    mean, thresholds = predictions["test"].mean, None
    scores, curves = {"nll": metrics.bayes_loss(log_p)}, [metrics.nll_by_draws(log_p)]
    counted: dict[str, Any] = {"weights": product_of(predictions["test"].mask, test.weights)}

    if isinstance(likelihood, Gaussian):
        noise_scale = math.sqrt(likelihood.variance)
        scores["rmse"] = metrics.rmse(mean, test.y, **counted)
        scores["coverage"] = metrics.coverage(draws, test.y, noise_scale, **counted)
        curves.append(metrics.coverage_curve(draws, test.y, noise_scale, **counted))
        kinds: dict[str, Callable[[Prediction], Array]] = {"predictive_sd": _predictive_sd}
    else:
        p = class_probabilities(likelihood, mean)
        scores |= {
            "accuracy": metrics.accuracy(p, test.y, **counted),
            "ece": metrics.ece(p, test.y, **counted),
            "ece_equal_mass": metrics.ece(p, test.y, binning="mass", **counted),
            "brier": metrics.brier_score(p, test.y, **counted),
        }
        curves += [
            metrics.accuracy_by_draws(class_probabilities(likelihood, draws), test.y, **counted),
            metrics.reliability_curve(p, test.y, 10, binning="mass", **counted),
            metrics.accuracy_by_entropy(p, test.y, 10, binning="mass", **counted),
            metrics.accuracy_below_entropy(p, test.y, **counted),
        ]
        kinds = {"entropy": lambda own: own.total, "mutual_information": lambda own: own.epistemic}
        longest = Positions(p.shape[:-1], predictions["test"].mask).weights.reshape(len(p), -1).sum(axis=1).max()
        thresholds = np.linspace(0, longest * math.log(p.shape[-1]), NUM_THRESHOLDS)

    uncertainties = {kind: {part: of(p) for part, p in predictions.items()} for kind, of in kinds.items()}
    if ood is not None:
        inside, outside = next(iter(uncertainties.values())).values()
        scores |= {"auroc": metrics.auroc(inside, outside), "fpr95": metrics.fpr95(inside, outside)}
        curves += [metrics.roc_curve(inside, outside), metrics.detection_accuracy(inside, outside, thresholds)]
        if "mutual_information" in uncertainties:
            scores["auroc_mutual_information"] = metrics.auroc(*uncertainties["mutual_information"].values())
    return Scorecard(scores, curves, uncertainties, bayes_statistic(log_p).by_example)


def _predictive_sd(prediction: Prediction) -> Array:
    """The root mean variance over each example's positions that are not masked."""
    weights = Positions(prediction.total.shape, prediction.mask).weights.reshape(len(prediction.total), -1)
    return np.sqrt((weights * prediction.total.reshape(weights.shape)).sum(axis=1) / weights.sum(axis=1).clip(min=1))
