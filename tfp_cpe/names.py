"""Comparing and ordering the names that people give to columns and classes."""

import math
import unicodedata
from typing import Any

# What people write in a cell that has no value, in lower case.
MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?", "-", "–", "—", ".", "<na>"})


def folded(name: object) -> str:
    """A column's name without what people type differently: letter case, spaces and underscores."""
    normalised = unicodedata.normalize("NFKC", str(name))
    words = normalised.replace("_", " ").casefold().split()
    return " ".join(words)


def natural_order(label: Any) -> tuple[float, str]:
    """A key that sorts classes and categories: numbers by their value, and then text."""
    if isinstance(label, str) and not label.isdecimal():
        return math.inf, label
    return float(label), str(label)
