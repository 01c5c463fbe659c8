"""Running the tasks that a folder doesn't hold yet, and keeping each result as it comes."""

import atexit
import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from tfp_cpe.core.checkpoint import checkpoint_seconds
from tfp_cpe.core.mixing import Temperatures
from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.estimate import Estimate, Statistic
from tfp_cpe.report.progress import Progress
from tfp_cpe.report.terminal import Terminal
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.runs.state import RunState, claim
from tfp_cpe.storage.records import DamagedError
from tfp_cpe.study.heat import Entry
from tfp_cpe.study.invocation import work_ordered
from tfp_cpe.study.launch import announce
from tfp_cpe.study.outcome import Answers, Outcome
from tfp_cpe.study.pools.task import Failure, Pool, Task, Workspace
from tfp_cpe.study.scorecard import Scorecard

# Run folders store these by their names and their fields' names, so those must stay.
_STORED = (Answers, Curve, Entry, Estimate, Outcome, Scorecard, Statistic, Temperatures)


class Dispatcher:
    """Stands between a claimed folder, `run`, and a pool."""

    def __init__(self, state: RunState, pool: Pool, terminal: Terminal | None, checkpoints: Path | None) -> None:
        self.run, self._state, self._pool, self._terminal = state.run, state, pool, terminal
        self._workspace = Workspace(state.run.path, checkpoints)

    def results(self, title: str, tasks: Sequence[Task], *, show_progress: bool = True) -> list[Any]:
        """The result of each task, in order."""
        results = [self._finished(task) for task in tasks]
        left = [index for index, result in enumerate(results) if result is None]
        if len(left) < len(tasks) and self._terminal is not None:
            self._terminal.say(f"{title}: {len(tasks) - len(left)} of {len(tasks)} are in the folder already.")
        names = [tasks[index].name for index in left]
        with Progress(self._terminal if show_progress else None, title, names) as progress:
            numbered = {number: tasks[index] for number, index in enumerate(left)}
            for number, result in self._pool.run(numbered, self._workspace, progress.update):
                task = numbered[number]
                if isinstance(result, Failure):
                    result = task.failed(result.cause)
                else:
                    self._state.keep(task.key, result, task.files)
                results[left[number]] = result
                progress.finish(number)
        return results

    def _finished(self, task: Task) -> Any:
        try:
            return self._state.finished(task.key, _STORED)
        except DamagedError as error:
            announce([f"{error}, so its fit is done again."], self._terminal)
            return None


@contextlib.contextmanager
def dispatching(
    out: str | PathLike[str] | None, identify: Callable[[], dict[str, Any]], pool: Pool, terminal: Terminal | None
) -> Iterator[Dispatcher]:
    """Claim the folder, or without one a temporary folder, which nothing can resume."""
    checkpoint_seconds()
    if out is None:
        run = RunFolder(Path(tempfile.mkdtemp(prefix="tfp-cpe-")))
        atexit.register(shutil.rmtree, run.path, ignore_errors=True)
        claimed: Any = contextlib.nullcontext(RunState(run, "unused"))
    else:
        claimed = claim(RunFolder(Path(out).expanduser().absolute()), identify(), work_ordered())
    with claimed as state, contextlib.closing(pool):
        yield Dispatcher(state, pool, terminal, None if out is None else state.checkpoints)
