"""Every measure of one posterior's predictions that a comparison reports."""

import math
from dataclasses import dataclass, field

import numpy as np

from tfp_cpe import metrics
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.likelihoods import Gaussian, Likelihood
from tfp_cpe.core.prediction import ModelAverage, Prediction, label_rows
from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.entropy import NUM_THRESHOLDS
from tfp_cpe.metrics.estimate import Array, Estimate


@dataclass(frozen=True)
class Scorecard:
    """Empty for a fit that diverged.

    Attributes:
        uncertainties: For each kind, and for `test` and `ood`, a value for each example.
    """

    scores: dict[str, Estimate] = field(default_factory=dict)
    curves: list[Curve] = field(default_factory=list)
    uncertainties: dict[str, dict[str, Array]] = field(default_factory=dict)


def score(likelihood: Likelihood, test: Examples, log_p: Array, draws: Array, ood: Prediction | None) -> Scorecard:
    """From each draw's log-likelihoods and predictions on the test data, and the model average on outside data."""
    average = ModelAverage(likelihood)
    for draw in draws:
        average.add(draw)
    predictions = {"test": average.result()} | ({} if ood is None else {"ood": ood})
    mean, thresholds = predictions["test"].mean, None
    scores, curves = {"nll": metrics.bayes_loss(log_p)}, [metrics.nll_by_draws(log_p)]

    if isinstance(likelihood, Gaussian):
        noise_scale = math.sqrt(likelihood.variance)
        scores |= {"rmse": metrics.rmse(mean, test.y), "coverage": metrics.coverage(draws, test.y, noise_scale)}
        curves.append(metrics.coverage_curve(draws, test.y, noise_scale))
        kinds = {"predictive_sd": lambda p: np.sqrt(p.total.reshape(len(p.total), -1).mean(axis=1))}
    else:
        rows, labels = label_rows(likelihood, mean, test.y)
        scores |= {
            "accuracy": metrics.accuracy(rows, labels),
            "ece": metrics.ece(rows, labels),
            "ece_equal_mass": metrics.ece(rows, labels, binning="mass"),
            "brier": metrics.brier_score(rows, labels),
        }
        curves += [
            metrics.accuracy_by_draws(draws.reshape(len(draws), *rows.shape), labels),
            metrics.reliability_curve(rows, labels, 10, binning="mass"),
            metrics.accuracy_by_entropy(rows, labels, 10, binning="mass"),
            metrics.accuracy_below_entropy(rows, labels),
        ]
        kinds = {"entropy": lambda p: p.total, "mutual_information": lambda p: p.epistemic}
        thresholds = np.linspace(0, len(rows) / len(test) * math.log(max(rows.shape[1], 2)), NUM_THRESHOLDS)

    uncertainties = {kind: {part: of(p) for part, p in predictions.items()} for kind, of in kinds.items()}
    if ood is not None:
        inside, outside = next(iter(uncertainties.values())).values()
        scores |= {"auroc": metrics.auroc(inside, outside), "fpr95": metrics.fpr95(inside, outside)}
        curves += [metrics.roc_curve(inside, outside), metrics.detection_accuracy(inside, outside, thresholds)]
        if "mutual_information" in uncertainties:
            scores["auroc_mutual_information"] = metrics.auroc(*uncertainties["mutual_information"].values())
    return Scorecard(scores, curves, uncertainties)
