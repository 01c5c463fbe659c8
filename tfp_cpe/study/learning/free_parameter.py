"""Learning a likelihood's free parameter, such as a noise scale, from examples that are left out of training."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.stream import Stream
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.networks.probing import counted_targets, outputs_of_first, weights_of
from tfp_cpe.notices import Notice, notice
from tfp_cpe.random_streams import FixedSeed
from tfp_cpe.study.fitting.point_fit import as_point_fit
from tfp_cpe.study.fitting.profile import REACH, Profile
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.fitting.runner import Runner
from tfp_cpe.study.planning.parts import Parts
from tfp_cpe.study.planning.planner import FOLDS_FOR_LEARNING
from tfp_cpe.study.planning.setting import Setting
from tfp_cpe.study.planning.spec import FitSpec, ParameterSource

_ROUNDS = 3
_FITS_PER_ROUND = 2
_CLOSED_FORM_ROUNDS = 8
_CLOSED_FORM_DRAWS = 128
_ENOUGH_EXAMPLES = 500
_NEGLIGIBLE_GAIN = 0.01  # Nats for each target, which is what a noise scale that is off by 10% costs.
_NEAR = 1.5  # A fit that was made within this factor of the present value still counts.


class LearnedValue(NamedTuple):
    """A likelihood's free parameter, and whether it can be trusted."""

    value: Array
    is_sound: bool


def with_free_parameters(settings: Sequence[Setting], runner: Runner) -> list[Setting]:
    """Return the settings with every likelihood completed, for each model: by the first method, under the widest prior.

    Each fold learns from its own training part, so that no test example has a say in its fit.
    """
    completed = list(settings)
    for number, sharers in enumerate(_groups_that_share(settings)):
        learner = settings[sharers[0]]
        values = []
        for split in range(len(learner.by_split)):
            key = f"noise-model{number}-of-fold{split}" if split else f"noise-model{number}"
            values.append(learn_free_parameter(learner.spec(split=split), key, runner))
        for index in sharers:
            completed[index] = with_values(settings[index], values)
    return completed


def with_values(setting: Setting, values: Sequence[LearnedValue]) -> Setting:
    """Return the setting with its free parameter at the `values`: one for each split, or one that all share."""
    source: ParameterSource = "estimated" if all(learned.is_sound for learned in values) else "unreliable"
    specs = [
        replace(spec, likelihood=spec.likelihood.with_parameter(learned.value), parameter_source=source)
        for spec, learned in zip(setting.by_split, itertools.cycle(values))
    ]
    return setting.with_specs(specs, _notices(setting, [learned.value for learned in values]))


def learn_free_parameter(spec: FitSpec, key: str, runner: Runner) -> LearnedValue:
    """Return the value at which fits like `spec` predict examples best that are left out of its training data.

    A fit needs the value itself, and underfits with a noise scale that is too large. So a quick point fit gives a
    start, and each round fits further folds at the last round's value, until that stays where it is. Training residuals
    play no part, since a network can make those as small as it likes.

    Args:
        key: Starts the keys of those fits.
    """
    spec = replace(spec.for_learning(), measures="profile", training=replace(spec.training, is_auxiliary=True))
    likelihood = spec.likelihood
    title = likelihood.parameter_in_words.capitalize()
    folds = _folds(spec)
    value = _first_guess(spec)

    def fold_spec(stage: str, index: int, at: Array) -> FitSpec:
        of_fold = spec.auxiliary(f"{key}-{stage}-fold{index}", "a fold", folds[index])
        return replace(of_fold, likelihood=likelihood.with_parameter(at))

    if spec.method.closed_form:
        spec = replace(spec, num_draws=_CLOSED_FORM_DRAWS)
        num_rounds = _CLOSED_FORM_ROUNDS
        fits_per_round = len(folds)
    else:
        num_rounds = _ROUNDS
        fits_per_round = _FITS_PER_ROUND
        pilot = as_point_fit(fold_spec("pilot", len(folds) - 1, value))
        profile = runner.run(title, [pilot])[pilot.key].profile
        if profile is not None:
            value = np.minimum(_best(likelihood, [profile], value)[0], 2 * value)  # It may have overfitted.

    turns = itertools.cycle(range(len(folds)))
    fits: dict[int, FitResult] = {}
    for turn in range(num_rounds):
        fits = {index: fit for index, fit in fits.items() if fit.profile and _is_near(fit.profile.value / value)}
        indices = sorted(set(itertools.islice(turns, fits_per_round)))
        specs = {index: fold_spec(f"turn{turn}", index, value) for index in indices}
        results = runner.run(title, list(specs.values()))
        fits |= {index: results[of_fold.key] for index, of_fold in specs.items()}
        profiles = _profiles(likelihood, fits.values())
        value, is_settled = _best(likelihood, profiles, value)
        num_examples = sum(profile.scores.shape[1] for profile in profiles)
        if is_settled and (len(fits) == len(folds) or num_examples >= _ENOUGH_EXAMPLES):
            break
    # Where most of the error is uncertainty about the weights, it says little about the noise.
    is_identified = (np.mean([profile.spread / profile.value**2 for profile in profiles], axis=0) < 1).all()
    has_trouble = any(fit.trouble for fit in fits.values())
    return LearnedValue(value, bool(is_settled and is_identified and not has_trouble))


def _groups_that_share(settings: Sequence[Setting]) -> list[list[int]]:
    """The indices of the settings that lack a parameter, by model and likelihood. The one to learn it comes first."""

    def rank(index: int) -> tuple[bool, float]:
        setting = settings[index]
        is_later_method = setting.variant.method.label != settings[0].variant.method.label
        return is_later_method, -setting.whole.prior.standard_deviation

    lacking = [index for index, setting in enumerate(settings) if setting.whole.likelihood.is_incomplete]
    groups: dict[tuple[str, str], list[int]] = {}
    for index in sorted(lacking, key=rank):
        variant = settings[index].variant
        groups.setdefault((variant.network.key, repr(variant.likelihood)), []).append(index)
    return list(groups.values())


def _notices(setting: Setting, values: Sequence[Array]) -> list[Notice]:
    whole, *folds = values
    model = setting.variant.network.name
    parameter = setting.whole.likelihood.parameter_in_words
    notices = [notice("noise-estimated", model=model, scale=np.asarray(whole).tolist(), parameter=parameter)]
    if folds:
        notices.append(notice("noise-by-fold", low=np.min(folds).item(), high=np.max(folds).item()))
    return notices


def _best(likelihood: Likelihood, profiles: Sequence[Profile], present: Array) -> tuple[Array, bool]:
    """The value with the highest score, and whether the `present` one is as good, within the noise."""
    best = []
    is_settled = True
    for column, start in enumerate(np.ravel(present)):
        values = np.maximum(start * np.geomspace(1 / REACH, REACH, 1001), likelihood.least_value)
        scores = np.hstack([profile.at(values, column) for profile in profiles])
        highest = scores.sum(axis=1).argmax()
        gains = scores[highest] - scores[len(values) // 2]
        is_negligible = gains.sum() < _NEGLIGIBLE_GAIN * sum(profile.num_targets[column] for profile in profiles)
        is_noise = gains.sum() < math.sqrt(len(gains)) * gains.std() and _is_near(values[highest] / start)
        if not (is_negligible or is_noise):
            is_settled = False
        best.append(float(f"{values[highest]:.4g}"))
    return np.reshape(best, np.shape(present)), is_settled


def _is_near(ratios: Array) -> bool:
    return bool(np.abs(np.log(ratios)).max() < math.log(_NEAR))


def _profiles(likelihood: Likelihood, fits: Collection[FitResult]) -> list[Profile]:
    profiles = [fit.profile for fit in fits if fit.profile]
    if len(profiles) < len(fits):
        trouble = next((fit.trouble for fit in fits if fit.trouble), "")
        raise InputError(
            f"The {likelihood.parameter_in_words} can't be estimated, as a fit failed. Standardise the data, or pass "
            f"`{likelihood.free_parameter}`. {trouble}".strip()
        )
    return profiles


def _first_guess(spec: FitSpec) -> Array:
    train = spec.parts.train
    model = spec.template.specimen()
    outputs = outputs_of_first("train", model, train)
    targets = counted_targets("train", model, train, outputs).astype(np.float64)
    positions = spec.likelihood.positions(tuple(outputs.shape))[1:] or (1,)
    targets = targets.reshape(len(targets), *positions)
    return np.asarray(spec.likelihood.first_guess(targets, weights_of("train", model, train, outputs)))


def _folds(spec: FitSpec) -> list[Parts[Examples]]:
    """Folds of the training data, in which each cluster stays whole. The test data is not used."""
    train = spec.parts.train
    validation = spec.parts.validation
    if spec.template.start.warm_start or isinstance(train, Stream):  # The model has seen the folds, or there are none.
        if validation is None:
            name = spec.likelihood.free_parameter
            raise InputError(f"Estimating the noise of streamed data needs `validation`. Or pass a `{name}`.")
        return [Parts(train, test=validation, validation=validation)]
    rng = np.random.default_rng(FixedSeed.FOLDS_OF_THE_NOISE)
    if train.clusters is not None and train.clusters.any():
        count = train.clusters.max() + 1
        units_by_fold = np.array_split(rng.permutation(count), min(FOLDS_FOR_LEARNING, count))
        held_out = [np.flatnonzero(np.isin(train.clusters, units)) for units in units_by_fold]
    else:
        held_out = np.array_split(rng.permutation(len(train)), min(FOLDS_FOR_LEARNING, len(train)))
    everything = np.arange(len(train))
    return [Parts(train[np.setdiff1d(everything, rows)], test=train[rows], validation=validation) for rows in held_out]
