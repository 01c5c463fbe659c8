"""Choosing λ from short branches of one trunk, which rank its values as whole fits do, in a fraction of the time.

A branch's F stays too high, so it gives no verdict, and the λ that wins is fitted whole.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from tfp_cpe.metrics.estimate import Array
from tfp_cpe.study.fitting.runner import Runner
from tfp_cpe.study.planning.setting import Setting
from tfp_cpe.study.planning.spec import FitSpec
from tfp_cpe.training.batches import BATCH_SIZE

_FEWEST_STEPS = 1000  # Of a whole fit. A shorter one's branches would hardly leave the trunk.
_WARMEST_TRUNK = 4.0  # A warmer one switches off units that no branch gets back.


def lam_by_size(weights_per_example: float) -> float:
    """Return a first guess at the best λ for MFVI, which pays for every weight."""
    return 4.0 ** max(round(math.log(weights_per_example, 4)), 0)


def can_branch(setting: Setting) -> bool:
    spec = setting.whole
    training = spec.training
    steps_per_epoch = len(spec.parts.train) / (training.batch_size or BATCH_SIZE)
    is_long = training.epochs is None or training.epochs * steps_per_epoch >= _FEWEST_STEPS
    return is_long and not spec.callbacks and spec.method.can_branch(spec.prior, spec.num_weights, training)


def lam_of_trunk(setting: Setting) -> float:
    return max(lam_by_size(setting.whole.num_weights / len(setting.dataset.train)), _WARMEST_TRUNK)


def branching(settings: Sequence[Setting], runner: Runner) -> list[Setting]:
    """Return the settings with short branches for fits, where they can branch and their trunks don't diverge."""
    trunks = {index: _trunks(setting) for index, setting in enumerate(settings) if can_branch(setting)}
    if not trunks:
        return list(settings)
    results = runner.run("Trunks", [spec for specs in trunks.values() for spec in specs])
    branched = list(settings)
    for index, specs in trunks.items():
        setting = settings[index]
        by_split = [results[spec.key].learned_weights for spec in specs]
        if all(by_split):
            branches = map(_branch, setting.by_split, by_split)
            branched[index] = replace(setting, by_split=list(branches), name=f"{setting.name}-branch")
    return branched


def _trunks(setting: Setting) -> list[FitSpec]:
    """One for each split. All seeds share it."""
    trunks = []
    for split in range(len(setting.by_split)):
        spec = setting.spec(lam_of_trunk(setting), split=split)
        spec = spec.auxiliary(f"trunk-{spec.key}", spec.title, spec.parts_for_training)
        trunks.append(replace(spec, training=replace(spec.training, stage="trunk"), measures="nothing"))
    return trunks


def _branch(spec: FitSpec, weights: Sequence[Array]) -> FitSpec:
    """It is scored only on the data that chooses λ, which takes a fraction of the time for all the parts."""
    return replace(
        spec,
        method=spec.method.starting_from(weights),
        training=replace(spec.training, stage="branch"),
        max_seconds=spec.max_seconds / 2,
        parts=spec.parts if spec.parts.validation is None else spec.parts_for_training,
        measures_slopes=False,
    )
