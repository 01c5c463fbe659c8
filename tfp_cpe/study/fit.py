"""`fit`: choose a network, a prior, a likelihood, a method and λ, and return the posterior to deploy."""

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
from tfp_cpe.priors import Prior
from tfp_cpe.report.frontend import Frontend
from tfp_cpe.report.titles import duration
from tfp_cpe.study.experiment import claimed_folder, publish
from tfp_cpe.study.planning.identity import digest_of_examples
from tfp_cpe.study.planning.plan import Plan
from tfp_cpe.study.planning.request import Model
from tfp_cpe.study.results import Selection
from tfp_cpe.study.search.candidates import Search
from tfp_cpe.study.search.problem import Problem
from tfp_cpe.study.search.quick_methods import with_one_noise
from tfp_cpe.study.search.trials import MOST_FITS_AT_ONCE, Clock, Trials
from tfp_cpe.study.search.variant import Variant, named_method
from tfp_cpe.study.summaries import selection_summary

if TYPE_CHECKING:
    from distributed import Client

FEW_EXAMPLES = 400
_NUM_FOLDS = 3
_USUAL_ROUNDS = 2.5


def fit(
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
) -> Selection:
    """Find the posterior that predicts best, with nothing to tune.

    It tries a linear model and a network, and then changes one thing at a time in the best so far: λ, the size, the
    prior, the likelihood or the method. The choice goes by the loss on validation data, or by folds if there are fewer
    than 400 examples. The winner is then fitted again on all but the test data. A table's missing values are imputed,
    and its ID columns are left out.

    >>> import numpy as np
    >>> import tfp_cpe as cpe
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(500, 3))
    >>> y = x @ [1.0, -2.0, 0.5] + rng.normal(size=500)
    >>> options = dict(likelihood=cpe.likelihoods.Gaussian(1.0), method="exact", workers=1, verbose=False)
    >>> posterior = cpe.fit(cpe.models.linear, (x, y), **options).posterior()  # `cpe.fit(None, (x, y))` chooses it all.
    >>> round(posterior.predict(np.array([[0.0, 1.0, 0.0]])).mean.item())
    -2

    Args:
        model: A Keras model, which is left as it is, or a function of the input shape and the number of outputs that
            makes one. With None it is a dense network for tables and arrays, and a CNN for images.
        train: The data to fit: a pair `(x, y)` of arrays or of a DataFrame and its targets, or a batched
            `tf.data.Dataset`, which is read once.
        test: Held-out data, on which the result is scored beside the baselines.
        validation: Other held-out data to choose on. By default it is taken from `train`.
        task: `classification` or `regression`, where the targets are whole numbers that could be either.
        group, time: Which examples belong together, and when each was observed: a DataFrame's column, an array for
            `train`, or a dict with an array for each part. Held-out parts then hold whole groups, or later examples.
        standardise: As for `sweep`.
        prior, likelihood, method: As for `sweep`. One that you give is kept, and the others are chosen.
        augment: As for `sweep`.
        warm_start: Needed for a model that holds trained weights. True starts from them, and needs held-out data that
            the model has never seen. Without `validation`, half of `test` serves as that.
            The network then stays as it is, unless a posterior is clearly better. False
            discards them.
        minutes: The time budget, which further candidates must fit into. The first two and the last fit always run.
        seed: Fixes the fresh weights and all noise.
        workers: How many processes fit at once. By default one for each core, or one for each GPU.
        executor: Fit on a `concurrent.futures` executor or a Dask client, whose workers need no shared files.
        out: The folder for the results. The same call goes on where it stopped there, also with more `minutes`. By
            default a temporary one, which lasts until Python exits.
        verbose: Show the plan, progress and results. Without it, notices and warnings come as Python warnings.

    Returns:
        The posterior, its scores, and the table of all that was tried.
    """
    return run_fit(locals(), Frontend(verbose))


def run_fit(given: Json, frontend: Frontend) -> Selection:
    """`fit`, from its arguments by name."""
    problem = Problem.of("selection", "fit", given)
    fixed = {name for name in ("model", "prior", "likelihood", "method") if given[name] is not None}
    final, selection = _plans(problem)
    first, notices = problem.first_variant(final, is_likelihood_open="likelihood" not in fixed)
    first = replace(first, method=named_method(given["method"])) if "method" in fixed else first
    if first.method.method.needs_validation:
        raise InputError("That method needs validation data, which the last fit lacks. Use it in `tune`.")
    test = final.data.splits[0].data.get("test")

    with claimed_folder(selection, frontend, MOST_FITS_AT_ONCE, test=test and digest_of_examples(test)) as dispatcher:
        clock = Clock(dispatcher, problem.seconds)
        trials = Trials(selection, clock)
        refits = Trials(final, clock)
        search: Search = Search(first, fixed, trials, lambda own: refits.seconds([search.for_refit(own).wanted]))
        opening = search.first_round()
        one_round = trials.seconds([own.wanted for own in opening])
        refit = search.for_refit(opening[0])
        expected = min(_USUAL_ROUNDS * one_round, max(problem.seconds, one_round)) + refits.seconds([refit.wanted])
        frontend.announce(notices := [*final.notices_of_data, *notices])
        frontend.tell(notice("plan-fit", count=len(opening), data=_choice_of_data(selection), time=duration(expected)))

        best = search.run(opening)
        if best.score == float("inf"):
            raise InputError(f"Every candidate failed. {best.outcome.trouble or ''}".strip())
        variant = trials.completed(best.candidate.variant)
        chosen = search.for_refit(replace(best.candidate, variant=variant))
        if test is None and not chosen.variant.method.method.is_chain:  # Nothing else tells it how many draws it needs.
            refits = Trials(replace(final, request=replace(final.request, num_draws=best.outcome.num_draws)), clock)
        (panel,) = refits.run("Last fit", [chosen.wanted])
        rivals = {}
        if test is not None:
            # A trained network may know the training rows by heart, so only validation data can stop its training.
            scorer = Trials(problem.plan(problem.parts), clock) if given["warm_start"] else refits
            rivals = scorer.baselines(_like_for_baselines(variant, search, trials))
        plan = refits.plan(chosen.variant)
        # A prior that won on held-out data needs no warning of its width.
        of_model = [own for own in plan.notices if "prior" in fixed or not own.code.startswith("absurd-")]
        frontend.announce(of_model)
        last = {"chosen": panel.outcomes[0]} | {role: fits[0] for role, fits in rivals.items()}
        rows = selection_summary.table_rows(search.tried, chosen, last)
        summary = selection_summary.summary(search.tried, best, chosen, last, selection, plan)
        summary["warnings"] += [notice("out-of-time")] * clock.has_run_out
        summary["settings"] = {"minutes": given["minutes"]}
        folder = publish(replace(plan, notices=distinct([*notices, *of_model])), rows, summary, dispatcher)
    return Selection(folder, custom_objects=plan.custom_objects)


def _like_for_baselines(winner: Variant, search: Search, trials: Trials) -> Variant:
    """The winner's network, or the first one if the linear model won."""
    if search.untouched is not None:
        return trials.completed(search.untouched)
    has_linear_won = search.linear is not None and winner.network is search.linear.network
    return with_one_noise(search.network if has_linear_won else winner, trials)


def _plans(problem: Problem) -> tuple[Plan, Plan]:
    """Of the last fits, on all but the test data, and of the candidates, which never see that."""
    parts = problem.parts.without("test")
    final = replace(problem.plan(problem.parts.absorbing("validation")), name="final")
    if "validation" in parts.data or parts.count("train") >= FEW_EXAMPLES or problem.arguments["warm_start"]:
        return final, replace(problem.plan(parts.with_part("validation")), keeps_posteriors=False)
    return final, replace(problem.plan(parts, _NUM_FOLDS), keeps_posteriors=False)


def _choice_of_data(selection: Plan) -> str:
    folds = selection.data.num_folds
    if folds:
        return str(notice("by-folds", folds=folds))
    return str(notice("by-validation", count=len(selection.data.splits[0].data["validation"])))
