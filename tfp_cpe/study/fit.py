"""`fit`: choose a network, a prior, a likelihood, a method and λ, and return the posterior to deploy."""

import functools
import math
from dataclasses import replace

from tfp_cpe.checks import InputError
from tfp_cpe.notices import Notice, distinct, notice
from tfp_cpe.report.titles import duration
from tfp_cpe.study.command import command
from tfp_cpe.study.experiment import open_runner, publish
from tfp_cpe.study.options import SearchOptions
from tfp_cpe.study.planning.identity import digest_of_examples
from tfp_cpe.study.planning.setting import Setting, custom_objects_of
from tfp_cpe.study.results import Selection
from tfp_cpe.study.search.candidates import Fixed, Search
from tfp_cpe.study.search.clock import Clock, Rounds
from tfp_cpe.study.search.holding_out import absorbing, count_examples, with_part
from tfp_cpe.study.search.last_fit import fit_last
from tfp_cpe.study.search.problem import NEEDS_UNSEEN_DATA, Problem
from tfp_cpe.study.search.quick_methods import named_method
from tfp_cpe.study.search.ranking import Candidate, Tried
from tfp_cpe.study.search.trials import MOST_FITS_AT_ONCE, Trials
from tfp_cpe.study.summarising.selection import selection_summary, table_rows
from tfp_cpe.summaries.runs import RunSettings

FEW_EXAMPLES = 400
_NUM_FOLDS = 3
_USUAL_FURTHER_ROUNDS = 1.5
_TOLERATED_EXCESS = 1.2
_LAST_STAGE = "final"


@command(SearchOptions)
def fit(options: SearchOptions) -> Selection:
    """Find the posterior that predicts best, with nothing to tune.

    It tries a linear model and a network, and then changes one thing at a time in the best so far: λ, the size, the
    prior, the likelihood or the method. Any of those that you give is kept. The choice goes by the loss on validation
    data, or by folds if there are fewer than 400 examples. The winner is then fitted again on all but the test data,
    and scored on that beside the baselines. Fits are left out or cut short to keep to the time budget.

    Unless you give a `method`, the baselines are candidates too. The constant, and under `warm_start` the network as it
    is, stay the answer unless something is clearly better.

    >>> import numpy as np
    >>> import tfp_cpe as cpe
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(500, 3))
    >>> y = x @ [1.0, -2.0, 0.5] + rng.normal(size=500)
    >>> options = dict(likelihood=cpe.likelihoods.Gaussian(1.0), method="exact", workers=1, verbose=False)
    >>> posterior = cpe.fit(cpe.models.linear, (x, y), **options).posterior()  # `cpe.fit(None, (x, y))` chooses it all.
    >>> round(posterior.predict(np.array([[0.0, 1.0, 0.0]])).mean.item())
    -2

    Returns:
        The posterior, its scores, and the table of all that was tried.
    """
    if options.warm_start and options.test is None and options.validation is None:
        raise InputError(NEEDS_UNSEEN_DATA)
    return select(options)


def select(options: SearchOptions) -> Selection:
    """Do what `fit` does, also for a trained model with no unseen data, whose scores must then not be reported."""
    problem = Problem.of("fit", options)
    fixed = Fixed(
        model=options.model is not None,
        prior=options.prior is not None,
        likelihood=options.likelihood is not None,
        method=options.method is not None,
    )
    for_refit = problem.first_setting(absorbing(problem.data, "validation"), chooses_lam=False)
    for_choice = _setting_for_choice(problem)
    first, of_first = problem.first_variant(for_refit)
    if options.method is not None:
        first = replace(first, method=named_method(options.method))
    if first.method.method.needs_validation:
        raise InputError("That method needs validation data, which the last fit lacks. Use it in `tune`.")
    test = for_refit.whole.parts.test
    of_test = None if test is None else digest_of_examples(test)

    with open_runner("selection", options, [for_choice], MOST_FITS_AT_ONCE, test=of_test) as runner:
        clock = Clock.measured(runner, problem.seconds, for_choice)
        trials = Trials(for_choice, clock, may_branch=True)
        refits = Trials(for_refit, clock, _LAST_STAGE)
        search = Search(first, fixed, trials, refits)
        opening = search.first_round()
        notices = [*for_refit.general_notices, *of_first]
        runner.frontend.announce(notices)
        runner.frontend.tell(_plan_in_words(opening, trials, search.least_work(opening)))

        best = search.run(opening)
        if math.isinf(best.score):
            raise InputError(f"Every candidate failed. {best.result.trouble or ''}".strip())
        for_baselines = _trials_for_baselines(problem, refits)
        last = fit_last(best, search, functools.partial(_trials_for_last_fit, refits))
        winner = search.completed(last.tried.candidate).variant
        baselines = {} if test is None else for_baselines.baselines(search.for_baselines(winner), later=[])

        setting = last.trials.setting(last.candidate.variant)
        # A prior that won on held-out data needs no warning of its width.
        of_model = [said for said in setting.notices if fixed.prior or not said.code.startswith("absurd-")]
        runner.frontend.announce(of_model)
        rows = for_choice.dataset.rows.scored if test is None else for_refit.dataset.rows.test
        assert rows is not None
        summary = selection_summary(search.tried, best, last, baselines, rows)
        summary = summary.replace(
            settings=RunSettings(minutes=options.minutes, num_draws=setting.procedure.num_draws),
            notices=distinct([*notices, *of_model]),
            warnings=[*summary.warnings, notice("out-of-time")] if clock.has_run_out else summary.warnings,
        )
        folder = publish(summary, table_rows(search.tried, last, baselines), setting, options, runner)
    return Selection(folder, custom_objects=custom_objects_of([setting]))


def _setting_for_choice(problem: Problem) -> Setting:
    """The first setting on the data that the candidates are scored on, which never holds the test data."""
    data = replace(problem.data, parts=replace(problem.data.parts, test=None))
    is_enough = data.parts.validation is not None or count_examples(data.parts.train) >= FEW_EXAMPLES
    if is_enough or problem.procedure.start.warm_start:
        data = with_part(data, "validation")
    else:
        data = replace(data, folds=_NUM_FOLDS)
    setting = problem.first_setting(data, chooses_lam=False)
    return replace(setting, procedure=replace(setting.procedure, keeps_posteriors=False))


def _trials_for_baselines(problem: Problem, refits: Trials) -> Trials:
    """A trained network may know the training rows by heart, so only validation data can stop its training."""
    if not problem.procedure.start.warm_start:
        return refits
    return Trials(problem.first_setting(problem.data, chooses_lam=False), refits.clock)


def _trials_for_last_fit(refits: Trials, tried: Tried) -> Trials:
    method = tried.candidate.variant.method.method
    setting = refits.first
    procedure = replace(setting.procedure, measures_columns=True)
    if setting.whole.parts.test is None and not method.is_chain:  # Nothing else tells how many draws it needs.
        procedure = replace(procedure, num_draws=tried.result.num_draws)
    return Trials(replace(setting, procedure=procedure), refits.clock, _LAST_STAGE)


def _plan_in_words(opening: list[Candidate], trials: Trials, least_work: Rounds) -> Notice:
    dataset = trials.dataset
    if dataset.folds:
        data = notice("by-folds", folds=len(dataset.folds))
    else:
        data = notice("by-validation", count=len(dataset.whole.parts.validation or ()))
    clock = trials.clock
    shortest = clock.used + clock.seconds(least_work, limit=0)
    if shortest > _TOLERATED_EXCESS * clock.budget:
        return notice("plan-over-budget", data=data, time=duration(shortest), budget=duration(clock.budget))
    one_round = trials.seconds([candidate.wanted for candidate in opening])
    usual = clock.used + clock.seconds(least_work) + _USUAL_FURTHER_ROUNDS * one_round
    return notice("plan-fit", count=len(opening), data=data, time=duration(min(usual, clock.budget)))
