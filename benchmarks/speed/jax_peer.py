"""`mlp` in NumPyro and in BlackJAX, for their own venv: `python jax_peer.py svi|mclmc DATA.npz NOISE_SCALE STEPS`."""

import itertools
import json
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

LAMS, BATCH_SIZE = (0.5, 1, 2, 4, 8, 16), 100


def first_weights(inputs: int) -> dict[str, Any]:
    """As Keras starts them."""
    rng, weights = np.random.default_rng(0), {}
    for layer, shape in enumerate(itertools.pairwise((inputs, 50, 50, 1))):
        weights[f"kernel{layer}"] = jnp.float32(rng.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape)))
        weights[f"bias{layer}"] = jnp.zeros(shape[1])
    return weights


def network(weights: dict[str, Any], x: Any) -> Any:
    for layer in range(3):
        x = (jax.nn.relu(x) if layer else x) @ weights[f"kernel{layer}"] + weights[f"bias{layer}"]
    return x[:, 0]


def svi(x: Any, y: Any, noise_scale: float, steps: int) -> None:
    """Print the CPU seconds of six fits that share one compilation, and the F of each."""
    import numpyro
    import optax
    from numpyro import distributions, infer

    start, first = time.process_time(), first_weights(x.shape[1])

    def model(lam: Any) -> None:
        weights = {n: numpyro.sample(n, distributions.Normal().expand(w.shape).to_event()) for n, w in first.items()}
        with numpyro.plate("rows", len(y), subsample_size=BATCH_SIZE) as rows, numpyro.handlers.scale(scale=lam):
            numpyro.sample("y", distributions.Normal(network(weights, x[rows]), noise_scale), obs=y[rows])

    guide = infer.autoguide.AutoNormal(model, init_loc_fn=infer.init_to_value(values=first), init_scale=0.01)
    rate = optax.linear_schedule(0.01, 0, steps // 2, steps // 2)
    fitter = infer.SVI(model, guide, optax.adam(rate), infer.TraceMeanField_ELBO())
    state = fitter.init(jax.random.key(0), 1.0)
    fit = jax.jit(lambda lam: jax.lax.scan(lambda now, _: fitter.update(now, lam), state, length=steps)[0])
    fits = [jax.block_until_ready(fitter.get_params(fit(float(lam)))) for lam in LAMS]
    seconds, free_energies, rng = time.process_time() - start, [], np.random.default_rng(0)
    for lam, fitted in zip(LAMS, fits, strict=True):
        parts = {name: (fitted[f"{name}_auto_loc"], fitted[f"{name}_auto_scale"]) for name in first}
        kl = sum(jnp.sum((mean**2 + sd**2 - 1) / 2 - jnp.log(sd)) for mean, sd in parts.values())
        draws = ({name: rng.normal(*pair) for name, pair in parts.items()} for _ in range(32))
        gibbs = -np.mean([jax.scipy.stats.norm.logpdf(y, network(draw, x), noise_scale).mean() for draw in draws])
        free_energies.append(float(gibbs + kl / (lam * len(y))))
    print(json.dumps({"seconds": seconds, "free_energies": free_energies}))


def mclmc(x: Any, y: Any, noise_scale: float, steps: int) -> None:
    """Take that many steps, of one gradient each, for each line of input."""
    import blackjax
    from blackjax.mcmc.integrators import isokinetic_velocity_verlet

    def log_density(weights: dict[str, Any]) -> Any:
        squares = sum(jnp.sum(tensor**2) for tensor in weights.values())
        return -(jnp.sum((y - network(weights, x)) ** 2) / noise_scale**2 + squares) / 2

    sampler = blackjax.mclmc(log_density, L=10.0, step_size=0.01, integrator=isokinetic_velocity_verlet)
    state, keys = sampler.init(first_weights(x.shape[1]), jax.random.key(0)), jax.random.split(jax.random.key(1), steps)
    run = jax.jit(lambda start: jax.lax.scan(lambda now, key: (sampler.step(key, now)[0], None), start, keys)[0])
    for _ in sys.stdin:
        state = jax.block_until_ready(run(state))
        print(flush=True)


if __name__ == "__main__":
    task, data = {"svi": svi, "mclmc": mclmc}[sys.argv[1]], np.load(sys.argv[2])
    task(jnp.asarray(data["x"]), jnp.asarray(data["y"]), float(sys.argv[3]), int(sys.argv[4]))
