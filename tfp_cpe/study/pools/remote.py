"""The user's own executor or Dask cluster, whose workers may see none of our files."""

import io
import pickle
import tempfile
import threading
import warnings
from collections.abc import Callable, Mapping
from concurrent import futures
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle

from tfp_cpe import __version__
from tfp_cpe.aliases import Json
from tfp_cpe.checks import InputError
from tfp_cpe.storage.atomic import write_whole
from tfp_cpe.study.pools.pool import KILLED, Failure, Outcomes, Pool, Workspace, device_choices, take_device_choices
from tfp_cpe.study.pools.quiet_start import start_tensorflow

if TYPE_CHECKING:
    from tfp_cpe.study.fitting.job import Job

_one_fit = threading.Lock()  # Keras has one source of seeds for the process, so threads must take turns.


def check_executor(executor: Any) -> None:
    if not isinstance(executor, futures.Executor) and not hasattr(executor, "get_executor"):
        raise InputError(
            f"`executor` must be a `concurrent.futures` executor or a Dask client. Received: {executor!r}."
        )
    if isinstance(executor, futures.ProcessPoolExecutor) and _start_method(executor) == "fork":
        raise InputError(
            "TensorFlow hangs in a forked process. Make the executor with "
            '`mp_context=multiprocessing.get_context("spawn")`, or pass `workers` in its place.'
        )


def _start_method(executor: Any) -> str:
    return executor._mp_context.get_start_method()


class RemotePool(Pool):
    """Jobs go out as bytes, and their posteriors come back as bytes.

    Args:
        shared: The type of the large objects that jobs share. Each is pickled once, and sent to Dask once.
    """

    def __init__(self, executor: Any, shared: type) -> None:
        self._client = None if isinstance(executor, futures.Executor) else executor
        self._executor = executor if self._client is None else executor.get_executor(pure=False)
        self._shared = shared
        self._sent: dict[int, tuple[Any, Any]] = {}  # Holds each object too, lest its id be reused.
        self._running: dict[futures.Future[Any], int] = {}

    def run(self, jobs: "Mapping[int, Job]", workspace: Workspace, report: Callable[[int, float], None]) -> Outcomes:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            for number, job in jobs.items():
                packed = self._packed(job)
                future = self._executor.submit(_run, __version__, device_choices(), workspace.checkpoints, *packed)
                self._running[future] = number
        while self._running:
            done, _ = futures.wait(self._running, timeout=0.5, return_when=futures.FIRST_COMPLETED)
            if self._client is not None and self._client.status in ("closing", "closed") and not done:
                raise ConnectionError("The Dask scheduler is gone. Start it again.")
            for future in sorted(done, key=_has_failed):  # Results before errors.
                number = self._running.pop(future)
                if future.cancelled():
                    raise ConnectionError("The executor cancelled a fit, as it does when it is shut down.")
                if type(future.exception()).__name__ == "KilledWorker":  # Dask has tried it again already.
                    yield number, Failure(KILLED)
                    continue
                outcome, files = future.result()
                for name in files.keys() & jobs[number].files:
                    write_whole(workspace.root / name, files[name])
                yield number, pickle.loads(outcome)

    def close(self) -> None:
        for future in self._running:
            future.cancel()

    def _packed(self, job: "Job") -> list[Any]:
        """The job's pickle, and then what stands for each shared object in it."""
        stream = io.BytesIO()
        parts: dict[int, Any] = {}
        pool = self

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, value: Any) -> int | None:
                if not isinstance(value, pool._shared):
                    return None
                parts[id(value)] = pool._send(value)
                return list(parts).index(id(value))

        Pickler(stream).dump(job)
        return [stream.getvalue(), *parts.values()]

    def _send(self, shared: Any) -> Any:
        if id(shared) not in self._sent:
            content = cloudpickle.dumps(shared)
            if self._client is not None:  # A Dask task, unlike scattered data, outlives the worker that holds it.
                content = self._client.submit(bytes, content, pure=False)
            self._sent[id(shared)] = (shared, content)
        return self._sent[id(shared)][1]


def _has_failed(future: "futures.Future[Any]") -> bool:
    return future.cancelled() or future.exception() is not None


def _run(
    version: str, choices: Json, checkpoints: Path | None, packed: bytes, *parts: bytes
) -> tuple[bytes, dict[str, bytes]]:
    if version != __version__:
        raise InputError(f"A worker has tfp_cpe {__version__}, and this process has {version}. Install the same one.")

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, position: int) -> Any:
            return shared[position]

    with _one_fit, tempfile.TemporaryDirectory(prefix="tfp-cpe-") as root:
        start_tensorflow()
        take_device_choices(choices)
        shared = [pickle.loads(part) for part in parts]
        job = Unpickler(io.BytesIO(packed)).load()
        workspace = Workspace(Path(root), checkpoints if checkpoints and checkpoints.is_dir() else None)
        outcome = job.run(workspace, lambda share: None)
        files = {name: Path(root, name).read_bytes() for name in job.files if Path(root, name).exists()}
    return cloudpickle.dumps(outcome), files
