"""`Job`: one training run in a worker, from fresh weights to the result of every spec that shares it."""

import gc
import math
import random
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras

from tfp_cpe import __version__
from tfp_cpe._backend import devices
from tfp_cpe._backend.keras_internals import seeding_from
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.methods.catalog import load_posterior
from tfp_cpe.metrics.estimate import UNMEASURED
from tfp_cpe.networks.model_files import register_again
from tfp_cpe.notices import Notice, as_notice
from tfp_cpe.posteriors.base import NUM_DRAWS, Posterior
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.study.fitting.measuring import measure
from tfp_cpe.study.fitting.result import LOSSES, FitResult
from tfp_cpe.study.planning.callbacks import callbacks_for
from tfp_cpe.study.planning.spec import FitSpec, Member
from tfp_cpe.study.pools.pool import OUT_OF_MEMORY, Failure, Report, Workspace
from tfp_cpe.training.deadline import Deadline
from tfp_cpe.training.method import Fit, Run, Target, Training
from tfp_cpe.training.on_features import allowing_features

_SCORING_OVER_TRAINING = 0.2  # Roughly, for each fit.
_KL_NEAR_PRIOR = 0.5  # Nats for each weight.
_BYTES_WORTH_COLLECTING = 2**24


@dataclass(frozen=True)
class Job:
    """What a pool runs. Most jobs have one spec, and several differ only in methods that can share their training."""

    specs: Sequence[FitSpec]

    @property
    def spec(self) -> FitSpec:
        """The first spec, which stands for all in the training."""
        return self.specs[0]

    @property
    def key(self) -> str:
        """Names its record and its checkpoints in the folder."""
        return self.spec.key

    @property
    def title(self) -> str:
        others = len(self.specs) - 1
        return f"{self.spec.title}, and {others} more from the same run" if others else self.spec.title

    @property
    def files(self) -> list[str]:
        """The posteriors that it saves, unless it diverges."""
        return [spec.file for spec in self.specs if spec.saves_posterior]

    def run(self, workspace: Workspace, report: Report) -> dict[str, FitResult] | Failure:
        """Return the result of each spec by its key, or a `Failure` if the machine is at fault."""
        spec = self.spec
        stopwatch = _Stopwatch(self.specs, report)
        results = {}
        try:
            with _ready_for(spec, workspace, stopwatch.report_training) as run:
                target: Target = spec.target()
                model = spec.template.build()
                training = _training(spec)
                with allowing_features(training.callbacks):
                    for sharer, fit in zip(self.specs, self._fits(model, target, training, run), strict=True):
                        stopwatch.begin_scoring()
                        results[sharer.key] = stopwatch.timed(self._result(sharer, fit, target, workspace, run))
        except Exception as error:
            if not devices.is_out_of_memory(error):
                raise
            return Failure(OUT_OF_MEMORY)
        return results

    def save(self, posterior: Posterior, path: Path) -> None:
        posterior.preprocessing = self.spec.preprocessing
        posterior.save(path)

    def _fits(self, model: keras.Model, target: Target, training: Training, run: Run) -> Iterable[Fit]:
        method = self.spec.method
        if method.training_key is None:
            return [method.fit(model, target, training, run)]
        return method.fit_together([sharer.method for sharer in self.specs], model, target, training, run)

    def _result(self, spec: FitSpec, fit: Fit, target: Target, workspace: Workspace, run: Run) -> FitResult:
        result = failed_result(spec, None)
        if fit.posterior is not None:
            posterior = fit.posterior
            fit, result = measure(spec, fit, target, result, run.deadline)
            if spec.saves_posterior:  # After measuring, which can add to what is saved.
                self.save(posterior, workspace.root / spec.file)
                result = replace(result, file=spec.file)
        is_near_prior = fit.is_near_prior
        if is_near_prior is None:
            is_near_prior = math.isnan(fit.kl) or fit.kl < _KL_NEAR_PRIOR * fit.num_weights
        return replace(
            result,
            has_posterior=fit.posterior is not None,
            device=devices.device_name(),
            trouble=as_notice(fit.trouble) if fit.trouble else None,
            is_near_prior=is_near_prior,
            kl=fit.kl,
            steps=fit.steps,
            figures=fit.figures,
            history=fit.history,
            temperatures=fit.temperatures,
            prior_scales=fit.prior_scales,
            learned_weights=fit.learned_weights,
            cut_after=_cut_after(spec, run.deadline),
        )


def jobs_for(specs: Iterable[FitSpec]) -> list[Job]:
    """Group the specs that share a training run. The largest jobs come first, so that the workers end together."""
    groups: dict[Any, list[FitSpec]] = {}
    for spec in {spec.key: spec for spec in specs}.values():
        groups.setdefault(spec.shared_run or spec.key, []).append(spec)
    return [Job(group) for group in sorted(groups.values(), key=len, reverse=True)]


def failed_result(spec: FitSpec, cause: Notice | None) -> FitResult:
    """Return the result of a fit that has no posterior."""
    return FitResult(
        lam=spec.lam,
        seed=spec.seed,
        num_data=len(spec.parts.train),
        statistics=dict.fromkeys(LOSSES, UNMEASURED),
        trouble=cause,
        tempers_prior=spec.axis.tempers_prior,
        version=__version__,
        revision=spec.method.revision,
    )


class _Stopwatch:
    """Times the fits of a job, and reports its progress. A shared training run counts in full for each fit."""

    def __init__(self, specs: Sequence[FitSpec], report: Report) -> None:
        self._report = report
        self._work = 1 + _SCORING_OVER_TRAINING * len(specs)
        self._seconds_of_members = sum(member.result.seconds for member in specs[0].members)
        self._start = time.perf_counter()
        self._seconds_training = 0.0
        self._seconds_of_earlier_fits = 0.0
        self._scoring_start = self._start
        self._num_done = 0

    def report_training(self, share: float) -> None:
        self._seconds_training = time.perf_counter() - self._start - self._seconds_of_earlier_fits
        self._report(share / self._work)

    def begin_scoring(self) -> None:
        self._scoring_start = time.perf_counter()

    def timed(self, result: FitResult) -> FitResult:
        """Return the result that has just been scored, with its times."""
        now = time.perf_counter()
        seconds = now - self._start - self._seconds_of_earlier_fits
        self._seconds_of_earlier_fits += seconds - self._seconds_training
        self._num_done += 1
        self._report((1 + _SCORING_OVER_TRAINING * self._num_done) / (self._work + 0.01))  # It is done once it is kept.
        return replace(result, seconds=seconds + self._seconds_of_members, seconds_scoring=now - self._scoring_start)


@contextmanager
def _ready_for(spec: FitSpec, workspace: Workspace, report: Report) -> Iterator[Run]:
    """Set up the device, seed the fresh weights, and lend a scratch folder."""
    devices.require_chosen_device()
    free_earlier_data(spec)
    register_again(spec.custom_objects)
    checkpoints = None
    if workspace.checkpoints is not None:  # A fit that another revision began starts again.
        checkpoints = workspace.checkpoints / spec.key / f"revision{spec.method.revision}"
    with (
        devices.batches_within(spec.training.batch_size),
        tempfile.TemporaryDirectory(prefix="tfp-cpe-") as scratch,
        random_state_kept(),
        seeding_from(spec.seed),
    ):
        random.seed(RandomStream.PYTHON.key(spec.seed))  # For a custom layer that draws from it.
        yield Run(
            seed=spec.seed,
            num_draws=spec.num_draws or NUM_DRAWS,
            report=report,
            scratch=Path(scratch),
            validation=spec.parts.validation,
            checkpoints=checkpoints,
            other_start=lambda index: _other_start(spec, index),
            members=[_opened(member, spec, Path(scratch)) for member in spec.members],
            may_add_draws=spec.num_draws is None and spec.measures == "losses",
            deadline=Deadline(spec.max_seconds - sum(member.result.seconds for member in spec.members[:1])),
        )


def _cut_after(spec: FitSpec, deadline: Deadline) -> float | None:
    if deadline.has_cut:
        return spec.max_seconds
    return next((member.result.cut_after for member in spec.members if member.result.cut_after is not None), None)


def _training(spec: FitSpec) -> Training:
    if spec.members or not spec.method.takes_callbacks:
        return spec.training
    return replace(spec.training, callbacks=callbacks_for(spec.callbacks, spec.key))


def _other_start(spec: FitSpec, index: int) -> list[Any]:
    key = RandomStream.OTHER_START.key(spec.seed, index)
    with random_state_kept(), seeding_from(key % 2**31):
        random.seed(key)
        return spec.template.build().get_weights()


def _opened(member: Member, ensemble: FitSpec, scratch: Path) -> Fit:
    result = member.result
    path = scratch / f"{result.seed}.posterior"
    path.write_bytes(member.content())
    return Fit(
        load_posterior(path, custom_objects=ensemble.custom_objects),
        steps=result.steps,
        trouble=result.trouble,
        figures=result.figures,
        history=result.history,
        is_near_prior=result.is_near_prior,
    )


def free_earlier_data(spec: FitSpec) -> None:
    """Free the copies of large data that finished fits leave in reference cycles, which Python may ignore for long."""
    if sum(array.nbytes for array in keras.tree.flatten(spec.parts.train.at_hand.x)) > _BYTES_WORTH_COLLECTING:
        gc.collect()
