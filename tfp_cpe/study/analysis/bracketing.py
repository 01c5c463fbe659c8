"""A search in ln λ for the lowest of a loss with one minimum, in as few fits as will do."""

import math
from collections.abc import Collection, Mapping

_FIRST_FACTOR = 4
_FINEST_FACTOR = 1.15
_MOST_FITS = 12


def first_lams(bounds: tuple[float, float]) -> list[float]:
    """λ = 1, the baseline, and one step colder, as far as the bounds allow."""
    low, high = bounds
    start = min(max(1.0, low), high)
    if start < high:
        return [start, min(_FIRST_FACTOR * start, high)]
    return sorted({max(start / _FIRST_FACTOR, low), start})


def next_lam(
    losses: Mapping[float, float], bounds: tuple[float, float], tolerance: float, collapsed: Collection[float] = ()
) -> float | None:
    """Where to fit next, or None if that would gain less than `tolerance`.

    It steps outwards until the lowest loss has a higher one on each side. Then it halves the side on which a
    parabola through those three has its vertex: once in any case, and again while the parabola promises enough.

    Args:
        losses: So far. Infinite for a fit that diverged.
        collapsed: Those λ at which the loss is level only because the posterior is still the prior.
    """
    lams = sorted(losses)
    best = min(lams, key=losses.__getitem__)
    if len(lams) >= _MOST_FITS or not math.isfinite(losses[best]):
        return None
    if best in collapsed and lams[-1] < bounds[1]:
        return min(_FIRST_FACTOR * lams[-1], bounds[1])
    if best in (lams[0], lams[-1]):
        return _step_outwards(losses, best, bounds, tolerance)
    position = lams.index(best)
    return _halve_bracket(losses, lams[position - 1], best, lams[position + 1], tolerance)


def _step_outwards(
    losses: Mapping[float, float], best: float, bounds: tuple[float, float], tolerance: float
) -> float | None:
    """The next λ when the `best` so far is at an end."""
    lams = sorted(losses)
    is_lowest = best == lams[0]
    neighbour = lams[1] if is_lowest else lams[-2]
    further = best / _FIRST_FACTOR if is_lowest else best * _FIRST_FACTOR
    further = min(max(further, bounds[0]), bounds[1])
    gain = losses[neighbour] - losses[best]
    if further != best and (gain > tolerance or len(lams) < 3):
        return further
    # At a bound, or level: the minimum may yet lie between the last two.
    return math.sqrt(best * neighbour) if abs(math.log(best / neighbour)) > 1 else None


def _halve_bracket(
    losses: Mapping[float, float], below: float, best: float, above: float, tolerance: float
) -> float | None:
    """The next λ when the `best` so far has a higher loss on each side."""
    left = math.log(best / below)
    right = math.log(above / best)
    fall = (losses[below] - losses[best]) / left
    rise = (losses[above] - losses[best]) / right
    promise = 0.0
    if math.isinf(fall + rise):
        side = below if math.isinf(fall) else above
    else:
        slope = (rise * left - fall * right) / (left + right)
        curvature = 2 * (fall + rise) / (left + right)
        side = below if slope > 0 else above
        if curvature:
            promise = slope**2 / (2 * curvature)
    is_first_bracket = min(left, right) > 1 and max(fall * left, rise * right) > tolerance
    is_wide_enough = abs(math.log(side / best)) > math.log(_FINEST_FACTOR)
    if is_wide_enough and (promise > tolerance or is_first_bracket):
        return float(f"{math.sqrt(best * side):.4g}")
    return None
