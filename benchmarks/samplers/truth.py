"""The problems' true losses, by long runs of NumPyro's NUTS. It shares no code with the package, nor its venv.

Usage: python -m benchmarks.samplers.truth FOLDER NUMBER_OF_PROBLEMS
"""

import functools
import itertools
import json
import math
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.diagnostics import split_gelman_rubin
from numpyro.infer.hmc import hmc
from scipy import special

from benchmarks.samplers.problems import LAMS, Problem, make_problem

_CHAINS, _WARM_UP, _DRAWS, _TREE_DEPTH = 4, 500, 1000, 8


def log_likelihoods(activation: str, widths: tuple[int, ...], z: Any, scale: Any, noise: Any, x: Any, y: Any) -> Any:
    """Of each example, at the weights `z` in units of the fan-in prior."""
    for layer, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        kernel, bias, z = jnp.split(z, [inputs * outputs, (inputs + 1) * outputs])
        x = getattr(jax.nn, activation)(x) if layer else x
        x = scale * (x @ kernel.reshape(inputs, outputs) * math.sqrt(2 / inputs) + 0.15 * bias)
    if widths[-1] == 1:
        return jax.scipy.stats.norm.logpdf(y, x[:, 0], noise)
    return jnp.sum(jax.nn.log_softmax(x) * jax.nn.one_hot(y, widths[-1]), axis=1)


@functools.partial(jax.jit, static_argnums=(0, 1))
def run_chain(activation: str, widths: tuple[int, ...], key: Any, lam: Any, sizes: Any, parts: Any) -> Any:
    """Each draw's log-likelihoods of the training and of the test data, and the population's under the whole chain."""

    def of(z: Any, data: Any) -> Any:
        return log_likelihoods(activation, widths, z, *sizes, *data)

    train, test, population = parts
    start, transition = hmc(lambda z: z @ z / 2 - lam * of(z, train).sum(), algo="NUTS")
    first, key = jax.random.split(key)
    z = jax.random.normal(first, (sum((inputs + 1) * outputs for inputs, outputs in itertools.pairwise(widths)),))
    state = start(z, _WARM_UP, max_tree_depth=_TREE_DEPTH, find_heuristic_step_size=False, rng_key=key)
    draws = jax.lax.scan(lambda now, _: (transition(now), now.z), state, length=_WARM_UP + _DRAWS)[1][_WARM_UP:]
    pooled = jax.nn.logsumexp(jax.lax.map(lambda z: of(z, population), draws), axis=0) - math.log(_DRAWS)
    return [*(jax.vmap(of, (0, None))(draws, data) for data in (train, test)), pooled]


def bayes_loss(log_p: Any) -> float:
    log_p = log_p.reshape(-1, log_p.shape[-1])
    return float(np.mean(math.log(len(log_p)) - special.logsumexp(log_p, axis=0)))


def losses(problem: Problem, lam: float, seed: int) -> dict[str, float]:
    """Ĝ and B with their standard errors between the chains, and the R-hat of ℓ."""
    sizes, model = (problem.prior_scale, problem.noise_scale or 1.0), (problem.activation, problem.widths)
    keys = jax.random.split(jax.random.key(1000 * seed + round(10 * lam)), _CHAINS)
    parts = problem.train, problem.test, problem.population
    chains = [run_chain(*model, key, float(lam), sizes, parts) for key in keys]
    train, test, population = (np.array(part, np.float64) for part in zip(*chains, strict=True))
    without_chain = [bayes_loss(np.delete(test, chain, axis=0)) for chain in range(_CHAINS)]
    return {
        "gibbs_train": -train.mean(),
        "gibbs_train_se": train.mean(axis=(1, 2)).std(ddof=1) / math.sqrt(_CHAINS),
        "bayes_test": bayes_loss(test),
        "bayes_test_se": math.sqrt((_CHAINS - 1) * np.var(without_chain)),
        "bayes_population": bayes_loss(population),
        "rhat": float(split_gelman_rubin(train.sum(axis=2))),
    }


if __name__ == "__main__":
    for seed in range(int(sys.argv[2])):
        if not (path := Path(sys.argv[1], f"truth-{seed}.json")).exists():
            path.write_text(json.dumps([losses(make_problem(seed), lam, seed) for lam in (LAMS[0], LAMS[-1])]))
