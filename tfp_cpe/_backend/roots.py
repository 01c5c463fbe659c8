"""The roots of many rising functions at once, in TensorFlow's operations.

TFP's searches evaluate every function until the last root is found, and need a bracket first. Here an evaluation is
the whole cost, so the search starts from a good guess, and drops the rows that are done.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfp_cpe.aliases import Tensor

Rising = Callable[[Tensor], Tensor]

_MOST_STEPS = 500
_STEPS_OF_SECANTS_ALONE = 8  # From then on every other step bisects, which can't stall.
_SMALL_VALUE = 1e-11
_NARROW_BRACKET = 1e-12  # In units of the first step.
_ROUNDING = 1e-15
_SHARE_LEFT_TO_DROP_ROWS = 0.3


class _Search(NamedTuple):
    """Where the search for each root stands. Each field has the shape of the roots.

    Attributes:
        position, value: The last place at which the function was evaluated, and its value there. That is NaN at first.
        slope: Between the last two places.
        low, high: The highest place with a value below 0, and the lowest with any other. They are infinite at first.
        unit: About how far one must go for the function to rise by 1.
        is_open: Whether the root is still sought.
    """

    position: Tensor
    value: Tensor
    slope: Tensor
    low: Tensor
    high: Tensor
    unit: Tensor
    is_open: Tensor


def find_roots(rising_in: Callable[[Tensor], Rising], guess: Tensor, unit: Tensor, *, are_whole: bool) -> Tensor:
    """Return the lowest place at which each function reaches 0, by the secant method within a bracket, or else NaN.

    Args:
        rising_in: Given the indices of some rows, returns their elementwise function.
        guess: The place to start each search from, in float64, with the rows on the first axis. NaN skips one.
        unit: About how far one must go for the function to rise by 1.
        are_whole: Whether the functions change only at whole numbers.
    """

    def search_open_rows(count: Tensor, search: _Search) -> tuple[Tensor, _Search]:
        rows = tf.where(_by_row(search.is_open))
        rising = rising_in(rows[:, 0])

        def are_many_open(count: Tensor, part: _Search) -> Tensor:
            share_open = tf.reduce_mean(tf.cast(_by_row(part.is_open), tf.float32))
            return (share_open > _SHARE_LEFT_TO_DROP_ROWS) & (count < _MOST_STEPS)

        def step(count: Tensor, part: _Search) -> tuple[Tensor, _Search]:
            position = _next_position(part, count)
            return count + 1, _updated(part, position, rising(position), are_whole)

        part = _Search(*(tf.gather_nd(field, rows) for field in search))
        count, part = tf.while_loop(are_many_open, step, (count, part))
        fields = [tf.tensor_scatter_nd_update(field, rows, new) for field, new in zip(search, part, strict=True)]
        return count, _Search(*fields)

    def is_any_open(count: Tensor, search: _Search) -> Tensor:
        return tf.reduce_any(search.is_open) & (count < _MOST_STEPS)

    zeros = tf.zeros_like(guess)
    is_wanted = ~tf.math.is_nan(guess)
    first = _Search(guess, zeros + math.nan, 1 / unit, zeros - math.inf, zeros + math.inf, unit, is_wanted)
    _, last = tf.while_loop(is_any_open, search_open_rows, (tf.constant(0.0, tf.float64), first))
    return tf.where(is_wanted & ~last.is_open, _root(last, are_whole), zeros + math.nan)


def _next_position(search: _Search, count: Tensor) -> Tensor:
    """The secant's root if that is sound. Otherwise the bracket's middle, or without a bracket an ever longer step."""
    reach = search.unit * 4 ** (count + 1)
    secant = _secant(search)
    is_secants_turn = (count < _STEPS_OF_SECANTS_ALONE) | (count % 2 == 0)
    is_sound = (search.low < secant) & (secant < search.high) & (tf.abs(secant - search.position) < reach)
    middle = (search.low + search.high) / 2
    outwards = tf.where(search.value < 0, search.position + reach, search.position - reach)
    fallback = tf.where(tf.math.is_finite(middle), middle, outwards)
    position = tf.where(is_sound & is_secants_turn, secant, fallback)
    return tf.where(count > 0, position, search.position)


def _updated(search: _Search, position: Tensor, value: Tensor, are_whole: bool) -> _Search:
    """The search after one more evaluation. A root that has been found stays as it is, whatever its neighbours do."""
    is_first = tf.math.is_nan(search.value)
    slope = tf.where(is_first, search.slope, (value - search.value) / (position - search.position))
    low = tf.where(value < 0, position, search.low)
    high = tf.where(value < 0, search.high, position)
    if are_whole:
        is_found = tf.floor(high) - tf.floor(low) <= tf.maximum(_ROUNDING * tf.abs(position), 1)
    else:
        is_narrow = high - low <= _NARROW_BRACKET * search.unit + _ROUNDING * tf.abs(position)
        # The last secant step needs no evaluation. It leaves about the product of the two values before it.
        before = tf.where(is_first, tf.ones_like(value), tf.abs(search.value))
        is_found = is_narrow | (tf.abs(value) * (tf.abs(value) + before) < _SMALL_VALUE)
    moved = _Search(position, value, slope, low, high, search.unit, ~is_found)
    return _Search(*(tf.where(search.is_open, new, old) for new, old in zip(moved, search, strict=True)))


def _root(search: _Search, are_whole: bool) -> Tensor:
    if are_whole:
        return tf.floor(search.high)
    secant = _secant(search)
    is_inside = (search.low <= secant) & (secant <= search.high)
    is_near = tf.abs(secant - search.position) < search.unit  # Rounding may have left no slope.
    return tf.where(is_inside & is_near, secant, search.position)


def _secant(search: _Search) -> Tensor:
    return search.position - search.value / search.slope


def _by_row(is_open: Tensor) -> Tensor:
    return tf.reduce_any(is_open, axis=list(range(1, is_open.shape.rank)))
