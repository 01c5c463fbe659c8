"""`explain`: find out whether tempering helps a model, and why."""

from dataclasses import replace

from tfp_cpe.checks import InputError
from tfp_cpe.notices import distinct, notice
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
from tfp_cpe.study.search.holding_out import with_part
from tfp_cpe.study.search.problem import NEEDS_UNSEEN_DATA, Problem
from tfp_cpe.study.search.quick_methods import MFVI, named_method, with_one_noise
from tfp_cpe.study.search.slopes import clear_slopes
from tfp_cpe.study.search.trials import MOST_FITS_AT_ONCE, Trials, Wanted
from tfp_cpe.study.summarising.curves import table_rows
from tfp_cpe.study.summarising.explanation import Fitted, explanation_summary
from tfp_cpe.summaries.runs import RunSettings

_FURTHER_ROUNDS = 3


@command(SearchOptions)
def explain(options: SearchOptions) -> Explanation:
    """Find out whether tempering helps a model, and name the cause.

    It measures how the loss on held-out data changes with λ at λ = 1, both by mean-field variational inference (MFVI)
    and by the best sampler for the model's size, which is `exact`, `mclmc`, `hmc` or `sgld` unless you give a `method`.
    The difference is the share of the approximation. If the sampler's posterior is cold or warm too, it changes one
    thing at a time: the prior, the likelihood, the augmentation, and the size of one of our networks. The cause is the
    change that removes the effect. The two slopes and the baselines run whatever the time budget.

    Without `test` it holds that part out of `train` too. For as long as the time lasts, it lengthens chains that
    have not converged. Where a slope is too noisy, it adds seeds and draws, or cross-validates all the data.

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
        clock = Clock.measured(runner, problem.seconds, root)
        trials = Trials(root, clock)
        base = with_best_sampler(first, trials) if sampler is None else replace(first, method=sampler)
        notices = distinct([*root.general_notices, *of_first, *trials.draft(base).notices])
        runner.frontend.announce(notices)
        seconds = clock.used + trials.seconds([Wanted(base, AROUND_ONE), Wanted(first, AROUND_ONE)])
        plan = "plan-explain" if seconds <= clock.budget else "plan-explain-over-budget"
        name = method_title(base.method.label)
        runner.frontend.tell(notice(plan, name=name, time=duration(seconds), budget=duration(clock.budget)))

        # The sampler learns any noise scale, since MFVI would take its own misfit for noise.
        is_learned = base.likelihood.is_incomplete
        base = trials.completed(base)
        of_learning = [said for said in trials.setting(base).notices if said not in notices]
        runner.frontend.announce(of_learning)
        trials, base, by_mfvi, by_sampler, next_step = clear_slopes(problem, trials, base)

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
        effects = [effect for _, effect in measured]
        summary = explanation_summary(fitted, effects, baselines, has_run_out=has_run_out, next_step=next_step)
        setting = by_sampler.setting
        labels = [MFVI.label, base.method.label]
        summary = summary.replace(
            settings=RunSettings(method=labels, minutes=options.minutes, num_draws=setting.procedure.num_draws),
            notices=distinct([*notices, *of_learning, *setting.general_notices]),
        )
        rows = table_rows([entry.panel for entry in fitted], summary.panels)
        folder = publish(summary, rows, setting, options, runner)
    return Explanation(folder, custom_objects=custom_objects_of([setting]))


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
