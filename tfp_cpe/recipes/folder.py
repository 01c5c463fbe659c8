"""A recipe's folder. The sweeps and comparisons inside it resume by themselves."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfp_cpe import __version__
from tfp_cpe.aliases import Json
from tfp_cpe.checks import InputError
from tfp_cpe.runs.folder import FORMAT_VERSION, read_versioned
from tfp_cpe.storage.atomic import is_partial, remove_partials, write_whole
from tfp_cpe.storage.limits import DAMAGE
from tfp_cpe.storage.lock import LOCK, locked

_RECORD = "recipe.json"
_MAY_CHANGE = ("lams", "seeds", "data", "shifted_data")  # Data may move: the runs inside compare it by content.


@contextmanager
def claim(folder: Path, recipe: str, scale: str, settings: Json) -> Iterator[None]:
    """Take a folder that is empty, or that holds this very run, or a start that got no further than its record."""
    settings = json.loads(json.dumps(settings, default=str))
    record = {
        "format_version": FORMAT_VERSION,
        "tfp_cpe": __version__,
        "recipe": recipe,
        "scale": scale,
        "settings": settings,
    }
    text = json.dumps(record, indent=2) + "\n"
    _stored_settings(folder)  # Refuse a stranger's folder before the lock leaves a file in it.
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, folder / LOCK):
        if _holds_work(folder):
            _refuse_other_settings(folder, _stored_settings(folder), {"recipe": recipe, **settings})
        else:
            write_whole(folder / _RECORD, text)
        remove_partials(folder.iterdir())
        yield
        write_whole(folder / _RECORD, text)  # A resumed run's settings count only once it has finished.


def _holds_work(folder: Path) -> bool:
    bookkeeping = (folder / _RECORD, folder / LOCK)
    return any(entry.is_file() and entry not in bookkeeping and not is_partial(entry) for entry in folder.rglob("*"))


def _stored_settings(folder: Path) -> Json:
    """The recipe's name and its settings, or nothing for an unused folder. A folder of anything else is refused."""
    is_in_use = folder.is_file() or (folder / _RECORD).exists() or _holds_work(folder)
    if not is_in_use:
        return {}
    try:
        stored = read_versioned(folder / _RECORD)
        return {"recipe": stored["recipe"], **stored["settings"]}
    except InputError:
        raise
    except (*DAMAGE, OSError):
        raise InputError(f"{str(folder)!r} is already in use. Choose a new folder, or delete that one.") from None


def _refuse_other_settings(folder: Path, stored: Json, current: Json) -> None:
    """Refuse a run with other settings. One that only one side has is from another release, and doesn't count."""
    for key, value in current.items():
        if stored.get(key, value) != value and key not in _MAY_CHANGE:
            raise InputError(
                f"{str(folder)!r} holds a run whose {key} is {stored[key]!r}, not {value!r}. Choose a new folder."
            )
