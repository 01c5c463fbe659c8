"""The losses, slopes and scores of one fit."""

from collections.abc import Mapping, Sized
from dataclasses import replace

import numpy as np

from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods.base import Likelihood, by_example
from tfp_cpe.metrics.enough_draws import with_grouped_draws
from tfp_cpe.metrics.estimate import UNMEASURED, Statistic, combine
from tfp_cpe.metrics.losses import bayes_statistic
from tfp_cpe.metrics.prediction import Prediction
from tfp_cpe.metrics.scoring.ensemble import nll_by_draws
from tfp_cpe.metrics.scoring.positions import product_of, weighted_variance
from tfp_cpe.notices import notice
from tfp_cpe.posteriors.base import NUM_DRAWS
from tfp_cpe.posteriors.evaluation import Evaluation
from tfp_cpe.posteriors.more_draws import groups_of_draws, with_enough_draws
from tfp_cpe.study.fitting.outcome import Outcome
from tfp_cpe.training.method import Fit, Method, Target


def measure(
    fit: Fit,
    outcome: Outcome,
    method: Method,
    target: Target,
    held_out: Mapping[str, Examples],
    wanted_draws: int | None,
    is_comparison: bool,
) -> tuple[Fit, Outcome]:
    """The fit with any trouble that its draws show, and its outcome with their measurements.

    Args:
        held_out: The parts to measure on. `validation` stands in for a missing `test`.
        wanted_draws: For each chain. None stands for as many as the Bayes losses need.
    """
    assert fit.posterior is not None
    posterior = fit.posterior
    likelihood = target.likelihood
    name = "test" if "test" in held_out else "validation"
    chains = posterior.num_chains
    least_draws = chains * (wanted_draws or NUM_DRAWS)
    num_draws = least_draws
    if isinstance(posterior, Sized):  # A point may hold fewer draws than were asked for, and a chain more.
        has_grown = wanted_draws is None and method.is_chain and len(posterior) % least_draws == 0
        num_draws = len(posterior) if has_grown else min(least_draws, len(posterior))
    needs_train = method.checks_draws or not is_comparison
    parts = {"train": target.train, **held_out} if needs_train else held_out
    first = posterior.evaluate(parts, num_draws, outcome.seed, keep_means=is_comparison)
    # Only a Bayes loss is biased, so further draws leave out the training data.
    found = with_enough_draws(posterior, held_out, first, outcome.seed) if wanted_draws is None else first
    test = found[name]
    statistics = dict(zip(("gibbs_test", "bayes_test"), test.losses(), strict=True))
    if "validation" in found:
        statistics["bayes_validation"] = found["validation"].losses()[1]
    if needs_train:
        train = first["train"]
        statistics |= _of_training(train, first[name], outcome.num_data)
        if outcome.tempers_prior:  # Their formulas hold the prior fixed.
            statistics |= {key: UNMEASURED for key in statistics if key.startswith("cov_d_")}
        outcome = replace(outcome, explained=_explained(likelihood, train.prediction, target.train))
        if method.checks_draws:
            fit = method.check_draws(fit, target, train.log_likelihoods, first[name].log_likelihoods)
    if test.log_likelihoods is not None:
        num_draws = len(test.log_likelihoods)
        num_groups = least_draws if isinstance(posterior, Sized) else len(first[name].log_likelihoods)
        if num_draws > num_groups:
            groups = groups_of_draws(posterior, num_draws, num_groups)
            statistics = {key: with_grouped_draws(statistic, groups) for key, statistic in statistics.items()}
    if chains > 1 and num_draws % chains == 0:
        statistics = {key: replace(statistic, chains=chains) for key, statistic in statistics.items()}
        by_chain = [bayes_statistic(log_p).value for log_p in np.split(test.log_likelihoods, chains)]
        outcome = replace(outcome, by_chain=by_chain)
    outcome = replace(
        outcome, statistics=outcome.statistics | statistics, num_draws=None if method.closed_form else num_draws
    )
    if not all(np.isfinite(own.prediction.mean).all() for key, own in found.items() if key != "train"):
        return replace(fit, trouble=notice("not-finite")), outcome

    y = parts[name].y
    weights = product_of(test.prediction.mask, parts[name].weights)
    answers = likelihood.answers(y, test.prediction.mean, weights, test.tails)
    outcome = replace(outcome, answers=answers, statistics=outcome.statistics | answers.statistics())
    if not likelihood.is_classification:
        outcome = _with_residuals(outcome, test.prediction)
    if is_comparison:
        scores = {key: likelihood.uncertainties(found[key].prediction) for key in (name, "ood") if key in found}
        uncertainties = {kind: {key: own[kind] for key, own in scores.items()} for kind in scores[name]}
        curves = []
        if first[name].means is not None:
            curves = [nll_by_draws(first[name].log_likelihoods)]
            curves += likelihood.curves_by_draws(y, np.asarray(first[name].means), weights)
        outcome = replace(outcome, uncertainties=uncertainties, curves=curves)
    return fit, outcome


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
    residual, total = (weighted_variance(values, weights) for values in (targets - prediction.mean, targets))
    return float(1 - np.divide(residual, total))


def _with_residuals(outcome: Outcome, prediction: Prediction) -> Outcome:
    """Add to an outcome what checking a likelihood needs."""
    assert outcome.answers is not None
    assert outcome.answers.squares is not None
    positions = outcome.answers.positions
    arrays = (outcome.answers.squares, by_example(prediction.epistemic))
    squares, epistemic = (positions.mean(positions.select(own)) for own in arrays)
    answers = replace(outcome.answers, means=by_example(prediction.mean), variances=by_example(prediction.total))
    return replace(outcome, answers=answers, squared_error=squares.by_example, epistemic_variance=epistemic.value)
