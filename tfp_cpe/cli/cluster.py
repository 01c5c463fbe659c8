"""Reaching the Dask scheduler of `--scheduler`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tfp_cpe.checks import InputError
from tfp_cpe.report.terminal import Terminal

_SECONDS_TO_CONNECT = 10


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """A client, or None without an address."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask. Install it with `pip install distributed`.") from None
    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address!r} ({error}). Start one with `dask scheduler`."
        ) from None
    with client:
        if not client.nthreads():
            Terminal().say(f"{address} has no workers yet. The fits will wait for them.")
        yield client
