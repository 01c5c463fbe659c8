"""How often `explain` names a cause that was planted, and how often it invents one. It resumes.

    python benchmarks/planted_causes.py OUT [--kinds KIND ...] [--workers N]

Each problem's sizes and strengths come from its seed.
"""

import argparse
import functools
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import tfp_cpe as cpe

_HELD_OUT = 2000


def _parts(x: Any, y: Any) -> dict[str, Any]:
    rows = {
        "validation": slice(_HELD_OUT),
        "test": slice(_HELD_OUT, 2 * _HELD_OUT),
        "train": slice(2 * _HELD_OUT, None),
    }
    return {part: (x[own].astype(np.float32), y[own]) for part, own in rows.items()}


def linear(rng: np.random.Generator, narrowing: float = 1.0, extra_noise: float = 1.0) -> dict[str, Any]:
    """A regression whose weights come from N(0, 1), and a model of it that may be wrong in one way."""
    inputs, noise = int(rng.integers(4, 13)), float(rng.uniform(0.5, 2))
    x = rng.normal(size=(2 * _HELD_OUT + int(rng.integers(6, 13)) * inputs, inputs))
    y = x @ rng.normal(size=inputs) + rng.normal() + noise * rng.normal(size=len(x))
    prior, likelihood = cpe.priors.Normal(1 / narrowing), cpe.likelihoods.Gaussian(noise * extra_noise)
    return {"model": cpe.models.linear, **_parts(x, y), "prior": prior, "likelihood": likelihood}


def collinear(rng: np.random.Generator) -> dict[str, Any]:
    """A right linear model whose many inputs share a few factors. Independent weights then predict far too widely."""
    inputs, factors, noise = int(rng.integers(40, 80)), int(rng.integers(2, 5)), float(rng.uniform(0.5, 2))
    x = rng.normal(size=(2 * _HELD_OUT + int(rng.integers(60, 120)), factors)) @ rng.normal(size=(factors, inputs))
    y = x @ rng.normal(0, 0.3, inputs) + rng.normal(0, 0.3) + noise * rng.normal(size=len(x))
    prior, likelihood = cpe.priors.Normal(0.3), cpe.likelihoods.Gaussian(noise)
    return {"model": cpe.models.linear, **_parts(x, y), "prior": prior, "likelihood": likelihood}


def mean_field(rng: np.random.Generator) -> dict[str, Any]:
    """A network of the model's own form, drawn from its prior. So the model is right, and only MFVI can be wrong."""
    inputs, width, noise = int(rng.integers(2, 5)), 8, 0.3
    x = rng.normal(size=(2 * _HELD_OUT + int(rng.integers(60, 120)), inputs))
    hidden = np.maximum(x @ rng.normal(size=(inputs, width)) + rng.normal(size=width), 0)
    y = hidden @ rng.normal(size=width) + rng.normal() + noise * rng.normal(size=len(x))
    model = functools.partial(cpe.models.mlp, hidden=[width])
    return {"model": model, **_parts(x, y), "prior": cpe.priors.Normal(), "likelihood": cpe.likelihoods.Gaussian(noise)}


def augmentation(rng: np.random.Generator) -> dict[str, Any]:
    """Two classes, and an augmentation that jitters the inputs by more than their labels allow."""
    import keras

    x = rng.normal(size=(2 * _HELD_OUT + int(rng.integers(150, 250)), 3))
    logits = np.maximum(x @ rng.normal(size=(3, 4)) + rng.normal(size=4), 0) @ rng.normal(size=(4, 2))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    model, jitter = functools.partial(cpe.models.mlp, hidden=[4]), keras.layers.GaussianNoise(rng.uniform(0.7, 1))
    return {"model": model, **_parts(x, y), "prior": cpe.priors.Normal(), "augment": jitter}


def symmetry(rng: np.random.Generator) -> dict[str, Any]:
    """Two classes that ignore the inputs' signs, and an augmentation that flips those, as a mirror flips an image."""
    import tensorflow as tf

    def flip(x: Any, seed: Any) -> Any:
        return x * tf.sign(tf.random.stateless_uniform(tf.shape(x), seed, -1, 1))

    x = rng.normal(size=(2 * _HELD_OUT + int(rng.integers(150, 250)), 4))
    y = ((np.abs(x) - 0.8) @ rng.normal(0, 3, 4) + rng.logistic(size=len(x)) > 0).astype(int)
    model = functools.partial(cpe.models.mlp, hidden=[16])
    return {"model": model, **_parts(x, y), "prior": cpe.priors.Normal(), "augment": flip}


# By the cause that is planted, and any variety after a hyphen: how to make a problem, and how many there are.
KINDS = {
    "none": (linear, 20),
    "prior": (lambda rng: linear(rng, narrowing=rng.uniform(8, 25)), 10),
    "likelihood": (lambda rng: linear(rng, extra_noise=rng.uniform(2.5, 6)), 10),
    "approximation": (mean_field, 6),
    "augmentation": (augmentation, 3),
    "approximation-collinear": (collinear, 10),
    "augmentation-symmetry": (symmetry, 3),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--kinds", nargs="+", default=list(KINDS), choices=KINDS)
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for kind in arguments.kinds:
        (make, count), cause, found = KINDS[kind], kind.partition("-")[0], []
        for seed in range(count):
            if not (summary := (out := arguments.out / f"{kind}-{seed}") / "summary.json").exists():
                problem = make(np.random.default_rng([list(KINDS).index(kind), seed]))
                cpe.explain(**problem, out=out, workers=arguments.workers, verbose=False)
            found.append(json.loads(summary.read_text(encoding="utf-8"))["cause"])
        print(
            f"{kind}: named in {found.count(cause)} of {count}. Otherwise {[own for own in found if own != cause]}",
            flush=True,
        )


if __name__ == "__main__":
    main()
