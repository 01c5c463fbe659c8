"""How often `explain` names a cause that was planted in a network, and how often it names a wrong one. It resumes.

    python benchmarks/planted_causes.py OUT [--kinds KIND ...] [--count N] [--minutes M] [--workers N]

Each problem comes from a seed, and is screened before `explain` sees it, by long chains and on other held-out examples.
A planted fault is kept if it gives a slope of at least 0.04, of which its cure removes at least half. A right model is
kept if its slope is within 0.01 of 0. It then counts as `approximation` if MFVI has a slope of at least 0.04, and as
`none` if MFVI's is within 0.01 too.
"""

import argparse
import functools
import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np

import tfp_cpe as cpe

_HELD_OUT = 1000  # In each of the validation, the test and the screening part.
_STRONG_SLOPE = 0.04
_NO_SLOPE = 0.01
_WIDTH = 6


@dataclass(frozen=True)
class Problem:
    """Examples, the options that give `explain` a faulty model of them, and the changes to those that cure it."""

    x: Any
    y: Any
    options: dict[str, Any]
    cure: dict[str, Any] = field(default_factory=dict)

    def part(self, number: int) -> tuple[Any, Any]:
        """The first three are held out, and the fourth is for training."""
        rows = slice(number * _HELD_OUT, None if number == 3 else (number + 1) * _HELD_OUT)
        return self.x[rows].astype(np.float32), self.y[rows]


def _teacher(rng: np.random.Generator, num_train: int, copies: int) -> tuple[Any, Any]:
    """Inputs, each in that many `copies`, and the outputs of a network that is drawn from N(0, 1)."""
    factors = rng.normal(size=(3 * _HELD_OUT + num_train, int(rng.integers(2, 5))))
    x = np.repeat(factors, copies, axis=1) / np.sqrt(copies)
    hidden = np.maximum(x @ rng.normal(size=(x.shape[1], _WIDTH)) + rng.normal(size=_WIDTH), 0)
    return x, hidden @ rng.normal(size=_WIDTH) + rng.normal()


def _regression(rng: np.random.Generator, num_train: int, noise: float, copies: int = 1, **fault: Any) -> Problem:
    x, outputs = _teacher(rng, num_train, copies)
    model = functools.partial(cpe.models.mlp, hidden=[_WIDTH])
    right = {"model": model, "prior": cpe.priors.Normal(), "likelihood": cpe.likelihoods.Gaussian(noise)}
    cure = {name: right.get(name, "none") for name in fault}
    return Problem(x, outputs + noise * rng.normal(size=len(x)), right | fault, cure)


def narrow_prior(rng: np.random.Generator) -> Problem:
    prior = cpe.priors.Normal(rng.uniform(0.08, 0.2))
    return _regression(rng, int(rng.integers(60, 120)), rng.uniform(0.4, 0.8), prior=prior)


def too_much_noise(rng: np.random.Generator) -> Problem:
    noise = rng.uniform(0.3, 0.6)
    likelihood = cpe.likelihoods.Gaussian(noise * rng.uniform(3, 6))
    return _regression(rng, int(rng.integers(40, 70)), noise, likelihood=likelihood)


def collinear(rng: np.random.Generator) -> Problem:
    """A right model, whose weights the data pins down only in sums. Independent ones then predict far too widely."""
    return _regression(rng, int(rng.integers(200, 300)), rng.uniform(0.4, 0.7), copies=int(rng.integers(15, 25)))


def many_examples(rng: np.random.Generator) -> Problem:
    """A right model, with so many noisy examples that MFVI may do too."""
    return _regression(rng, int(rng.integers(400, 600)), rng.uniform(2, 3))


def jitter(rng: np.random.Generator) -> Problem:
    """An augmentation that moves the inputs by more than their targets allow."""
    augment = keras.layers.GaussianNoise(rng.uniform(0.5, 0.8))
    return _regression(rng, int(rng.integers(50, 100)), rng.uniform(0.4, 0.7), augment=augment)


KINDS: dict[str, Callable[[np.random.Generator], Problem]] = {
    "prior": narrow_prior,
    "likelihood": too_much_noise,
    "augmentation": jitter,
    "approximation": collinear,
    "none": many_examples,
}


def _slope(problem: Problem, options: dict[str, Any], workers: int, method: str | None = None) -> float:
    """The slope at λ = 1 on the screening part. By default it is from long chains."""
    is_augmented = options.get("augment", "none") != "none"
    study = cpe.sweep(
        train=problem.part(3),
        test=problem.part(2),
        **options,
        method=method or ("sgld" if is_augmented else "mclmc"),
        lams=[0.5, 1, 2],
        num_draws=128,
        seeds=[1],  # Not that of `explain`.
        point_fit=False,
        workers=workers,
        verbose=False,
    )
    return float(study.table.query("lam == 1").d_bayes_test.item())


def screen(kind: str, problem: Problem, workers: int) -> dict[str, Any]:
    """Return the reference slopes, and whether they show the planted cause."""
    slope = _slope(problem, problem.options, workers)
    if problem.cure:
        cured = _slope(problem, problem.options | problem.cure, workers) if abs(slope) >= _STRONG_SLOPE else None
        return {"slope": slope, "cured": cured, "is_kept": cured is not None and abs(cured) <= abs(slope) / 2}
    if abs(slope) > _NO_SLOPE:
        return {"slope": slope, "is_kept": False}
    by_mfvi = _slope(problem, problem.options, workers, "mfvi")
    is_kept = abs(by_mfvi) >= _STRONG_SLOPE if kind == "approximation" else abs(by_mfvi) <= _NO_SLOPE
    return {"slope": slope, "by_mfvi": by_mfvi, "is_kept": is_kept}


def explained(kind: str, arguments: argparse.Namespace) -> list[list[str]]:
    """The causes that `explain` names for each of the first problems of a kind that pass the screen."""
    found: list[list[str]] = []
    for seed in range(arguments.most_seeds):
        problem = KINDS[kind](np.random.default_rng([list(KINDS).index(kind), seed]))
        folder = arguments.out / f"{kind}-{seed}"
        record = folder.with_suffix(".json")
        if not record.exists():
            record.write_text(json.dumps(screen(kind, problem, arguments.workers)))
        screened = json.loads(record.read_text())
        if screened["is_kept"]:
            if not (folder / "report.html").exists():
                parts = {"train": problem.part(3), "validation": problem.part(0), "test": problem.part(1)}
                run = {"minutes": arguments.minutes, "workers": arguments.workers, "verbose": False}
                cpe.explain(**problem.options, **parts, **run, out=folder)
            found.append(cpe.Explanation(folder).causes)
            screened["named"] = found[-1]
        print(kind, seed, screened, flush=True)
        if len(found) == arguments.count:
            break
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--kinds", nargs="+", default=list(KINDS), choices=KINDS)
    parser.add_argument("--count", type=int, default=4, help="how many problems of each kind to keep")
    parser.add_argument("--most-seeds", type=int, default=20, help="how many of each kind to screen at most")
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    for kind in arguments.kinds:
        found = explained(kind, arguments)
        num_named = sum(kind in causes for causes in found)
        num_wrong = sum(bool(set(causes) - {kind, "unknown"}) for causes in found)
        print(
            f"{kind}: named in {num_named} of {len(found)}, and a wrong cause, alone or beside it, in {num_wrong}.",
            flush=True,
        )


if __name__ == "__main__":
    main()
