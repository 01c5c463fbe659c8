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
    return sorted({start, min(_FIRST_FACTOR * start, high) if start < high else max(start / _FIRST_FACTOR, low)})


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
        neighbour, factor = (lams[1], 1 / _FIRST_FACTOR) if best == lams[0] else (lams[-2], _FIRST_FACTOR)
        further = min(max(best * factor, bounds[0]), bounds[1])
        gain = losses[neighbour] - losses[best]
        if further != best and (gain > tolerance or len(lams) < 3):
            return further
        # At a bound, or level: the minimum may yet lie between the last two.
        return math.sqrt(best * neighbour) if abs(math.log(best / neighbour)) > 1 else None

    below = lams[lams.index(best) - 1]
    above = lams[lams.index(best) + 1]
    left = math.log(best / below)
    right = math.log(above / best)
    fall = (losses[below] - losses[best]) / left
    rise = (losses[above] - losses[best]) / right
    if math.isinf(fall + rise):
        side = below if math.isinf(fall) else above
        promise = 0.0
    else:
        slope = (rise * left - fall * right) / (left + right)
        curvature = 2 * (fall + rise) / (left + right)
        side = below if slope > 0 else above
        promise = slope**2 / (2 * curvature) if curvature else 0.0
    is_first_bracket = min(left, right) > 1 and max(fall * left, rise * right) > tolerance
    is_worth_it = (promise > tolerance or is_first_bracket) and abs(math.log(side / best)) > math.log(_FINEST_FACTOR)
    return float(f"{math.sqrt(best * side):.4g}") if is_worth_it else None
