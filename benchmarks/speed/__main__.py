"""Time tfp_cpe beside its floors and its peers, in one run. `make benchmark` installs the peers and runs this.

    python -m benchmarks.speed [PART ...] [--only TEXT] [--peers VENV] [--jax VENV] [--laplace VENV] [--table FILE]

Leave the machine idle. Where contenders take turns, a ratio is the median of the rounds' ratios.
"""

import argparse
import importlib
import os
import platform
import sys
import warnings
from pathlib import Path

from tfp_cpe.study.pools.quiet_start import start_tensorflow

PARTS = ("features", "commands", "steps", "convergence", "rivals")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument("--only", default="", help="of `features` and `commands`, the rows whose name holds this")
    parser.add_argument("--peers", type=Path, help="a venv with bayesian-torch and keras-proba (default: skip them)")
    parser.add_argument("--jax", type=Path, help="a venv with NumPyro, BlackJAX and Optax (default: skip them)")
    parser.add_argument("--laplace", type=Path, help="a venv with laplace-torch (default: skip it)")
    parser.add_argument(
        "--table", type=Path, help="a regression, such as UCI's concrete (default: skip what needs one)"
    )
    parser.add_argument("--target", default="y", help="its column to predict (default: y)")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    unknown = set(arguments.parts) - set(PARTS)
    if unknown:
        parser.error(f"unknown part {min(unknown)!r}")
    sys.stdout.reconfigure(line_buffering=True)
    start_tensorflow()
    warnings.filterwarnings("ignore", module="tensorflow_probability|tf_keras")
    warnings.filterwarnings("ignore", "These layers keep point weights")
    print(f"{platform.machine()}, {os.cpu_count()} cores, TF_ENABLE_ONEDNN_OPTS={os.environ['TF_ENABLE_ONEDNN_OPTS']}")
    for part in arguments.parts or PARTS:
        importlib.import_module(f"{__package__}.{part}").run(arguments)


if __name__ == "__main__":
    main()
