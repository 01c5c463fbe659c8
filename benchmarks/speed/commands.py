"""Whole commands from the shell: against their floors, their time budget, and those of release 0.2."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import tensorflow as tf

import tfp_cpe as cpe
from benchmarks.speed import tables
from benchmarks.speed.cases import Ratios, print_heading, print_row, seconds_for

_RELEASE = "a09902c"
_ROOT = Path(__file__).parents[2]
_INTERFACE = "Command line"
_SECONDS_IN = {"seconds": 1, "minutes": 60, "hours": 3600}


class Usage(NamedTuple):
    """What a command took, with its workers, and the peak memory of its largest process."""

    wall: float
    cpu: float
    memory: int
    printed: str

    @property
    def estimate(self) -> float:
        """The seconds that its plan announced."""
        found = re.search(r"take about ([\d.]+) (\w+)", self.printed)
        assert found is not None
        return float(found[1]) * _SECONDS_IN[found[2]]


class Shell:
    """Runs commands in a scratch `folder`, by this code or by the release's, which is unpacked from git."""

    def __init__(self, folder: Path, packages: list[Path]) -> None:
        self.folder = folder
        self._paths_of_release = [folder / "release", *packages]
        subprocess.run(["git", "archive", _RELEASE, "-o", folder / "release.tar", "tfp_cpe"], cwd=_ROOT, check=True)
        subprocess.run(["tar", "-xf", "release.tar", "--one-top-level"], cwd=folder, check=True)

    def run(self, command: str, *, as_released: bool = False) -> Usage:
        paths = self._paths_of_release if as_released else [_ROOT]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        start = time.perf_counter()
        words = [sys.executable, "-m", "tfp_cpe", *command.split()]
        with subprocess.Popen(
            words, cwd=self.folder, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            assert process.stdout is not None
            printed = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            raise RuntimeError(f"`tfp-cpe {command}` failed:\n{printed}")
        return Usage(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, printed)

    def save(self, name: str, table: pd.DataFrame) -> None:
        table.to_csv(self.folder / name, index=False)


def run(arguments: argparse.Namespace) -> None:
    packages = list(arguments.peers.absolute().glob("for-release")) if arguments.peers else []
    with tempfile.TemporaryDirectory() as folder:
        shell = Shell(Path(folder), packages)
        print_heading()
        for name, measure in {"fit": _fit_and_predict, "tune": _tune, "demo": _demo, "minutes": _budgets}.items():
            if arguments.only in name:
                measure(shell)


def _fit_and_predict(shell: Shell) -> None:
    shell.save("train.csv", tables.regression(1000, 8))
    shell.save("test.csv", tables.regression(1000, 8, seed=1))
    command = "fit --data train.csv --test-data test.csv --target y --out"
    released = shell.run(f"{command} released", as_released=True)
    ours = shell.run(f"{command} fit")
    losses = [cpe.Selection(shell.folder / name).table.query("role == 'chosen'")["nll"] for name in ("fit", "released")]
    remark = f"test loss {losses[0].item():.3f} against {losses[1].item():.3f}"
    ratios = Ratios(ours.cpu, ours.cpu / released.cpu, ours.memory / released.memory)
    print_row(_INTERFACE, "`fit`, 1,000 rows, in CPU time", "Release 0.2", ratios, remark)
    print_row(_INTERFACE, "The same, on the clock", "Its estimate", Ratios(ours.wall, ours.wall / ours.estimate))
    _predict(shell)


def _predict(shell: Shell) -> None:
    """By the posterior that `fit` chose. Starting up is what a table of one row takes."""
    usages = {}
    for count in (1, 20_000, 200_000):
        shell.save(f"{count}.csv", tables.regression(count, 8, seed=2))
        usages[count] = shell.run(f"predict fit --data {count}.csv --out {count}-predicted.csv")
    posterior = cpe.Selection(shell.folder / "fit").posterior()
    x = tf.constant(posterior._inputs(pd.read_csv(shell.folder / "20000.csv").drop(columns="y")).x)
    network = tf.function(posterior._model)
    network(x)
    num_draws = len(posterior._indices(None))
    passes = num_draws * seconds_for(lambda: network(x).numpy())
    start_up, smaller, larger = usages.values()
    seconds = smaller.wall - start_up.wall
    work = "`predict` with intervals, 20,000 rows, beyond starting up"
    remark = f"{posterior.likelihood.label}; starting up takes {start_up.wall:.1f} s"
    print_row(_INTERFACE, work, f"{num_draws} plain passes", Ratios(seconds, seconds / passes), remark)
    longer = larger.wall - start_up.wall
    print_row(
        _INTERFACE,
        "The same, 200,000 rows",
        "20,000 rows",
        Ratios(longer, longer / seconds, larger.memory / smaller.memory),
    )


def _tune(shell: Shell) -> None:
    command = "tune --data demo --model small-cnn --prior-scale 0.1 --out"
    released = shell.run(f"{command} released-tuning", as_released=True)
    ours = shell.run(f"{command} tuning")
    losses = []
    for name in ("tuning", "released-tuning"):
        tuning = cpe.Tuning(shell.folder / name)
        losses.append(tuning.table.set_index("lam")["bayes_validation"][tuning.best_lam])
    remark = f"validation B {losses[0]:.3f} against {losses[1]:.3f}"
    print_row(_INTERFACE, "`tune` on the demo", "Release 0.2", _against(ours, released), remark)


def _demo(shell: Shell) -> None:
    released = shell.run("demo --out released-demo", as_released=True)
    ours = shell.run("demo --out demo")
    study = cpe.Study(shell.folder / "demo")
    remark = f"{study.verdict}, F = {study.table.set_index('lam')['free_energy'][1]:.3f} at λ = 1"
    print_row(_INTERFACE, "`demo`", "Release 0.2", _against(ours, released), remark)


def _budgets(shell: Shell) -> None:
    by_name = {
        "200,000 rows": tables.regression(200_000, 10),
        "2,000 columns": tables.regression(1000, 2000),
        "500 classes": tables.classes(10_000, 500),
    }
    for number, (name, table) in enumerate(by_name.items()):
        shell.save("large.csv", table)
        usage = shell.run(f"fit --data large.csv --target y --minutes 1 --out large{number}")
        scores = cpe.Selection(shell.folder / f"large{number}").table.set_index("role")["nll"]
        losses = ", ".join(f"{role} {scores[role]:.3f}" for role in ("chosen", "linear", "boosting", "plain"))
        remark = f"÷ its estimate {usage.wall / usage.estimate:.2f}; {losses}"
        print_row(_INTERFACE, f"`fit --minutes 1`, {name}", "One minute", Ratios(usage.wall, usage.wall / 60), remark)


def _against(ours: Usage, floor: Usage) -> Ratios:
    return Ratios(ours.wall, ours.wall / floor.wall, ours.memory / floor.memory)
