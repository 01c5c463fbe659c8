"""From a comparison's fits to what its folder holds: rows of the table, and means over the seeds."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.curve import Curve, mean_curve
from tfp_cpe.metrics.estimate import Array, Estimate
from tfp_cpe.metrics.scoring import detection
from tfp_cpe.notices import Notice, distinct, notice
from tfp_cpe.study.analysis.outliers import outlier_warning, outliers_among
from tfp_cpe.study.analysis.reliability import doubtful_estimates
from tfp_cpe.study.analysis.residuals import Evidence, likelihood_warnings
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.planning.setting import Setting
from tfp_cpe.study.summarising.scores import estimate_columns
from tfp_cpe.summaries.runs import Winner
from tfp_cpe.summaries.scores import Histogram, MethodScores, OverSeeds, StoredCurve

FitsByMethod = Mapping[str, Sequence[FitResult]]  # By each method's label, a fit for each seed.

_NUM_BINS = 30
_SCORES = ("accuracy", "ece", "ece_equal_mass", "brier", "rmse", "coverage")


def winner_among(by_method: FitsByMethod) -> Winner | None:
    """Return the method with the lowest loss on validation data, or without that on test data, unless all failed."""
    scored = {label: fits for label, fits in by_method.items() if all(map(_is_scored, fits))}
    if not scored:
        return None
    has_validation = all("bayes_validation" in fit.statistics for fits in scored.values() for fit in fits)
    part = "validation" if has_validation else "test"

    def loss(label: str) -> float:
        mean = float(np.mean([fit.statistic(f"bayes_{part}").value for fit in scored[label]]))
        return math.inf if math.isnan(mean) else mean

    return Winner(method=min(scored, key=loss), chosen_on=part)


def table_rows(settings: Sequence[Setting], by_method: FitsByMethod) -> list[Json]:
    """Return a row for each method and seed."""
    rows = []
    for setting, fits in zip(settings, by_method.values(), strict=True):
        of_setting = setting.describe().columns()
        rows += [of_setting | _row(fit) for fit in fits]
    return rows


def method_scores(label: str, seeds: Sequence[FitResult]) -> MethodScores:
    """Return a method's means over the seeds. A score is NaN if any seed lacks it, lest the mean hide a failure."""
    scored = list(filter(_is_scored, seeds))
    by_seed = [_scores(fit) for fit in seeds]
    scores = {}
    for name in dict.fromkeys(name for of_seed in by_seed for name in of_seed):
        scores[name] = _over_seeds([of_seed[name].value if name in of_seed else math.nan for of_seed in by_seed])
    scores.update(seconds=_over_seeds([fit.seconds - fit.seconds_scoring for fit in seeds]))

    curves: dict[str, list[Curve]] = {}
    uncertainties: dict[str, list[Mapping[str, Array]]] = {}
    for fit in scored:
        for curve in _curves(fit):
            curves.setdefault(curve.name, []).append(curve)
        for kind, by_part in fit.uncertainties.items():
            uncertainties.setdefault(kind, []).append(by_part)
    return MethodScores(
        method=label,
        converged=all(fit.trouble is None for fit in seeds),
        scores=scores,
        curves={name: StoredCurve.of(mean_curve(of_seeds)) for name, of_seeds in curves.items()},
        histograms={kind: _histogram(of_seeds) for kind, of_seeds in uncertainties.items()},
    )


def comparison_warnings(settings: Sequence[Setting], by_method: FitsByMethod) -> list[Notice]:
    """Return the reasons to distrust each method's scores, and those that the data gives."""
    first = settings[0]
    likelihood = first.whole.likelihood
    warnings = doubtful_estimates(likelihood, first.whole.parameter_source)
    for setting, fits in zip(settings, by_method.values(), strict=True):
        warnings += _method_warnings(setting, fits)
    all_fits = [fit for fits in by_method.values() for fit in fits]
    losses = [fit.bayes_test.by_example for fit in all_fits if fit.answers]
    if losses and first.dataset.rows.test is not None:
        is_regression = not likelihood.is_classification
        # The median over the fits, since one poor method says nothing of the data.
        outliers = outliers_among(np.median(losses, axis=0), first.dataset.rows.test, is_regression)
        if outliers is not None:
            warnings.append(outlier_warning(outliers, is_regression))
    return warnings + likelihood_warnings(all_fits, Evidence.of(first))


def _is_scored(fit: FitResult) -> bool:
    """A fit that failed, or whose predictions are not finite, has no scores."""
    return bool(fit.uncertainties)


def _row(fit: FitResult) -> Json:
    return {
        "lam": fit.lam,
        "seed": fit.seed,
        **estimate_columns(_scores(fit)),
        **fit.status_columns,
        "num_draws": fit.num_draws,
        **fit.figures,
        "steps": fit.steps,
        "seconds": fit.seconds - fit.seconds_scoring,
        "seconds_scoring": fit.seconds_scoring,
        "posterior": fit.file if fit.has_posterior else None,
    }


def _method_warnings(setting: Setting, seeds: Sequence[FitResult]) -> list[Notice]:
    label, _, method = setting.variant.method
    warnings = []
    for trouble in distinct(fit.trouble for fit in seeds if fit.trouble):
        hit = [fit.seed for fit in seeds if str(fit.trouble) == str(trouble)]
        warnings.append(notice("method-unreliable", method=label, seeds=hit, status=trouble.code, cause=str(trouble)))
    doubts = [doubt.about(methods=[label]) for fit in seeds for doubt in method.check_fits([fit.figures])]
    return warnings + distinct(doubts)


def _scores(fit: FitResult) -> dict[str, Estimate]:
    if not _is_scored(fit):
        return {}
    scores = {"nll": fit.bayes_test.estimate()}
    if "bayes_validation" in fit.statistics:
        scores.update(validation_nll=fit.bayes_validation.estimate())
    scores |= {name: fit.statistics[name].estimate() for name in _SCORES if name in fit.statistics}
    for index, (kind, (inside, outside)) in enumerate(_inside_and_outside(fit).items()):
        if index == 0:  # The main kind of uncertainty.
            scores.update(auroc=detection.auroc(inside, outside), fpr95=detection.fpr95(inside, outside))
        else:
            scores[f"auroc_{kind}"] = detection.auroc(inside, outside)
    return scores


def _curves(fit: FitResult) -> list[Curve]:
    assert fit.answers is not None
    curves = [*fit.curves, *fit.answers.curves()]
    main = next(iter(_inside_and_outside(fit).values()), None)
    if main is not None:
        curves.append(detection.roc_curve(*main))
        curves.append(detection.detection_accuracy(*main, fit.answers.uncertainty_thresholds))
    return curves


def _inside_and_outside(fit: FitResult) -> dict[str, tuple[Array, Array]]:
    """For each kind of uncertainty, that of the test examples and that of the outside ones, if there are any."""
    return {kind: (parts["test"], parts["ood"]) for kind, parts in fit.uncertainties.items() if "ood" in parts}


@np.errstate(invalid="ignore")
def _over_seeds(values: list[float]) -> OverSeeds:
    sd = float(np.std(values, ddof=1)) if len(values) > 1 else math.nan
    return OverSeeds(mean=float(np.mean(values)), sd=sd)


def _histogram(seeds: Sequence[Mapping[str, Array]]) -> Histogram:
    pooled = {part: np.concatenate([seed[part] for seed in seeds]) for part in seeds[0]}
    edges = np.linspace(0, max(values.max() for values in pooled.values()) or 1, _NUM_BINS + 1)
    shares = {part: (np.histogram(values, edges)[0] / len(values)).tolist() for part, values in pooled.items()}
    return Histogram(edges=edges.tolist(), **shares)
