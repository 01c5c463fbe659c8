"""`explain`: find out whether tempering helps a model, and why."""

from dataclasses import replace

from tfp_cpe.checks import InputError
from tfp_cpe.notices import distinct, notice
from tfp_cpe.posteriors.base import NUM_DRAWS
from tfp_cpe.report.titles import duration, method_title
from tfp_cpe.study.analysis import attribution
from tfp_cpe.study.analysis.reliability import falling_end
from tfp_cpe.study.command import command
from tfp_cpe.study.experiment import open_runner, publish
from tfp_cpe.study.options import SearchOptions
from tfp_cpe.study.planning.setting import custom_objects_of
from tfp_cpe.study.planning.variant import Variant
from tfp_cpe.study.results import Explanation
from tfp_cpe.study.search.changes import AROUND_ONE, changes_to, measure_changes, with_best_sampler
from tfp_cpe.study.search.clock import Clock
from tfp_cpe.study.search.holding_out import absorbing, count_examples, with_part
from tfp_cpe.study.search.problem import NEEDS_UNSEEN_DATA, Problem
from tfp_cpe.study.search.quick_methods import MFVI, named_method, with_one_noise
from tfp_cpe.study.search.trials import MOST_FITS_AT_ONCE, Trials, Wanted
from tfp_cpe.study.summarising.curves import table_rows
from tfp_cpe.study.summarising.explanation import Fitted, explanation_summary, slopes_sentence
from tfp_cpe.summaries.runs import RunSettings

_NUM_FOLDS = 5
_MOST_TO_CROSS_VALIDATE = 5000
_MORE_SEEDS = 3
_MORE_DRAWS = 2
_NARROW_ENOUGH = 0.02  # As the half width of a slope's interval.
_FURTHER_ROUNDS = 3


@command(SearchOptions)
def explain(options: SearchOptions) -> Explanation:
    """Find out whether tempering helps a model, and name the cause.

    It measures how the loss on held-out data changes with λ at λ = 1, both by mean-field variational inference (MFVI)
    and by the best sampler for the model's size, which is `exact`, `mclmc`, `hmc` or `sgld` unless you give a `method`.
    The difference is the share of the approximation. If the sampler's posterior is cold or warm too, it changes one
    thing at a time: the prior, the likelihood, the augmentation, and the size of one of our networks. The cause is the
    change that removes the effect. The two slopes and the baselines run whatever the time budget.

    Without `test` it holds that part out of `train` too. Where a slope is too noisy, it adds seeds and draws, or pools
    all the data and cross-validates it.

    Returns:
        The verdict, its cause, and the best posterior that was found on the way.
    """
    if options.warm_start and options.test is None:
        raise InputError(NEEDS_UNSEEN_DATA)
    problem = Problem.of("explain", options)
    root = problem.first_setting(with_part(with_part(problem.data, "test"), "validation"), chooses_lam=True)
    first, of_first = problem.first_variant(root)
    sampler = None if options.method is None else named_method(options.method)
    if sampler is not None and not sampler.method.is_bayesian:
        raise InputError(f"The method {sampler.label!r} samples no tempered posterior. Leave `method` out.")

    with open_runner("explanation", options, [root], MOST_FITS_AT_ONCE) as runner:
        clock = Clock(runner, problem.seconds)
        trials = Trials(root, clock)
        base = with_best_sampler(first, trials) if sampler is None else replace(first, method=sampler)
        notices = distinct([*root.general_notices, *of_first, *trials.draft(base).notices])
        runner.frontend.announce(notices)
        time = duration(trials.seconds([Wanted(base, AROUND_ONE), Wanted(first, AROUND_ONE)]))
        name = method_title(base.method.label)
        runner.frontend.tell(notice("plan-explain", name=name, time=time, budget=duration(problem.seconds)))

        # The sampler learns any noise scale, since MFVI would take its own misfit for noise.
        is_learned = base.likelihood.is_incomplete
        base = trials.completed(base)
        of_learning = [said for said in trials.setting(base).notices if said not in notices]
        runner.frontend.announce(of_learning)
        trials, by_mfvi, by_sampler = _clear_slopes(problem, trials, base)

        clock.has_run_out = False  # From here on, it is the changes that would be left out.
        direction = attribution.direction_of(by_sampler.judged)
        measured = []
        if direction:
            changes = changes_to(base, by_sampler.panel, trials, is_cold=direction > 0, is_learned=is_learned)
            measured = measure_changes(list(changes), by_sampler.panel, trials)
        has_run_out = clock.has_run_out
        if direction:
            by_sampler = _until_turned(base, by_sampler, trials)

        fitted = [by_mfvi, by_sampler, *(Fitted(trials.setting(variant), effect.after) for variant, effect in measured)]
        baselines = trials.baselines(with_one_noise(base, trials))
        summary = explanation_summary(fitted, [effect for _, effect in measured], baselines, has_run_out=has_run_out)
        setting = by_sampler.setting
        labels = [MFVI.label, base.method.label]
        summary = summary.replace(
            settings=RunSettings(method=labels, minutes=options.minutes, num_draws=setting.procedure.num_draws),
            notices=distinct([*notices, *of_learning, *setting.general_notices]),
        )
        rows = table_rows([entry.panel for entry in fitted], summary.panels)
        folder = publish(summary, rows, setting, options, runner)
    return Explanation(folder, custom_objects=custom_objects_of([setting]))


def _clear_slopes(problem: Problem, trials: Trials, base: Variant) -> tuple[Trials, Fitted, Fitted]:
    """Fit MFVI and the sampler, and again with more data or more fits while the sampler's slope is unclear.

    Returns:
        The trials that the last fits were made by, and those fits.
    """
    frontend = trials.clock.runner.frontend
    approximation = replace(base, method=MFVI)
    wanted = [Wanted(base, AROUND_ONE), Wanted(approximation, AROUND_ONE)]  # The longer fits start first.
    while True:
        of_sampler, of_mfvi = trials.run("Slopes", wanted)
        by_mfvi = Fitted(trials.setting(approximation), of_mfvi)
        by_sampler = Fitted(trials.setting(base), of_sampler)
        said = slopes_sentence(by_mfvi, by_sampler)
        if said is not None:
            frontend.tell(said)
        further = _less_noisy(problem, trials, by_sampler)
        if further is None or not trials.clock.allows(further.seconds(wanted)):
            return trials, by_mfvi, by_sampler
        has_new_folds = len(further.dataset.folds) > len(trials.dataset.folds)
        frontend.tell(notice("more-folds" if has_new_folds else "more-seeds", time=duration(further.seconds(wanted))))
        trials = further


def _less_noisy(problem: Problem, trials: Trials, by_sampler: Fitted) -> Trials | None:
    """Trials with more seeds and draws, or in folds, if the sampler's slope needs that and can get it."""
    slope = by_sampler.judged.slope_at_one
    if by_sampler.judged.reason != "too noisy" or slope is None or slope.high - slope.low <= 2 * _NARROW_ENOUGH:
        return None
    procedure = trials.first.procedure
    if len(procedure.seeds) == 1 and not attribution.is_noise_of_examples(by_sampler.panel):
        chains = getattr(by_sampler.setting.whole.method, "chains", 1)
        draws = max(fit.num_draws or NUM_DRAWS for fit in by_sampler.panel.results) // chains
        seeds = [procedure.seeds[0] + offset for offset in range(_MORE_SEEDS)]
        procedure = replace(procedure, seeds=seeds, num_draws=_MORE_DRAWS * max(draws, NUM_DRAWS))
        stage = f"{trials.stage}-seeds" if trials.stage else "seeds"
        return Trials(replace(trials.first, procedure=procedure), trials.clock, stage)
    if procedure.start.warm_start or trials.dataset.folds:  # A trained model may have seen the training part.
        return None
    pooled = absorbing(problem.data, "validation", "test")
    if not 2 * _NUM_FOLDS <= count_examples(pooled.parts.train) <= _MOST_TO_CROSS_VALIDATE:
        return None
    try:
        return Trials(problem.first_setting(replace(pooled, folds=_NUM_FOLDS), chooses_lam=True), trials.clock, "folds")
    except InputError:  # There are too few groups or times for it.
        return None


def _until_turned(base: Variant, fitted: Fitted, trials: Trials) -> Fitted:
    """The sampler's fits, with further ones for as long as tempering goes on helping."""
    panel = fitted.panel
    for _ in range(_FURTHER_ROUNDS):
        end = falling_end(panel)
        if end is None:
            break
        further = [end * 2, end * 4] if end > 1 else [end / 2, end / 4]
        if not trials.clock.allows(trials.seconds([Wanted(base, further)])):
            break
        (panel,) = trials.run("Tempering", [Wanted(base, sorted([*panel.lams, *further]))])
    return Fitted(fitted.setting, panel)
