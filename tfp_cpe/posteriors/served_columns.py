"""Reading a table's column in an exported model, which has TensorFlow's operations and not pandas's.

This gives each cell's number or category, and tells the gaps. `Column.inputs` does the rest, as it does for `predict`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfp_cpe.aliases import Tensor
from tfp_cpe.inputs import spellings
from tfp_cpe.inputs.array_library import ArrayLibrary
from tfp_cpe.inputs.columns import Column
from tfp_cpe.inputs.dates import DAY
from tfp_cpe.inputs.time_zones import clock_changes

_FOREIGN = "\N{REPLACEMENT CHARACTER}\0"  # It stands for any character that is in no category.


def _side_by_side(vectors: Sequence[Tensor]) -> Tensor:
    return tf.stack([tf.cast(vector, tf.float32) for vector in vectors], axis=1)


_TENSORFLOW = ArrayLibrary(math=tf.math, where=tf.where, one_hot=tf.one_hot, side_by_side=_side_by_side)


@dataclass(frozen=True)
class Encoded:
    """A batch of one column.

    Attributes:
        inputs: [rows, width], in float32.
        is_unknown: In that shape too: which of them are a new gap's.
    """

    inputs: Tensor
    is_unknown: Tensor


def encode(column: Column, values: Tensor) -> Encoded:
    """Encode a vector of `values`: strings for a `column` of categories, and otherwise float64."""
    if column.categories:
        words_for_gaps = column.words_for_gaps
        known = [*map(spellings.plain_spelling, column.categories), *words_for_gaps]
        plain = _plain_spellings(values, known)
        is_gap = tf.reduce_any(tf.equal(plain[:, None], words_for_gaps), axis=1)
        inputs = column.inputs(_places_among(column.categories, values, plain), is_gap, _TENSORFLOW)
    else:
        is_gap = tf.math.is_nan(values)
        inputs = column.inputs(_numbers(column, values), is_gap, _TENSORFLOW)
    if not column.imputes:  # Where `predict` refuses, there is no answer.
        inputs = tf.where(is_gap[:, None], np.float32("nan"), inputs)
    is_unknown = is_gap & column.averages_over_gaps
    return Encoded(inputs, tf.tile(is_unknown[:, None], [1, column.width]))


def _numbers(column: Column, values: Tensor) -> Tensor:
    """The numbers as they are, or the dates as seconds by the column's clock."""
    if column.is_compact:
        values = _compact_dates_as_seconds(values)
    if column.zone is not None:
        values = _by_clock_of(column.zone, values)
    return values


def _by_clock_of(zone: str, instants: Tensor) -> Tensor:
    changes = clock_changes(zone)
    periods = _periods(np.append(-np.inf, changes.instants), instants)
    return instants + tf.gather(changes.offsets, periods)


def _compact_dates_as_seconds(values: Tensor) -> Tensor:
    """Numbers such as 20220304 as seconds since 1970. Any others are seconds already."""
    months = np.arange("1900-01", "2100-01", dtype="datetime64[M]")
    first_days = months.astype("datetime64[D]").astype(np.float64)
    years_since_1900, months_into_year = np.divmod(np.arange(len(months)), 12)
    compact_first_days = (1900 + years_since_1900) * 1e4 + (months_into_year + 1) * 100 + 1
    month = _periods(compact_first_days, values)
    days_into_month = values - tf.gather(compact_first_days, month)
    is_compact = (days_into_month >= 0) & (days_into_month < 31)
    days = tf.gather(first_days, month) + days_into_month
    return tf.where(is_compact, days * DAY, values)


def _periods(starts: Tensor, values: Tensor) -> Tensor:
    """The index of the last of the sorted `starts` that each value has reached, or 0."""
    return tf.maximum(tf.searchsorted(starts, values, side="right") - 1, 0)


def _places_among(categories: Sequence[str], texts: Tensor, plain: Tensor) -> Tensor:
    """The index of each text's category, or -1, given the texts and their `plain` spellings."""
    spelled = {
        spellings.exact_spelling: tf.strings.strip(texts),
        spellings.plain_spelling: plain,
        spellings.unpadded_spelling: tf.strings.regex_replace(plain, spellings.PADDED_NUMBER, r"\1\2"),
    }
    places = tf.fill(tf.shape(texts), -1)
    for spelling in spellings.FROM_STRICT_TO_LOOSE:
        known = spellings.places_by_spelling(categories, spelling)
        if known:
            is_match = tf.equal(spelled[spelling][:, None], list(known))
            found = tf.reduce_max(tf.where(is_match, list(known.values()), -1), axis=1)
            places = tf.where(places >= 0, places, found)
    return places


def _plain_spellings(texts: Tensor, known: Sequence[str]) -> Tensor:
    """`spellings.plain_spelling` of those `texts` that could match one of the `known` spellings."""
    alphabet = set("".join(known)) | set(" .0")
    folding = spellings.characters_folding_into(alphabet)
    known_characters = sorted(folding)
    code_points = tf.constant([ord(character) for character in known_characters])
    replacements = [folding[character] for character in known_characters]

    characters = tf.strings.unicode_decode(texts, "UTF-8")
    places = tf.minimum(tf.searchsorted(code_points, characters.flat_values), len(folding) - 1)
    is_known = tf.gather(code_points, places) == characters.flat_values
    folded = tf.where(is_known, tf.gather(replacements, places), _FOREIGN)
    joined = tf.strings.unsorted_segment_join(folded, characters.value_rowids(), tf.size(texts))
    spaced = tf.strings.strip(tf.strings.regex_replace(joined, " +", " "))
    return tf.strings.regex_replace(spaced, spellings.WHOLE_NUMBER, r"\1")
