"""From the user's data to what the fits take: the task, the folds, and preprocessing learned on each training part."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe.aliases import Inputs
from tfp_cpe.checks import InputError
from tfp_cpe.data.folds import Fold, plan_folds
from tfp_cpe.data.row_keys import RowKeys, key_column, row_keys
from tfp_cpe.data.splits import rows_of
from tfp_cpe.data.tables.identifiers import Identifiers, find_identifiers
from tfp_cpe.inputs.arrays import as_input_array, takes_text
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.gathering import as_examples, as_inputs, as_parts, without_targets
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.inputs.standardising import spread_of
from tfp_cpe.inputs.stream import Stream
from tfp_cpe.likelihoods.inference import Task
from tfp_cpe.models.origin import is_ours
from tfp_cpe.notices import Notice, notice
from tfp_cpe.study.analysis.outliers import Rows
from tfp_cpe.study.planning.data_notices import data_notices, dependence_notices
from tfp_cpe.study.planning.left_out import check_width_without, leak_notices
from tfp_cpe.study.planning.request import Model, Request
from tfp_cpe.study.planning.scaling import choose_scaling
from tfp_cpe.study.planning.wild_rows import find_wild_rows

_LARGEST_OFFSET = 1e5  # In standard deviations. Beyond it, float32 rounds away a hundredth of one.


@dataclass(frozen=True)
class Split:
    """The parts `train`, and perhaps `test` and `validation`, ready for a model.

    Attributes:
        scales_targets: Whether a regression is to predict its targets standardised.
        rows: Under cross-validation, where each part's examples stand in the whole.
        clusters: The independent unit of each training example, if those have groups or times.
    """

    data: dict[str, Examples]
    preprocessing: Preprocessing
    scales_targets: bool = False
    rows: Fold = field(default_factory=dict)
    clusters: NDArray[np.intp] | None = None


@dataclass(frozen=True)
class PreparedData:
    """The data, ready for the fits.

    Attributes:
        splits: First the data as it was given, and then any folds.
        rows: For each part that losses are measured on, how the user knows its examples.
        clusters: For each of those parts, the independent unit of each example, if they have groups or times.
        parts_of_rows: Which part each example went to, where its position doesn't say.
    """

    splits: list[Split]
    task: Task
    notices: list[Notice]
    rows: dict[str, Rows]
    clusters: dict[str, NDArray[np.intp] | None]
    parts_of_rows: pd.DataFrame | None

    @property
    def num_folds(self) -> int:
        return len(self.splits) - 1


def prepare_data(request: Request, models: Sequence[Model], *, chooses_lam: bool) -> PreparedData:
    """Check the data, find its task, and learn the preprocessing of each training part.

    Args:
        models: Those of the request, or what its functions make, which decide how the data is scaled.
    """
    model = request.models[0]
    start = request.start
    given = {name: part for name, part in request.parts.items() if part is not None and name != "ood"}
    parts: dict[str, Any] = {
        name: as_examples(name, part, model) if callable(part) else as_parts(name, part) for name, part in given.items()
    }
    if all(map(is_ours, request.models)):
        parts = {name: _with_one_array(part) for name, part in parts.items()}
    train = parts["train"]
    is_table = not isinstance(train, Examples) and isinstance(train[0], pd.DataFrame) and not takes_text(model)
    is_streamed = any(isinstance(part, Stream) for part in parts.values())
    is_in_parts = not any(isinstance(part, Examples) for part in parts.values())
    scaling = choose_scaling(request, models, train[0] if is_in_parts and not takes_text(model) else None)
    standardise = scaling.inputs
    if is_streamed and (standardise is not False or request.folds is not None or is_table):
        raise InputError("Streamed data is used as it comes: not in folds, standardised, or beside a table.")
    targets = {name: part.y if isinstance(part, Examples) else part[1] for name, part in parts.items()}
    is_open = is_table or not all(isinstance(own, keras.Model) for own in request.models)
    task = Task.of(targets, request.likelihoods[0], is_open=is_open, is_table=is_table, is_streamed=is_streamed)

    inputs = {name: None if isinstance(part, Examples) else part[0] for name, part in parts.items()}
    if is_streamed and not (request.group is None and request.time is None):
        raise InputError("Streamed data has no fixed rows for `group` or `time` to name. Pass arrays or a table.")
    keys = row_keys({name: (inputs[name], y) for name, y in targets.items()}, request.group, request.time)
    group, time = (key_column(inputs["train"], role, getattr(request, role)) for role in ("group", "time"))
    identifiers = find_identifiers(inputs["train"], [group, time]) if is_table else Identifiers()
    left_out = identifiers.columns + ([group] if is_table and group not in (None, time) else [])
    wild = find_wild_rows(parts, request, models, (group, time, *identifiers.columns))
    named = wild.left_out_of({name: _rows(name, part) for name, part in parts.items()})
    given_train = train
    given_keys = keys["train"]
    parts = wild.left_out_of(parts)
    keys = wild.left_out_of(keys)
    train = parts["train"]

    def split(chosen: dict[str, Any], rows: Fold) -> Split:
        x: Any = None if inputs["train"] is None or takes_text(model) else chosen["train"][0]
        x = x.drop(columns=left_out) if left_out else x
        learned = Preprocessing.learn(
            x, standardise, list(task.classes), request.imputes, time, keys["train"].day_first
        )
        data = {name: _examples(name, part, learned, model) for name, part in chosen.items()}
        clusters = keys["train"][rows.get("train", slice(None))].clusters
        if clusters is not None:
            data["train"] = replace(data["train"], clusters=clusters)
        is_scaled = scaling.targets and not task.classes
        if is_scaled:
            _refuse_large_offset(data["train"].y)
        return Split(data, learned, is_scaled, rows, clusters)

    whole = split(parts, {})
    check_width_without(identifiers, models, whole.data["train"])
    of_leaks = leak_notices(identifiers, keys["train"], has_named_groups=request.group is not None or group is not None)
    if start.warm_start and any(column.categories for column in whole.preprocessing.columns):
        raise InputError("How the trained model expects text columns is unknown. Encode them as you did for it.")
    rotation: list[Fold] = []
    if request.folds is not None:
        # A user's splitter counts the rows as they were given.
        pool = _examples("train", given_train, whole.preprocessing, model) if wild.kept else whole.data["train"]
        x = inputs["train"] if is_table else pool.x
        rotation = [wild.renumbered(fold) for fold in plan_folds(request.folds, x, pool.y, given_keys, chooses_lam)]
    folds = [split({name: rows_of(train, own) for name, own in rows.items()}, rows) for rows in rotation]
    parts_of_rows = _parts_of_rows(named, keys, rotation) if is_table or rotation else None
    divisions = [{name: keys["train"][own] for name, own in rows.items()} for rows in rotation] or [keys]
    if rotation:  # A part's losses are those of the examples that some fold has in it.
        pooled = {name: np.unique(np.concatenate([fold[name] for fold in rotation])) for name in rotation[0]}
        named = {name: named["train"][rows] for name, rows in pooled.items()}
        keys = {name: keys["train"][rows] for name, rows in pooled.items()}
    clusters = {name: own.clusters for name, own in keys.items()}
    notices = (
        of_leaks + wild.notices + data_notices(whole.data, whole.preprocessing, [len(own["train"]) for own in rotation])
    )
    notices += [notice("folds-choose")] * bool(rotation and chooses_lam) + dependence_notices(divisions, clusters)
    ood = request.parts["ood"]
    if ood is not None:
        for index, own in enumerate(folds or [whole]):
            own.data["ood"] = _outside(ood, own.preprocessing, model, slice(index, None, len(folds)) if folds else None)
    return PreparedData([whole, *folds], task, notices, named, clusters, parts_of_rows)


def _with_one_array(part: Any) -> Any:
    """A part whose inputs are an array, if they were a list or a tensor. Our networks take a single input."""
    if isinstance(part, Examples) or not isinstance(part[0], list | tf.Tensor):
        return part
    return as_input_array("the inputs", part[0], None), *part[1:]


def _outside(ood: Inputs, learned: Preprocessing, model: Model, share: slice | None) -> Examples:
    """The outside data, or one fold's share of it, so that each example is scored once."""
    x = learned.inputs("ood", without_targets("ood", ood, model)) if learned.changes_inputs else ood
    examples = as_inputs("ood", x, model)
    if len(examples) < (least := share.step if share else 2) or (share and isinstance(examples, Stream)):
        raise InputError(f"`ood` must hold at least {least} examples{', in memory' * bool(share)}. Add more.")
    return examples[share] if share else examples


def _rows(name: str, part: Any) -> Rows:
    x, y = (None, part.y) if isinstance(part, Examples) else part[:2]
    indices = [own.index for own in (x, y) if isinstance(own, pd.DataFrame | pd.Series)]
    return Rows(name, indices[0] if indices else range(len(y)), np.asarray(y))


def _examples(name: str, part: Any, learned: Preprocessing, model: Any) -> Examples:
    if not isinstance(part, Examples):
        part = learned.inputs(name, part[0]), learned.targets(name, part[1]), *part[2:]
    return as_examples(name, part, model)


def _parts_of_rows(rows: dict[str, Rows], keys: dict[str, RowKeys], folds: list[Fold]) -> pd.DataFrame:
    """Each example's `row`, any `group`, and its `part`, or its part in each fold."""
    tables = []
    for part, own in rows.items():
        columns: dict[str, Any] = {"row": list(own.names)}
        columns |= {} if keys[part].groups is None else {"group": keys[part].groups}
        for number, fold in enumerate(folds, 1):
            columns[f"fold_{number}"] = np.full(len(own.names), "", object)
            for name, positions in fold.items():
                columns[f"fold_{number}"][positions] = name
        tables.append(pd.DataFrame(columns if folds else columns | {"part": part}))
    table = pd.concat(tables)
    return (
        table.sort_values("row", kind="stable") if table["row"].dtype.kind in "iu" and table["row"].is_unique else table
    )


def _refuse_large_offset(y: NDArray[Any]) -> None:
    mean = float(y.mean())
    sd = spread_of(y)
    if abs(mean) > _LARGEST_OFFSET * sd:
        raise InputError(f"The targets vary by {sd:.3g} around {mean:.9g}, too little for float32. Subtract an offset.")
