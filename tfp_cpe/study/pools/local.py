"""Worker processes on this machine. loky, unlike `multiprocessing`, works from notebooks and unguarded scripts."""

import collections
import contextlib
import importlib
import itertools
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import loky
import psutil
from loky.backend import get_context
from loky.process_executor import BrokenProcessPool, TerminatedWorkerError

from tfp_cpe.aliases import Json
from tfp_cpe.checks import InputError
from tfp_cpe.study.pools.cards import card_names, megabytes_for_each
from tfp_cpe.study.pools.memory import available_bytes
from tfp_cpe.study.pools.pool import KILLED, Failure, Outcomes, Pool, Workspace, device_choices, take_device_choices
from tfp_cpe.study.pools.quiet_start import start_tensorflow

if TYPE_CHECKING:
    from tfp_cpe.study.fitting.job import Job

_BYTES_PER_WORKER = 1.5 * 2**30  # TensorFlow with a small network, before the data.
_THREAD_LIMITS = ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_MAX_TRIES = 3

_reports: Any = None  # In a worker, the pipe that takes its progress.


@dataclass(frozen=True)
class WorkerSetup:
    """What a worker starts with.

    Attributes:
        environment: The variables that give it its threads, its memory and its GPU.
        gpu_megabytes: The most that it may take of a GPU that it shares.
    """

    environment: dict[str, str]
    gpu_megabytes: int | None = None


def affordable_workers(data_bytes: int, most: int | None = None) -> int:
    """One for each core, or else `most`, as far as memory allows. Processes scale better than TensorFlow's threads."""
    fitting = int(available_bytes() // (_BYTES_PER_WORKER + 3 * data_bytes))
    return max(min(most or loky.cpu_count(), fitting), 1)


def worker_setups(count: int, gpus: list[int]) -> list[WorkerSetup]:
    """Workers share the cores evenly, unless the user has set threads.

    They take turns at `gpus`, which count among those that this process sees, and share each one's memory evenly.
    """
    cores_for_each = str(max(loky.cpu_count() // count, 1))
    defaults = dict.fromkeys(_THREAD_LIMITS, cores_for_each)
    defaults["TF_NUM_INTEROP_THREADS"] = "1"
    # loky restarts a worker that has grown by this much. Its own 300 MB are less than the traces of one fit.
    defaults["LOKY_MAX_MEMORY_LEAK_SIZE"] = str(available_bytes() // (2 * count))
    environment = {name: os.environ.get(name, default) for name, default in defaults.items()}
    if not gpus:
        return [WorkerSetup(environment | {"CUDA_VISIBLE_DEVICES": "-1"}) for _ in range(count)]
    cards = list(itertools.islice(itertools.cycle(card_names(gpus)), count))
    caps = {card: megabytes_for_each(card, cards.count(card)) for card in set(cards)}
    return [WorkerSetup(environment | {"CUDA_VISIBLE_DEVICES": card}, caps[card]) for card in cards]


class LocalPool(Pool):
    """A killed worker is replaced, and its job goes on from its checkpoint. The others notice nothing."""

    def __init__(self, setups: list[WorkerSetup]) -> None:
        self._workers = [_Worker(setup) for setup in setups]

    def run(self, jobs: "Mapping[int, Job]", workspace: Workspace, report: Callable[[int, float], None]) -> Outcomes:
        if jobs:  # A later round may need them all, and each takes seconds to start.
            for worker in self._workers:
                worker.start()
        waiting = collections.deque(jobs)
        idle = list(self._workers)
        tries = collections.Counter[int]()
        running: dict[futures.Future[Any], tuple[int, _Worker]] = {}
        while waiting or running:
            while waiting and idle:
                number = waiting.popleft()
                worker = idle.pop(0)
                running[worker.submit(jobs[number], workspace)] = (number, worker)
                tries[number] += 1
            done, _ = futures.wait(running, timeout=0.5, return_when=futures.FIRST_COMPLETED)
            for number, worker in running.values():
                for share in worker.reports():
                    report(number, share)
            for future in sorted(done, key=lambda future: future.exception() is not None):  # Results before errors.
                number, worker = running.pop(future)
                idle.append(worker)
                error = future.exception()
                _refuse_unsendable(error)
                if not isinstance(error, TerminatedWorkerError):
                    yield number, future.result()
                elif tries[number] < _MAX_TRIES:
                    waiting.appendleft(number)
                else:
                    yield number, Failure(KILLED)

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()


class _Worker:
    """One process."""

    def __init__(self, setup: WorkerSetup) -> None:
        self._setup = setup
        self._executor: Any = None

    def submit(self, job: "Job", workspace: Workspace) -> "futures.Future[Any]":
        with contextlib.suppress(TerminatedWorkerError):
            return self._executor.submit(_run, job, workspace)
        self.stop()
        self.start()
        return self._executor.submit(_run, job, workspace)

    def start(self) -> None:
        """Start its process, unless it has one."""
        if self._executor is not None:
            return
        self._reports, self._sender = get_context().Pipe(duplex=False)
        self._executor = loky.ProcessPoolExecutor(
            max_workers=1,
            initializer=_start,
            initargs=(self._sender, os.getpid(), device_choices(), self._setup.gpu_megabytes),
            env=self._setup.environment,
        )
        self._executor.submit(_import_job)

    def reports(self) -> Iterator[float]:
        while self._reports.poll():
            yield self._reports.recv()

    def stop(self) -> None:
        if self._executor is not None:
            self._executor.shutdown(kill_workers=True)
            self._executor = None
            self._reports.close()
            self._sender.close()


def _refuse_unsendable(error: BaseException | None) -> None:
    if error is None or type(error) not in (BrokenProcessPool, pickle.PicklingError):
        return
    cause = str(error.__cause__ or error).strip("\n\"'").splitlines()[-1]
    raise InputError(
        "The model or the data can't be sent to a worker process. Define your own layers and functions in a module "
        f"that it can import, or set `workers=1`. The cause was: {cause}"
    ) from error


def _start(reports: Any, parent: int, choices: Json, gpu_megabytes: int | None) -> None:
    global _reports
    _reports = reports
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its workers on Ctrl-C.
    threading.Thread(target=_end_with, args=[psutil.Process(parent)], daemon=True).start()
    start_tensorflow()
    take_device_choices(choices)
    if gpu_megabytes is not None:
        from tfp_cpe._backend import devices  # Late, since TensorFlow must first start quietly.

        devices.cap_gpu_memory(gpu_megabytes)


def _end_with(parent: psutil.Process) -> None:
    """A parent that is killed can't end its workers."""
    with contextlib.suppress(psutil.NoSuchProcess):
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)


def _import_job() -> None:
    importlib.import_module("tfp_cpe.study.fitting.job")


def _run(job: "Job", workspace: Workspace) -> Any:
    return job.run(workspace, _reports.send)
