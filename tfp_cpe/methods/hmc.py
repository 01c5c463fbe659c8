"""Full-batch Hamiltonian Monte Carlo from `tfp.mcmc`: the reference for small non-linear models."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.core import noise
from tfp_cpe.core.batch_statistics import moving_statistics
from tfp_cpe.core.draw_store import Draw, DrawStore
from tfp_cpe.core.energy import Energy
from tfp_cpe.core.keras_internals import all_layers
from tfp_cpe.core.likelihoods import Likelihood
from tfp_cpe.core.method import Fit, Method, Run, Target, Training
from tfp_cpe.core.priors import Prior
from tfp_cpe.core.probability import mcmc
from tfp_cpe.core.samples import Samples, describe_target
from tfp_cpe.core.tracing import traced
from tfp_cpe.layers.weight import refuse_variational

_MAX_WEIGHTS = 20_000
_MAX_DIVERGENT_SHARE = 0.02
_BURN_IN, _MIN_TRANSITIONS, _MIN_THINNING = 500, 1000, 3
_TRANSITIONS_PER_CALL = 50  # Between calls, progress is reported and Ctrl-C is heard.

_DIVERGENT = (
    "Many of HMC's trajectories diverged, so it has missed part of the posterior. Standardise the data, or use a "
    "narrower prior or a smoother activation."
)


def hmc(
    model: keras.Model,
    train: Any,
    likelihood: Likelihood,
    *,
    prior: Prior | None = None,
    lam: float = 1.0,
    num_draws: int = 1000,
    burn_in: int = _BURN_IN,
    thinning: int = 1,
    seed: int = 0,
) -> Samples:
    """Sample a small plain model's tempered posterior by the No-U-Turn sampler (Hoffman and Gelman, 2014).

    The chain starts from the model's weights, and leaves them as they are. The model is called as in inference,
    and its regularizers are ignored: `prior` takes their place. For several chains, `merge` those of several seeds.

    Args:
        train: A pair `(x, y)`, or a batched `tf.data.Dataset`. Every step uses all of it.
        prior: One of `tfp_cpe.priors`, for every trainable weight. N(0, 1) by default.
        burn_in: The transitions before the first draw, over which the step size adapts.
        thinning: The transitions from one draw to the next.
    """
    target = Target.checked(model, train, prior, likelihood, lam)
    target.require_whole_data("hmc")
    _check_model(model)
    lengths = whole_number("num_draws", num_draws), whole_number("burn_in", burn_in), whole_number("thinning", thinning)
    fit = _sample(model, target, *lengths, whole_number("seed", seed, minimum=0), report=lambda share: None)
    if fit.trouble:
        warnings.warn(fit.trouble, stacklevel=2)
    assert isinstance(fit.posterior, Samples)
    return fit.posterior


class HMC(Method):
    """`hmc` as a method of `sweep`. An epoch is one transition."""

    def check(self, model: keras.Model, target: Target, training: Training) -> list[str]:
        target.require_whole_data("hmc")
        if training.batch_size or training.optimizer or training.learning_rate:
            raise InputError(
                "The method 'hmc' uses all the data in each step, and adapts its step size. Leave out `batch_size`, "
                "`optimizer` and `learning_rate`."
            )
        _check_model(model)
        return []

    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        if training.epochs is None:
            burn_in, thinning = _BURN_IN, max(math.ceil(_MIN_TRANSITIONS / run.num_draws), _MIN_THINNING)
        else:
            burn_in = math.ceil(training.epochs / 3)
            thinning = max((training.epochs - burn_in) // run.num_draws, 1)
        return _sample(model, target, run.num_draws, burn_in, thinning, run.seed, run.report)


def _check_model(model: keras.Model) -> None:
    refuse_variational(model.weights)
    if moving_statistics(model):
        raise InputError("HMC can't sample through BatchNorm that is still training. Freeze or remove it, or use SGLD.")
    if (count := sum(math.prod(weight.shape) for weight in model.trainable_weights)) > _MAX_WEIGHTS:
        raise InputError(
            f"HMC is for models of up to {_MAX_WEIGHTS:,} trainable weights, and this one has {count:,}. "
            "Freeze some layers, or use SGLD."
        )


def _sample(
    model: keras.Model,
    target: Target,
    num_draws: int,
    burn_in: int,
    thinning: int,
    seed: int,
    report: Callable[[float], None],
) -> Fit:
    energy = Energy(model, target, training=False)
    x, y = tf.nest.map_structure(tf.constant, (target.train.x, target.train.y))
    sampler = mcmc().NoUTurnSampler(
        lambda position: -energy(position, x, y) / energy.penalty_weight,
        step_size=tf.constant(min(target.prior.scale, math.sqrt(energy.penalty_weight)), tf.float64),
    )
    kernel = mcmc().DualAveragingStepSizeAdaptation(sampler, int(0.8 * burn_in), target_accept_prob=0.8)

    def advance(position: Any, state: Any, key: Any) -> Any:
        return mcmc().sample_chain(
            _TRANSITIONS_PER_CALL,
            position,
            previous_kernel_results=state,
            kernel=kernel,
            trace_fn=lambda _, results: results.inner_results.has_divergence,
            return_final_kernel_results=True,
            seed=key,
        )

    # Here XLA pays on a CPU too: a trajectory is thousands of tiny operations.
    use_xla = all(layer.supports_jit for layer in all_layers(model))
    compiled = traced(advance, jit_compile=use_xla)
    position, total, store = energy.position(), burn_in + num_draws * thinning, DrawStore()
    state, divergent = kernel.bootstrap_results(position), 0
    draws: list[Draw] = []
    for start in range(0, total, _TRANSITIONS_PER_CALL):
        key = tf.constant(np.array([noise.key_from(seed, 3, start)]).view(np.int32))
        positions, has_diverged, state = compiled(position, state, key)
        position = positions[-1]
        past_burn_in = np.arange(start, min(start + _TRANSITIONS_PER_CALL, total)) + 1 - burn_in
        divergent += int(has_diverged.numpy()[np.flatnonzero(past_burn_in > 0)].sum())
        kept = positions.numpy()[np.flatnonzero((past_burn_in > 0) & (past_burn_in % thinning == 0))]
        draws += map(store.add, kept)
        report(min((start + _TRANSITIONS_PER_CALL) / total, 1))

    share = divergent / (total - burn_in)
    return Fit(
        Samples(
            model,
            target.likelihood,
            energy.variables,
            [draws],
            describe_target(target.lam, len(target.train), target.prior),
        ),
        steps=total,
        trouble=_DIVERGENT if share > _MAX_DIVERGENT_SHARE else None,
        figures={"learning_rate": float(state.new_step_size), "divergent_share": share},
    )
