"""How `explain` measures the slope at λ = 1: again and with more effort, until it is clear or the time is spent."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tfp_cpe.checks import InputError
from tfp_cpe.notices import Notice, notice
from tfp_cpe.posteriors.base import NUM_DRAWS
from tfp_cpe.report.titles import duration
from tfp_cpe.study.analysis import attribution
from tfp_cpe.study.planning.variant import NamedMethod, Variant
from tfp_cpe.study.search.changes import AROUND_ONE
from tfp_cpe.study.search.holding_out import absorbing, count_examples
from tfp_cpe.study.search.problem import Problem
from tfp_cpe.study.search.quick_methods import MFVI
from tfp_cpe.study.search.trials import Trials, Wanted
from tfp_cpe.study.summarising.explanation import Fitted, slopes_sentence
from tfp_cpe.training.chains.method import ChainMethod

_NUMBERS_OF_FOLDS = (5, 3)  # Three test every example too, and are quicker, but train on fewer.
_MOST_TO_CROSS_VALIDATE = 5000
_MOST_GROWTH = 2
_MORE_SEEDS = 3
_MOST_SEEDS = 9
_MORE_DRAWS = 2
_LONGER_CHAINS = 3
_CHAINS_TOO_SHORT = ("not-spread", "drifting", "slow-weights", "still-shrinking", "not-mixed")


class Slopes(NamedTuple):
    """The fits by MFVI and by the sampler, what made them, and any further effort that there was no time for."""

    trials: Trials
    base: Variant
    by_mfvi: Fitted
    by_sampler: Fitted
    next_step: Notice | None = None


class _Effort(NamedTuple):
    """A further way to measure both slopes, the code of its notices, and about how long its new fits take."""

    trials: Trials
    base: Variant
    code: str
    seconds: float


def clear_slopes(problem: Problem, trials: Trials, base: Variant) -> Slopes:
    """Fit MFVI and the sampler's variant `base`, with longer chains, more seeds or folds for as long as those help."""
    clock = trials.clock
    slopes = _measured(trials, base)
    while True:
        efforts = list(_further_efforts(problem, slopes))
        effort = next((effort for effort in efforts if clock.allows(effort.seconds)), None)
        if effort is None:
            break
        clock.runner.frontend.tell(notice(f"more-{effort.code}", time=duration(effort.seconds)))
        slopes = _measured(effort.trials, effort.base)
    if not efforts:
        return slopes
    cheapest = min(efforts, key=lambda effort: effort.seconds)
    return slopes._replace(next_step=notice(f"settled-by-{cheapest.code}", time=duration(cheapest.seconds)))


def _both_methods(base: Variant) -> list[Wanted]:
    """The sampler's fits come first, since they are the longer ones."""
    return [Wanted(base, AROUND_ONE), Wanted(replace(base, method=MFVI), AROUND_ONE)]


def _measured(trials: Trials, base: Variant) -> Slopes:
    of_sampler, of_mfvi = trials.run("Slopes", _both_methods(base))
    by_sampler = Fitted(trials.setting(base), of_sampler)
    by_mfvi = Fitted(trials.setting(replace(base, method=MFVI)), of_mfvi)
    said = slopes_sentence(by_mfvi, by_sampler)
    if said is not None:
        trials.clock.runner.frontend.tell(said)
    return Slopes(trials, base, by_mfvi, by_sampler)


def _further_efforts(problem: Problem, slopes: Slopes) -> Iterator[_Effort]:
    """Yield the ways to mend what leaves the sampler's slope unclear, the best first."""
    fitted = slopes.by_sampler
    if fitted.judged.reason == "not converged":
        yield from _with_longer_chains(slopes)
    elif attribution.is_vague(fitted.judged):
        if not attribution.is_noise_of_examples(fitted.panel):
            yield from _with_more_seeds(slopes)
        yield from _in_folds(problem, slopes)


def _with_longer_chains(slopes: Slopes) -> Iterator[_Effort]:
    label, name, method = slopes.base.method
    fits = slopes.by_sampler.panel.results
    is_short = any(fit.trouble is not None and fit.trouble.code in _CHAINS_TOO_SHORT for fit in fits)
    if not isinstance(method, ChainMethod) or not is_short:
        return
    chains_of_a_fit = method.chains * len(slopes.trials.first.fitted_splits)
    longest = method.max_steps or max(fit.steps for fit in fits) // chains_of_a_fit
    longer = replace(method, max_steps=_LONGER_CHAINS * longest)
    variant = replace(slopes.base, method=NamedMethod(label, f"{name},{longer.max_steps}", longer))
    if slopes.trials.takes(variant):
        seconds = slopes.trials.clock.side_by_side([_LONGER_CHAINS * fit.seconds for fit in fits])
        yield _Effort(slopes.trials, variant, "steps", seconds)


def _with_more_seeds(slopes: Slopes) -> Iterator[_Effort]:
    trials = slopes.trials
    procedure = trials.first.procedure
    count = _MORE_SEEDS * len(procedure.seeds)
    if count > _MOST_SEEDS:
        return
    stage = trials.stage
    share_of_new = 1 - 1 / _MORE_SEEDS
    if len(procedure.seeds) == 1:  # Later seeds join the fits of these.
        share_of_new = 1
        chains = getattr(slopes.base.method.method, "chains", 1)
        draws = max(fit.num_draws or NUM_DRAWS for fit in slopes.by_sampler.panel.results) // chains
        procedure = replace(procedure, num_draws=_MORE_DRAWS * max(draws, NUM_DRAWS))
        stage = f"{stage}-seeds" if stage else "seeds"
    procedure = replace(procedure, seeds=[procedure.seeds[0] + offset for offset in range(count)])
    further = Trials(replace(trials.first, procedure=procedure), trials.clock, stage)
    yield _Effort(further, slopes.base, "seeds", share_of_new * further.seconds(_both_methods(slopes.base)))


def _in_folds(problem: Problem, slopes: Slopes) -> Iterator[_Effort]:
    trials = slopes.trials
    if trials.first.procedure.start.warm_start or trials.dataset.folds:  # A trained model may know the training part.
        return
    pooled = absorbing(problem.data, "validation", "test")
    num_pooled = count_examples(pooled.parts.train)
    # The effect shrinks as the training set grows, so folds that train on far more would answer another question.
    most_to_pool = min(_MOST_TO_CROSS_VALIDATE, _MOST_GROWTH * len(trials.dataset.train))
    for count in _NUMBERS_OF_FOLDS:
        if not 2 * count <= num_pooled <= most_to_pool:
            continue
        try:
            setting = problem.first_setting(replace(pooled, folds=count), chooses_lam=True)
        except InputError:  # There are too few groups or times for it.
            continue
        further = Trials(setting, trials.clock, f"folds{count}")
        yield _Effort(further, slopes.base, "folds", further.seconds(_both_methods(slopes.base)))
