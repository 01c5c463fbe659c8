"""From a plan and some values of λ to jobs, and from their outcomes to a panel for each setting."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from tfp_cpe.posteriors.base import NUM_DRAWS
from tfp_cpe.priors import Learned
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.fitting.common_rate import jobs_at_common_rate
from tfp_cpe.study.fitting.dispatch import Dispatcher
from tfp_cpe.study.fitting.job import Job
from tfp_cpe.study.fitting.longer_fits import longer_jobs
from tfp_cpe.study.fitting.members import member_jobs, with_members
from tfp_cpe.study.fitting.outcome import Outcome
from tfp_cpe.study.fitting.point_fit import point_job
from tfp_cpe.study.planning.plan import Plan
from tfp_cpe.training.method import Method


class Grid:
    """Every setting of a plan at each λ and seed, and `with_points` also each model with no prior."""

    def __init__(self, plan: Plan, lams: Sequence[float], *, with_points: bool = False) -> None:
        self._plan = plan
        self._lams = lams
        seeds = plan.request.seeds
        self._measured = range(len(plan.by_split))[1:] or range(1)
        self.jobs = [
            make_job(plan, split, group, lam, seed)
            for group in sharing_groups(plan)
            for lam in sorted(lams, reverse=True)  # The coldest fits take the longest, so they start first.
            for seed in seeds
            for split in plan.fitted_splits
        ]
        # For each fit to all the data that waits for the draws of its folds, the keys of those.
        self.folds_of = {
            _key(plan, 0, group[0], lam, seed): [
                _key(plan, split, panel, lam, seed) for split in self._measured for panel in group
            ]
            for group in sharing_groups(plan)
            for lam in lams
            for seed in seeds
            if _waits_for_folds(plan, plan.settings[group[0]].method)
        }
        # The prior and the method play next to no part in a point fit, so panels that differ only there share one.
        tasks = {
            p: (s.model, repr(s.likelihood), s.augment)
            for p, s in enumerate(plan.settings)
            if with_points and s.method.is_bayesian
        }
        self._firsts = {panel: next(first for first in tasks if tasks[first] == task) for panel, task in tasks.items()}
        self.points = {
            (p, s): point_job(make_job(plan, s, [p], 1.0, seeds[0]))
            for p in dict.fromkeys(self._firsts.values())
            for s in self._measured
        }

    def panels(self, outcomes: Mapping[str, Outcome]) -> list[Panel]:
        plan = self._plan

        def merged(panel: int, lam: float, seed: int) -> Outcome:
            fits = {split: outcomes[_key(plan, split, panel, lam, seed)] for split in plan.fitted_splits}
            whole = fits.pop(0, None)
            rows = [split.rows for split in plan.data.splits[1:]]
            fit = Outcome.of_folds([*fits.values()], rows, whole) if fits or whole is None else whole
            return fit.clustered(plan.data.clusters)

        def point_loss(panel: int) -> float:
            fits = (outcomes[self.points[self._firsts[panel], split].key] for split in self._measured)
            return sum(fit.statistics["gibbs_train"].value for fit in fits) / len(self._measured)

        return [
            Panel(
                {lam: [merged(p, lam, seed) for seed in plan.request.seeds] for lam in self._lams},
                point_loss(p) if p in self._firsts else math.nan,
                plan.request.axis,
            )
            for p in range(len(plan.settings))
        ]


def _waits_for_folds(plan: Plan, method: Method) -> bool:
    has_open_draws = plan.request.num_draws is None and not (method.closed_form or method.is_chain)
    return has_open_draws and plan.data.num_folds > 0 and plan.keeps_posteriors


def fit_panels(plan: Plan, dispatcher: Dispatcher, lams: Sequence[float], *, with_points: bool = False) -> list[Panel]:
    """Fit one `Grid`."""
    title = "Training runs" if plan.kind == "comparison" else "Fits"
    return fit_grids(title, [Grid(plan, lams, with_points=with_points)], dispatcher)


def fit_grids(title: str, grids: Sequence[Grid], dispatcher: Dispatcher) -> list[Panel]:
    """Fit them side by side, and return their panels in order."""
    jobs = list({job.key: job for grid in grids for job in grid.jobs}.values())  # Two grids may share fits.
    folds_of = {key: folds for grid in grids for key, folds in grid.folds_of.items()}
    first = [job for job in jobs if job.key not in folds_of]
    outcomes = _run(title, [*first, *(job for grid in grids for job in grid.points.values())], dispatcher)
    if folds_of:
        jobs = [_with_draws_of(job, [outcomes[key] for key in folds_of.get(job.key, ())]) for job in jobs]
        outcomes |= _run("Fits to all the data", [job for job in jobs if job.key in folds_of], dispatcher)
    slower = jobs_at_common_rate(jobs, outcomes)
    refitted = _run("Fits at one rate", list(slower.values()), dispatcher) if slower else {}
    for job in (job for job in jobs if job.key in slower):
        outcomes |= {key: refitted[new_key] for key, new_key in zip(job.fits, slower[job.key].fits, strict=True)}
    longer = longer_jobs(jobs, outcomes)
    outcomes |= zip(longer, dispatcher.outcomes("Longer fits", list(longer.values())).values(), strict=True)
    return [panel for grid in grids for panel in grid.panels(outcomes)]


def _with_draws_of(job: Job, folds: Sequence[Outcome]) -> Job:
    """A fit to all the data is not measured, so it predicts with as many draws as its folds needed."""
    return replace(job, num_draws=max(fit.num_draws or NUM_DRAWS for fit in folds)) if folds else job


def _run(title: str, jobs: Sequence[Job], dispatcher: Dispatcher) -> dict[str, Outcome]:
    """The jobs' outcomes. The members of ensembles run among the others, and are joined afterwards."""
    members = {job.key: member_jobs(job) for job in jobs}
    outcomes = dispatcher.outcomes(title, [own for job in jobs for own in members[job.key] or [job]])
    ensembles = []
    for job in (job for job in jobs if members[job.key]):
        fits = [outcomes[own.key] for own in members[job.key]]
        failed = [fit for fit in fits if not fit.has_posterior]
        if failed:
            outcomes |= job.failed(failed[0].trouble)
        else:
            ensembles.append(with_members(job, fits, dispatcher.workspace.root))
    return outcomes | dispatcher.outcomes("Ensembles", ensembles)


def sharing_groups(plan: Plan) -> list[list[int]]:
    """The settings that can share a training run, with the largest groups first, so that the workers end together."""
    groups: dict[Hashable, list[int]] = {}
    for index, setting in enumerate(plan.settings):
        rest = index % (len(plan.settings) // len(plan.request.methods))
        shared = setting.method.training_key
        has_own_prior = setting.method.learns_prior and isinstance(setting.prior, Learned)
        groups.setdefault(index if shared is None or has_own_prior else (rest, shared), []).append(index)
    return sorted(groups.values(), key=len, reverse=True)


def make_job(plan: Plan, split: int, panels: Sequence[int], lam: float, seed: int) -> Job:
    request = plan.request
    is_comparison = plan.kind == "comparison"
    fits = {_key(plan, split, panel, lam, seed): plan.by_split[split][panel] for panel in panels}
    words = [plan.title] * bool(plan.title)
    words += [setting.label for setting in fits.values()] * (is_comparison or len(request.methods) > 1)
    words += [request.axis.name(lam)] * (not is_comparison) + [f"seed {seed}"] + [f"fold {split}"] * (split > 0)
    data = plan.data.splits[split].data
    work = fits, lam, seed, data, request.training, request.num_draws
    return Job(*work, ", ".join(words), plan.keeps_posteriors and not split, is_comparison, request.callbacks)


def _key(plan: Plan, split: int, panel: int, lam: float, seed: int) -> str:
    """What names a fit in its folder."""
    axis = plan.request.axis
    if plan.kind == "comparison":
        words = [f"method{panel}"]
    else:
        place = f"temperature{axis.value(lam)!r}" if axis.tempers_prior else f"lambda{lam!r}"
        words = [plan.name or f"panel{panel}", place]
    words.append(f"seed{seed}")
    if split > 0:
        words.append(f"fold{split}")
    return "-".join(words)
