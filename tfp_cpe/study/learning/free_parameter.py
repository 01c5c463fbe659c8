"""Learning a likelihood's free parameter, such as a noise scale, from examples that are left out of training."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.stream import Stream
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.networks.probing import counted_targets, outputs_of_first, weights_of
from tfp_cpe.notices import Notice, notice
from tfp_cpe.random_streams import FixedSeed
from tfp_cpe.study.fitting.dispatch import Dispatcher
from tfp_cpe.study.fitting.grid import make_job
from tfp_cpe.study.fitting.job import Job
from tfp_cpe.study.fitting.outcome import Outcome
from tfp_cpe.study.fitting.point_fit import as_point_fit
from tfp_cpe.study.fitting.profile import REACH, Profile
from tfp_cpe.study.planning.plan import Plan
from tfp_cpe.study.planning.settings import NUM_FOLDS

_ROUNDS = 3
_FITS_PER_ROUND = 2
_CLOSED_FORM_ROUNDS = 8
_CLOSED_FORM_DRAWS = 128
_ENOUGH_EXAMPLES = 500
_NEGLIGIBLE_GAIN = 0.01  # Nats for each target, which is what a noise scale that is off by 10% costs.
_NEAR = 1.5  # A fit that was made within this factor of the present value still counts.


def with_free_parameters(plan: Plan, dispatcher: Dispatcher) -> Plan:
    """The plan with every likelihood completed, for each model: by the first method, under the widest prior.

    Each fold learns from its own training part, so that no test example has a say in its fit.
    """
    settings = plan.settings
    groups = dict[tuple[str, str], list[int]]()
    lacking = [panel for panel, setting in enumerate(settings) if setting.likelihood.is_incomplete]
    for panel in sorted(
        lacking, key=lambda p: (settings[p].label != settings[0].label, -settings[p].prior.standard_deviation)
    ):
        groups.setdefault((settings[panel].model, repr(settings[panel].likelihood)), []).append(panel)
    by_split = [list(own) for own in plan.by_split]
    notices = list(plan.notices)
    for number, panels in enumerate(groups.values()):
        found = []
        for split in range(len(by_split)):
            job = make_job(plan, split, panels[:1], 1.0, plan.request.seeds[0])
            key = plan.keyed(f"noise-model{number}") + f"-of-fold{split}" * (split > 0)
            found.append(_learn(job, key, plan.data.splits[split].clusters, dispatcher))
        source = "estimated" if all(is_sound for _, is_sound in found) else "unreliable"
        values = [v for v, _ in found]
        for (own, value), panel in itertools.product(zip(by_split, values, strict=True), panels):
            own[panel] = replace(
                own[panel], likelihood=own[panel].likelihood.with_parameter(value), noise_source=source
            )
        notices += _notices(settings[panels[0]].model, settings[panels[0]].likelihood, values)
    return replace(plan, by_split=by_split, notices=notices)


def _notices(model: str, likelihood: Likelihood, values: Sequence[Any]) -> list[Notice]:
    whole, *folds = values
    about = {"model": model, "scale": np.asarray(whole).tolist(), "parameter": likelihood.parameter_in_words}
    by_fold = [notice("noise-by-fold", low=np.min(folds).item(), high=np.max(folds).item())] if folds else []
    return [notice("noise-estimated", **about), *by_fold]


def _learn(job: Job, key: str, clusters: Any, dispatcher: Dispatcher) -> tuple[Any, bool]:
    """The value at which the fits predict held-out examples best, and whether it is sound.

    A fit needs the value itself, and underfits with a noise scale that is too large. So a quick point fit gives a
    start, and each round fits further folds at the last round's value, until that stays where it is. Training residuals
    play no part, since a network can make those as small as it likes.

    Args:
        job: Gives the method, the setting, the seed and the training data. The test data is not used.
        clusters: Those of the training examples, if they have any. Each stays in one fold.
    """
    job = replace(job, fits={job.key: job.setting.for_learning()}, measures="profile")
    job = replace(job, training=replace(job.training, is_auxiliary=True))
    splits = _splits(job, clusters)
    value = _first_guess(job)
    is_closed = job.setting.method.closed_form
    job = replace(job, num_draws=_CLOSED_FORM_DRAWS) if is_closed else job

    def fit_folds(stage: str, folds: Sequence[int], *, as_points: bool = False) -> dict[int, Outcome]:
        setting = replace(job.setting, likelihood=job.setting.likelihood.with_parameter(value))
        jobs = [job.alone(f"{key}-{stage}-fold{k}", setting, "a fold", splits[k]) for k in folds]
        title = setting.likelihood.parameter_in_words.capitalize()
        outcomes = dispatcher.outcomes(title, [as_point_fit(own) if as_points else own for own in jobs])
        return dict(zip(folds, outcomes.values(), strict=True))

    if not is_closed and (pilot := fit_folds("pilot", [len(splits) - 1], as_points=True).popitem()[1].profile):
        value = np.minimum(_best(job, [pilot], value)[0], 2 * value)  # It may have overfitted.
    turns = itertools.cycle(range(len(splits)))
    kept = dict[int, Outcome]()
    for turn in range(_CLOSED_FORM_ROUNDS if is_closed else _ROUNDS):
        folds = sorted(set(itertools.islice(turns, len(splits) if is_closed else _FITS_PER_ROUND)))
        kept = {k: fit for k, fit in kept.items() if fit.profile and _is_within(fit.profile.value / value, _NEAR)}
        kept |= fit_folds(f"turn{turn}", folds)
        profiles = _profiles(job, kept)
        value, is_settled = _best(job, profiles, value)
        if is_settled and (len(kept) == len(splits) or sum(p.scores.shape[1] for p in profiles) >= _ENOUGH_EXAMPLES):
            break
    # Where most of the error is uncertainty about the weights, it says little about the noise.
    is_identified = (np.mean([own.spread / own.value**2 for own in profiles], axis=0) < 1).all()
    return value, bool(is_settled and is_identified and not any(fit.trouble for fit in kept.values()))


def _best(job: Job, profiles: Sequence[Profile], present: Array) -> tuple[Array, bool]:
    """The value with the highest score, and whether the `present` one is as good, within the noise."""
    best = []
    is_settled = True
    for column, start in enumerate(np.ravel(present)):
        values = np.maximum(start * np.geomspace(1 / REACH, REACH, 1001), job.setting.likelihood.least_value)
        scores = np.hstack([own.at(values, column) for own in profiles])
        gains = scores[(index := scores.sum(axis=1).argmax())] - scores[len(values) // 2]
        is_negligible = gains.sum() < _NEGLIGIBLE_GAIN * sum(own.num_targets[column] for own in profiles)
        is_noise = gains.sum() < math.sqrt(len(gains)) * gains.std() and _is_within(values[index] / start, _NEAR)
        is_settled &= bool(is_negligible or is_noise)
        best.append(float(f"{values[index]:.4g}"))
    return np.reshape(best, np.shape(present)), is_settled


def _is_within(ratios: Any, factor: float) -> bool:
    return bool(np.abs(np.log(ratios)).max() < math.log(factor))


def _profiles(job: Job, fits: Mapping[int, Outcome]) -> list[Profile]:
    profiles = [fit.profile for fit in fits.values() if fit.profile]
    if len(profiles) < len(fits):
        likelihood = job.setting.likelihood
        trouble = next((fit.trouble for fit in fits.values() if fit.trouble), "")
        raise InputError(
            f"The {likelihood.parameter_in_words} can't be estimated, as a fit failed. Standardise the data, or pass "
            f"`{likelihood.free_parameter}`. {trouble}".strip()
        )
    return profiles


def _first_guess(job: Job) -> Array:
    train = job.data["train"]
    model = job.setting.template.specimen()
    likelihood = job.setting.likelihood
    outputs = outputs_of_first("train", model, train)
    targets = counted_targets("train", model, train, outputs).astype(np.float64)
    targets = targets.reshape(len(targets), *likelihood.positions(tuple(outputs.shape))[1:] or [1])
    return np.asarray(likelihood.first_guess(targets, weights_of("train", model, train, outputs)))


def _splits(job: Job, clusters: Any) -> list[dict[str, Examples]]:
    train = job.data["train"]
    shared = {name: part for name, part in job.data.items() if name == "validation"}
    if job.setting.template.start.warm_start or isinstance(train, Stream):  # It has seen the folds, or has none.
        if not shared:
            name = job.setting.likelihood.free_parameter
            raise InputError(f"Estimating the noise of streamed data needs `validation`. Or pass a `{name}`.")
        return [shared | {"train": train, "test": job.data["validation"]}]
    is_clustered = clusters is not None and clusters.any()
    rng = np.random.default_rng(FixedSeed.FOLDS_OF_THE_NOISE)
    count = clusters.max() + 1 if is_clustered else len(train)
    folds = np.array_split(rng.permutation(count), min(NUM_FOLDS, count))
    folds = [np.flatnonzero(np.isin(clusters, own)) for own in folds] if is_clustered else folds
    return [shared | {"train": train[np.setdiff1d(np.arange(len(train)), rows)], "test": train[rows]} for rows in folds]
