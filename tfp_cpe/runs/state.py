"""The `state` of a run folder, which lets a run go on where it stopped. `docs/formats.md` describes it."""

import contextlib
import errno
import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydantic

from tfp_cpe.aliases import Json
from tfp_cpe.checks import InputError
from tfp_cpe.runs.differences import differences
from tfp_cpe.runs.folder import FORMAT_VERSION, RunFolder, read_versioned
from tfp_cpe.runs.outdated import preserve
from tfp_cpe.storage.atomic import is_token, new_token, remove_partials, write_whole
from tfp_cpe.storage.limits import DAMAGE
from tfp_cpe.storage.lock import LOCK, locked
from tfp_cpe.storage.records import DamagedError, read_record, write_record

_COPIES = ("run.json", "run-copy.json")  # No finished fit can be trusted without it.
_MOST_DIFFERENCES = 4  # That a message lists.


@dataclass(frozen=True)
class FinishedFit:
    """What a folder keeps of a training run.

    Attributes:
        files: The SHA-256 of each file that it wrote, by its name in the run folder.
        basis: Stands for what else decided its result, such as a noise scale from earlier fits. It may be empty.
    """

    result: Any
    files: dict[str, str]
    basis: str = ""


class RunState:
    """The finished fits and the checkpoints of a folder that this process has claimed.

    Attributes:
        checkpoints: Its name is random, so a remote worker that finds it knows that it sees this very folder.
    """

    def __init__(self, run: RunFolder, token: str) -> None:
        self.run = run
        self._path = run.path / "state"
        self._token = token
        self.checkpoints = self._path / f"checkpoints-{token}"

    def finished(self, key: str, classes: Mapping[str, Callable[..., Any]]) -> FinishedFit | None:
        """A fit's record, if it has one. Raises `DamagedError` if that can't be read."""
        if not self._record(key).exists():
            return None
        return FinishedFit(**read_record(self._record(key), classes))

    def check_files(self, fit: FinishedFit) -> None:
        """Raise `DamagedError` if one of a fit's posteriors is not as it was written."""
        for name, digest in fit.files.items():
            if _digest(self.run.path / name) != digest:
                raise DamagedError(f"{str(self.run.path / name)!r} is missing or damaged")

    def set_aside(self, key: str, files: Iterable[str]) -> Path:
        """Make room for a finished fit to be done again, and return the folder that keeps it and its `files`."""
        folder = preserve(self.run, self._record(key))
        for name in files:
            (self.run.path / name).unlink(missing_ok=True)
        self._record(key).unlink()
        return folder

    def begin(self, key: str, basis: str) -> None:
        """Drop a fit's checkpoints, if it was begun on another `basis`."""
        note = self._note_of_basis(key)
        begun_on = note.read_text(encoding="utf-8") if note.exists() else ""
        if begun_on != basis:
            shutil.rmtree(self.checkpoints / key, ignore_errors=True)
            write_whole(note, basis)

    def keep(self, key: str, result: Any, files: Iterable[str], basis: str) -> None:
        """Mark a fit as finished. `files` are those of the run folder that it may have written."""
        digests = {}
        for name in files:
            digest = _digest(self.run.path / name)
            if digest is not None:
                digests[name] = digest
        write_record(self._record(key), vars(FinishedFit(result, digests, basis)))
        shutil.rmtree(self.checkpoints / key, ignore_errors=True)
        self._note_of_basis(key).unlink(missing_ok=True)

    def remembered(self, name: str, measure: Callable[[], Json]) -> Json:
        """Return what `measure` gave when this run first asked for `name`, so that it decides alike when it resumes."""
        path = self._path / "measured" / f"{name}-{self._token}"
        with contextlib.suppress(DamagedError):
            return read_record(path)
        measured = measure()
        write_record(path, measured)
        return measured

    def _record(self, key: str) -> Path:
        return self._path / "fits" / f"{key}.fit"

    def _note_of_basis(self, key: str) -> Path:
        return self.checkpoints / f"{key}.basis"


class Claim(pydantic.BaseModel, frozen=True):
    """What `run.json` holds.

    Attributes:
        command: What was typed, without the flags that say where it runs.
        token: Names the folder of the checkpoints.
        run: The identity of the run, which one that resumes it must share.
    """

    format_version: int = FORMAT_VERSION
    command: str | None = None
    token: str | None = None
    run: Json | None = None


@contextlib.contextmanager
def claim(run: RunFolder, identity: Json, command: str | None) -> Iterator[RunState]:
    """Take a new or empty folder, or one that holds work with this `identity`, and keep other runs out of it."""
    path = run.path / "state"
    if not (path / LOCK).exists() and last_claim(run).token is None:
        run.create()
    with locked(run.path, path / LOCK), _saying_how_to_resume(run):
        identity = json.loads(json.dumps(identity))  # As it will be read back, with lists for tuples.
        token = _token_for(run, identity)
        text = json.dumps(Claim(command=command, token=token, run=identity).model_dump())
        for name in _COPIES:
            write_whole(path / name, text)
        state = RunState(run, token)
        for stale in set(path.glob("checkpoints-*")) - {state.checkpoints}:
            shutil.rmtree(stale, ignore_errors=True)
        remove_partials(run.path.rglob(".*"))
        state.checkpoints.mkdir(exist_ok=True)
        yield state
        with contextlib.suppress(OSError):  # A fit that failed keeps its checkpoint.
            state.checkpoints.rmdir()


def last_claim(run: RunFolder) -> Claim:
    """Return what last claimed the folder, which is empty if nothing did, or if both its records are damaged."""
    for name in _COPIES:
        try:
            return Claim.model_validate(read_versioned(run.path / "state" / name))
        except InputError:
            raise
        except (*DAMAGE, OSError):
            continue
    return Claim()


def _token_for(run: RunFolder, identity: Json) -> str:
    """The stored token if the folder holds work, which must then have this identity. Otherwise a new one."""
    stored = last_claim(run)
    token = stored.token if stored.token is not None and is_token(stored.token) else new_token()
    path = run.path / "state"
    has_fits = any(path.glob("fits/*")) or any(path.glob(f"checkpoints-{token}/*/*"))
    if not (has_fits or (run.path / "summary.json").exists()):
        return new_token()  # An executor may still be running a fit of the run that is replaced.
    _refuse_another(run, stored, identity)
    return token


def _refuse_another(run: RunFolder, stored: Claim, identity: Json) -> None:
    if stored.run is None:
        raise InputError(
            f"{str(run.path)!r} can't be resumed, since state/run.json and its copy are damaged. Its posteriors "
            "still open. Choose a new folder."
        )
    found = differences(stored.run, identity)
    if found:
        raise InputError(
            f"{str(run.path)!r} is already in use by a different run: {'; '.join(found[:_MOST_DIFFERENCES])}. Use the "
            "folder's settings to go on with that run, or choose a new folder."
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
