"""What to run after a sweep of one setting."""

import math
from dataclasses import dataclass, field
from typing import Any

from tfp_cpe.notices import notice
from tfp_cpe.priors import FanIn, Laplace, Normal, Pretrained, StudentT
from tfp_cpe.report.frontend import Frontend, OtherPriors
from tfp_cpe.study.planning.setting import Setting
from tfp_cpe.summaries.panels import JudgedCurves
from tfp_cpe.summaries.runs import NextStep
from tfp_cpe.training.batches import BATCH_SIZE

_SMALL_DATA = 1000


@dataclass(frozen=True)
class _Suggestion:
    """The code of a step's purpose, and the arguments that it changes."""

    code: str
    changes: dict[str, Any] = field(default_factory=dict)
    command: str = "sweep"


def next_steps(
    judged: JudgedCurves, setting: Setting, frontend: Frontend, *, was_extended: bool, is_scaling_ours: bool
) -> list[NextStep]:
    """Return the commands that would settle what the sweep left open, or act on what it found.

    Args:
        was_extended: Whether the grid was allowed to grow.
        is_scaling_ours: Whether the user left `standardise` open.
    """
    is_falling = any(warning.code == "best-at-edge" for warning in judged.warnings)
    further = [_Suggestion("next-extend", {"extend": True})] if is_falling and not was_extended else []
    if judged.reason == "grid":
        grid = sorted({*(judged.axis.value(point.lam) for point in judged.curves), 0.5, 1, 2})
        suggestions = [_Suggestion("next-grid", {judged.axis.argument: grid}), *further]
    elif judged.reason == "collapsed to the prior":
        suggestions = _other_priors("next-uncollapse", [1 / 3, 3, 10], setting, is_scaling_ours) + further
    elif judged.reason == "not converged":
        suggestions = _longer(judged, setting)
    elif judged.reason == "too noisy":
        suggestions = _less_noisy(setting)
    elif judged.verdict == "flat" or judged.has_negligible_sign or judged.outliers:
        suggestions = []
    else:
        if judged.verdict == "cold":
            suggestions = _other_priors("next-wider", [1, 3], setting, is_scaling_ours)
        else:
            suggestions = _other_priors("next-narrower", [1 / 3, 1], setting, is_scaling_ours)
        suggestions += further
        if not judged.axis.tempers_prior:
            suggestions.append(_Suggestion("next-tune", command="tune"))
    return [
        NextStep(code=step.code, purpose=str(notice(step.code)), command=frontend.suggest(step.command, step.changes))
        for step in suggestions
    ]


def _other_priors(code: str, factors: list[float], setting: Setting, is_scaling_ours: bool) -> list[_Suggestion]:
    prior = setting.variant.prior
    if type(prior) not in (Normal, FanIn, Laplace, StudentT, Pretrained):
        return []
    bound = setting.whole.prior
    if isinstance(bound, Pretrained) and bound.covers_only_fresh_layers:
        prior = bound.of_fresh_layers  # A command's `--prior-scale` would otherwise change nothing.
    others = [prior.rescaled(factor) for factor in factors]
    scales = [other.standard_deviation for other in others]
    written = [repr(other) for other in others]
    changes: dict[str, Any] = {"prior": OtherPriors(type(prior).__name__, scales, written)}
    preprocessing = setting.whole.preprocessing
    if is_scaling_ours and preprocessing.mean and not preprocessing.is_pixels:
        changes.update(standardise=True)  # Naming a prior would otherwise turn the scaling of arrays off.
    return [_Suggestion(code, changes)]


def _longer(judged: JudgedCurves, setting: Setting) -> list[_Suggestion]:
    """Three times the epochs that the longest fit took."""
    spec = setting.whole
    steps = max(point.steps for point in judged.curves) / len(setting.by_split)
    if not steps:
        return []
    batches = 1
    if not spec.method.is_full_batch:
        batches = math.ceil(len(spec.parts.train) / (spec.training.batch_size or BATCH_SIZE))
    chains = max((chain.figures.get("chains", 1) for chain in judged.chains), default=1)
    return [_Suggestion("next-longer", {"epochs": math.ceil(3 * steps / chains / batches)})]


def _less_noisy(setting: Setting) -> list[_Suggestion]:
    procedure = setting.procedure
    num_examples = sum(map(len, setting.whole.parts.by_name().values()))
    if not setting.dataset.folds and num_examples < _SMALL_DATA and not procedure.start.warm_start:
        return [_Suggestion("next-folds", {"folds": 5})]
    if setting.whole.method.closed_form:  # It has no noise but that of the test examples.
        return []
    changes = {"seeds": 3 * len(procedure.seeds)}
    if procedure.num_draws is not None:
        changes.update(num_draws=2 * procedure.num_draws)
    return [_Suggestion("next-seeds", changes)]
