"""`explain`: find out whether tempering helps a model, and why."""

from concurrent.futures import Executor
from dataclasses import replace
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from tfp_cpe.aliases import Data, FilePath, Json
from tfp_cpe.checks import InputError
from tfp_cpe.data.own_augmentation import AugmentChoice
from tfp_cpe.data.row_keys import KeyChoice
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.methods.catalog import MethodChoice
from tfp_cpe.notices import distinct, notice
from tfp_cpe.posteriors.base import NUM_DRAWS
from tfp_cpe.priors import Prior
from tfp_cpe.report.frontend import Frontend
from tfp_cpe.report.titles import duration, method_title
from tfp_cpe.study.analysis import attribution, breakdown
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.analysis.reliability import falling_end
from tfp_cpe.study.experiment import claimed_folder, publish
from tfp_cpe.study.planning.request import Model
from tfp_cpe.study.results import Explanation
from tfp_cpe.study.search.changes import AROUND_ONE, changes_to, measure_changes, with_best_sampler
from tfp_cpe.study.search.problem import Problem
from tfp_cpe.study.search.quick_methods import MFVI, with_one_noise
from tfp_cpe.study.search.trials import MOST_FITS_AT_ONCE, Clock, Trials
from tfp_cpe.study.search.variant import Variant, named_method
from tfp_cpe.study.summaries import explanation_summary, scores
from tfp_cpe.study.summaries.explanation_summary import entry_of

if TYPE_CHECKING:
    from distributed import Client

_NUM_FOLDS = 5
_MOST_TO_CROSS_VALIDATE = 5000
_MORE_SEEDS = 3
_MORE_DRAWS = 2
_NARROW_ENOUGH = 0.02  # As the half width of a slope's interval.
_FURTHER_ROUNDS = 3


def explain(
    model: Model | None,
    train: Data,
    test: Data | None = None,
    *,
    validation: Data | None = None,
    task: str | None = None,
    group: KeyChoice = None,
    time: KeyChoice = None,
    standardise: bool | tuple[ArrayLike, ArrayLike] | None = None,
    prior: Prior | None = None,
    likelihood: Likelihood | None = None,
    method: MethodChoice | None = None,
    augment: AugmentChoice = "none",
    warm_start: bool | None = None,
    minutes: float = 15,
    seed: int = 0,
    workers: int | None = None,
    executor: "Executor | Client | None" = None,
    out: FilePath | None = None,
    verbose: bool = True,
) -> Explanation:
    """Find out whether tempering helps a model, and name the cause.

    It measures how the loss on held-out data changes with λ at λ = 1, both by mean-field variational inference (MFVI)
    and by the best sampler for the model's size. The difference is the share of the approximation. If the sampler's
    posterior is cold or warm too, it changes one thing at a time: the prior, the likelihood, the augmentation, and the
    size of one of our networks. The cause is the change that removes the effect. Where a slope is too noisy, it adds
    folds, or seeds and draws.

    Args:
        model: A Keras model, which is left as it is, or a function of the input shape and the number of outputs that
            makes one. With None it is a dense network for tables and arrays, and a CNN for images.
        train: The data to fit: a pair `(x, y)` of arrays or of a DataFrame and its targets, or a batched
            `tf.data.Dataset`, which is read once. A table's missing values are imputed, and its ID columns left out.
        test, validation: Held-out data to report on, and to choose on. By default each is taken from `train`. If they
            are too small for a verdict, all the data is pooled and cross-validated.
        task: `classification` or `regression`, where the targets are whole numbers that could be either.
        group, time: Which examples belong together, and when each was observed: a DataFrame's column, an array for
            `train`, or a dict with an array for each part. Held-out parts then hold whole groups, or later examples.
        standardise: As for `sweep`.
        prior: One of `tfp_cpe.priors`. By default it is `FanIn`.
        likelihood: One of `tfp_cpe.likelihoods`. By default it follows from the targets.
        method: The sampler to trust, as `sweep` takes it. By default it is `exact`, `mclmc`, `hmc` or `sgld`.
        augment: As for `sweep`.
        warm_start: Needed for a model that holds trained weights. True starts from them, and needs `test` data that the
            model has never seen. False discards them.
        minutes: The time budget, which further fits must fit into. The two slopes and the baselines always run.
        seed: Fixes the fresh weights and all noise.
        workers: How many processes fit at once. By default one for each core, or one for each GPU.
        executor: Fit on a `concurrent.futures` executor or a Dask client, whose workers need no shared files.
        out: The folder for the results. The same call goes on where it stopped there, also with more `minutes`. By
            default a temporary one, which lasts until Python exits.
        verbose: Show the plan, progress and results. Without it, notices and warnings come as Python warnings.

    Returns:
        The verdict, its cause, and the best posterior that was found on the way.
    """
    return run_explain(locals(), Frontend(verbose))


def run_explain(given: Json, frontend: Frontend) -> Explanation:
    """`explain`, from its arguments by name."""
    problem = Problem.of("explanation", "explain", given)
    root = problem.plan(problem.parts.with_part("test").with_part("validation"))
    first, notices = problem.first_variant(root, is_likelihood_open=given["likelihood"] is None)
    sampler = given["method"] and named_method(given["method"])
    if sampler and not sampler.method.is_bayesian:
        raise InputError(f"The method {sampler.label!r} samples no tempered posterior. Leave `method` out.")

    with claimed_folder(root, frontend, MOST_FITS_AT_ONCE) as dispatcher:
        trials = Trials(root, clock := Clock(dispatcher, problem.seconds))
        base = replace(first, method=sampler) if sampler else with_best_sampler(first, trials)
        expected = duration(trials.seconds([(base, AROUND_ONE), (first, AROUND_ONE)]))
        frontend.announce(told := distinct([*root.notices_of_data, *notices, *trials.notices(base)]))
        frontend.tell(
            notice(
                "plan-explain", name=method_title(base.method.label), time=expected, budget=duration(problem.seconds)
            )
        )

        # The sampler learns any noise scale, since MFVI would take its own misfit for noise.
        is_learned = base.likelihood.is_incomplete
        base = trials.completed(base)
        frontend.announce(learned := [own for own in trials.plan(base).notices if own not in told])
        variants = [replace(base, method=MFVI), base]
        trials, panels = _clear_slopes(problem, trials, variants, frontend)

        entry = entry_of(trials.plan(base), panels[1])
        effects = list[attribution.Effect]()
        clock.has_run_out = False  # From here on, it is the changes that would be left out.
        direction = attribution.direction_of(entry)
        if direction:
            changes = list(changes_to(base, panels[1], trials, is_cold=direction > 0, is_learned=is_learned))
            for variant, effect in measure_changes(changes, panels[1], trials):
                variants = [*variants, variant]
                panels = [*panels, effect.after]
                effects = [*effects, effect]
        has_run_out = clock.has_run_out
        panels[1] = _until_turned(base, panels[1], trials) if direction else panels[1]

        plans = list(map(trials.plan, variants))
        summary = explanation_summary.summary(list(map(entry_of, plans, panels)), panels, effects, has_run_out)
        summary |= _recommendation(variants, panels, trials)
        summary["warnings"] += [notice("out-of-time")] * (has_run_out and summary["reason"] == "removed")
        summary["settings"] = {"method": [own.method.label for own in variants[:2]], "minutes": given["minutes"]}
        plan = replace(plans[1], notices=distinct([*told, *learned, *trials.root.notices_of_data]))
        folder = publish(plan, explanation_summary.table_rows(plans, panels), summary, dispatcher)
    return Explanation(folder, custom_objects=plan.custom_objects)


def _clear_slopes(
    problem: Problem, trials: Trials, variants: list[Variant], frontend: Frontend
) -> tuple[Trials, list[Panel]]:
    """The fits of MFVI and of the sampler, with folds or more seeds and draws while the latter's slope is unclear."""
    wanted = [(own, AROUND_ONE) for own in reversed(variants)]  # The sampler takes longer, so it starts first.
    while True:
        panels = trials.run("Slopes", wanted)[::-1]
        entries = [entry_of(trials.plan(own), panel) for own, panel in zip(variants, panels, strict=True)]
        said = explanation_summary.slopes_sentence(entries, explanation_summary.share_of_mfvi(*panels))
        if said:
            frontend.tell(said)
        slope = entries[1]["slope_at_one"]
        root = trials.root
        if entries[1]["reason"] != "too noisy" or not slope or slope["high"] - slope["low"] <= 2 * _NARROW_ENOUGH:
            return trials, panels
        may_pool = not root.request.start.warm_start  # A trained model may have seen the training part.
        pool = problem.parts.absorbing("validation", "test")
        if attribution.main_noise(panels[1]) == "fits" and len(root.request.seeds) == 1:
            seeds = [root.request.seeds[0] + k for k in range(_MORE_SEEDS)]
            draws = max(fit.num_draws or NUM_DRAWS for fit in panels[1].outcomes) // _chains_of(variants[1])
            step = "more-seeds"
            request = replace(root.request, seeds=seeds, num_draws=_MORE_DRAWS * max(draws, NUM_DRAWS))
            root = replace(root, request=request, name=root.keyed("seeds"))
        elif may_pool and not root.data.num_folds and 2 * _NUM_FOLDS <= pool.count("train") <= _MOST_TO_CROSS_VALIDATE:
            try:
                step = "more-folds"
                root = replace(problem.plan(pool, _NUM_FOLDS), name="folds")
            except InputError:  # There are too few groups or times for it.
                return trials, panels
        else:
            return trials, panels
        if not trials.clock.allows((further := Trials(root, trials.clock)).seconds(wanted)):
            return trials, panels
        frontend.tell(notice(step, time=duration(further.seconds(wanted))))
        trials = further


def _chains_of(variant: Variant) -> int:
    return getattr(variant.method.method, "chains", 1)


def _until_turned(base: Variant, panel: Panel, trials: Trials) -> Panel:
    """The sampler's fits, with further ones for as long as tempering goes on helping."""
    for _ in range(_FURTHER_ROUNDS):
        end = falling_end(panel)
        if end is None:
            break
        further = [end * own for own in ((2, 4) if end > 1 else (1 / 2, 1 / 4))]
        if not trials.clock.allows(trials.seconds([(base, further)])):
            break
        (panel,) = trials.run("Tempering", [(base, sorted([*panel.lams, *further]))])
    return panel


def _recommendation(variants: list[Variant], panels: list[Panel], trials: Trials) -> Json:
    """The part of the summary that says what to use, and how that scores beside the baselines."""
    index, lam = explanation_summary.recommended(panels)
    by_role = {"chosen": (fits := panels[index].fits[lam])} | trials.baselines(with_one_noise(variants[1], trials))
    rows = trials.root.data.rows["test"]
    return {
        "chosen": variants[index].describe() | {"panel": index, "lam": lam, "posterior": fits[0].file},
        "scored_on": {"part": "test", "examples": len(rows.names)},
        "scores": scores.score_entries(by_role),
        "calibration": breakdown.calibration(fits),
        "predictions": scores.predictions(fits[0], rows),
    }
