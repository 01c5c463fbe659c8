"""Running the jobs that a folder doesn't hold yet, and keeping each result as it comes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tfp_cpe.report.frontend import Frontend
from tfp_cpe.report.notices import notice
from tfp_cpe.report.progress import Progress
from tfp_cpe.runs.state import RunState
from tfp_cpe.storage.records import DamagedError
from tfp_cpe.study.fitting.job import Job
from tfp_cpe.study.fitting.outcome import Outcome
from tfp_cpe.study.fitting.stored import CLASSES, as_outcomes
from tfp_cpe.study.pools.task import Failure, Pool, Workspace


@dataclass(frozen=True)
class Dispatcher:
    """Stands between a claimed folder and a pool of workers.

    Attributes:
        workers: How many fit at once, unless an executor decides that.
        rounds: For each call, how long the fits took that no earlier call had asked for, whenever they were made.
        devices: What the fits ran on, as far as they recorded it.
    """

    state: RunState
    workspace: Workspace
    pool: Pool
    frontend: Frontend
    workers: int | None = 1
    rounds: list[dict[str, float]] = field(default_factory=list)
    devices: set[str] = field(default_factory=set)

    def outcomes(self, title: str, jobs: Sequence[Job]) -> dict[str, Outcome]:
        """The outcome of each of the jobs' fits by its key, in their order."""
        results, terminal = [self._finished(job) for job in jobs], self.frontend.terminal
        left = [index for index, result in enumerate(results) if not result]
        new_keys = {job.key for job in jobs} - {key for earlier in self.rounds for key in earlier}
        if len(left) < len(new_keys) and terminal is not None:  # Some come from an earlier run.
            terminal.say(f"{title}: {len(jobs) - len(left)} of {len(jobs)} are in the folder already.")
        is_instant = all(job.setting.method.closed_form for job in jobs)
        with Progress(None if is_instant else terminal, title, [jobs[index].name for index in left]) as progress:
            numbered = {number: jobs[index] for number, index in enumerate(left)}
            for number, result in self.pool.run(numbered, self.workspace, progress.update):
                job = numbered[number]
                if isinstance(result, Failure):
                    result = job.failed(notice(result.status))
                else:
                    self.state.keep(job.key, result, job.files)
                results[left[number]] = result
                progress.finish(number)
        found = {fit.device for fits in results for fit in fits.values() if fit.device}
        if self.workers is None and (new := found - self.devices):  # Only an executor's fits can tell where it runs.
            self.frontend.tell(notice("remote-device", device=" and ".join(sorted(new))))
        self.devices.update(found)
        own = {job.key: max(fit.seconds for fit in fits.values()) for job, fits in zip(jobs, results, strict=True)}
        self.rounds.append({key: own[key] for key in own if key in new_keys})
        return {key: outcome for result in results for key, outcome in result.items()}

    def _finished(self, job: Job) -> dict[str, Outcome]:
        try:
            return as_outcomes(job, self.state.finished(job.key, CLASSES) or {})
        except DamagedError as error:
            self.frontend.announce([notice("damaged-fit", damage=str(error))])
            return {}
