"""`Dataset`: the checked parts or folds of the user's data, with the preprocessing that each training part gave."""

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
from tfp_cpe.notices import Notice, notice
from tfp_cpe.study.planning.data_notices import data_notices, dependence_notices
from tfp_cpe.study.planning.left_out import check_width_without, leak_notices
from tfp_cpe.study.planning.parts import Parts
from tfp_cpe.study.planning.raw_data import Demands, RawData
from tfp_cpe.study.planning.rows import Rows, parts_of_rows
from tfp_cpe.study.planning.scaling import Scaling, choose_scaling, is_pixels
from tfp_cpe.study.planning.variant import Model
from tfp_cpe.study.planning.wild_rows import find_wild_rows

_LARGEST_OFFSET = 1e5  # In standard deviations. Beyond it, float32 rounds away a hundredth of one.

# Until it is encoded, a part is a tuple of its inputs, its targets and any weights. Only a stream is `Examples` by now.
_GivenPart = Any


@dataclass(frozen=True)
class Split:
    """The parts of the whole data, or of one fold, ready for a model.

    Attributes:
        scales_targets: Whether a regression is to predict its targets standardised.
        rows: For a fold, where each part's examples stand in the whole.
    """

    parts: Parts[Examples]
    preprocessing: Preprocessing
    scales_targets: bool = False
    rows: Fold = field(default_factory=dict)

    @property
    def train(self) -> Examples:
        return self.parts.train


@dataclass(frozen=True)
class Dataset:
    """The data, ready for the fits.

    Attributes:
        whole: The parts as they were given. Under cross-validation, all the data trains here.
        has_own_splitter: Whether the user's splitter made the folds.
        num_targets: A network that we make has this many outputs, times those that its likelihood needs for a target.
        rows: For each part that losses are measured on, how the user knows its examples.
        clusters: For those parts by their names, each example's independent unit, if they have groups or times.
        parts_of_rows: Which part each example went to, where its position doesn't say.
    """

    whole: Split
    folds: list[Split]
    has_own_splitter: bool
    task: Task
    num_targets: int
    notices: list[Notice]
    rows: Parts[Rows]
    clusters: dict[str, NDArray[np.intp] | None]
    parts_of_rows: pd.DataFrame | None

    @property
    def splits(self) -> list[Split]:
        """The whole, and then the folds, which so count from 1."""
        return [self.whole, *self.folds]

    @property
    def train(self) -> Examples:
        return self.whole.train

    def without_ood(self) -> "Dataset":
        whole, *folds = (replace(split, parts=replace(split.parts, ood=None)) for split in self.splits)
        return replace(self, whole=whole, folds=folds)


@dataclass(frozen=True)
class _Encoder:
    """What turns given parts into a `Split`.

    Attributes:
        left_out: A table's columns that are no inputs.
        time: Its column of times.
    """

    model: Model
    scaling: Scaling
    classes: Sequence[Any]
    imputes: bool
    left_out: list[Any]
    time: Any

    def split(self, parts: Parts[_GivenPart], of_train: RowKeys) -> Split:
        """Learn the preprocessing from the training part, whose keys are `of_train`, and apply it to all."""
        x = None if takes_text(self.model) else _inputs(parts.train)
        if x is not None and self.left_out:
            x = x.drop(columns=self.left_out)
        classes = list(self.classes)
        learned = Preprocessing.learn(x, self.scaling.inputs, classes, self.imputes, self.time, of_train.day_first)
        if x is not None and _has_whole_images(x, _targets(parts.train)):
            learned = replace(learned, image_shape=x.shape[1:])
        encoded = parts.map(lambda name, part: self.examples(name, part, learned))
        if of_train.clusters is not None:
            encoded = replace(encoded, train=replace(encoded.train, clusters=of_train.clusters))
        scales_targets = self.scaling.targets and not classes
        if scales_targets:
            _refuse_large_offset(encoded.train.y)
        return Split(encoded, learned, scales_targets)

    def examples(self, name: str, part: _GivenPart, learned: Preprocessing) -> Examples:
        if not isinstance(part, Examples):
            x, y, *weights = part
            part = (learned.inputs(name, x), learned.targets(name, y), *weights)
        return as_examples(name, part, self.model)


def prepare_dataset(raw: RawData, demands: Demands) -> Dataset:
    """Check the data, find its task, divide it, and learn the preprocessing of each training part."""
    model = demands.models[0]
    given = replace(raw.parts, ood=None).map(lambda name, part: _gathered(name, part, demands))
    is_table = isinstance(_inputs(given.train), pd.DataFrame) and not takes_text(model)
    scaling, task = _scaling_and_task(given, raw, demands, is_table)

    # The rows that belong together, the columns that only name rows, and the rows with a wild cell.
    pairs = given.map(lambda _, part: (_inputs(part), _targets(part)))
    given_keys = Parts(**row_keys(pairs.by_name(), raw.group, raw.time))
    x = _inputs(given.train)
    group = key_column(x, "group", raw.group)
    time = key_column(x, "time", raw.time)
    identifiers = find_identifiers(x, [group, time]) if is_table else Identifiers()
    left_out = identifiers.columns if group in (None, time) else [*identifiers.columns, group]
    wild = find_wild_rows(given, raw, demands, (group, time, *identifiers.columns))
    parts = wild.left_out_of(given)
    keys = wild.left_out_of(given_keys)
    rows = wild.left_out_of(given.map(_rows))

    encoder = _Encoder(model, scaling, task.classes, raw.imputes, left_out, time)
    whole = encoder.split(parts, keys.train)
    check_width_without(identifiers, demands.keras_models, whole.train)
    if demands.warm_start and any(column.categories for column in whole.preprocessing.columns):
        raise InputError("How the trained model expects text columns is unknown. Encode them as you did for it.")

    rotation: list[Fold] = []
    if raw.folds is not None:
        # A user's splitter counts the rows as they were given.
        pool = encoder.examples("train", given.train, whole.preprocessing) if wild.kept else whole.train
        planned = plan_folds(raw.folds, x if is_table else pool.x, pool.y, given_keys.train, demands.chooses_lam)
        rotation = [wild.renumbered(fold) for fold in planned]
    folds = [_fold(encoder, parts.train, keys.train, fold) for fold in rotation]
    measured_rows = _over_folds(rows, rotation)
    clusters = {name: of_part.clusters for name, of_part in _over_folds(keys, rotation).by_name().items()}

    notices = leak_notices(identifiers, keys.train, has_named_groups=raw.group is not None or group is not None)
    notices += wild.notices
    notices += data_notices(whole.parts, whole.preprocessing, [len(fold.train) for fold in folds])
    if folds and demands.chooses_lam:
        notices.append(notice("folds-choose"))
    notices += dependence_notices([_taken(keys.train, fold) for fold in rotation] or [keys], clusters)

    if raw.parts.ood is not None and folds:
        folds = [_with_ood(fold, raw.parts.ood, model, index, len(folds)) for index, fold in enumerate(folds)]
    elif raw.parts.ood is not None:
        whole = _with_ood(whole, raw.parts.ood, model, index=0, num_folds=0)
    return Dataset(
        whole=whole,
        folds=folds,
        has_own_splitter=hasattr(raw.folds, "split"),
        task=task,
        num_targets=task.num_outputs // (demands.likelihood.outputs_per_target if demands.likelihood else 1),
        notices=notices,
        rows=measured_rows,
        clusters=clusters,
        parts_of_rows=parts_of_rows(rows, keys, rotation) if is_table or folds else None,
    )


def _gathered(name: str, part: Any, demands: Demands) -> _GivenPart:
    if callable(part):
        return as_examples(name, part, demands.models[0])
    x, *targets = as_parts(name, part)
    if demands.are_models_ours and isinstance(x, list | tf.Tensor):  # Our networks take a single input.
        x = as_input_array("the inputs", x, None)
    return (x, *targets)


def _inputs(part: _GivenPart) -> Any:
    return None if isinstance(part, Examples) else part[0]


def _targets(part: _GivenPart) -> Any:
    return part.y if isinstance(part, Examples) else part[1]


def _has_whole_images(x: Any, y: Any) -> bool:
    """Whether the inputs are grey or colour pixels, with targets that belong to no position in them."""
    return is_pixels(x) and x.shape[-1] in (1, 3) and np.ndim(y) <= 2


def _scaling_and_task(given: Parts[_GivenPart], raw: RawData, demands: Demands, is_table: bool) -> tuple[Scaling, Task]:
    parts = given.by_name()
    is_streamed = any(isinstance(part, Stream) for part in parts.values())
    can_scale = not takes_text(demands.models[0]) and not any(isinstance(part, Examples) for part in parts.values())
    scaling = choose_scaling(raw, demands, _inputs(given.train) if can_scale else None)
    if is_streamed and (scaling.inputs is not False or raw.folds is not None or is_table):
        raise InputError("Streamed data is used as it comes: not in folds, standardised, or beside a table.")
    if is_streamed and not (raw.group is None and raw.time is None):
        raise InputError("Streamed data has no fixed rows for `group` or `time` to name. Pass arrays or a table.")
    targets = {name: _targets(part) for name, part in parts.items()}
    is_open = is_table or not all(isinstance(model, keras.Model) for model in demands.models)
    return scaling, Task.of(targets, demands.likelihood, is_open=is_open, is_table=is_table, is_streamed=is_streamed)


def _rows(name: str, part: _GivenPart) -> Rows:
    y = _targets(part)
    indices = [half.index for half in (_inputs(part), y) if isinstance(half, pd.DataFrame | pd.Series)]
    return Rows(name, indices[0] if indices else range(len(y)), np.asarray(y))


def _fold(encoder: _Encoder, train: _GivenPart, keys: RowKeys, fold: Fold) -> Split:
    positions = Parts(**fold)
    split = encoder.split(positions.map(lambda _, rows: rows_of(train, rows)), keys[positions.train])
    return replace(split, rows=fold)


def _taken(by_row: Any, fold: Fold) -> Parts[Any]:
    """Divide something that is indexed by the training rows as a fold does."""
    return Parts(**{name: by_row[positions] for name, positions in fold.items()})


def _over_folds(parts: Parts[Any], rotation: Sequence[Fold]) -> Parts[Any]:
    """Under cross-validation, a part's losses are those of the examples that some fold has in that part."""
    if not rotation:
        return parts
    pooled = {name: np.unique(np.concatenate([fold[name] for fold in rotation])) for name in rotation[0]}
    return _taken(parts.train, pooled)


def _with_ood(split: Split, ood: Inputs, model: Model, index: int, num_folds: int) -> Split:
    """The split with the outside data. A fold gets its share of it, so that each example is scored once."""
    learned = split.preprocessing
    x = learned.inputs("ood", without_targets("ood", ood, model)) if learned.changes_inputs else ood
    examples = as_inputs("ood", x, model)
    if num_folds:
        if len(examples) < num_folds or isinstance(examples, Stream):
            raise InputError(f"`ood` must hold at least {num_folds} examples, in memory. Add more.")
        examples = examples[index::num_folds]
    elif len(examples) < 2:
        raise InputError("`ood` must hold at least 2 examples. Add more.")
    return replace(split, parts=replace(split.parts, ood=examples))


def _refuse_large_offset(y: NDArray[Any]) -> None:
    mean = float(y.mean())
    sd = spread_of(y)
    if abs(mean) > _LARGEST_OFFSET * sd:
        raise InputError(f"The targets vary by {sd:.3g} around {mean:.9g}, too little for float32. Subtract an offset.")
