"""Which baselines the data and the model allow, and their fits."""

from collections.abc import Iterator
from dataclasses import replace

import keras
import numpy as np

from tfp_cpe._lazy import random_state_kept
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.stream import Stream
from tfp_cpe.likelihoods import Likelihood
from tfp_cpe.methods.baselines.learners import Boosting, Constant, Linear
from tfp_cpe.methods.baselines.network import AsGiven, EarlyStopped
from tfp_cpe.methods.baselines.scikit_learn import ScikitLearn
from tfp_cpe.priors import FanIn
from tfp_cpe.study.fitting.dispatch import Dispatcher
from tfp_cpe.study.fitting.grid import Grid, fit_grids
from tfp_cpe.study.fitting.outcome import Outcome
from tfp_cpe.study.planning.plan import Plan
from tfp_cpe.study.planning.request import NamedMethod, Request
from tfp_cpe.study.planning.scaling import takes_tokens
from tfp_cpe.study.planning.settings import made, plan_settings
from tfp_cpe.training.method import Method, Training


def fit_baselines(plan: Plan, dispatcher: Dispatcher, name: str) -> dict[str, list[Outcome]]:
    """Each seed's fit of each baseline, by its role, on the data of a plan with one model, likelihood and augmentation.

    Args:
        name: Starts the keys of those fits in the folder.
    """
    plans = {}
    for role, method in _methods(plan):
        try:
            plans[role] = _plan_for(plan, role, method, name)
        except InputError:  # The data or the model rules this one out.
            continue
    panels = fit_grids("Baselines", [Grid(baseline, [1.0]) for baseline in plans.values()], dispatcher)
    return {role: panel.outcomes for role, panel in zip(plans, panels, strict=True)}


def _methods(plan: Plan) -> Iterator[tuple[str, Method]]:
    request = plan.request
    data = plan.data.splits[0].data
    x = data["train"].at_hand.x
    with random_state_kept():
        model = made(request.models[0], data["train"], plan.data.task.num_outputs)
    is_image = np.ndim(keras.tree.flatten(x)[0]) == 4
    # A token's number means nothing, so these two would be straw men.
    if is_image or not takes_tokens(model):
        yield "linear", ScikitLearn(Linear())
        if isinstance(x, np.ndarray) and x.ndim == 2:
            yield "boosting", ScikitLearn(Boosting())
    if "validation" in data or not isinstance(data["train"], Stream):
        yield "plain", EarlyStopped(is_fine_tuning=request.start.warm_start)
    if request.start.warm_start and not request.likelihoods[0].is_incomplete:  # type: ignore[union-attr]
        yield "untouched", AsGiven()
    yield "constant", ScikitLearn(Constant())


@random_state_kept()
def _plan_for(plan: Plan, role: str, method: Method, name: str) -> Plan:
    request = _request_for(plan.request, role, method)
    splits = [
        replace(split, data={part: examples for part, examples in split.data.items() if part != "ood"})
        for split in plan.data.splits
    ]
    return replace(
        plan,
        kind="sweep",
        request=request,
        data=replace(plan.data, splits=splits),
        by_split=[plan_settings(request, plan.data.task, split)[0] for split in splits],
        name=f"{name}-{role}",
        title=f"{role} baseline",
        keeps_posteriors=False,
    )


def _request_for(request: Request, role: str, method: Method) -> Request:
    """Without the user's choices for the posterior. A prior has to be named, but no baseline reads it."""
    is_trained_network = isinstance(method, EarlyStopped)
    return replace(
        request,
        methods=[NamedMethod(role, role, method)],
        priors=[FanIn()],
        likelihoods=[_unsharpened(request.likelihoods[0]) if is_trained_network else request.likelihoods[0]],
        augments=request.augments if is_trained_network else ["none"],
        start=replace(request.start, centre_prior=False),
        training=Training(),
        num_draws=None,
        callbacks=(),
        temperatures=(),
    )


def _unsharpened(likelihood: Likelihood | None) -> Likelihood | None:
    if likelihood is None or likelihood.gamma in (None, 1):
        return likelihood
    return type(likelihood).from_config(likelihood.get_config() | {"gamma": 1.0})
