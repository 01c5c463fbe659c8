"""From the `kind` in a saved file to the class that reads it."""

import inspect
from typing import Any

from tfp_cpe.checks import known_name
from tfp_cpe.posteriors.base import Posterior


def posterior_class(kind: str) -> type[Posterior]:
    """Among those that have been imported. Ours come before a user's of the same name."""
    found = sorted(_subclasses(Posterior), key=lambda own: own.__module__.startswith("tfp_cpe."))
    classes = {own.kind: own for own in found if not inspect.isabstract(own)}
    return classes[known_name("kind of posterior", kind, classes)]


def _subclasses(parent: Any) -> list[type[Posterior]]:
    return [found for own in parent.__subclasses__() for found in (own, *_subclasses(own))]
