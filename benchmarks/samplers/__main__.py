"""Sweep each problem by each method with its defaults, and hold the slopes at λ = 1 against those of NUTS.

The truth is the same central difference: on the population for the intervals and the verdicts, and on the sweep's own
test data for the biases. Finished runs are kept, so the command resumes. Delete them after a change to a method.
"""

import argparse
import json
import math
import os
import subprocess
import time
import warnings
from pathlib import Path
from typing import Any

import loky
import pandas as pd

import tfp_cpe as cpe
from benchmarks.samplers.problems import LAMS, make_problem
from tfp_cpe.cli import values

_ONE_THREAD = dict.fromkeys(["TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"], "1")


def run_problem(seed: int, method: str, num_draws: int, lams: list[float], path: Path) -> None:
    import keras

    problem, start = make_problem(seed), time.perf_counter()
    inputs, *hidden, outputs = problem.widths
    layers = [*(keras.layers.Dense(width, problem.activation) for width in hidden), keras.layers.Dense(outputs)]
    noise = problem.noise_scale
    with warnings.catch_warnings(action="ignore"):
        study = cpe.sweep(
            keras.Sequential([keras.Input((inputs,)), *layers]),
            problem.train,
            problem.test,
            lams=lams,
            method=values.method(method),
            prior=cpe.priors.FanIn(scale=problem.prior_scale),
            likelihood=cpe.likelihoods.Gaussian(noise) if noise else cpe.likelihoods.Categorical(),
            seeds=[seed],
            num_draws=num_draws,
            point_fit=False,
            workers=1,
            verbose=False,
        )
    (panel,) = study.summary["panels"]
    fits = study.table.filter(["lam", "gibbs_train", "bayes_test", "status", "steps"]).to_dict("records")
    found = {key: panel[key] for key in ("verdict", "reason", "slope_at_one")}
    path.write_text(json.dumps(found | {"fits": fits, "seconds": time.perf_counter() - start}))


def against_truth(found: dict[str, Any], truth: list[dict[str, float]]) -> dict[str, Any]:
    width, fits = math.log(LAMS[-1] / LAMS[0]), {fit["lam"]: fit for fit in found["fits"]}
    slope, on_test = ((truth[1][key] - truth[0][key]) / width for key in ("bayes_population", "bayes_test"))
    estimate = found["slope_at_one"] or dict.fromkeys(["value", "low", "high"], math.nan)
    pairs = [(fits[lam], true) for lam, true in zip((LAMS[0], LAMS[-1]), truth, strict=True) if lam in fits]
    return {
        "covered": estimate["low"] <= slope <= estimate["high"],
        "verdicts": found["verdict"] != "inconclusive",
        "wrong sign": found["verdict"] == ("cold" if slope > 0 else "warm"),
        "not converged": any(fit["status"] != "converged" for fit in fits.values()),
        "slope": estimate["value"] - on_test,
        **{
            name: sum(fit[key] - true[key] for fit, true in pairs) / (len(pairs) or math.nan)
            for name, key in (("Ĝ", "gibbs_train"), ("B", "bayes_test"))
        },
        "seconds": found["seconds"],
    }


def summarise(rows: pd.DataFrame) -> dict[str, Any]:
    counts = {name: int(rows[name].sum()) for name in ("covered", "verdicts", "wrong sign", "not converged")}
    biases = {f"bias of {name}": f"{rows[name].mean():.4f} ± {rows[name].sem():.4f}" for name in ("slope", "Ĝ", "B")}
    typical = {"median slope error": rows["slope"].abs().median(), "median seconds": rows["seconds"].median()}
    return counts | biases | {name: f"{value:.3g}" for name, value in typical.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"), help="a venv with NumPyro")
    parser.add_argument("--methods", nargs="+", default=["sgld", "mclmc", "mfvi"], help="with options after a colon")
    parser.add_argument("--problems", type=int, default=32)
    parser.add_argument("--draws", type=int, default=32, help="raise it to measure a sampler's bias")
    parser.add_argument("--lambda", dest="lams", nargs="+", type=float, choices=LAMS, default=list(LAMS))
    parser.add_argument("--workers", type=int, default=loky.cpu_count())
    parser.add_argument("--out", type=Path, default=Path("runs/samplers"))
    arguments = parser.parse_args()
    out, seeds = arguments.out, range(arguments.problems)
    out.mkdir(parents=True, exist_ok=True)
    if not all((out / f"truth-{seed}.json").exists() for seed in seeds):
        truth = [arguments.peers / "bin/python", "-m", "benchmarks.samplers.truth", out, str(len(seeds))]
        subprocess.run(truth, check=True)

    def path(method: str, seed: int) -> Path:
        return out / f"{method}-{arguments.draws}-{'-'.join(f'{lam:g}' for lam in arguments.lams)}-{seed}.json"

    left = [(seed, method) for seed in seeds for method in arguments.methods if not path(method, seed).exists()]
    with loky.ProcessPoolExecutor(arguments.workers, env=os.environ | _ONE_THREAD) as pool:
        jobs = [pool.submit(run_problem, s, m, arguments.draws, arguments.lams, path(m, s)) for s, m in left]
        for job in jobs:
            job.result()

    truths = [json.loads((out / f"truth-{seed}.json").read_text()) for seed in seeds]
    errors = [math.hypot(*(fit["bayes_test_se"] for fit in truth)) / math.log(LAMS[-1] / LAMS[0]) for truth in truths]
    rhats = {seed: round(max(fit["rhat"] for fit in truth), 2) for seed, truth in enumerate(truths)}
    unmixed = {seed: rhat for seed, rhat in rhats.items() if rhat > 1.01}
    print(f"{len(truths)} problems. The truth's R-hat of ℓ is at most 1.01, except in these: {unmixed}.")
    print(
        f"Its slopes have a median standard error of {pd.Series(errors).median():.4f}, and at most {max(errors):.4f}."
    )
    columns = {
        method: summarise(
            pd.DataFrame(against_truth(json.loads(path(method, s).read_text()), truths[s]) for s in seeds)
        )
        for method in arguments.methods
    }
    print(pd.DataFrame(columns).to_string())


if __name__ == "__main__":
    main()
