"""What to run after a sweep of one setting."""

import math
from typing import Any

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.axis import Axis
from tfp_cpe.notices import notice
from tfp_cpe.report.frontend import Frontend
from tfp_cpe.report.titles import is_negligible
from tfp_cpe.training.batches import BATCH_SIZE
from tfp_cpe.training.method import Method

_SMALL_DATA = 1000


def next_steps(panel: Json, settings: Json, method: Method, is_scaled: bool, frontend: Frontend) -> list[Json]:
    """Each step's `code`, its `purpose` in words, and its `command`, given a summary's one panel and its settings.

    Args:
        is_scaled: Whether arrays were standardised only because no prior was named.
    """

    def step(code: str, command: str = "sweep", **changes: Any) -> Json:
        if is_scaled and "prior_scale" in changes:
            changes["standardise"] = True
        return {
            "code": code,
            "purpose": str(notice(code)),
            "command": frontend.suggest(command, changes, panel["prior"]),
        }

    scale = panel["prior_scale"]
    reason = panel["reason"]
    examples = settings["examples"]
    has_scale = math.isfinite(scale) and panel["prior"].startswith(("Normal(", "FanIn(", "Laplace(", "StudentT("))
    axis = Axis.of(panel)
    is_falling = any(own.code == "best-at-edge" for own in panel["warnings"])
    further = [step("next-extend", extend=True)] * (is_falling and not settings["extend"])
    if reason == "grid":
        return [step("next-grid", "sweep", **{axis.argument: sorted({*settings[axis.argument], 0.5, 1, 2})}), *further]
    if reason == "collapsed to the prior":
        return [step("next-uncollapse", prior_scale=[scale / 3, 3 * scale, 10 * scale])] * has_scale + further
    if reason == "not converged":
        batches = 1 if method.is_full_batch else math.ceil(examples["train"] / (settings["batch_size"] or BATCH_SIZE))
        steps = max(point["steps"] for point in panel["curves"]) / ((settings["folds"] or 0) + 1)
        chains = max((own.get("chains", 1) for own in panel["chains"]), default=1)
        return [step("next-longer", epochs=math.ceil(3 * steps / chains / batches))] * bool(steps)
    if reason == "too noisy":
        if not settings["folds"] and sum(examples.values()) < _SMALL_DATA and not settings["warm_start"]:
            return [step("next-folds", folds=5)]
        if method.closed_form:  # It has no noise but that of the test examples.
            return []
        if settings["num_draws"] is None:
            return [step("next-seeds", seeds=3 * len(settings["seeds"]))]
        return [step("next-seeds", seeds=3 * len(settings["seeds"]), num_draws=2 * settings["num_draws"])]
    if panel["verdict"] == "flat" or is_negligible(panel) or panel["outliers"]:
        return []
    code, other = ("next-wider", 3 * scale) if panel["verdict"] == "cold" else ("next-narrower", scale / 3)
    tuning = [] if axis.tempers_prior else [step("next-tune", "tune")]
    return [step(code, prior_scale=sorted([scale, other]))] * has_scale + further + tuning
