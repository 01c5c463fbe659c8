"""Running the jobs that a folder doesn't hold yet, and keeping each result as it comes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tfp_cpe.notices import Notice, notice
from tfp_cpe.report.frontend import Frontend
from tfp_cpe.report.progress import Progress
from tfp_cpe.runs.state import RunState
from tfp_cpe.storage.records import DamagedError
from tfp_cpe.study.fitting.job import Job
from tfp_cpe.study.fitting.outcome import Outcome
from tfp_cpe.study.fitting.stored import OutdatedError, basis_of, stored_outcomes
from tfp_cpe.study.pools.task import Failure, Pool, Workspace

_ResultsByJob = dict[str, dict[str, Outcome]]


@dataclass(frozen=True)
class Dispatcher:
    """Stands between a claimed folder and a pool of workers.

    Attributes:
        workers: How many fit at once, unless an executor decides that.
        rounds: For each call, how long the fits took that no earlier call had asked for, whenever they were made.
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

    def outcomes(self, title: str, jobs: Sequence[Job]) -> dict[str, Outcome]:
        """The outcome of each of the jobs' fits by its key, in their order."""
        results = {job.key: self._finished(job) for job in jobs}
        left = [job for job in jobs if not results[job.key]]
        new_keys = results.keys() - {key for earlier in self.rounds for key in earlier}
        if len(left) < len(new_keys) and self.frontend.terminal is not None:  # Some come from an earlier run.
            self.frontend.terminal.say(f"{title}: {len(jobs) - len(left)} of {len(jobs)} are in the folder already.")
        outdated = {key: self.outdated[key] for job in left for key in job.fits if key in self.outdated}
        if outdated:
            self.frontend.tell(outdated_notice(outdated))

        results |= self._run(title, left)
        outcomes = {key: outcome for result in results.values() for key, outcome in result.items()}
        self._note_devices(outcomes)
        seconds = {key: max(fit.seconds for fit in result.values()) for key, result in results.items()}
        self.rounds.append({key: seconds[key] for key in seconds if key in new_keys})
        return outcomes

    def _finished(self, job: Job) -> dict[str, Outcome]:
        try:
            return stored_outcomes(job, self.state)
        except OutdatedError:
            folder = self.state.set_aside(job.key, job.files)
            self.outdated.update(dict.fromkeys(job.fits, folder))
        except DamagedError as error:
            self.frontend.announce([notice("damaged-fit", damage=str(error))])
        return {}

    def _run(self, title: str, jobs: Sequence[Job]) -> _ResultsByJob:
        if self.workspace.checkpoints is not None:
            for job in jobs:
                self.state.begin(job.key, basis_of(job))
        is_instant = all(job.setting.method.closed_form for job in jobs)
        terminal = None if is_instant else self.frontend.terminal
        results = {}
        with Progress(terminal, title, [job.name for job in jobs]) as progress:
            for number, result in self.pool.run(dict(enumerate(jobs)), self.workspace, progress.update):
                job = jobs[number]
                if isinstance(result, Failure):
                    results[job.key] = job.failed(notice(result.status))
                else:
                    self.state.keep(job.key, result, job.files, basis_of(job))
                    results[job.key] = result
                progress.finish(number)
        return results

    def _note_devices(self, outcomes: Mapping[str, Outcome]) -> None:
        new_devices = {fit.device for fit in outcomes.values() if fit.device} - self.devices
        if self.workers is None and new_devices:  # Only an executor's fits can tell where it runs.
            self.frontend.tell(notice("remote-device", device=" and ".join(sorted(new_devices))))
        self.devices.update(new_devices)


def outdated_notice(folders_by_fit: Mapping[str, Path]) -> Notice:
    """Say how many fits are done again, and where their old files are."""
    folders = sorted({str(folder) for folder in folders_by_fit.values()})
    return notice("outdated-fits", count=len(folders_by_fit), folder=" and ".join(folders))
