"""HMC as a function, and as a method of `sweep`."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import keras

from tfp_cpe.aliases import Data
from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.methods.hmc.sampler import MAX_TREE_DEPTH, NoUTurnSampler
from tfp_cpe.notices import Notice, notice
from tfp_cpe.posteriors.samples import MAX_REMEMBERED, Samples
from tfp_cpe.priors import Prior
from tfp_cpe.training.chains.method import ChainMethod, check_full_batch, count_weights
from tfp_cpe.training.chains.runner import ChainRunner
from tfp_cpe.training.method import Fit, Run, Target, Training
from tfp_cpe.training.on_features import allowing_features, on_features

_MAX_WEIGHTS = 20_000
_MAX_FAULTY_SHARE = 0.02
_BURN_IN = 500
_MIN_TRANSITIONS = 1000
_MIN_THINNING = 3
_BUDGET = 6000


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
    chains: int = 1,
    seed: int = 0,
) -> Samples:
    """Sample a small plain model's tempered posterior by the No-U-Turn sampler (Hoffman and Gelman, 2014).

    Each chain starts from the model's weights, and leaves them as they are. The model is called as in inference,
    and its regularizers are ignored: `prior` takes their place. It warns if many trajectories diverge, or are cut
    short by the limit on the tree's depth.

    Args:
        model: A built Keras model.
        train: A pair `(x, y)`, or a batched `tf.data.Dataset`. Every step uses all of it.
        likelihood: One of `tfp_cpe.likelihoods`.
        prior: One of `tfp_cpe.priors`, for every trainable weight. `FanIn()` by default.
        lam: λ, the power of the likelihood.
        num_draws: How many draws to keep from each chain.
        burn_in: The transitions before the first draw, over which the step size adapts.
        thinning: The transitions from one draw to the next.
        chains: How many chains to run and pool.
        seed: Fixes the chains.

    Returns:
        The draws, whose `diagnose` says whether to trust them.
    """
    target = Target.checked(model, train, prior, likelihood, lam)
    method = HMC(chains=chains)
    method.check(model, target, Training())
    burn_in = whole_number("burn_in", burn_in)
    thinning = whole_number("thinning", thinning)
    seed = whole_number("seed", seed, minimum=0)
    num_draws = whole_number("num_draws", num_draws)
    run = Run(seed, num_draws, report=lambda share: None, scratch=None)
    with allowing_features():
        fit = _sample(model, target, run, chains=chains, burn_in=burn_in, thinning=thinning, budget=0)
    for doubt in [fit.trouble, *method.check_fits([fit.figures])]:
        if doubt:
            warnings.warn(str(doubt), stacklevel=2)
    if not isinstance(fit.posterior, Samples):
        raise InputError("The model's weights are not finite, so no chain can start from them. Build it anew.")
    if len(fit.posterior) * len(target.train) <= MAX_REMEMBERED:
        (on_train,) = fit.posterior.evaluate({"train": target.train}, len(fit.posterior), seed=0).values()
        fit.posterior.remember(on_train.log_likelihoods)
    return fit.posterior


@dataclass(frozen=True, kw_only=True)
class HMC(ChainMethod):
    """`hmc` as a method of `sweep`. An epoch is one transition."""

    revision = 3
    is_full_batch = True

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        check_full_batch("hmc", model, target, training)
        count = count_weights(model)
        if count > _MAX_WEIGHTS:
            raise InputError(
                f"HMC is for models of up to {_MAX_WEIGHTS:,} trainable weights, and this one has {count:,}. "
                "Freeze some layers, or use SGLD."
            )
        self.refuse_a_budget_if(training.epochs is not None)
        return []

    def check_fits(self, figures: Sequence[Mapping[str, float]]) -> list[Notice]:
        share = max(of_fit.get("max_depth_share", 0) for of_fit in figures)
        if share > _MAX_FAULTY_SHARE:
            return [notice("tree-depth", share=share, steps=2**MAX_TREE_DEPTH)]
        return []

    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        if training.epochs is None:
            burn_in = _BURN_IN
            thinning = max(math.ceil(_MIN_TRANSITIONS / run.num_draws), _MIN_THINNING)
            budget = self.max_steps or max(_BUDGET, burn_in + thinning * run.num_draws)
        else:
            burn_in = math.ceil(training.epochs / 3)
            thinning = max((training.epochs - burn_in) // run.num_draws, 1)
            budget = 0
        return _sample(model, target, run, chains=self.chains, burn_in=burn_in, thinning=thinning, budget=budget)


def _sample(
    model: keras.Model, target: Target, run: Run, *, chains: int, burn_in: int, thinning: int, budget: int
) -> Fit:
    reduced = on_features(model, target)
    sampler = NoUTurnSampler(reduced.network, reduced.target, burn_in=burn_in, thinning=thinning)
    fit = ChainRunner(sampler, model, target, run, chains=chains, budget=budget).fit()
    if fit.figures.get("divergent_share", 0) > _MAX_FAULTY_SHARE:
        return replace(fit, trouble=notice("divergent-trajectories"))
    return fit
