"""From settings and values of λ to specs, and from their results to a panel for each setting."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tfp_cpe.posteriors.base import NUM_DRAWS
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.fitting.folds import joined_folds
from tfp_cpe.study.fitting.point_fit import point_spec
from tfp_cpe.study.fitting.refits import at_common_rate, at_greater_length, with_more_time
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.fitting.runner import Runner
from tfp_cpe.study.planning.setting import Setting
from tfp_cpe.study.planning.spec import FitSpec

_REPAIRS = (
    ("Fits with more time", with_more_time),
    ("Fits at one rate", at_common_rate),
    ("Longer fits", at_greater_length),
)


@dataclass(frozen=True)
class Grid:
    """One setting at some values of λ, for each seed and split.

    Attributes:
        points: The fits of its model with no prior, one for each measured split, if those are wanted.
    """

    setting: Setting
    lams: Sequence[float]
    points: Sequence[FitSpec] = ()

    def specs(self, splits: Sequence[int]) -> list[FitSpec]:
        """Return its fits on those splits. The coldest take the longest, so they come first."""
        lams = sorted(self.lams, reverse=True)
        seeds = self.setting.procedure.seeds
        return [self.setting.spec(lam, seed, split) for lam in lams for seed in seeds for split in splits]

    @property
    def waits_for_folds(self) -> bool:
        """Whether its fits to all the data, which are not measured, take as many draws as the folds needed."""
        spec = self.setting.whole
        has_open_draws = spec.num_draws is None and not (spec.method.closed_form or spec.method.is_chain)
        return has_open_draws and bool(self.setting.dataset.folds) and spec.saves_posterior

    def first_specs(self) -> list[FitSpec]:
        """Return the fits that wait for no others."""
        return self.specs(self.setting.measured_splits if self.waits_for_folds else self.setting.fitted_splits)

    def panel(self, results: Mapping[str, FitResult]) -> Panel:
        procedure = self.setting.procedure
        fits = {lam: [self._result(lam, seed, results) for seed in procedure.seeds] for lam in self.lams}
        losses = [results[spec.key].gibbs_train.value for spec in self.points]
        return Panel(fits, sum(losses) / len(losses) if losses else math.nan, procedure.axis)

    def _result(self, lam: float, seed: int, results: Mapping[str, FitResult]) -> FitResult:
        setting = self.setting
        dataset = setting.dataset
        by_split = {split: results[setting.spec(lam, seed, split).key] for split in setting.fitted_splits}
        if not dataset.folds:
            return by_split[0].clustered(dataset.clusters)
        folds = [by_split[split] for split in setting.measured_splits]
        return joined_folds(folds, [fold.rows for fold in dataset.folds], by_split.get(0)).clustered(dataset.clusters)


def grids_of(settings: Sequence[Setting], lams: Sequence[float], *, with_points: bool = False) -> list[Grid]:
    """Return a grid for each setting, and `with_points` give those of a Bayesian method their point fits."""
    grids = []
    # The prior and the method play next to no part in a point fit, so settings that differ only there share one.
    points_by_task: dict[tuple[str, str, str], list[FitSpec]] = {}
    for setting in settings:
        points: Sequence[FitSpec] = ()
        if with_points and setting.whole.method.is_bayesian:
            task = (setting.variant.network.key, repr(setting.whole.likelihood), setting.augment)
            specs = [point_spec(setting.spec(split=split)) for split in setting.measured_splits]
            points = points_by_task.setdefault(task, specs)
        grids.append(Grid(setting, lams, points))
    return grids


def fit_grids(grids: Sequence[Grid], runner: Runner, title: str = "Fits") -> list[Panel]:
    """Fit the grids side by side, redo the fits that their neighbours show to be unsound, and return their panels."""
    specs = [spec for grid in grids for spec in grid.first_specs()]
    points = [spec for grid in grids for spec in grid.points]
    results = runner.run(title, specs + points)

    waiting = _with_draws_of_folds([grid for grid in grids if grid.waits_for_folds], results)
    if waiting:
        results |= runner.run("Fits to all the data", waiting)

    curves = _curves(grids, specs + waiting)
    for refit_title, repair in _REPAIRS:
        refits = {key: refit for curve in curves for key, refit in repair(curve, results).items()}
        if refits:
            refitted = runner.run(refit_title, list(refits.values()))
            results |= {key: refitted[refit.key] for key, refit in refits.items()}
    return [grid.panel(results) for grid in grids]


def _with_draws_of_folds(grids: Sequence[Grid], results: Mapping[str, FitResult]) -> list[FitSpec]:
    """The fits to all the data, each with the most draws that a fold of its training run needed."""
    specs = []
    draws: dict[object, int] = {}
    for grid in grids:
        setting = grid.setting
        for spec in grid.specs([0]):
            folds = [results[setting.spec(spec.lam, spec.seed, split).key] for split in setting.measured_splits]
            run = spec.shared_run or spec.key
            draws[run] = max(draws.get(run, 0), *(fold.num_draws or NUM_DRAWS for fold in folds))
            specs.append(spec)
    return [replace(spec, num_draws=draws[spec.shared_run or spec.key]) for spec in specs]


def _curves(grids: Sequence[Grid], specs: Sequence[FitSpec]) -> list[list[FitSpec]]:
    """The specs in lists that differ only in λ."""
    by_key = {spec.key: spec for spec in specs}
    curves = []
    for grid in grids:
        setting = grid.setting
        for seed in setting.procedure.seeds:
            for split in setting.fitted_splits:
                curves.append([by_key[setting.spec(lam, seed, split).key] for lam in grid.lams])
    return curves
