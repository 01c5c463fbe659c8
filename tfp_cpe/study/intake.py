"""From the user's data to what the fits take: the task, the folds, and preprocessing learned on each training part."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.core.arrays import takes_text
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.gathering import as_examples, as_parts
from tfp_cpe.core.likelihoods import Categorical, Gaussian, Likelihood, as_likelihood
from tfp_cpe.core.preprocessing import Preprocessing, as_labels, spread_of
from tfp_cpe.core.stream import Stream
from tfp_cpe.data.splits import assign_folds, rows_of
from tfp_cpe.names import natural_order
from tfp_cpe.study.data_notices import data_notices
from tfp_cpe.study.outliers import Rows

_FEW_CLASSES = 10  # In a table, more whole numbers from 0 may as well be ages or counts.
_MOST_CLASSES = 50  # Whole numbers with gaps and more values than this are measurements.
_LARGEST_OFFSET = 1e5  # In standard deviations. Beyond it, float32 rounds away a hundredth of one.


@dataclass(frozen=True)
class Split:
    """The parts `train`, and perhaps `test` and `validation`, ready for a model.

    Attributes:
        units: The mean and sd of the training targets, if a regression is to predict them standardised.
        rows: Under cross-validation, where each part's examples stand in the whole.
    """

    data: dict[str, Examples]
    preprocessing: Preprocessing
    units: tuple[float, float] | None = None
    rows: dict[str, NDArray[Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Intake:
    """The data as it was given, and its folds.

    Attributes:
        likelihood: That which the targets call for, if they show it whatever the model is.
        num_outputs: For a model that is still to be made.
        rows: For each part that losses are measured on, how the user knows its examples.
    """

    whole: Split
    folds: list[Split]
    likelihood: Likelihood | None
    num_outputs: int
    notices: list[str]
    rows: dict[str, Rows]


def take_in(
    given: dict[str, Any], models: Sequence[Any], likelihoods: Sequence[Any], standardise: Any, folds: int | None
) -> Intake:
    parts = {
        name: as_examples(name, part, models[0]) if callable(part) else as_parts(name, part)
        for name, part in given.items()
        if part is not None
    }
    train = parts["train"]
    is_table = not isinstance(train, Examples) and isinstance(train[0], pd.DataFrame) and not takes_text(models[0])
    standardise = is_table if standardise is None else standardise
    is_streamed = any(isinstance(part, Stream) for part in parts.values())
    if is_streamed and (standardise is not False or folds is not None or is_table):
        raise InputError("Streamed data is used as it comes: not in folds, standardised, or beside a table.")
    targets = {name: part.y if isinstance(part, Examples) else part[1] for name, part in parts.items()}
    # A given model fixes how arrays are to be read.
    is_open = is_table or not all(isinstance(model, keras.Model) for model in models)
    likelihood, classes, num_outputs = _task(targets, likelihoods, is_open, is_table, is_streamed)

    def split(chosen: dict[str, Any], rows: dict[str, NDArray[Any]]) -> Split:
        x = None if isinstance(chosen["train"], Examples) else chosen["train"][0]
        learned = Preprocessing.learn(None if takes_text(models[0]) else x, standardise, classes)
        data = {name: _examples(name, part, learned, models[0]) for name, part in chosen.items()}
        is_scaled = standardise is not False and not classes
        return Split(data, learned, _units(data["train"].y) if is_scaled else None, rows)

    whole = split(parts, {})
    rotation = [] if folds is None else _rotation(whole.data["train"].y, folds)
    splits = [split({name: rows_of(train, own) for name, own in rows.items()}, rows) for rows in rotation]
    notices = data_notices(whole.data, whole.preprocessing, [len(own["train"]) for own in rotation])
    named = {name: _rows(name, part) for name, part in parts.items()}
    named |= dict.fromkeys(("test", "validation") if rotation else (), named["train"])
    return Intake(whole, splits, likelihood, num_outputs, notices, named)


def _rows(name: str, part: Any) -> Rows:
    x, y = (None, part.y) if isinstance(part, Examples) else part[:2]
    indices = [own.index for own in (x, y) if isinstance(own, pd.DataFrame | pd.Series)]
    return Rows(name, indices[0] if indices else range(len(y)), np.asarray(y))


def _examples(name: str, part: Any, learned: Preprocessing, model: Any) -> Examples:
    if not isinstance(part, Examples):
        part = learned.inputs(name, part[0]), learned.targets(name, part[1]), *part[2:]
    return as_examples(name, part, model)


def _rotation(y: NDArray[Any], count: int) -> list[dict[str, NDArray[Any]]]:
    """Each fold is the test part once and the validation part once, so that no fit has seen either."""
    if 2 * whole_number("folds", count, minimum=3) > len(y):
        raise InputError(f"{len(y)} examples are too few for {count} folds. Use fewer folds.")
    fold = assign_folds(y, count)
    places = [(fold - first) % count for first in range(count)]
    return [
        {"train": np.flatnonzero(p > 1), "test": np.flatnonzero(p == 0), "validation": np.flatnonzero(p == 1)}
        for p in places
    ]


def _task(
    targets: dict[str, Any], likelihoods: Sequence[Any], is_open: bool, is_table: bool, is_streamed: bool
) -> tuple[Likelihood | None, list[Any], int]:
    """The likelihood that the targets call for, the classes to number, and how many outputs that takes."""
    first = None if likelihoods[0] is None else as_likelihood(likelihoods[0])
    try:
        y = np.asarray(targets["train"])
    except ValueError:  # Ragged, which a later check reports.
        return None, [], 0
    is_text = y.dtype.kind in "SU" or (y.dtype == object and any(isinstance(v, str | bytes) for v in y.flat))
    if not y.ndim or not y.size or not (is_open or is_text or y.dtype == object or isinstance(first, Gaussian)):
        return None, [], 0
    if y.size > len(y):
        is_one_hot = np.isin(y, (0, 1)).all() and (y.sum(axis=-1) == 1).all()
        return first or (Categorical() if is_one_hot else None), [], y.shape[-1]
    if isinstance(first, Gaussian) and not is_text:
        return first, [], 1
    labels = pd.concat([as_labels(name, part) for name, part in targets.items()])
    classes = sorted(set(labels.tolist()), key=natural_order)
    if isinstance(first, Gaussian):
        raise InputError(f"Regression needs numbers, but the targets hold text, such as {classes[-1]!r}.")
    if first is None and not is_text and not _are_classes(np.array(classes, float), len(labels), is_table):
        return Gaussian(), [], 1
    if len(classes) < 2 or (len(classes) > 2 and not isinstance(first, Categorical | None)):
        raise InputError(f"The targets have the classes {classes[:12]}. Give 2, or at least 2 for Categorical.")
    if len(classes) > max(len(labels) / 2, 10):
        raise InputError(f"{len(labels):,} targets have {len(classes):,} different values. Those are no classes.")
    width = int(classes[-1]) + 1 if is_streamed and not is_text else len(classes)
    return first, [] if is_streamed else classes, width if isinstance(first, Categorical | None) else 1


def _are_classes(values: NDArray[Any], count: int, is_table: bool) -> bool:
    if len(values) <= 2:
        return True
    if (values != np.round(values)).any() or not np.isfinite(values).all():
        return False
    has_gaps = values[-1] - values[0] >= len(values)
    are_indices = (not has_gaps and len(values) <= _FEW_CLASSES) if is_table else values[-1] < 2 * len(values)
    if values[0] == 0 and are_indices and count >= 2 * len(values):
        return True
    if has_gaps and len(values) > _MOST_CLASSES:
        return False
    raise InputError(
        f"The targets are {len(values)} different whole numbers from {values[0]:g} to {values[-1]:g}, which could be "
        "classes or amounts. Pass `--task classification` or `--task regression`, or in Python a `likelihood`."
    )


def _units(y: NDArray[Any]) -> tuple[float, float]:
    mean, sd = float(y.mean()), spread_of(y)
    if abs(mean) > _LARGEST_OFFSET * sd:
        raise InputError(f"The targets vary by {sd:.3g} around {mean:.9g}, too little for float32. Subtract an offset.")
    return mean, sd
