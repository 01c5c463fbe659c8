"""The `state` of a run folder, which lets a run go on where it stopped. `docs/formats.md` describes it."""

import contextlib
import errno
import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tfp_cpe.checks import InputError
from tfp_cpe.runs.differences import differences
from tfp_cpe.runs.folder import FORMAT_VERSION, RunFolder, read_versioned
from tfp_cpe.storage.atomic import is_token, new_token, remove_partials, write_whole
from tfp_cpe.storage.limits import DAMAGE
from tfp_cpe.storage.lock import LOCK, locked
from tfp_cpe.storage.records import DamagedError, read_record, write_record

_COPIES = ("run.json", "run-copy.json")  # No finished fit can be trusted without it.


class RunState:
    """The finished fits and the checkpoints of a folder that this process has claimed.

    Attributes:
        checkpoints: Its name is random, so a remote worker that finds it knows that it sees this very folder.
    """

    def __init__(self, run: RunFolder, token: str) -> None:
        self.run, self._path = run, run.path / "state"
        self.checkpoints = self._path / f"checkpoints-{token}"

    def finished(self, key: str, classes: Mapping[str, Callable[..., Any]]) -> Any:
        """A fit's result, or None. Raises `DamagedError` if that or one of its posteriors is not as it was written."""
        if not (path := self._path / "fits" / f"{key}.fit").exists():
            return None
        record = read_record(path, classes)
        for name, digest in record["files"].items():
            if _digest(self.run.path / name) != digest:
                raise DamagedError(f"{str(self.run.path / name)!r} is missing or damaged")
        return record["result"]

    def keep(self, key: str, result: Any, files: Iterable[str]) -> None:
        """Mark a fit as finished. `files` are those of the run folder that it may have written."""
        digests = {name: digest for name in files if (digest := _digest(self.run.path / name))}
        write_record(self._path / "fits" / f"{key}.fit", {"result": result, "files": digests})
        shutil.rmtree(self.checkpoints / key, ignore_errors=True)


@contextlib.contextmanager
def claim(run: RunFolder, identity: dict[str, Any], command: str | None) -> Iterator[RunState]:
    """Take a new or empty folder, or one that holds work with this `identity`, and keep other runs out of it."""
    path = run.path / "state"
    if not (path / LOCK).exists() and "token" not in (stored_run(run) or {}):
        run.create()
    with locked(run.path, path / LOCK), _saying_how_to_resume(run):
        identity = json.loads(json.dumps(identity))
        stored = stored_run(run) or {}
        token = stored["token"] if is_token(stored.get("token")) else new_token()
        if (
            any(path.glob("fits/*"))
            or any(path.glob(f"checkpoints-{token}/*/*"))
            or (run.path / "summary.json").exists()
        ):
            _refuse_another(run, stored, identity)
        else:
            token = new_token()  # An executor may still be running a fit of the run that is replaced.
        record = {"format_version": FORMAT_VERSION, "command": command, "token": token, "run": identity}
        for name in _COPIES:
            write_whole(path / name, json.dumps(record))
        state = RunState(run, token)
        for stale in set(path.glob("checkpoints-*")) - {state.checkpoints}:
            shutil.rmtree(stale, ignore_errors=True)
        remove_partials(run.path.rglob(".*"))
        state.checkpoints.mkdir(exist_ok=True)
        yield state
        with contextlib.suppress(OSError):  # A fit that failed keeps its checkpoint.
            state.checkpoints.rmdir()


def stored_run(run: RunFolder) -> dict[str, Any] | None:
    """The `command` and the identity, under `run`, that last claimed the folder."""
    for name in _COPIES:
        try:
            return read_versioned(run.path / "state" / name)
        except InputError:
            raise
        except (*DAMAGE, OSError):
            continue
    return None


def _refuse_another(run: RunFolder, stored: dict[str, Any], identity: dict[str, Any]) -> None:
    if "run" not in stored:
        raise InputError(
            f"{str(run.path)!r} can't be resumed, since state/run.json and its copy are damaged. Its posteriors "
            "still open. Choose a new folder."
        )
    if found := list(differences(stored["run"], identity)):
        shown = found[:1] if found[0].startswith("`kind`") else found[:3]
        raise InputError(
            f"{str(run.path)!r} is already in use by a different run: {'; '.join(shown)}. Undo the change to go on "
            "with that run, or choose a new folder."
        )


@contextlib.contextmanager
def _saying_how_to_resume(run: RunFolder) -> Iterator[None]:
    kept = f"The finished fits are kept in {run.path}. The same command goes on from there."
    try:
        yield
    except InputError:
        raise
    except BaseException as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            places = f"{run.path} or {tempfile.gettempdir()}"
            raise OSError(error.errno, f"The disk of {places} is full. Free some space. {kept}") from None
        error.add_note(kept)
        raise


def _digest(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
