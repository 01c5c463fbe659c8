"""The fits to do again, which only a comparison across λ or a greater budget can show.

Each function takes specs that differ only in λ, and returns by its key a spec to take the place of each unsound one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfp_cpe.study.analysis.reliability import better_rivals
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.planning.spec import FitSpec

_MUCH_MORE_TIME = 1.5


def with_more_time(curve: Sequence[FitSpec], results: Mapping[str, FitResult]) -> dict[str, FitSpec]:
    """Refit each fit that an earlier run cut short, if there is now much more time for it."""
    refits = {}
    for spec in curve:
        cut_after = results[spec.key].cut_after
        if cut_after is not None and spec.max_seconds > _MUCH_MORE_TIME * cut_after + 1:
            refits[spec.key] = replace(spec, key=f"{spec.key}-seconds{spec.max_seconds:.0f}")
    return refits


def at_common_rate(curve: Sequence[FitSpec], results: Mapping[str, FitResult]) -> dict[str, FitSpec]:
    """Refit at the lowest learning rate, where SGD fell back to that at some λ only.

    The rate changes SGD's result as λ itself does, so a slope between fits at different rates would mix the two.
    """
    rates = {}
    for spec in curve:
        result = results[spec.key]
        rate = result.figures.get("learning_rate")
        is_our_choice = spec.training.learning_rate is None and not spec.method.is_chain
        if rate is not None and result.has_posterior and is_our_choice:
            rates[spec.key] = rate
    lowest = min(rates.values(), default=0.0)
    return {
        spec.key: replace(spec, key=f"{spec.key}-rate{lowest!r}", training=replace(spec.training, learning_rate=lowest))
        for spec in curve
        if rates.get(spec.key, lowest) > lowest
    }


def at_greater_length(curve: Sequence[FitSpec], results: Mapping[str, FitResult]) -> dict[str, FitSpec]:
    """Refit each fit that a longer one beats on its own objective, at the greatest such length."""
    fits = [results[spec.key] for spec in curve]
    refits = {}
    for spec, fit in zip(curve, fits, strict=True):
        rivals = better_rivals(fit, [rival for rival in fits if rival.steps > fit.steps])
        if rivals:
            steps = max(rival.steps for rival in rivals)
            training = replace(spec.training, min_steps=steps)
            refits[spec.key] = replace(spec, key=f"{spec.key}-steps{steps}", training=training, shared_run=None)
    return refits
