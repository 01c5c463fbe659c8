"""The user's own executor or Dask cluster, whose workers may see none of our files."""

import io
import pickle
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from pathlib import Path
from typing import Any

import cloudpickle

from tfp_cpe import __version__
from tfp_cpe.aliases import Json
from tfp_cpe.checks import InputError
from tfp_cpe.storage.atomic import write_whole
from tfp_cpe.study.pools.quiet_start import start_tensorflow
from tfp_cpe.study.pools.task import (
    KILLED,
    Failure,
    Pool,
    Task,
    Workspace,
    attempt,
    device_choices,
    take_device_choices,
)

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
    """Tasks go out as bytes, and their posteriors come back as bytes.

    Args:
        shared: The type of the large objects that tasks share. Each is pickled once, and sent to Dask once.
    """

    def __init__(self, executor: Any, shared: type) -> None:
        self._client = None if isinstance(executor, futures.Executor) else executor
        self._executor = executor if self._client is None else executor.get_executor(pure=False)
        self._shared = shared
        self._sent: dict[int, tuple[Any, Any]] = {}  # Holds each object too, lest its id be reused.
        self._running: dict[futures.Future[Any], int] = {}

    def run(
        self, tasks: Mapping[int, Task], workspace: Workspace, report: Callable[[int, float], None]
    ) -> Iterator[tuple[int, Any]]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            for index, task in tasks.items():
                context = __version__, device_choices(), workspace.checkpoints
                self._running[self._executor.submit(_run, *context, *self._packed(task))] = index
        while self._running:
            done, _ = futures.wait(self._running, timeout=0.5, return_when=futures.FIRST_COMPLETED)
            if self._client is not None and self._client.status in ("closing", "closed") and not done:
                raise ConnectionError("The Dask scheduler is gone. Start it again.")
            for future in sorted(done, key=lambda own: own.cancelled() or own.exception() is not None):  # Errors last.
                index = self._running.pop(future)
                if future.cancelled():
                    raise ConnectionError("The executor cancelled a fit, as it does when it is shut down.")
                if type(future.exception()).__name__ == "KilledWorker":  # Dask has tried it again already.
                    yield index, Failure(KILLED)
                    continue
                result, files = future.result()
                for name in files.keys() & tasks[index].files:
                    write_whole(workspace.root / name, files[name])
                yield index, pickle.loads(result)

    def close(self) -> None:
        for future in self._running:
            future.cancel()

    def _packed(self, task: Task) -> list[Any]:
        """The task's pickle, and then what stands for each shared object in it."""
        stream = io.BytesIO()
        parts = dict[int, Any]()
        pool = self

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, item: Any) -> int | None:
                if not isinstance(item, pool._shared):
                    return None
                parts[id(item)] = pool._send(item)
                return list(parts).index(id(item))

        Pickler(stream).dump(task)
        return [stream.getvalue(), *parts.values()]

    def _send(self, item: Any) -> Any:
        if id(item) not in self._sent:
            content = cloudpickle.dumps(item)
            # A task, unlike scattered data, outlives the worker that holds its result.
            self._sent[id(item)] = (
                item,
                content if self._client is None else self._client.submit(bytes, content, pure=False),
            )
        return self._sent[id(item)][1]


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
        task = Unpickler(io.BytesIO(packed)).load()
        workspace = Workspace(Path(root), checkpoints if checkpoints and checkpoints.is_dir() else None)
        result = attempt(task, workspace, lambda share: None)
        files = {name: Path(root, name).read_bytes() for name in task.files if Path(root, name).exists()}
    return cloudpickle.dumps(result), files
