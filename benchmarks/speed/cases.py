"""A feature beside its floor, each pair in a process of its own, and the table that they are printed in."""

import argparse
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import loky
import numpy as np

from tfp_cpe.study.pools.quiet_start import start_tensorflow

_SHORTEST_TURN = 0.2  # In seconds. Quicker work is repeated.
_ENOUGH_SECONDS = 20.0


class Pair(NamedTuple):
    """Our work, and the least that could do it."""

    ours: Callable[[], object]
    floor: Callable[[], object]


class Case(NamedTuple):
    """A row of the table. `prepare` makes its data and models, which is not timed."""

    interface: str
    work: str
    floor: str
    prepare: Callable[[], Pair]


class Ratios(NamedTuple):
    """Our seconds, and our time and the peak memory of the process as multiples of the floor's."""

    seconds: float
    time: float
    memory: float | None = None


def print_heading() -> None:
    print("\n| Interface | Work | Floor | Seconds | Time ÷ floor | Memory ÷ floor |")
    print("| --- | --- | --- | --- | --- | --- |")


def print_row(interface: str, work: str, floor: str, ratios: Ratios, remark: str = "") -> None:
    memory = "" if ratios.memory is None else f"{ratios.memory:.2f}"
    print(f"| {interface} | {work} | {floor} | {ratios.seconds:.3g} | {ratios.time:.2f} | {memory} | {remark}".strip())


def run_cases(cases: Iterable[Case], arguments: argparse.Namespace) -> None:
    print_heading()
    for case in cases:
        if arguments.only in case.work:
            with loky.ProcessPoolExecutor(1, initializer=start_tensorflow) as pool:
                ratios = pool.submit(_measure, case.prepare, arguments.rounds).result()
            print_row(case.interface, case.work, case.floor, ratios)


def _measure(prepare: Callable[[], Pair], rounds: int) -> Ratios:
    """The first call of each traces, and gives the peak memory. The floor goes first, since memory is seldom freed."""
    warnings.simplefilter("ignore")
    pair = prepare()
    floor_memory = _peak_memory(pair.floor)
    our_memory = _peak_memory(pair.ours)
    ours = []
    floors = []
    start = time.perf_counter()
    while len(ours) < rounds and time.perf_counter() - start < _ENOUGH_SECONDS:
        floors.append(seconds_for(pair.floor))
        ours.append(seconds_for(pair.ours))
    return Ratios(float(np.median(ours)), float(np.median(np.divide(ours, floors))), our_memory / floor_memory)


def seconds_for(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    count = 0
    while time.perf_counter() - start < _SHORTEST_TURN:
        work()
        count += 1
    return (time.perf_counter() - start) / count


def _peak_memory(work: Callable[[], object]) -> int:
    """Only Linux lets a process forget its earlier peak."""
    Path("/proc/self/clear_refs").write_text("5")
    work()
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
