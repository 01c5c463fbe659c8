"""A table of predictions for a file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfp_cpe.checks import InputError
from tfp_cpe.cli.csv_output import as_csv_cell
from tfp_cpe.data.resizing import Size, square
from tfp_cpe.data.sources import load_inputs, table_file
from tfp_cpe.data.tables.cells import Layout
from tfp_cpe.data.tables.reading import Schema, read_inputs
from tfp_cpe.posteriors.base import Posterior


def predict_file(
    posterior: Posterior,
    source: str,
    layout: Layout,
    keep: Sequence[str],
    level: float,
    num_draws: int | None,
    image_size: int | None = None,
    quantiles: Sequence[float] = (),
) -> dict[str, Any]:
    """Return columns with a row for each example: its name, the columns to `keep`, and the predictions."""
    learned = posterior.preprocessing
    kept: Mapping[str, Any] = {}
    if learned.columns and image_size is not None:
        raise InputError("`image_size` resizes images, but this posterior takes a table. Leave it out.")
    if learned.columns:
        schema = Schema.of_preprocessing(learned)
        path = table_file(source, schema.names)
        x, kept = read_inputs(path, schema, layout, learned.imputes, keep, requires_sheet=True)
        names = x.index
    elif keep:
        raise InputError("`keep` copies a table's columns, but this posterior takes no table. Leave it out.")
    else:
        x, names = _arrays_or_images(source, learned.image_shape, square(image_size))

    predicted = _predicted_columns(posterior, x, level, quantiles, num_draws)
    table = {"example": names}
    for name, values in kept.items():
        is_taken = name == "example" or name in predicted
        table[as_csv_cell(f"input {name}" if is_taken else name)] = values
    return table | predicted


def _arrays_or_images(source: str, trained_shape: Sequence[int], size: Size | None) -> tuple[Any, Sequence[Any]]:
    """The inputs and their names. Images get the `size` asked for, or else that of the training images."""
    if not trained_shape:
        return load_inputs(source, size)
    height, width, channels = trained_shape
    x, names = load_inputs(source, size or Size(height, width))
    if x.shape[-1] == 1:  # Grey photographs, for a model of colour ones.
        x = np.repeat(x, channels, axis=-1)
    return x, names


def _predicted_columns(
    posterior: Posterior, x: Any, level: float, quantiles: Sequence[float], num_draws: int | None
) -> dict[str, Any]:
    """The likelihood's figures, with a column for each output of the model."""
    inputs = posterior._inputs(x)  # Encoded and checked once, for the prediction and its interval.
    prediction = posterior.predict(inputs, num_draws=num_draws)
    figures = posterior.likelihood.columns(
        prediction, posterior.classes, lambda: posterior.interval(inputs, level, num_draws=num_draws)
    )
    if quantiles:
        by_share = posterior.quantile(inputs, quantiles, num_draws=num_draws)
        figures |= {f"quantile_{share}": values for share, values in zip(quantiles, by_share, strict=True)}
    target_names = posterior.preprocessing.target_names
    columns = {}
    for name, values in figures.items():
        by_output = values.reshape(len(values), -1).T
        if len(by_output) == 1:
            columns[name] = by_output[0]
            continue
        outputs = target_names if len(target_names) == len(by_output) else range(len(by_output))
        for output, column in zip(outputs, by_output, strict=True):
            columns[f"{name}_{output}"] = column
    return columns
