"""A recipe's folder. The sweeps and comparisons inside it resume by themselves."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfp_cpe import __version__
from tfp_cpe.checks import InputError
from tfp_cpe.runs.folder import FORMAT_VERSION, read_versioned
from tfp_cpe.storage.atomic import is_partial, remove_partials, write_whole
from tfp_cpe.storage.limits import DAMAGE
from tfp_cpe.storage.lock import LOCK, locked

_RECORD = "recipe.json"
_MAY_CHANGE = ("lams", "seeds", "data", "shifted_data")  # Data may move: the runs inside compare it by content.


@contextmanager
def claim(folder: Path, recipe: str, scale: str, settings: dict[str, Any]) -> Iterator[None]:
    """Take a folder that is empty, or that holds this very run, or a start that got no further than its record."""
    settings = json.loads(json.dumps(settings, default=str))
    record = {"format_version": FORMAT_VERSION, "tfp_cpe": __version__, "recipe": recipe, "scale": scale}
    text = json.dumps(record | {"settings": settings}, indent=2) + "\n"
    _stored_settings(folder)  # Before the lock, which would leave a file in a folder that isn't ours.
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, folder / LOCK):
        if _holds_work(folder):
            _refuse_another(folder, _stored_settings(folder), {"recipe": recipe, **settings})
        else:
            write_whole(folder / _RECORD, text)
        remove_partials(folder.iterdir())
        yield
        write_whole(folder / _RECORD, text)


def _holds_work(folder: Path) -> bool:
    own = (folder / _RECORD, folder / LOCK)
    return any(entry.is_file() and entry not in own and not is_partial(entry) for entry in folder.rglob("*"))


def _stored_settings(folder: Path) -> dict[str, Any]:
    if not (folder.is_file() or (folder / _RECORD).exists() or _holds_work(folder)):
        return {}
    try:
        stored = read_versioned(folder / _RECORD)
        return {"recipe": stored["recipe"], **stored["settings"]}
    except InputError:
        raise
    except (*DAMAGE, OSError):
        raise InputError(f"{str(folder)!r} is already in use. Choose a new folder, or delete that one.") from None


def _refuse_another(folder: Path, stored: dict[str, Any], current: dict[str, Any]) -> None:
    """A setting that only one side has is from another release."""
    for key, value in current.items():
        if stored.get(key, value) != value and key not in _MAY_CHANGE:
            raise InputError(
                f"{str(folder)!r} holds a run whose {key} is {stored[key]!r}, not {value!r}. Choose a new folder."
            )
