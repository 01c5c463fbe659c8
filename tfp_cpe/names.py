"""Comparing and ordering the names that people give to columns and classes."""

import math
import unicodedata
from typing import Any

# What people write in a cell that has no value, in lower case.
MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?", "-", "–", "—", ".", "<na>"})


def folded(name: Any) -> str:
    """A column's name without what people type differently: letter case, spaces and underscores."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("_", " ").casefold().split())


def natural_order(label: Any) -> tuple[float, str]:
    """A key that sorts classes and categories: numbers by their value, and then text."""
    return (float(label), str(label)) if not isinstance(label, str) or label.isdecimal() else (math.inf, label)
