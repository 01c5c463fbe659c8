"""Timing contenders in turns, so that a change in the machine's load hits them alike."""

import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

Contender = Callable[[], object]


def take_turns(title: str, contenders: Mapping[str, Contender], peers: Sequence[str], rounds: int, count: int) -> None:
    """Print the milliseconds for each of the `count` things that a turn does, and the ratios to `peers`."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, turn in contenders.items():
            start = time.perf_counter()
            turn()
            times[name].append(1000 * (time.perf_counter() - start) / count)
    print_table(
        f"{title}, in ms", {name: np.array(rounds_ms[1:]) for name, rounds_ms in times.items()}, peers
    )  # The first traces.


def print_table(title: str, times: Mapping[str, Any], peers: Sequence[str]) -> None:
    print(f"\n{title:44}{'median (range)':>26}", *(f"{'÷ ' + peer:>22}" for peer in peers))
    for name, rounds_ms in times.items():
        print(
            f"{name:44}{_spread(rounds_ms, 1):>26}", *(f"{_spread(rounds_ms / times[peer], 2):>22}" for peer in peers)
        )


@contextmanager
def in_own_process(command: Sequence[Any], environment: Mapping[str, str] | None = None) -> Iterator[Contender]:
    """A contender that takes a turn for each line that it reads, and answers with a line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*map(str, command)], env=environment, text=True, **pipes) as process:

        def turn() -> None:
            print(file=process.stdin, flush=True)
            if not process.stdout.readline():
                raise RuntimeError(f"A peer has ended. To see why, run: {' '.join(process.args)}")

        yield turn


def _spread(values: Any, decimals: int) -> str:
    return f"{np.median(values):.{decimals}f} ({values.min():.{decimals}f} to {values.max():.{decimals}f})"
