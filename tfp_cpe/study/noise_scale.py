"""Estimating a Gaussian likelihood's noise from the training data."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfp_cpe.checks import InputError
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.likelihoods import Gaussian
from tfp_cpe.study.job import Job, Outcome
from tfp_cpe.study.plan import Setting

NUM_FOLDS = 4
_MAX_ROUNDS = 6
_SETTLED_FACTOR = 1.1


def lacks_noise_scale(setting: Setting) -> bool:
    return isinstance(setting.likelihood, Gaussian) and setting.likelihood.noise_scale is None


def check_estimable(train: Examples) -> None:
    if len(train) < 2 * NUM_FOLDS or not train.y.var(axis=0).any():
        raise InputError(
            f"Estimating the noise needs at least {2 * NUM_FOLDS} training examples whose targets vary. "
            "Pass `Gaussian(noise_scale=...)`."
        )


def estimate_noise_scale(job: Job, run: Callable[[list[Job]], list[Outcome]]) -> Setting:
    """The job's setting, with the noise scale at which out-of-fold errors are as large as the fits predict.

    A fit needs a noise scale itself, and underfits with one that is too large. So each round refits the folds
    with the last round's estimate, until that settles.

    Args:
        job: Gives the method, setting, λ, seed and training data. No other data is used.
    """
    train = job.data["train"]
    folds = np.array_split(np.random.default_rng(0).permutation(len(train)), NUM_FOLDS)
    splits = [{"train": train[np.setdiff1d(np.arange(len(train)), rows)], "test": train[rows]} for rows in folds]
    scale = math.sqrt(train.y.var(axis=0).mean()) / 2
    for _ in range(_MAX_ROUNDS):
        setting = replace(job.setting, likelihood=Gaussian(scale))
        outcomes = run([replace(job, setting=setting, data=split) for split in splits])
        misfit = math.sqrt(np.mean([outcome.standardised_error for outcome in outcomes]))
        if not 0 < misfit < math.inf:
            raise InputError(
                "The noise can't be estimated, as a fit diverged or left no error. Standardise the data, or pass "
                "`Gaussian(noise_scale=...)`."
            )
        # Where most of the error is uncertainty about the weights, it says little about the noise.
        is_identified = np.mean([outcome.epistemic_variance for outcome in outcomes]) < scale**2
        scale *= misfit
        if settled := max(misfit, 1 / misfit) < _SETTLED_FACTOR:
            break
    is_sound = settled and is_identified and not any(outcome.trouble for outcome in outcomes)
    return replace(job.setting, likelihood=Gaussian(scale), noise_source="estimated" if is_sound else "unreliable")
