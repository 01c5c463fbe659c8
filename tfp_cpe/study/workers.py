"""Running independent jobs, here or in worker processes.

A worker imports this module before TensorFlow, so it must not import TensorFlow itself.
"""

import functools
import signal
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any, Self, TypeVar

import loky
import psutil
from loky.backend import get_context

from tfp_cpe.report.progress import Progress
from tfp_cpe.study.quiet_start import start_tensorflow

Job = TypeVar("Job")
Result = TypeVar("Result")
Report = Callable[[float], None]

_BYTES_PER_WORKER = 1.5 * 2**30  # TensorFlow with a small network, before the data.
_THREAD_LIMITS = ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")

_reports: Any = None  # In a worker, the queue that takes its progress.


def affordable_workers(data_bytes: int) -> int:
    """One for each core, as far as memory allows. Processes scale far better than TensorFlow's threads."""
    fitting = psutil.virtual_memory().available // (_BYTES_PER_WORKER + 3 * data_bytes)
    return max(min(loky.cpu_count(), int(fitting)), 1)


class Workers:
    """A pool of processes that share the cores evenly. With a count of 1, jobs run in this process.

    loky, unlike `multiprocessing`, works from notebooks and from scripts without a `__main__` guard.
    """

    def __init__(self, count: int) -> None:
        self._pool = None
        self._calls = 0
        if count > 1:
            threads = str(max(loky.cpu_count() // count, 1))
            environment = dict.fromkeys(_THREAD_LIMITS, threads)
            environment |= {"TF_NUM_INTEROP_THREADS": "1", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
            self._reports = get_context().Queue()
            self._pool = loky.ProcessPoolExecutor(
                count, initializer=_start_worker, initargs=(self._reports,), env=environment
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._reports.close()

    def map(self, function: Callable[[Job, Report], Result], jobs: Sequence[Job], progress: Progress) -> list[Result]:
        """The result of `function(job, report)` for each job, in order."""
        with progress:
            if self._pool is None:
                results = []
                for index, job in enumerate(jobs):
                    results.append(function(job, functools.partial(progress.update, index)))
                    progress.finish(index)
                return results

            call = self._calls = self._calls + 1
            indices = {self._pool.submit(_run, function, job, call, i): i for i, job in enumerate(jobs)}
            pending = set(indices)
            while pending:
                done, pending = futures.wait(pending, timeout=0.5, return_when=futures.FIRST_COMPLETED)
                while not self._reports.empty():
                    reported_call, index, share = self._reports.get()
                    if reported_call == call:
                        progress.update(index, share)
                for future in done:
                    future.result()  # Stop at the first failure.
                    progress.finish(indices[future])
            return [future.result() for future in indices]


def _start_worker(reports: Any) -> None:
    global _reports
    _reports = reports
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its workers on Ctrl-C.
    start_tensorflow()


def _run(function: Callable[[Job, Report], Result], job: Job, call: int, index: int) -> Result:
    return function(job, lambda share: _reports.put((call, index, share)))
