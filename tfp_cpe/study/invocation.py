"""The command line that a run came from, for its summary and for suggesting the next one."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_arguments: ContextVar[Sequence[str] | None] = ContextVar("arguments", default=None)


@contextmanager
def invoked_as(arguments: Sequence[str]) -> Iterator[None]:
    token = _arguments.set(arguments)
    try:
        yield
    finally:
        _arguments.reset(token)


def command_line(changes: Mapping[str, Sequence[Any] | None] | None = None, command: str | None = None) -> str | None:
    """The command, with other values for some flags, or without those set to None. None for a call from Python."""
    if (arguments := _arguments.get()) is None:
        return None
    changes, kept, is_dropped = changes or {}, [], False
    for word in arguments[1:]:
        is_dropped = word.partition("=")[0] in changes if word.startswith("--") else is_dropped
        kept += [] if is_dropped else [word]
    added = [str(word) for flag, values in changes.items() if values is not None for word in (flag, *values)]
    name = command or arguments[0]
    if arguments[0] == "demo" and changes:  # It takes few flags.
        given = {"--data": "demo", "--model": "small-cnn", "--prior-scale": "0.1"}
        name, kept = command or "sweep", [*(w for pair in given.items() if pair[0] not in changes for w in pair), *kept]
    return shlex.join(["tfp-cpe", name, *kept, *added])


def work_ordered() -> str | None:
    """The command, without where it runs."""
    return command_line({"--workers": None, "--scheduler": None})
