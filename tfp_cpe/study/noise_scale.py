"""Estimating a Gaussian likelihood's noise from the training data."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfp_cpe.checks import InputError
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.likelihoods import Gaussian
from tfp_cpe.core.probing import outputs_of_first, weights_of
from tfp_cpe.core.stream import Stream
from tfp_cpe.metrics.positions import weighted_variance
from tfp_cpe.random_streams import FixedSeed
from tfp_cpe.study.job import Job
from tfp_cpe.study.outcome import Outcome
from tfp_cpe.study.plan import NUM_FOLDS, Setting

_MAX_ROUNDS = 6
_SETTLED_FACTOR = 1.1


def with_noise_scales(
    settings: list[Setting], template: Job, run: Callable[[list[Job]], list[Outcome]], suffix: str = ""
) -> tuple[list[Setting], list[str]]:
    """Estimate each model's missing noise scale once, under its widest prior, which underfits least.

    Args:
        suffix: Tells the keys of these jobs from those for other data.
    """
    found: dict[str, Setting] = {}
    for setting in sorted((s for s in settings if s.lacks_noise_scale), key=lambda s: -s.prior.scale):
        if setting.model not in found:
            job = replace(
                template, setting=setting, key=f"noise-model{len(found)}{suffix}", name="a fold", saves_posterior=False
            )
            found[setting.model] = _estimate(job, run)
    notices = [
        f"{model}: The noise scale is estimated as {setting.likelihood.noise_scale:.3g} from residuals on examples "
        "that were left out of training, and is the same at every λ."
        for model, setting in found.items()
    ]
    return [
        replace(found[s.model], prior=s.prior, augmentation=s.augmentation) if s.lacks_noise_scale else s
        for s in settings
    ], notices


def _estimate(job: Job, run: Callable[[list[Job]], list[Outcome]]) -> Setting:
    """The job's setting, with the noise scale at which out-of-fold errors are as large as the fits predict.

    A fit needs a noise scale itself, and underfits with one that is too large. So each round refits the folds
    with the last round's estimate, until that settles.

    Args:
        job: Gives the method, setting, λ, seed and training data. The test data is not used.
    """
    train = job.data["train"]
    splits = _splits(job)
    model = job.setting.blueprint.specimen()
    weights = weights_of("train", model, train, outputs_of_first("train", model, train))
    scale = math.sqrt(weighted_variance(train.y, weights)) / 2
    for turn in range(_MAX_ROUNDS):
        setting = replace(job.setting, likelihood=Gaussian(scale))
        keyed = {f"{job.key}-round{turn}-fold{fold}": split for fold, split in enumerate(splits)}
        outcomes = run([replace(job, setting=setting, data=job.data | split, key=key) for key, split in keyed.items()])
        misfit = math.sqrt(np.mean([outcome.standardised_error for outcome in outcomes]))
        if not 0 < misfit < math.inf:
            raise InputError(
                "The noise can't be estimated, as a fit failed or left no error. Standardise the data, or pass "
                f"`Gaussian(noise_scale=...)`. {next((fit.trouble for fit in outcomes if fit.trouble), '')}".strip()
            )
        # Where most of the error is uncertainty about the weights, it says little about the noise.
        is_identified = np.mean([outcome.epistemic_variance for outcome in outcomes]) < scale**2
        scale *= misfit
        if settled := max(misfit, 1 / misfit) < _SETTLED_FACTOR:
            break
    is_sound = settled and is_identified and not any(outcome.trouble for outcome in outcomes)
    return replace(job.setting, likelihood=Gaussian(scale), noise_source="estimated" if is_sound else "unreliable")


def _splits(job: Job) -> list[dict[str, Examples]]:
    train = job.data["train"]
    if job.setting.blueprint.start.warm_start or isinstance(train, Stream):  # It has seen the folds, or has none.
        if "validation" not in job.data:
            raise InputError("Estimating the noise of streamed data needs `validation`. Or pass a `noise_scale`.")
        return [{"train": train, "test": job.data["validation"]}]
    folds = np.array_split(np.random.default_rng(FixedSeed.FOLDS_OF_THE_NOISE).permutation(len(train)), NUM_FOLDS)
    return [{"train": train[np.setdiff1d(np.arange(len(train)), rows)], "test": train[rows]} for rows in folds]
