"""Estimating a likelihood's noise scale from the training data."""

import itertools
import math
from dataclasses import replace

import numpy as np

from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.stream import Stream
from tfp_cpe.metrics.positions import weighted_variance
from tfp_cpe.networks.probing import outputs_of_first, weights_of
from tfp_cpe.random_streams import FixedSeed
from tfp_cpe.report.notices import notice
from tfp_cpe.study.fitting.dispatch import Dispatcher
from tfp_cpe.study.fitting.grid import make_job
from tfp_cpe.study.fitting.job import Job
from tfp_cpe.study.planning.plan import Plan
from tfp_cpe.study.planning.settings import NUM_FOLDS

_MAX_ROUNDS = 6
_SETTLED_FACTOR = 1.1


def with_noise_scales(plan: Plan, dispatcher: Dispatcher) -> Plan:
    """The plan with each model's missing noise scale estimated: by the first method, at λ = 1, under the widest prior.

    Each fold gets an estimate from its own training part, so that no test example has a say in its fit.
    """
    lacking = [panel for panel, setting in enumerate(plan.settings) if setting.likelihood.lacks_noise_scale]
    firsts: dict[str, int] = {}
    for panel in sorted(
        lacking,
        key=lambda p: (plan.settings[p].label != plan.settings[0].label, -plan.settings[p].prior.standard_deviation),
    ):
        firsts.setdefault(plan.settings[panel].model, panel)
    by_split, notices = [list(settings) for settings in plan.by_split], list(plan.notices)
    for number, (model, first) in enumerate(firsts.items()):
        found = []
        for split in range(len(by_split)):
            job = make_job(plan, split, [first], 1.0, plan.request.seeds[0])
            found.append(_estimate(job, f"noise-model{number}" + f"-of-fold{split}" * (split > 0), dispatcher))
        source = "estimated" if all(is_sound for _, is_sound in found) else "unreliable"
        scales = [scale for scale, _ in found]
        for (settings, scale), panel in itertools.product(zip(by_split, scales, strict=True), lacking):
            if (own := settings[panel]).model == model:
                settings[panel] = replace(own, likelihood=own.likelihood.with_noise_scale(scale), noise_source=source)
        notices.append(notice("noise-estimated", model=model, scale=scales[0]))
        notices += [notice("noise-by-fold", low=min(scales[1:]), high=max(scales[1:]))] if scales[1:] else []
    return replace(plan, by_split=by_split, notices=notices)


def _estimate(job: Job, key: str, dispatcher: Dispatcher) -> tuple[float, bool]:
    """The noise scale at which out-of-fold errors are as large as the fits predict, and whether that is sound.

    A fit needs a noise scale itself, and underfits with one that is too large. So each round refits the folds
    with the last round's estimate, until that settles.

    Args:
        job: Gives the method, setting, λ, seed and training data. The test data is not used.
    """
    train = job.data["train"]
    splits, shared = _splits(job), {name: part for name, part in job.data.items() if name == "validation"}
    model = job.setting.template.specimen()
    weights = weights_of("train", model, train, outputs_of_first("train", model, train))
    scale = math.sqrt(weighted_variance(train.y, weights)) / 2
    for turn in range(_MAX_ROUNDS):
        setting = replace(job.setting, likelihood=job.setting.likelihood.with_noise_scale(scale))
        jobs = [
            job.alone(f"{key}-round{turn}-fold{k}", setting, "a fold", shared | own) for k, own in enumerate(splits)
        ]
        outcomes = dispatcher.outcomes("Noise scale", jobs).values()
        misfit = math.sqrt(np.mean([outcome.standardised_error for outcome in outcomes]))
        if not 0 < misfit < math.inf:
            raise InputError(
                "The noise can't be estimated, as a fit failed or left no error. Standardise the data, or pass "
                f"`noise_scale`. {next((fit.trouble for fit in outcomes if fit.trouble), '')}".strip()
            )
        # Where most of the error is uncertainty about the weights, it says little about the noise.
        is_identified = np.mean([outcome.epistemic_variance for outcome in outcomes]) < scale**2
        scale *= misfit
        if settled := max(misfit, 1 / misfit) < _SETTLED_FACTOR:
            break
    return scale, bool(settled and is_identified and not any(outcome.trouble for outcome in outcomes))


def _splits(job: Job) -> list[dict[str, Examples]]:
    train = job.data["train"]
    if job.setting.template.start.warm_start or isinstance(train, Stream):  # It has seen the folds, or has none.
        if "validation" not in job.data:
            raise InputError("Estimating the noise of streamed data needs `validation`. Or pass a `noise_scale`.")
        return [{"train": train, "test": job.data["validation"]}]
    folds = np.array_split(np.random.default_rng(FixedSeed.FOLDS_OF_THE_NOISE).permutation(len(train)), NUM_FOLDS)
    return [{"train": train[np.setdiff1d(np.arange(len(train)), rows)], "test": train[rows]} for rows in folds]
