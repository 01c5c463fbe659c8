"""What to run after a sweep of one setting."""

import math
from typing import Any

from tfp_cpe.core.batches import BATCH_SIZE
from tfp_cpe.report.titles import is_negligible
from tfp_cpe.study.invocation import command_line

_SMALL_DATA = 1000


def next_steps(summary: dict[str, Any]) -> list[dict[str, str]]:
    """Each a `purpose` and a `command`: for the shell if the sweep came from there, and otherwise for Python."""
    if len(summary["panels"]) > 1:
        return []
    (panel,), settings = summary["panels"], summary["settings"]
    scale, reason, examples = panel["prior_scale"], panel["reason"], settings["examples"]
    if reason == "grid":
        return [_step("For a verdict", lams=sorted({*settings["lams"], 0.5, 1, 2}))]
    if reason == "collapsed to the prior":
        return [_step("To find a prior that lets the data through", scales=[scale / 3, 3 * scale, 10 * scale])]
    if reason == "not converged":
        batches = math.ceil(examples["train"] / (settings["batch_size"] or BATCH_SIZE))
        steps = max(point["steps"] for point in panel["curves"]) / ((settings["folds"] or 0) + 1)
        transitions = steps if settings["method"] == "hmc" else steps / batches
        return [_step("To train for longer", epochs=math.ceil(3 * transitions))]
    if reason == "too noisy":
        if not settings["folds"] and sum(examples.values()) < _SMALL_DATA and not settings["warm_start"]:
            return [_step("To test on every example", folds=5)]
        if settings["num_draws"] is None:  # A closed form has no noise but that of the test examples.
            return []
        return [_step("For less noise", seeds=3 * len(settings["seeds"]), num_draws=2 * settings["num_draws"])]
    if panel["verdict"] == "flat" or is_negligible(panel) or panel.get("outliers"):
        return []
    other, word = (3 * scale, "wider") if panel["verdict"] == "cold" else (scale / 3, "narrower")
    tune = command_line({"--lambda": None, "--no-point-fit": None, "--out": None}, command="tune")
    return [
        _step(f"To see whether a {word} prior makes tempering needless", scales=sorted([scale, other])),
        {"purpose": "To find the best λ", "command": tune or "tfp_cpe.tune(...)"},
    ]


def _step(purpose: str, **changes: Any) -> dict[str, str]:
    flags: dict[str, Any] = {"--out": None}
    arguments = []
    for name, value in changes.items():
        words = [f"{item:.4g}" for item in value] if isinstance(value, list) else [str(value)]
        flags[{"lams": "--lambda", "scales": "--prior-scale", "num_draws": "--draws"}.get(name, f"--{name}")] = words
        if name == "scales":
            arguments.append(f"prior=[{', '.join(f'tfp_cpe.priors.Normal({word})' for word in words)}]")
        else:
            arguments.append(f"{name}=[{', '.join(words)}]" if isinstance(value, list) else f"{name}={value}")
    return {"purpose": purpose, "command": command_line(flags) or f"tfp_cpe.sweep(..., {', '.join(arguments)})"}
