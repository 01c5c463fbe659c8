"""What `sweep` and `tune` share: checked settings and data, which can be fitted at any λ."""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.core.method import Training
from tfp_cpe.methods.catalog import MethodChoice, choose_method
from tfp_cpe.metrics.covariance import MIN_DRAWS
from tfp_cpe.report.terminal import Terminal
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.study import launch, noise_scale
from tfp_cpe.study.dispatch import dispatching
from tfp_cpe.study.identity import identify
from tfp_cpe.study.job import Job
from tfp_cpe.study.outcome import Outcome
from tfp_cpe.study.outliers import Rows
from tfp_cpe.study.plan import Choices, Setting, plan_seeds, plan_settings
from tfp_cpe.study.point_fit import point_job
from tfp_cpe.study.second_round import refit_beaten

Fits = dict[float, list[Outcome]]  # For each λ, an outcome for each seed.


class Experiment:
    """Everything is checked here, before any training.

    Attributes:
        settings: One for each panel.
        notices: What was changed or decided on the user's behalf.
    """

    def __init__(
        self,
        choices: Choices,
        parts: dict[str, Any],
        method: MethodChoice,
        training: Training,
        *,
        standardise: Any,
        folds: int | None,
        seeds: Any,
        num_draws: int,
    ) -> None:
        self.label, self.method = choose_method(method)
        self.seeds, self.num_draws = plan_seeds(seeds), whole_number("num_draws", num_draws, MIN_DRAWS)
        if folds is not None and (parts["test"] is not None or parts["validation"] is not None):
            raise InputError("`folds` takes its test and validation parts from `train`. Pass all the data as `train`.")
        if folds is not None and self.method.needs_validation:
            raise InputError("`tune_scale` needs validation data, which the last fit of `folds` lacks. Leave one out.")
        self._intake, self.notices = launch.gather_data(choices, [self.method], parts, standardise, folds)
        self._choices, self._training = choices, training
        self._splits = [self._intake.whole, *self._intake.folds]
        plans = [plan_settings(choices, self.method, training, self._intake, split) for split in self._splits]
        self._settings = [settings for settings, _ in plans]
        self.notices += plans[0][1]

    @property
    def settings(self) -> list[Setting]:
        return self._settings[0]

    @property
    def rows(self) -> dict[str, Rows]:
        return self._intake.rows

    @property
    def custom_objects(self) -> dict[str, Any]:
        return {name: item for setting in self.settings for name, item in setting.blueprint.custom_objects.items()}

    @contextmanager
    def running(
        self, kind: str, out: Any, workers: int | None, executor: Any, num_lams: int, terminal: Terminal | None
    ) -> Iterator[RunFolder]:
        """Claim the folder, pick the workers and estimate any missing noise scale. `fit` works inside of this."""
        workers = 1 if workers is None and executor is None and self.method.closed_form else workers
        num_jobs = len(self._splits) * len(self.settings) * len(self.seeds) * num_lams
        pool, self._workers = launch.choose_pool(workers, executor, self._intake.whole.data, num_jobs)
        with dispatching(out, functools.partial(self._identify, kind), pool, terminal) as dispatcher:
            launch.announce(self.notices, terminal, stacklevel=5)
            self._run_jobs = functools.partial(dispatcher.results, show_progress=not self.method.closed_form)
            estimated = self._estimate_noise()
            launch.announce(estimated, terminal, stacklevel=5)
            self.notices += estimated
            yield dispatcher.run

    def _estimate_noise(self) -> list[str]:
        """Each fold gets an estimate from its own training part, so that no test example has a say in its fit."""
        run, notices = functools.partial(self._run_jobs, "Noise scale"), []
        for split, settings in enumerate(self._settings):
            job = self._job(split, 0, 1.0, self.seeds[0])
            self._settings[split], own = noise_scale.with_noise_scales(
                settings, job, run, f"-of-fold{split}" * (split > 0)
            )
            notices += own if split == 0 else []
        if not self._intake.folds or not notices:
            return notices
        for panel, folds in enumerate(zip(*self._settings[1:], strict=True)):
            if any(setting.noise_source == "unreliable" for setting in folds):
                self.settings[panel] = replace(self.settings[panel], noise_source="unreliable")
        scales = [s.describe()["noise_scale"] for own in self._settings[1:] for s in own if s.noise_source != "given"]
        by_fold = f"Each fold has an estimate from its own training part, from {min(scales):.3g} to {max(scales):.3g}."
        return [*notices, by_fold]

    def fit(self, lams: Sequence[float], *, with_points: bool = False) -> tuple[list[Fits], list[float]]:
        """Each panel's fits, and the training loss of a point fit of its model, which is NaN unless asked for."""
        splits, panels = range(len(self._splits)), range(len(self.settings))
        jobs = {
            (panel, lam, seed, split): self._job(split, panel, lam, seed)
            for panel in panels
            for lam in lams
            for seed in self.seeds
            for split in splits
        }
        # The prior plays no part in a point fit, so panels that differ only there share one.
        tasks = [(s.model, repr(s.likelihood), s.augmentation) for s in self.settings]
        measured = splits[1:] or splits
        points = {
            (task, split): point_job(self._job(split, tasks.index(task), 1.0, self.seeds[0]))
            for task in (tasks if with_points else ())
            for split in measured
        }
        finished = self._run_jobs("Fits", [*jobs.values(), *points.values()])
        fits = refit_beaten([*jobs.values()], finished[: len(jobs)], functools.partial(self._run_jobs, "Longer fits"))
        outcomes = dict(zip([*jobs, *points], fits + finished[len(jobs) :], strict=True))

        def merged(*key: Any) -> Outcome:
            whole, *folds = (outcomes[*key, split] for split in splits)
            return Outcome.of_folds(folds, [split.rows for split in self._intake.folds], whole) if folds else whole

        def point_loss(task: Any) -> float:
            return sum(outcomes[task, split].statistics["gibbs_train"].value for split in measured) / len(measured)

        by_panel = [{lam: [merged(panel, lam, seed) for seed in self.seeds] for lam in lams} for panel in panels]
        return by_panel, [point_loss(task) if with_points else math.nan for task in tasks]

    def provenance(self, lams: Sequence[float]) -> dict[str, Any]:
        """What a summary says of how it was made."""
        draws = None if self.method.closed_form else self.num_draws
        chosen = {"method": self.label, "lams": lams, "seeds": self.seeds, "num_draws": draws, "workers": self._workers}
        chosen |= {"folds": len(self._intake.folds) or None, **vars(self._choices.start)}
        classes = list(self._intake.whole.preprocessing.classes) or None
        described = launch.provenance(chosen, self._intake.whole.data, self._training)
        return described | {"classes": classes, "notices": self.notices}

    def _identify(self, kind: str) -> dict[str, Any]:
        data = {part: self._intake.whole.data.get(part) for part in ("train", "test", "validation")}
        own = {"kind": kind, "method": self.label, "num_draws": self.num_draws, "folds": len(self._intake.folds)}
        return own | identify(self.settings, data, self._training, self.seeds[0])

    def _job(self, split: int, panel: int, lam: float, seed: int) -> Job:
        key = f"panel{panel}-lambda{lam!r}-seed{seed}" + (f"-fold{split}" if split else "")
        name = f"λ = {lam:g}, seed {seed}" + (f", fold {split}" if split else "")
        setting, data = self._settings[split][panel], self._splits[split].data
        if split and setting.noise_source != "given":  # The first release's fits had a scale from all the rows.
            key += "-own-noise"
        key += "-augmented" * bool(setting.random_layers)  # And they measured Ĝ without these layers.
        return Job(self.method, setting, lam, seed, data, self._training, self.num_draws, key, name, split == 0)
