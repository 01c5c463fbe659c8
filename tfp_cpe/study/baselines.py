"""The baselines that the data and the model allow, and their scores beside a posterior's."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import keras
import numpy as np

from tfp_cpe.checks import InputError
from tfp_cpe.inputs.stream import Stream
from tfp_cpe.likelihoods import Likelihood
from tfp_cpe.methods.baselines.learners import Boosting, Constant, Linear
from tfp_cpe.methods.baselines.network import AsGiven, EarlyStopped
from tfp_cpe.methods.baselines.scikit_learn import ScikitLearn
from tfp_cpe.networks.trained import has_fresh_head
from tfp_cpe.priors import FanIn
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.fitting.grid import Grid, fit_grids
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.fitting.runner import Runner
from tfp_cpe.study.planning.planner import Planner
from tfp_cpe.study.planning.procedure import Procedure
from tfp_cpe.study.planning.scaling import takes_tokens
from tfp_cpe.study.planning.setting import Setting
from tfp_cpe.study.planning.variant import NamedMethod, Variant
from tfp_cpe.study.summarising.scores import scores_beside
from tfp_cpe.summaries.scores import Scores
from tfp_cpe.training.method import Method

ROLES = ("linear", "boosting", "plain", "untouched", "constant")


def best_beside_baselines(settings: Sequence[Setting], panels: Sequence[Panel], runner: Runner) -> list[Scores]:
    """Return the scores of the fit with the lowest validation loss and of its baselines, unless every fit failed."""
    bests = []
    for setting, panel in zip(settings, panels, strict=True):
        lam = panel.best_lam()
        if lam is not None:
            bests.append((setting, panel, lam))
    if not bests:
        return []
    converged = [(setting, panel, lam) for setting, panel, lam in bests if panel.is_converged(lam)]
    setting, panel, lam = min(converged or bests, key=lambda best: best[1].validation_loss(best[2]))
    # They go by the panel's name, since the best one may change when a folder resumes with other values of λ.
    return scores_beside(panel.fits[lam], fit_baselines(setting, runner, setting.name))


def fit_baselines(setting: Setting, runner: Runner, name: str) -> dict[str, list[FitResult]]:
    """Return each seed's fit of each of the `baseline_settings`, by the baseline's role."""
    by_role = baseline_settings(setting, name)
    panels = fit_grids([Grid(baseline, [1.0]) for baseline in by_role.values()], runner, "Baselines")
    return {role: panel.results for role, panel in zip(by_role, panels, strict=True)}


def baseline_settings(setting: Setting, name: str) -> dict[str, Setting]:
    """Return the baselines for a setting's network and likelihood, by their roles.

    Args:
        name: Starts the keys of their fits in the folder.
    """
    # None of the user's choices for the posterior apply.
    start = replace(setting.procedure.start, centre_prior=False)
    procedure = Procedure(seeds=setting.procedure.seeds, start=start, keeps_posteriors=False, measures_slopes=False)
    planner = Planner(setting.dataset.without_ood(), procedure)
    like = replace(setting.variant, likelihood=setting.whole.likelihood)
    by_role = {}
    for role, variant in baseline_variants(like, planner).items():
        with contextlib.suppress(InputError):  # The data or the model rules this one out.
            by_role[role] = planner.setting(variant, f"{name}-{role}", f"{role} baseline")
    return by_role


def baseline_variants(like: Variant, planner: Planner) -> dict[str, Variant]:
    """Return each baseline for a variant's network and likelihood, by its role. The planner may still refuse some."""
    return {role: _as_baseline(like, role, method) for role, method in _methods(like, planner)}


def _methods(like: Variant, planner: Planner) -> Iterator[tuple[str, Method]]:
    parts = planner.dataset.whole.parts
    x = parts.train.at_hand.x
    model = planner.model(like.network, like.likelihood.outputs_per_target, has_noise_scale=like.has_noise_scale)
    is_trained = planner.start_of(like.network).warm_start
    is_image = np.ndim(keras.tree.flatten(x)[0]) == 4
    # A token's number means nothing, so these two would be straw men.
    if is_image or not takes_tokens(model.given):
        yield "linear", ScikitLearn(Linear())
        if isinstance(x, np.ndarray) and x.ndim == 2:
            yield "boosting", ScikitLearn(Boosting())
    if parts.validation is not None or not isinstance(parts.train, Stream):
        yield "plain", EarlyStopped(is_fine_tuning=is_trained)
    if is_trained and not like.likelihood.is_incomplete and not has_fresh_head(model.built):
        yield "untouched", AsGiven()
    yield "constant", ScikitLearn(Constant())


def _as_baseline(like: Variant, role: str, method: Method) -> Variant:
    """A variant has to name a prior, but no baseline reads it."""
    variant = replace(like, method=NamedMethod(role, role, method), prior=FanIn())
    if isinstance(method, EarlyStopped):
        return replace(variant, likelihood=_unsharpened(like.likelihood))
    return replace(variant, augment="none")


def _unsharpened(likelihood: Likelihood) -> Likelihood:
    if likelihood.gamma in (None, 1):
        return likelihood
    return type(likelihood).from_config(likelihood.get_config() | {"gamma": 1.0})
