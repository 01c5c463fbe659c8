"""What to tell the user about their data before any training."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from tfp_cpe.checks import InputError
from tfp_cpe.data.row_keys import RowKeys
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.inputs.stream import Stream, fingerprints_of
from tfp_cpe.names import folded
from tfp_cpe.notices import Notice, notice
from tfp_cpe.study.planning.parts import Parts

_TOLERATED_OVERLAP = 0.2
_BEYOND_CHANCE = 1e-5  # A small part with few possible inputs can share many examples by luck.
_FEW_CLUSTERS = 10
_MOST_NAMED = 8


def data_notices(parts: Parts[Examples], learned: Preprocessing, fold_sizes: Sequence[int]) -> list[Notice]:
    """Return what to say of the examples and of their preprocessing. Data that would mislead is refused."""
    train = parts.train
    notices = _overlap_notices(parts)
    if fold_sizes:
        notices.append(notice("folds", folds=len(fold_sizes), size=round(np.mean(fold_sizes)), total=len(train)))
    if isinstance(train, Stream) and not train.mixing.is_tolerable:
        raise InputError(str(notice("sorted-stream", window=train.shuffle_size)))
    notices += _column_notices(learned)
    absent = [label for index, label in enumerate(learned.classes) if index not in train.y]
    if absent:
        notices.append(notice("absent-classes", classes=absent))
    notices += _far_value_notices(learned)
    if learned.empty_columns:
        notices.append(notice("empty-columns", columns=list(learned.empty_columns)))
    for column in learned.columns:
        if len(column.utc_offsets or ()) > 1:
            notices.append(notice("several-zones", column=column.name))
    notices += _spelling_notices("the targets", learned.classes)
    for column in learned.columns:
        notices += _spelling_notices(repr(column.name), column.categories)
    return notices


def dependence_notices(
    divisions: Sequence[Parts[RowKeys]], clusters: Mapping[str, NDArray[np.intp] | None]
) -> list[Notice]:
    """Return what the errors take as their unit. A leak between the parts of the data, or of a fold, is refused."""
    _refuse_leaks(divisions)
    held_out = {part: units for part, units in clusters.items() if units is not None and part != "train"}
    if not held_out:
        return []
    counts = {part: int(units.max()) + 1 for part, units in held_out.items()}
    train = divisions[0].train
    unit = "stretches of time" if train.groups is None else "groups"
    fewest = min(counts, key=counts.__getitem__)
    if counts[fewest] < 2:
        raise InputError(f"A standard error needs at least 2 {unit} in `{fewest}`. Hold out more, or pass `folds`.")

    scored = "test" if "test" in counts else "validation"
    count = counts[scored]
    if train.groups is None and count == len(held_out[scored]):
        notices = [notice("one-time")]
    else:
        notices = [notice("few-clusters" if count < _FEW_CLUSTERS else "clusters", count=count, unit=unit)]
    if train.times is not None:
        notices.append(notice("split-by-time"))
    if any(_share_groups(training, judging) for training, judging in _pairs(divisions)):
        notices.append(notice("groups-recur"))
    return notices


def _column_notices(learned: Preprocessing) -> list[Notice]:
    if not learned.columns:
        return []
    names = [column.name for column in learned.columns]
    shown = names if len(names) <= _MOST_NAMED else [*names[:_MOST_NAMED], "…"]
    texts = [column.name for column in learned.columns if column.categories]
    notices = [notice("columns-with-categories" if texts else "columns", count=len(names), names=shown, texts=texts)]
    for column in learned.columns:
        if column.is_date:
            features = ["a trend"] if column.has_trend else []
            features += [f"the time of the {cycle}" for cycle in column.cycles]
            notices.append(notice("dates", column=column.name, features=features))
    imputed = [column.name for column in learned.columns if column.has_indicator]
    if imputed:
        notices.append(notice("imputed", columns=imputed))
    return notices


def _spelling_notices(column: str, labels: Sequence[Any]) -> list[Notice]:
    counts = collections.Counter(map(folded, labels))
    alike = [label for label in labels if counts[folded(label)] > 1]
    return [notice("similar-labels", column=column, labels=alike)] if alike else []


def _far_value_notices(learned: Preprocessing) -> list[Notice]:
    named = [f"input {index}" for index, reach in enumerate(learned.reaches) if reach is not None]
    for column in learned.columns:
        if column.reach is not None and column.has_trend:
            named.append(f"column {column.name!r} ({column.farthest_value()})")
    return [notice("far-values", columns=", ".join(named))] if named else []


def _pairs(divisions: Sequence[Parts[RowKeys]]) -> list[tuple[RowKeys, RowKeys]]:
    """Each held-out part, after the training part that it judges."""
    return [(parts.train, keys) for parts in divisions for keys in parts.held_out().values()]


def _share_groups(training: RowKeys, held_out: RowKeys) -> bool:
    if training.groups is None or held_out.groups is None:
        return False
    return not set(training.groups).isdisjoint(held_out.groups)


def _refuse_leaks(divisions: Sequence[Parts[RowKeys]]) -> None:
    """With a time, that decides the split, and groups may recur."""
    for training, held_out in _pairs(divisions):
        if training.times is not None and held_out.times is not None:
            if held_out.times.min() < training.times.max():
                raise InputError(str(notice("times-overlap")))
        elif _share_groups(training, held_out):
            raise InputError(str(notice("groups-overlap")))


def _overlap_notices(parts: Parts[Examples]) -> list[Notice]:
    """Refuse held-out examples that are in the training data far more often than that repeats its own.

    A part that holds all the training inputs is no split that went wrong. The user has asked for the losses on what
    was trained on, and gets a notice that they are such. So does an overlap that may be luck.
    """
    train = parts.train
    seen = np.unique(fingerprints_of(train))
    repeated = 1 - len(seen) / len(train)
    # A fresh example matches one of the training data about as often as those match each other.
    share_by_chance = min(2 * repeated + 2 / len(train), 1)
    notices = []
    for name, part in parts.held_out().items():
        is_seen = np.isin(fingerprints_of(part), seen)
        if is_seen.mean() <= _TOLERATED_OVERLAP + 2 * repeated:
            continue
        overlap = notice("overlap", share=is_seen.mean(), part=name)
        probability = special.bdtrc(is_seen.sum() - 1, len(is_seen), share_by_chance)
        if probability < _BEYOND_CHANCE and not _holds_all_inputs(part, train):
            raise InputError(str(overlap))
        notices.append(overlap)
    return notices


def _holds_all_inputs(part: Examples, train: Examples) -> bool:
    """A stream knows only the fingerprints of whole examples."""
    if not isinstance(part, Stream) and not isinstance(train, Stream):
        part = Examples(part.x)
        train = Examples(train.x)
    return bool(np.isin(fingerprints_of(train), fingerprints_of(part)).all())
