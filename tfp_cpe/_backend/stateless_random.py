"""Repeatable noise from layers that call `tf.random`.

Its functions have no state that could be set from outside, so they are replaced for a while by their stateless forms.
"""

import functools
import inspect
import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from tfp_cpe.aliases import Tensor

_NAMES = "categorical", "normal", "truncated_normal", "uniform"

_seeds: ContextVar[Iterator[Tensor] | None] = ContextVar("seeds", default=None)
_patching = threading.RLock()


@contextmanager
def tf_random_seeded(key: Tensor) -> Iterator[None]:
    """Inside, the common functions of `tf.random` draw from `key` and the order of their calls. Other threads don't."""
    token = _seeds.set(tf.stack([key, count]) for count in itertools.count())
    with _patching:
        originals = {name: getattr(tf.random, name) for name in _NAMES}
        try:
            for name, original in originals.items():
                stateless = getattr(tf.random, f"stateless_{name}")
                setattr(tf.random, name, _redirected(original, stateless))
            yield
        finally:
            for name, original in originals.items():
                setattr(tf.random, name, original)
            _seeds.reset(token)


def _redirected(original: Callable[..., Tensor], stateless: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A function that calls `stateless` with the next seed where seeds are set, and `original` elsewhere."""

    @functools.wraps(original)
    @tf.autograph.experimental.do_not_convert
    def draw(*arguments: Any, **options: Any) -> Tensor:
        seeds = _seeds.get()
        if seeds is None:
            return original(*arguments, **options)
        given = inspect.signature(original).bind(*arguments, **options).arguments
        settings = {name: value for name, value in given.items() if value is not None}
        return stateless(**settings | {"seed": next(seeds)})

    return draw
