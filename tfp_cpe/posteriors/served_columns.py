"""`Column.encode` in TensorFlow's own operations, for an exported model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfp_cpe.aliases import Tensor
from tfp_cpe.inputs import spellings
from tfp_cpe.inputs.columns import Column
from tfp_cpe.inputs.dates import CYCLES
from tfp_cpe.inputs.time_zones import clock_changes

_FOREIGN = "\N{REPLACEMENT CHARACTER}\0"  # It stands for any character that is in no category.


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
    inputs, gaps = _of_texts(column, values) if column.categories else _of_numbers(column, values)
    gaps = gaps[:, None]
    if column.fill is None:  # Where `predict` refuses, there is no answer.
        inputs = tf.where(gaps, np.float32("nan"), inputs)
    if column.has_indicator:
        inputs = tf.concat([inputs, tf.cast(gaps, tf.float32)], axis=1)
    is_unknown = gaps & bool(column.stand_ins)
    return Encoded(inputs, tf.tile(is_unknown, [1, column.width]))


def _of_numbers(column: Column, values: Tensor) -> tuple[Tensor, Tensor]:
    gaps = tf.math.is_nan(values)
    if column.is_compact:
        values = _compact_dates_as_seconds(values)
    if column.zone is not None:
        values = _by_clock_of(column.zone, values)
    if column.fill is not None:
        values = tf.where(gaps, tf.constant(column.fill, tf.float64), values)
    return tf.cast(tf.concat(column.features(values[:, None], tf.math), axis=1), tf.float32), gaps


def _by_clock_of(zone: str, instants: Tensor) -> Tensor:
    changes = clock_changes(zone)
    starts = np.append(-np.inf, changes.instants)
    periods = tf.maximum(tf.searchsorted(starts, instants, side="right") - 1, 0)
    return instants + tf.gather(changes.offsets, periods)


def _compact_dates_as_seconds(values: Tensor) -> Tensor:
    """Numbers such as 20220304 are dates, and any others are seconds already."""
    months = np.arange("1900-01", "2100-01", dtype="datetime64[M]")
    first_days = months.astype("datetime64[D]").astype(np.float64)
    months_since_1900 = np.arange(len(months))
    codes = (1900 + months_since_1900 // 12) * 1e4 + (months_since_1900 % 12 + 1) * 100 + 1
    month = tf.maximum(tf.searchsorted(codes, values, side="right") - 1, 0)
    days_into_month = values - tf.gather(codes, month)
    is_compact = (days_into_month >= 0) & (days_into_month < 31)
    return tf.where(is_compact, (tf.gather(first_days, month) + days_into_month) * CYCLES["day"], values)


def _of_texts(column: Column, values: Tensor) -> tuple[Tensor, Tensor]:
    words_for_gaps = [""] if column.fill is None else column.words_for_gaps
    plain = _plain_spellings(values, [*map(spellings.plain_spelling, column.categories), *words_for_gaps])
    unpadded = tf.strings.regex_replace(plain, spellings.PADDED_NUMBER, r"\1\2")
    places = tf.fill(tf.shape(values), -1)
    from_strict_to_loose: list[tuple[Callable[[str], str], Tensor]] = [
        (str, tf.strings.strip(values)),
        (spellings.plain_spelling, plain),
        (spellings.unpadded_spelling, unpadded),
    ]
    for spelling, texts in from_strict_to_loose:
        known = spellings.places_by_spelling(column.categories, spelling)
        if known:
            found = tf.where(tf.equal(texts[:, None], list(known)), list(known.values()), -1)
            places = tf.where(places >= 0, places, tf.reduce_max(found, axis=1))
    gaps = tf.reduce_any(tf.equal(plain[:, None], words_for_gaps), axis=1)
    return tf.one_hot(places, len(column.categories), dtype=tf.float32), gaps


def _plain_spellings(texts: Tensor, known: Sequence[str]) -> Tensor:
    """`spellings.plain_spelling` of those `texts` that could match one of the `known` spellings."""
    folding = sorted(spellings.characters_folding_into(set("".join(known)) | set(" .0")).items())
    code_points = tf.constant([ord(character) for character, _ in folding])
    characters = tf.strings.unicode_decode(texts, "UTF-8")
    places = tf.minimum(tf.searchsorted(code_points, characters.flat_values), len(folding) - 1)
    is_known = tf.gather(code_points, places) == characters.flat_values
    folded = tf.where(is_known, tf.gather([plain for _, plain in folding], places), _FOREIGN)
    joined = tf.strings.unsorted_segment_join(folded, characters.value_rowids(), tf.size(texts))
    spaced = tf.strings.strip(tf.strings.regex_replace(joined, " +", " "))
    return tf.strings.regex_replace(spaced, spellings.WHOLE_NUMBER, r"\1")
