"""The losses, slopes and scores of one fit."""

from collections.abc import Sized
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods.base import Likelihood, by_example
from tfp_cpe.metrics.enough_draws import with_grouped_draws
from tfp_cpe.metrics.estimate import UNMEASURED, Statistic, combine
from tfp_cpe.metrics.losses import bayes_statistic
from tfp_cpe.metrics.prediction import Prediction
from tfp_cpe.metrics.scoring.answers import Answers
from tfp_cpe.metrics.scoring.ensemble import nll_by_draws
from tfp_cpe.metrics.scoring.positions import product_of, weighted_variance
from tfp_cpe.notices import notice
from tfp_cpe.posteriors.base import NUM_DRAWS, Posterior
from tfp_cpe.posteriors.evaluation import Evaluation
from tfp_cpe.posteriors.more_draws import groups_of_draws, with_enough_draws
from tfp_cpe.study.fitting.importance import rise_by_column
from tfp_cpe.study.fitting.profile import Profile
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.planning.spec import FitSpec
from tfp_cpe.training.deadline import Deadline
from tfp_cpe.training.method import Fit, Target


def measure(spec: FitSpec, fit: Fit, target: Target, result: FitResult, deadline: Deadline) -> tuple[Fit, FitResult]:
    """Return a fit that has a posterior with any trouble that its draws show, and its result with what they measure."""
    posterior = fit.posterior
    assert posterior is not None
    scored = spec.parts.scored
    if spec.measures == "nothing":
        return fit, result
    if spec.num_draws is not None and spec.num_draws > NUM_DRAWS:  # Its predictions are to be as good as its scores.
        posterior.num_draws = spec.num_draws
    if scored is None:
        return fit, result
    if spec.measures == "profile":
        profile = Profile.measure(posterior, scored, spec.num_draws or NUM_DRAWS, spec.seed)
        return fit, replace(result, profile=profile)

    draws = _Draws.of(spec, posterior, target, deadline)
    result = _with_losses(result, spec, target, draws)
    if draws.train is not None and spec.method.checks_draws:
        fit = spec.method.check_draws(fit, target, draws.train.log_likelihoods, draws.first.log_likelihoods)
    if not all(np.isfinite(evaluation.prediction.mean).all() for evaluation in draws.held_out.values()):
        return replace(fit, trouble=notice("not-finite")), result
    if spec.measures_columns:
        by_column = rise_by_column(posterior, scored, spec.preprocessing, spec.seed, deadline)
        result = replace(result, by_column=by_column)
    return fit, _with_scores(result, spec, scored, draws)


@dataclass(frozen=True)
class _Draws:
    """What a posterior's draws give on each part of the data.

    Only a Bayes loss is biased by few draws, so any further ones leave out the training data.

    Attributes:
        train, first: On the training data, if that is needed, and on the scored part, by the same first draws.
        held_out: On each held-out part, by all the draws.
        scored: The one among those that the scores are from.
        count: How many draws those are.
        groups: If there are more than at first, the group that each is left out with in the jackknife.
    """

    train: Evaluation | None
    first: Evaluation
    held_out: dict[str, Evaluation]
    scored: Evaluation
    count: int
    groups: Any
    chains: int

    @classmethod
    def of(cls, spec: FitSpec, posterior: Posterior, target: Target, deadline: Deadline) -> Self:
        least = posterior.num_chains * (spec.num_draws or NUM_DRAWS)
        count = least
        if isinstance(posterior, Sized):  # A point may hold fewer draws than were asked for, and a chain more.
            has_grown = spec.num_draws is None and spec.method.is_chain and len(posterior) % least == 0
            count = len(posterior) if has_grown else min(least, len(posterior))
        held_out = spec.parts.held_out()
        needs_train = spec.method.checks_draws or spec.measures_slopes
        parts = {"train": target.train, **held_out} if needs_train else held_out
        start = deadline.elapsed
        first = posterior.evaluate(parts, count, spec.seed, keep_means=spec.is_comparison)
        seconds_per_draw = (deadline.elapsed - start) / count
        found = first
        if spec.num_draws is None:
            found = with_enough_draws(
                posterior, held_out, first, spec.seed, lambda draws: deadline.allows(draws * seconds_per_draw)
            )

        name = "validation" if spec.parts.test is None else "test"
        groups = None
        if found[name].log_likelihoods is not None:
            count = len(found[name].log_likelihoods)
            num_groups = least if isinstance(posterior, Sized) else len(first[name].log_likelihoods)
            if count > num_groups:
                groups = groups_of_draws(posterior, count, num_groups)
        evaluations = {part: found[part] for part in held_out}
        return cls(first.get("train"), first[name], evaluations, found[name], count, groups, posterior.num_chains)


def _with_losses(result: FitResult, spec: FitSpec, target: Target, draws: _Draws) -> FitResult:
    gibbs, bayes = draws.scored.losses()
    statistics = {"gibbs_test": gibbs, "bayes_test": bayes}
    validation = draws.held_out.get("validation")
    if validation is not None:
        statistics.update(bayes_validation=validation.losses()[1])
    if draws.train is not None:
        statistics |= _of_training(draws.train, draws.first, result.num_data)
        if spec.axis.tempers_prior:  # The covariance formulas hold the prior fixed.
            statistics |= {name: UNMEASURED for name in statistics if name.startswith("cov_d_")}
        result = replace(result, explained=_explained(spec.likelihood, draws.train.prediction, target.train))
    if draws.groups is not None:
        statistics = {name: with_grouped_draws(statistic, draws.groups) for name, statistic in statistics.items()}
    if draws.chains > 1 and draws.count % draws.chains == 0:
        statistics = {name: replace(statistic, chains=draws.chains) for name, statistic in statistics.items()}
        by_chain = np.split(draws.scored.log_likelihoods, draws.chains)
        result = replace(result, by_chain=[bayes_statistic(log_p).value for log_p in by_chain])
    num_draws = None if spec.method.closed_form else draws.count
    return replace(result, statistics=result.statistics | statistics, num_draws=num_draws)


def _with_scores(result: FitResult, spec: FitSpec, scored: Examples, draws: _Draws) -> FitResult:
    likelihood = spec.likelihood
    prediction = draws.scored.prediction
    weights = product_of(prediction.mask, scored.weights)
    answers = likelihood.answers(scored.y, prediction.mean, weights, draws.scored.tails)
    result = replace(result, answers=answers, statistics=result.statistics | answers.statistics())
    if not likelihood.is_classification:
        result = _with_residuals(result, answers, prediction)
    if not spec.is_comparison:
        return result

    uncertainties = {kind: {"test": values} for kind, values in likelihood.uncertainties(prediction).items()}
    outside = draws.held_out.get("ood")
    if outside is not None:
        for kind, values in likelihood.uncertainties(outside.prediction).items():
            uncertainties[kind].update(ood=values)
    curves = []
    if draws.first.means is not None:
        curves = [nll_by_draws(draws.first.log_likelihoods)]
        curves += likelihood.curves_by_draws(scored.y, np.asarray(draws.first.means), weights)
    return replace(result, uncertainties=uncertainties, curves=curves)


def _of_training(train: Evaluation, test: Evaluation, num_data: int) -> dict[str, Statistic]:
    of_gibbs, of_bayes = test.slopes(train)
    return {
        "gibbs_train": train.losses()[0],
        "cov_d_gibbs_train": train.slopes(train)[0],
        "cov_d_gibbs_test": of_gibbs,
        "cov_d_bayes_test": of_bayes,
        "loss_covariance": combine([-1 / num_data], [of_gibbs]),
    }


@np.errstate(divide="ignore", invalid="ignore")
def _explained(likelihood: Likelihood, prediction: Prediction, train: Examples) -> float:
    """The share of the targets' variance, around the mean of each output, that the model average explains."""
    targets = likelihood.like_mean(train.y, prediction.mean)
    weights = product_of(prediction.mask, train.weights)
    residual = weighted_variance(targets - prediction.mean, weights)
    return float(1 - np.divide(residual, weighted_variance(targets, weights)))


def _with_residuals(result: FitResult, answers: Answers, prediction: Prediction) -> FitResult:
    """Add to a regression's result what checking its likelihood needs."""
    assert answers.squares is not None
    positions = answers.positions
    squares = positions.mean(positions.select(answers.squares))
    epistemic = positions.mean(positions.select(by_example(prediction.epistemic)))
    answers = replace(answers, means=by_example(prediction.mean), variances=by_example(prediction.total))
    return replace(result, answers=answers, squared_error=squares.by_example, epistemic_variance=epistemic.value)
