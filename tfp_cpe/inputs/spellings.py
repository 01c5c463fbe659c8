"""Matching a category however it is spelled: in another letter case, with other spaces, or as another type of number.

Each rule works on single characters or by a regular expression, so that an exported model can follow it too.
"""

import collections
import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.names import natural_order

# The first group of each, or both of them, is what stays of a number.
WHOLE_NUMBER = r"^(-?[0-9]+)\.0+$"
PADDED_NUMBER = r"^(-?)0*([0-9]+(?:\.[0-9]*[1-9])?)\.?0*$"

_LAST_FOLDED_CHARACTER = 0x2FFFF


def exact_spelling(text: str) -> str:
    """Return `text` as it is."""
    return text


def plain_spelling(text: str) -> str:
    """Return `text` in lower case, with single spaces, and without the decimals of a whole number."""
    folded = text.lower() if text.isascii() else "".join(map(_folded_character, text))
    return re.sub(WHOLE_NUMBER, r"\1", " ".join(folded.split()))


def unpadded_spelling(text: str) -> str:
    """Return the plain spelling of `text`, without the zeros that a code loses when it is read as a number."""
    return re.sub(PADDED_NUMBER, r"\1\2", plain_spelling(text))


FROM_STRICT_TO_LOOSE = exact_spelling, plain_spelling, unpadded_spelling


def categories_among(texts: Iterable[str]) -> list[str]:
    """Return each category among the `texts` once, in its commonest spelling, in natural order."""
    counts = collections.Counter(texts)
    commonest: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        commonest.setdefault(plain_spelling(text), text)
    return sorted(commonest.values(), key=natural_order)


def places_among(categories: Sequence[str], texts: Sequence[str]) -> NDArray[np.intp]:
    """Return the index of each text's category, or -1. The strictest spelling that fits just one category decides."""
    places = dict.fromkeys(texts, -1)
    for spelling in FROM_STRICT_TO_LOOSE:
        unmatched = [text for text, place in places.items() if place < 0]
        if not unmatched:
            break
        known = places_by_spelling(categories, spelling)
        for text in unmatched:
            places[text] = known.get(spelling(text), -1)
    return np.array([places[text] for text in texts], np.intp)


def places_by_spelling(categories: Sequence[str], spelling: Callable[[str], str]) -> dict[str, int]:
    """Return the index of each category by its `spelling`, but for spellings that several share."""
    spelled = [spelling(category) for category in categories]
    counts = collections.Counter(spelled)
    return {text: place for place, text in enumerate(spelled) if counts[text] == 1}


def characters_folding_into(alphabet: set[str]) -> dict[str, str]:
    """Return every character whose plain spelling has only characters of the `alphabet`, with that spelling."""
    unchanged = {character: character for character in alphabet}
    changed = {character: plain for character, plain in _changed_characters().items() if set(plain) <= alphabet}
    return unchanged | changed


@functools.cache
def _changed_characters() -> dict[str, str]:
    changed = {}
    for character in map(chr, range(_LAST_FOLDED_CHARACTER + 1)):
        plain = _folded_character(character)
        if plain != character:
            changed[character] = plain
    return changed


@functools.lru_cache(maxsize=4096)
def _folded_character(character: str) -> str:
    if character.isspace():
        return " "
    if unicodedata.category(character) == "Cf":  # Such as a soft hyphen, or a space of no width.
        return ""
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
