"""Keeping a second run out of a folder."""

import errno
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from tfp_cpe.checks import InputError

LOCK = "tfp-cpe.lock"

_LOCKS_UNSUPPORTED = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP


@contextmanager
def locked(folder: Path, file: Path) -> Iterator[None]:
    """Hold a lock on `file` for `folder`. The system releases it when the process ends, so none is ever stale."""
    lock = filelock.FileLock(file, timeout=0, fallback_to_soft=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another run is writing to {str(folder)!r}. Wait for it, or choose a new folder.") from None
    except (OSError, NotImplementedError) as error:
        if isinstance(error, OSError) and error.errno not in _LOCKS_UNSUPPORTED:
            raise
        warnings.warn(f"The file system of {str(folder)!r} has no locks. Start no second run there.", stacklevel=2)
    try:
        yield
    finally:
        lock.release()
