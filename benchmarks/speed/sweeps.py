"""The whole of `tfp-cpe demo`, from the shell, with two workers and in one process. Both runs stay in `runs`."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tfp_cpe as cpe


def run(_: argparse.Namespace) -> None:
    seconds = {}
    print()
    Path("runs").mkdir(exist_ok=True)
    for workers in (2, 1):
        folder, start = tempfile.mkdtemp(prefix="benchmark-", dir="runs"), time.perf_counter()
        command = [sys.executable, "-m", "tfp_cpe", "demo", "--workers", str(workers), "--out", folder]
        subprocess.run(command, check=True, capture_output=True)
        seconds[workers], study = time.perf_counter() - start, cpe.Study(folder)
        free_energy = study.table.set_index("lam")["free_energy"][1]
        print(f"demo --workers {workers}: {seconds[workers]:.0f} s, F = {free_energy:.3f} at λ = 1, {study.verdict}")
    print(f"Two workers are {seconds[1] / seconds[2]:.2f} times as fast.")
