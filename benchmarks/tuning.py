"""`tune` against a grid of nine values of λ: how close it comes on validation data, and at what share of the steps."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import datasets

import tfp_cpe as cpe
from tfp_cpe.data.splits import hold_out

GRID = 2.0 ** np.arange(-2, 7)


def demo() -> dict[str, Any]:
    data = cpe.data.demo()
    return {"model": cpe.models.small_cnn, **data._asdict(), "prior": cpe.priors.Normal(0.1), "num_draws": 16}


def table() -> dict[str, Any]:
    x, y = datasets.load_breast_cancer(return_X_y=True, as_frame=True)
    rest, test = hold_out((x, y), 114)
    train, validation = hold_out(rest, 91)
    return {"model": cpe.models.mlp, "train": train, "validation": validation, "test": test}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("demo", "table"))
    parser.add_argument("--out", type=Path, default=Path("runs"), help="keeps finished fits, so that it resumes")
    arguments = parser.parse_args()
    task = demo() if arguments.task == "demo" else table()
    tuned, grid = (arguments.out / f"{name}-{arguments.task}" for name in ("tuned", "grid"))
    tuning = cpe.tune(**task, out=tuned)
    study = cpe.sweep(**task, lams=GRID, point_fit=False, out=grid)

    for name, run in {"tune": tuning, "grid": study}.items():
        best = run.table.loc[run.table["bayes_validation"].idxmin()]
        print(
            f"{name}: {len(run.table)} fits, {run.table['steps'].sum():,} steps, best λ {best['lam']:g}, "
            f"validation B {best['bayes_validation']:.4f}, test B {best['bayes_test']:.4f}"
        )
    print(f"Share of the grid's steps: {tuning.table['steps'].sum() / study.table['steps'].sum():.2f}")


if __name__ == "__main__":
    main()
