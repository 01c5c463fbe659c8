"""Learning the scales of a `Learned` prior."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from tfp_cpe.checks import InputError
from tfp_cpe.methods.mfvi.method import MFVI
from tfp_cpe.notices import Notice, distinct, notice
from tfp_cpe.priors import Learned
from tfp_cpe.priors.learned import root_mean_square
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.fitting.runner import Runner
from tfp_cpe.study.planning.setting import Setting
from tfp_cpe.study.planning.spec import FitSpec
from tfp_cpe.training.method import Training


def with_prior_scales(settings: Sequence[Setting], runner: Runner) -> list[Setting]:
    """Return the settings with each learned prior's scales held. Each fold learns its own, from its training part."""
    distinct_learners: dict[Hashable, FitSpec] = {}
    learners: dict[int, list[FitSpec]] = {}
    for index, setting in enumerate(settings):
        if not isinstance(setting.whole.prior, Learned):
            continue
        learners[index] = []
        for split in range(len(setting.by_split)):
            spec = _learning_spec(setting.spec(split=split))
            prior = (repr(spec.prior), spec.prior.digest_of_centres)
            task = (setting.variant.network.key, spec.method.label, prior, repr(spec.likelihood))
            learners[index].append(distinct_learners.setdefault((*task, setting.augment, split), spec))
    if not learners:
        return list(settings)

    results = runner.run("Prior's scales", list(distinct_learners.values()))
    completed = list(settings)
    for index, specs in learners.items():
        setting = settings[index]
        fits = [results[spec.key] for spec in specs]
        held = [_under_learned_prior(spec, fit) for spec, fit in zip(setting.by_split, fits, strict=True)]
        completed[index] = setting.with_specs(held, _notices(setting, fits))
    return completed


def _learning_spec(spec: FitSpec) -> FitSpec:
    """The fit that learns the prior of `spec`: by its own method if that can, and otherwise by MFVI."""
    prior = spec.prior
    assert isinstance(prior, Learned)
    learner = spec.for_learning().auxiliary(f"prior-{spec.key}", "the prior", spec.parts_for_training)
    learner = replace(learner, measures="nothing")
    if learner.method.learns_prior:
        return learner
    # The user's length and optimizer were meant for another method.
    training = Training(batch_size=spec.training.batch_size)
    return replace(learner, method=MFVI(), prior=replace(prior, per="tensor").centred_like(prior), training=training)


def _under_learned_prior(spec: FitSpec, learning: FitResult) -> FitSpec:
    if not learning.prior_scales:
        raise InputError(f"The prior's scales can't be learned, as their fit failed. {learning.trouble}")
    assert isinstance(spec.prior, Learned)
    prior = spec.prior.holding(learning.prior_scales)
    return replace(spec, prior=prior, method=spec.method.starting_from(learning.learned_weights))


def _notices(setting: Setting, fits: Sequence[FitResult]) -> list[Notice]:
    model = setting.variant.network.name
    code = "prior-learned" if setting.whole.for_learning().method.learns_prior else "prior-learned-by-mfvi"
    scales = [root_mean_square(factors) for factors in fits[0].prior_scales.values()]
    doubts = [notice("prior-unsettled", cause=str(fit.trouble), model=model) for fit in fits if fit.trouble]
    return [notice(code, scales=scales, model=model), *distinct(doubts)]
