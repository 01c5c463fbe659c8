"""On data with a strong group effect, does the 95% interval of dB/dλ cover the truth, with `group` and without?

Each problem is a linear regression whose groups share an offset and part of their inputs. The truth is the slope on new
groups of the posterior that was fitted, computed in closed form here without the package.
"""

import argparse
import math
import warnings
from typing import Any

import numpy as np
import pandas as pd

import tfp_cpe as cpe

FEATURES, POPULATION = 5, 200_000
GROUP_SD, NOISE_SD, SHARED = 1.0, 0.3, 0.8  # The last is the share of the inputs' variance that lies between groups.


def make_table(rng: np.random.Generator, weights: Any, num_groups: int) -> pd.DataFrame:
    group = np.repeat(np.arange(num_groups), rng.integers(5, 40, num_groups))
    x = math.sqrt(SHARED) * rng.normal(size=(num_groups, FEATURES))[group]
    x += math.sqrt(1 - SHARED) * rng.normal(size=x.shape)
    y = x @ weights + GROUP_SD * rng.normal(size=num_groups)[group] + NOISE_SD * rng.normal(size=len(x))
    return pd.DataFrame(x).add_prefix("x").assign(group=group, y=y)


def true_slope(train: Any, weights: Any, prior_scale: float, noise_scale: float, population: Any) -> float:
    x, new = (np.column_stack([rows, np.ones(len(rows))]) for rows in (train[0].filter(like="x"), population))

    def loss(lam: float) -> float:
        covariance = np.linalg.inv(lam * x.T @ x / noise_scale**2 + np.eye(FEATURES + 1) / prior_scale**2)
        mean = covariance @ x.T @ train[1].to_numpy() * lam / noise_scale**2
        variance = noise_scale**2 + np.sum(new @ covariance * new, axis=1)
        square = (new @ mean - population @ weights) ** 2 + GROUP_SD**2 + NOISE_SD**2
        return float(np.mean(np.log(variance) + square / variance) / 2)

    return (loss(2) - loss(0.5)) / (2 * math.log(2))


def trial(seed: int, num_groups: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    weights, population = rng.normal(size=FEATURES), rng.normal(size=(POPULATION, FEATURES))
    table, prior_scale = make_table(rng, weights, num_groups), math.exp(rng.uniform(-3, 0))
    noise_scale, row = math.hypot(GROUP_SD, NOISE_SD), {}
    for name, role in {"with group": "group", "without": "ignore"}.items():
        data = cpe.data.load(table, target="y", validation_size=0, **{role: "group"})
        options = {"prior": cpe.priors.Normal(prior_scale), "likelihood": cpe.likelihoods.Gaussian(noise_scale)}
        options |= {"lams": (0.5, 1, 2), "method": "exact", "standardise": False, "point_fit": False}
        study = cpe.sweep(cpe.models.linear, data.train, data.test, **options, verbose=False)
        slope = study.summary["panels"][0]["slope_at_one"]
        truth = true_slope(data.train, weights, prior_scale, noise_scale, population)
        row[f"covered {name}"] = slope["low"] <= truth <= slope["high"]
        row[f"wrong sign {name}"] = slope["low"] * slope["high"] > 0 and slope["low"] * truth < 0
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--groups", type=int, default=60)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    results = pd.DataFrame([trial(seed, arguments.groups) for seed in range(arguments.trials)]).astype(float)
    print(results.agg(["mean", "sem"]).T.round(3))


if __name__ == "__main__":
    main()
