"""Do the sweep's 95% intervals of dB/dλ cover the truth, and does its verdict ever have the wrong sign?

Each problem is a random linear regression with a misjudged prior and noise scale. The truth is the population's Bayes
loss under the closed-form posterior, exact or mean-field, computed here without the package.
"""

import argparse
import json
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import tfp_cpe as cpe

LAMS = (0.5, 1, 2)
POPULATION = 200_000


def make_problem(seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    features, train, test = rng.integers(2, 11), rng.integers(10, 101), rng.integers(100, 1001)
    correlation = rng.uniform(0, 0.7)
    mixing = np.linalg.cholesky((1 - correlation) * np.eye(features) + correlation).T
    weights, noise = rng.normal(size=features), rng.uniform(0.3, 1.5)
    x = rng.normal(size=(train + test + POPULATION, features)) @ mixing
    y = x[: train + test] @ weights + noise * rng.normal(size=train + test)
    return {
        "train": (x[:train], y[:train]),
        "test": (x[train : train + test], y[train:]),
        "population": x[train + test :],
        "weights": weights,
        "noise": noise,
        "prior_scale": math.exp(rng.uniform(-1.5, 1)),
        "noise_scale": noise * math.exp(rng.uniform(-0.7, 0.7)),
    }


def true_loss(problem: dict[str, Any], lam: float, is_mean_field: bool) -> float:
    """B, in closed form over the targets, and as a mean over the population of inputs."""
    (x, y), inputs, noise = problem["train"], problem["population"], problem["noise_scale"] ** 2
    precision = lam * x.T @ x / noise + np.eye(x.shape[1]) / problem["prior_scale"] ** 2
    mean = np.linalg.solve(precision, lam * x.T @ y / noise)
    covariance = np.diag(1 / np.diag(precision)) if is_mean_field else np.linalg.inv(precision)
    variance = noise + np.sum(inputs @ covariance * inputs, axis=1)
    square = (inputs @ (mean - problem["weights"])) ** 2 + problem["noise"] ** 2
    return float(np.mean(np.log(2 * np.pi * variance) + square / variance) / 2)


def run_problem(seed: int, method: str) -> dict[str, Any]:
    import keras

    problem = make_problem(seed)
    inputs = keras.Input(problem["weights"].shape)
    with warnings.catch_warnings(action="ignore"):
        study = cpe.sweep(
            keras.Sequential([inputs, keras.layers.Dense(1, use_bias=False)]),
            problem["train"],
            problem["test"],
            lams=LAMS,
            method=method,
            prior=cpe.priors.Normal(problem["prior_scale"]),
            likelihood=cpe.likelihoods.Gaussian(problem["noise_scale"]),
            seeds=[seed],
            point_fit=False,
            workers=1,
            verbose=False,
        )
    losses = [true_loss(problem, lam, method == "mfvi") for lam in (LAMS[0], LAMS[-1], 0.999, 1.001)]
    return {
        "seed": seed,
        "verdict": study.verdict,
        **study.summary["panels"][0]["slope_at_one"],
        "difference": (losses[1] - losses[0]) / math.log(LAMS[-1] / LAMS[0]),
        "derivative": (losses[3] - losses[2]) / 0.002,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=("exact", "mfvi"), default="exact")
    parser.add_argument("--problems", type=int, default=200)
    parser.add_argument("--out", type=Path, default=Path("runs"), help="keeps finished problems, so that it resumes")
    arguments = parser.parse_args()
    path = arguments.out / f"coverage-{arguments.method}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    for seed in range(len(rows), arguments.problems):
        rows.append(run_problem(seed, arguments.method))
        with path.open("a") as file:
            print(json.dumps(rows[-1]), file=file)

    rows = rows[: arguments.problems]
    covered = sum(row["low"] <= row["difference"] <= row["high"] for row in rows)
    wrong = sum(row["verdict"] == ("cold" if row["derivative"] > 0 else "warm") for row in rows)
    verdicts = {name: sum(row["verdict"] == name for row in rows) for name in ("cold", "warm", "flat", "inconclusive")}
    print(f"{arguments.method}, {len(rows)} problems: {verdicts}")
    print(f"The interval covers the true difference in {covered} ({covered / len(rows):.1%}).")
    print(f"The verdict contradicts the true derivative's sign in {wrong} ({wrong / len(rows):.1%}).")


if __name__ == "__main__":
    main()
