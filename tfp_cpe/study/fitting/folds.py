"""Joining the results of the folds of a cross-validation into one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.data.folds import Fold
from tfp_cpe.metrics.curve import mean_of_folds
from tfp_cpe.metrics.estimate import UNMEASURED, Array, Statistic
from tfp_cpe.metrics.scoring.answers import Answers
from tfp_cpe.study.fitting.result import LOSSES, FitResult, part_of


def joined_folds(folds: Sequence[FitResult], rows: Sequence[Fold], whole: FitResult | None) -> FitResult:
    """Return the folds' measurements as one result, with each example's terms from the fits that it was in.

    Args:
        rows: For each fold, where each part's examples stand in the whole.
        whole: The fit to all the data, whose posterior is kept, if there is one.
    """
    joined = _without_measurements(folds, whole)
    if not all(fit.has_posterior for fit in folds):
        return joined
    statistics = {
        name: _joined_statistic([fit.statistics[name] for fit in folds], [fold[part_of(name)] for fold in rows])
        for name in folds[0].statistics
        if all(name in fit.statistics for fit in folds)
    }
    answered = [fit.answers for fit in folds if fit.answers]
    if len(answered) < len(folds):
        return replace(joined, statistics=statistics)

    order = np.argsort(np.concatenate([fold["test"] for fold in rows]))
    answers = Answers.joined(answered, order)
    errors = np.concatenate([fit.squared_error for fit in folds])
    return replace(
        joined,
        statistics=statistics | answers.statistics(),
        answers=answers,
        by_chain=np.mean([fit.by_chain for fit in folds], axis=0).tolist(),
        squared_error=errors[order] if len(errors) == len(order) else errors,
        curves=[mean_of_folds(curves) for curves in zip(*(fit.curves for fit in folds), strict=True)],
        uncertainties={kind: _joined_uncertainties(folds, kind) for kind in folds[0].uncertainties},
    )


def _without_measurements(folds: Sequence[FitResult], whole: FitResult | None) -> FitResult:
    """The result with its cost and its trouble, but with no losses yet."""
    fits = folds if whole is None else [*folds, whole]
    oldest = min(fits, key=lambda fit: fit.revision)
    return replace(
        folds[0],
        statistics=dict.fromkeys(LOSSES, UNMEASURED),
        answers=None,
        curves=(),
        uncertainties={},
        num_data=round(np.mean([fit.num_data for fit in folds])),
        kl=float(np.mean([fit.kl for fit in folds])),
        explained=float(np.mean([fit.explained for fit in folds])),
        epistemic_variance=float(np.mean([fit.epistemic_variance for fit in folds])),
        is_near_prior=any(fit.is_near_prior for fit in folds),
        steps=sum(fit.steps for fit in fits),
        seconds=sum(fit.seconds for fit in fits),
        seconds_scoring=sum(fit.seconds_scoring for fit in fits),
        has_posterior=all(fit.has_posterior for fit in fits),
        file=None if whole is None else whole.file,
        version=oldest.version,
        revision=oldest.revision,
        trouble=next((fit.trouble for fit in fits if fit.trouble), None),
        cut_after=next((fit.cut_after for fit in fits if fit.cut_after is not None), None),
    )


def _joined_statistic(statistics: Sequence[Statistic], rows: Sequence[NDArray[Any]]) -> Statistic:
    if any(math.isnan(statistic.value) for statistic in statistics):
        return UNMEASURED
    places = np.concatenate(rows)
    terms = np.concatenate([statistic.by_example for statistic in statistics])
    shares = np.array([len(of_fold) for of_fold in rows]) / len(places)
    without_draw = shares @ np.stack([statistic.without_draw for statistic in statistics])
    places = np.unique(places, return_inverse=True)[1]
    # In folds by time, examples are in unequally many. Each one's term is its influence on the mean of all the terms.
    by_example = terms.mean() + np.bincount(places, terms - terms.mean()) / np.bincount(places).mean()
    return Statistic(by_example, without_draw, statistics[0].chains)


def _joined_uncertainties(folds: Sequence[FitResult], kind: str) -> dict[str, Array]:
    by_fold = [fit.uncertainties[kind] for fit in folds]
    return {part: np.concatenate([of_fold[part] for of_fold in by_fold]) for part in by_fold[0]}
