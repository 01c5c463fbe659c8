"""Learning the scales of a `Learned` prior."""

from collections.abc import Hashable
from dataclasses import replace

from tfp_cpe.checks import InputError
from tfp_cpe.methods.mfvi.method import MFVI
from tfp_cpe.notices import notice
from tfp_cpe.priors import Learned
from tfp_cpe.priors.learned import root_mean_square
from tfp_cpe.study.fitting.dispatch import Dispatcher
from tfp_cpe.study.fitting.grid import make_job
from tfp_cpe.study.fitting.job import Job
from tfp_cpe.study.planning.plan import Plan
from tfp_cpe.training.method import Training


def with_prior_scales(plan: Plan, dispatcher: Dispatcher) -> Plan:
    """The plan with each learned prior's scales held. Each fold learns its own, from its training part."""
    jobs: dict[Hashable, Job] = {}
    keys = {}
    for split, settings in enumerate(plan.by_split):
        for panel, setting in enumerate(settings):
            if isinstance(setting.prior, Learned):
                job = _learning_job(make_job(plan, split, [panel], 1.0, plan.request.seeds[0]), setting.prior)
                own = job.setting
                shared = split, own.model, own.method.label, repr(own.prior), repr(own.likelihood), own.augment
                keys[split, panel] = jobs.setdefault(shared, job).key
    outcomes = dispatcher.outcomes("Prior's scales", list(jobs.values())) if jobs else {}

    by_split = [list(settings) for settings in plan.by_split]
    notices = list(plan.notices)
    for (split, panel), key in keys.items():
        setting = by_split[split][panel]
        fit = outcomes[key]
        if not fit.prior_scales:
            raise InputError(f"The prior's scales can't be learned, as their fit failed. {fit.trouble}")
        assert isinstance(setting.prior, Learned)
        prior = setting.prior.holding(fit.prior_scales)
        method = setting.method.starting_from(fit.learned_weights)
        by_split[split][panel] = replace(setting, prior=prior, method=method)
        about = {"model": setting.model} | ({"methods": [setting.label]} if plan.request.methods[1:] else {})
        if not split:
            code = "prior-learned" if setting.for_learning().method.learns_prior else "prior-learned-by-mfvi"
            notices.append(notice(code, scales=list(map(root_mean_square, fit.prior_scales.values())), **about))
        if fit.trouble and (doubt := notice("prior-unsettled", cause=str(fit.trouble), **about)) not in notices:
            notices.append(doubt)
    return replace(plan, by_split=by_split, notices=notices)


def _learning_job(job: Job, prior: Learned) -> Job:
    setting = job.setting.for_learning()
    training = job.training
    if not setting.method.learns_prior:  # The user's length and optimizer were meant for another method.
        setting = replace(setting, method=MFVI(), prior=replace(prior, per="tensor").centred_like(prior))
        training = Training(batch_size=training.batch_size)
    data = {name: part for name, part in job.data.items() if name in ("train", "validation")}
    return replace(job.alone(f"prior-{job.key}", setting, "the prior", data), training=training, measures="nothing")
