"""Words such as NA and -, which mark a gap in most columns, and are a category in some."""

import re
from collections.abc import Collection

from tfp_cpe.names import MISSING

_DASHES = {"-", "–", "—"}
_PUNCTUATION = {",", ";", ":", "!"}
_SALES_REGIONS = {"EU", "EMEA", "APAC", "APJ", "LATAM"}
# Each spelling of NA, and the form of the codes among which it is North America, Namibia or sodium.
_CODES = {"NA": re.compile("[A-Z]{2}"), "na": re.compile("[a-z]{2}"), "Na": re.compile("[A-Z][a-z]?")}


def categories_among(values: Collection[str]) -> frozenset[str]:
    """Return the words for gaps that are categories in a column, since they look like its other `values`."""
    others = {value for value in values if value.lower() not in MISSING}
    words = set()
    if any(re.fullmatch(r"\++|\+/?-|±", value) for value in others):
        words |= _DASHES
    if others & _PUNCTUATION:
        words |= {*_DASHES, ".", "?"}
    if others & _SALES_REGIONS:
        words.add("NA")
    are_answers = len(others) <= 2 and "no" in map(str.lower, others)
    for word, form in _CODES.items():
        codes = [value for value in others if form.fullmatch(value)]
        has_pairs = any(len(code) == 2 for code in codes)
        if has_pairs and 2 * len(codes) > len(others) and not are_answers:
            words.add(word)
    return frozenset(words)


def categories_like(known: Collection[str]) -> frozenset[str]:
    """Return the words for gaps that are categories in a later file, given the `known` categories of training."""
    words = set(categories_among(known))
    for category in known:
        if category and category.lower() in MISSING:
            words |= {category, category.lower(), category.upper(), category.title()}
    return frozenset(words)
