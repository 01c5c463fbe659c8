"""HMC as a function, and as a method of `sweep`."""

import math
import warnings

import keras

from tfp_cpe.aliases import Data
from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.layers.weight import refuse_variational
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.methods.hmc.chain import Chain
from tfp_cpe.networks.batch_statistics import moving_statistics
from tfp_cpe.posteriors.samples import Samples, describe_target
from tfp_cpe.priors import Prior
from tfp_cpe.report.notices import Notice, notice
from tfp_cpe.training.chains import ChainMethod
from tfp_cpe.training.checkpoint import Pace
from tfp_cpe.training.method import Fit, Run, Target, Training

_MAX_WEIGHTS = 20_000
_MAX_DIVERGENT_SHARE = 0.02
_BURN_IN, _MIN_TRANSITIONS, _MIN_THINNING = 500, 1000, 3


def hmc(
    model: keras.Model,
    train: Data,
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
        model: A built Keras model.
        train: A pair `(x, y)`, or a batched `tf.data.Dataset`. Every step uses all of it.
        likelihood: One of `tfp_cpe.likelihoods`.
        prior: One of `tfp_cpe.priors`, for every trainable weight. N(0, 1) by default.
        lam: λ, the power of the likelihood.
        num_draws: How many draws to keep.
        burn_in: The transitions before the first draw, over which the step size adapts.
        thinning: The transitions from one draw to the next.
        seed: Fixes the chain.

    Returns:
        The draws, whose `mixing` says whether to trust them.
    """
    target = Target.checked(model, train, prior, likelihood, lam)
    target.require_whole_data("hmc")
    _check_model(model)
    chain = Chain(
        model,
        target,
        num_draws=whole_number("num_draws", num_draws),
        burn_in=whole_number("burn_in", burn_in),
        thinning=whole_number("thinning", thinning),
        seed=whole_number("seed", seed, minimum=0),
    )
    while chain.steps < chain.length:
        chain.advance()
    fit = _as_fit(model, target, chain)
    if fit.trouble:
        warnings.warn(str(fit.trouble), stacklevel=2)
    assert isinstance(fit.posterior, Samples)
    return fit.posterior


class HMC(ChainMethod):
    """`hmc` as a method of `sweep`. An epoch is one transition."""

    revision = 2
    is_full_batch = True

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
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
        chain = Chain(model, target, num_draws=run.num_draws, burn_in=burn_in, thinning=thinning, seed=run.seed)
        if folder := run.checkpoint("chain"):
            chain.restore(folder)
        pace = Pace()
        while chain.steps < chain.length:
            chain.advance()
            if folder:
                pace.save_if_due(lambda: chain.save(folder), is_finished=chain.steps == chain.length)
            run.report(chain.steps / chain.length)
        return _as_fit(model, target, chain)


def _check_model(model: keras.Model) -> None:
    refuse_variational(model.weights)
    if moving_statistics(model):
        raise InputError("HMC can't sample through BatchNorm that is still training. Freeze or remove it, or use SGLD.")
    if (count := sum(math.prod(weight.shape) for weight in model.trainable_weights)) > _MAX_WEIGHTS:
        raise InputError(
            f"HMC is for models of up to {_MAX_WEIGHTS:,} trainable weights, and this one has {count:,}. "
            "Freeze some layers, or use SGLD."
        )


def _as_fit(model: keras.Model, target: Target, chain: Chain) -> Fit:
    described = describe_target(target.lam, len(target.train), target.prior)
    share = chain.divergent / (chain.length - chain.burn_in)
    return Fit(
        Samples(model, target.likelihood, model.trainable_weights, [chain.draws], described),
        steps=chain.length,
        trouble=notice("divergent-trajectories") if share > _MAX_DIVERGENT_SHARE else None,
        figures={"learning_rate": chain.step_size, "divergent_share": share},
    )
