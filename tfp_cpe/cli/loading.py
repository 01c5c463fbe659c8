"""Reading the data that the flags name."""

import argparse
from typing import Any

import numpy as np
import pandas as pd

from tfp_cpe.checks import InputError
from tfp_cpe.cli.models import is_preset
from tfp_cpe.data.resizing import square, with_channels
from tfp_cpe.data.sources import load, load_inputs, table_file
from tfp_cpe.data.splits import Splits
from tfp_cpe.data.tables.cells import Layout
from tfp_cpe.data.tables.identifiers import find_identifiers
from tfp_cpe.data.tables.reading import Schema, read_inputs
from tfp_cpe.inputs.table_attrs import TableAttrs


def layout_of(arguments: argparse.Namespace) -> Layout:
    return Layout(arguments.header, arguments.sheet, arguments.encoding, arguments.decimal)


def load_splits(arguments: argparse.Namespace) -> Splits:
    """Return the unscaled parts of `--data`. Under `--folds` there is only a training part."""
    has_other_parts = arguments.test_data or arguments.validation_data or arguments.test_size
    if arguments.folds and (has_other_parts or arguments.warm_start):
        raise InputError("--folds makes its own test and validation parts, from fresh weights. Leave it out, or those.")
    # A hub's network was trained on other data, so parts of the user's can be held out as usual.
    may_have_seen_data = arguments.warm_start and not is_preset(arguments.model)
    data = load(
        arguments.data,
        arguments.test_data,
        validation_source=arguments.validation_data,
        train_size=arguments.train_size,
        test_size=arguments.test_size,
        hold_out=not (arguments.folds or may_have_seen_data),
        scale=False,
        image_size=arguments.image_size,
        target=arguments.target,
        ignore=arguments.ignore,
        categorical=arguments.categorical,
        missing=arguments.missing,
        group=arguments.group,
        time=arguments.time,
        decimal=arguments.decimal,
        header=arguments.header,
        sheet=arguments.sheet,
        encoding=arguments.encoding,
    )
    if may_have_seen_data:
        _require_unseen_data(arguments.command, data)
    if arguments.folds:
        return data._replace(validation=None, test=None)  # type: ignore[arg-type]
    return data


def load_ood(arguments: argparse.Namespace, train_x: Any) -> Any:
    """Return the inputs of `--ood-data`. A table needs only the columns that the model will take."""
    if not isinstance(train_x, pd.DataFrame):
        x, _ = load_inputs(arguments.ood_data, square(arguments.image_size))
        has_images = np.ndim(train_x) == 4
        return with_channels(x, train_x.shape[-1]) if has_images else x
    features = train_x.drop(columns=TableAttrs.of(train_x).group or [])
    features = features.drop(columns=find_identifiers(train_x).columns)
    schema = Schema.of_table(features)
    path = table_file(arguments.ood_data, schema.names)
    return read_inputs(path, schema, layout_of(arguments), arguments.missing == "impute")[0]


def _require_unseen_data(command: str, data: Splits) -> None:
    if command in ("fit", "explain"):  # They divide one held-out part by themselves.
        return
    if data.validation is None or (data.test is None and command != "tune"):
        raise InputError(
            "--warm-start needs data that the trained model has never seen, so none can be held out of its training "
            "data. Pass --validation-data and --test-data."
        )
