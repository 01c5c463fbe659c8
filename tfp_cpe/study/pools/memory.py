"""How much memory is left for workers. In a container or a Slurm job, that is less than the machine has."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class _Layout:
    """Where one version of Linux's control groups keeps its figures.

    Attributes:
        cache_entry: The line of `memory.stat` with the cached files that the kernel drops before it kills a process.
    """

    folder: str
    limit_file: str
    usage_file: str
    cache_entry: str


_VERSION_1 = _Layout("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
_VERSION_2 = _Layout("", "memory.max", "memory.current", "inactive_file")


def available_bytes() -> int:
    """What the machine has free, or less if a control group of this process sets a limit."""
    available = psutil.virtual_memory().available
    for layout, group in _control_groups():
        room = _room_in(group, layout)
        if room is not None:
            available = min(available, room)
    return available


def _control_groups() -> Iterator[tuple[_Layout, Path]]:
    """The folders of this process's groups and of all those above them, since each one's limit holds."""
    for line in _text_of(_MEMBERSHIPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers:
            layout = _VERSION_2
        elif "memory" in controllers.split(","):
            layout = _VERSION_1
        else:
            continue
        # A container may see its group at the top, while the name is still that on the host.
        group = Path(name.lstrip("/"))
        for ancestor in (group, *group.parents):
            yield layout, _CGROUPS / layout.folder / ancestor


def _room_in(group: Path, layout: _Layout) -> int | None:
    """The bytes that a group may still take, or None if it has no limit."""
    limit = _text_of(group / layout.limit_file)
    if not limit.isdigit():
        return None
    used = int(_text_of(group / layout.usage_file) or 0)
    for line in _text_of(group / "memory.stat").splitlines():
        entry, _, size = line.partition(" ")
        if entry == layout.cache_entry:
            used -= int(size)
    return max(int(limit) - used, 0)


def _text_of(path: Path) -> str:
    """A file's text, which is empty if this system lacks the file."""
    try:
        return path.read_text(encoding="utf-8", errors="surrogateescape").strip()
    except OSError:
        return ""
