"""Time and peak memory at ten times the examples or the draws. Each case has a new process."""

import argparse
import time
import warnings
from pathlib import Path

import loky
import numpy as np

import tfp_cpe as cpe
from tfp_cpe.study.pools.quiet_start import start_tensorflow

_EXAMPLES, _DRAWS = 4000, 8


def run(_: argparse.Namespace) -> None:
    print(f"\n{'Two epochs, then the draws':30}{'s':>8}{'÷ first':>9}{'added MB':>10}{'of which arrays':>17}")
    first = None
    for examples, draws in ((_EXAMPLES, _DRAWS), (10 * _EXAMPLES, _DRAWS), (_EXAMPLES, 10 * _DRAWS)):
        with loky.ProcessPoolExecutor(1, initializer=start_tensorflow) as pool:
            case = pool.submit(_measure, examples, draws).result()
        first = case if first is None else first
        (seconds, *_), (_, peak, arrays) = case, (case - first) / 1e6
        name = f"{examples:,} examples, {draws} draws"
        print(f"{name:30}{seconds:8.1f}{seconds / first[0]:9.2f}{peak:10.0f}{arrays:17.0f}")


def _measure(examples: int, draws: int) -> np.ndarray:
    x, y = (np.resize(part, (examples, *part.shape[1:])) for part in cpe.data.demo().train)
    start = time.perf_counter()
    options = {"lams": [1], "epochs": 2, "num_draws": draws, "workers": 1, "point_fit": False, "verbose": False}
    with warnings.catch_warnings(action="ignore"):
        cpe.sweep(cpe.models.small_cnn, (x, y), (x[:500] + 1, y[:500]), **options)
    # Linux only. `getrusage` would count the peak of the parent process too.
    peak = 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return np.array([time.perf_counter() - start, peak, x.nbytes + 8 * draws * examples])
