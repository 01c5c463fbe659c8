"""`Runner`: fits the specs that a folder doesn't hold yet, and keeps each result as it comes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfp_cpe.notices import Notice, notice
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.report.frontend import Frontend
from tfp_cpe.report.progress import Progress
from tfp_cpe.runs.state import RunState
from tfp_cpe.storage.records import DamagedError
from tfp_cpe.study.fitting.job import Job, failed_result, jobs_for
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.fitting.stored import OutdatedError, basis_of, stored_results
from tfp_cpe.study.planning.spec import FitSpec, Member
from tfp_cpe.study.pools.pool import Failure, Pool, Workspace


@dataclass(frozen=True)
class Runner:
    """Stands between a claimed folder and a pool of workers.

    Attributes:
        workers: How many fit at once, unless an executor decides that.
        rounds: For each call, how long the jobs took that no earlier call had asked for, whenever they were run.
        devices: What the fits ran on, as far as they recorded it.
        outdated: The keys of the fits that were outdated, each with the folder that keeps its old files.
    """

    state: RunState
    workspace: Workspace
    pool: Pool
    frontend: Frontend
    workers: int | None = 1
    rounds: list[dict[str, float]] = field(default_factory=list)
    devices: set[str] = field(default_factory=set)
    outdated: dict[str, Path] = field(default_factory=dict)

    def run(self, title: str, specs: Sequence[FitSpec]) -> dict[str, FitResult]:
        """Return the result of each spec by its key. The progress report calls them `title`.

        The members of an ensemble run among the other fits, and are joined afterwards.
        """
        jobs = jobs_for(ready for spec in specs for ready in _member_specs(spec) or [spec])
        results: dict[str, FitResult] = {}
        for job in jobs:
            results |= self._stored(job)
        left = [job for job in jobs if job.key not in results]
        self._begin(title, jobs, left)

        is_instant = all(job.spec.method.closed_form for job in left)
        with Progress(None if is_instant else self.frontend.terminal, title, [job.title for job in left]) as progress:
            for number, outcome in self.pool.run(dict(enumerate(left)), self.workspace, progress.update):
                results |= self._kept(left[number], outcome)
                progress.finish(number)
        self._take_stock(jobs, results)

        ensembles = [spec for spec in specs if _member_specs(spec)]
        return results | self._joined(ensembles, results) if ensembles else results

    def _stored(self, job: Job) -> dict[str, FitResult]:
        try:
            return stored_results(job, self.state)
        except OutdatedError:
            folder = self.state.set_aside(job.key, job.files)
            self.outdated.update({spec.key: folder for spec in job.specs})
        except DamagedError as error:
            self.frontend.announce([notice("damaged-fit", damage=str(error))])
        return {}

    def _begin(self, title: str, jobs: Sequence[Job], left: Sequence[Job]) -> None:
        """Say what the folder held, and ready the checkpoints of the jobs that are `left`."""
        if len(left) < len(self._first_asked_for(jobs)):
            self.frontend.tell(notice("fits-kept", title=title, kept=len(jobs) - len(left), count=len(jobs)))
        keys = [spec.key for job in left for spec in job.specs]
        outdated = {key: self.outdated[key] for key in keys if key in self.outdated}
        if outdated:
            self.frontend.tell(outdated_notice(outdated))
        if self.workspace.checkpoints is not None:
            for job in left:
                self.state.begin(job.key, basis_of(job))

    def _kept(self, job: Job, outcome: dict[str, FitResult] | Failure) -> dict[str, FitResult]:
        if isinstance(outcome, Failure):
            return {spec.key: failed_result(spec, notice(outcome.status)) for spec in job.specs}
        self.state.keep(job.key, outcome, job.files, basis_of(job))
        return outcome

    def _take_stock(self, jobs: Sequence[Job], results: Mapping[str, FitResult]) -> None:
        """Record the time and the devices of a round."""
        new_jobs = self._first_asked_for(jobs)
        self.rounds.append({job.key: max(results[spec.key].seconds for spec in job.specs) for job in new_jobs})
        new_devices = {result.device for result in results.values() if result.device} - self.devices
        if self.workers is None and new_devices:  # Only an executor's fits can tell where it runs.
            self.frontend.tell(notice("remote-device", device=" and ".join(sorted(new_devices))))
        self.devices.update(new_devices)

    def _first_asked_for(self, jobs: Sequence[Job]) -> list[Job]:
        return [job for job in jobs if not any(job.key in earlier for earlier in self.rounds)]

    def _joined(self, ensembles: Sequence[FitSpec], results: Mapping[str, FitResult]) -> dict[str, FitResult]:
        """The results of ensembles, given those of their members."""
        failed = {}
        whole = []
        for spec in ensembles:
            members = [results[member.key] for member in _member_specs(spec)]
            troubles = [member.trouble for member in members if not member.has_posterior]
            if troubles:
                failed[spec.key] = failed_result(spec, troubles[0])
            else:
                saved = [Member(member, self.workspace.root / str(member.file)) for member in members]
                whole.append(replace(spec, members=saved))
        return failed | self.run("Ensembles", whole)


def outdated_notice(folders_by_fit: Mapping[str, Path]) -> Notice:
    """Say how many fits are done again, and where their old files are."""
    folders = sorted({str(folder) for folder in folders_by_fit.values()})
    return notice("outdated-fits", count=len(folders_by_fit), folder=" and ".join(folders))


def _member_specs(spec: FitSpec) -> list[FitSpec]:
    """The members that an ensemble still needs, as fits of their own, so that they run and resume one by one."""
    if spec.members:
        return []
    members = []
    for index, method in enumerate(spec.method.member_methods):
        # The first has the ensemble's own seed, and so is the fit that its method would give alone.
        seed = spec.seed if index == 0 else RandomStream.MEMBERS.key(spec.seed, index) % 2**31
        member = spec.auxiliary(
            f"{spec.key}-member{index}", f"{spec.title}, member {index + 1}", spec.parts_for_training
        )
        members.append(replace(member, method=method, seed=seed, saves_posterior=True, measures="nothing"))
    return members
