"""A table of predictions for a file."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from rich import progress

from tfp_cpe.checks import InputError
from tfp_cpe.cli.csv_output import as_csv_cell
from tfp_cpe.data.resizing import Size, square, with_channels
from tfp_cpe.data.sources import load_inputs, table_file
from tfp_cpe.data.tables.cells import Layout
from tfp_cpe.data.tables.reading import Schema, read_inputs
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.posteriors.base import BATCH_SIZE, Posterior
from tfp_cpe.report.terminal import Terminal

_BYTES_PER_CHUNK = 2**20
_MOST_ROWS_PER_CHUNK = 10_000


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

    inputs = posterior._inputs(x)  # Encoded and checked once, for the predictions and their intervals.
    by_chunk = [_predicted_columns(posterior, chunk, level, quantiles, num_draws) for chunk in _in_chunks(inputs)]
    predicted = {name: np.concatenate([columns[name] for columns in by_chunk]) for name in by_chunk[0]}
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
    return with_channels(x, channels), names


def _in_chunks(inputs: Examples) -> Iterable[Examples]:
    """Some rows at a time, with a progress bar on a terminal. Small rows come in larger chunks."""
    bytes_per_row = sum(array[:1].nbytes for array in keras.tree.flatten(inputs.x))
    size = int(np.clip(_BYTES_PER_CHUNK // bytes_per_row, BATCH_SIZE, _MOST_ROWS_PER_CHUNK))
    chunks = [chunk for _, chunk in inputs.chunks(size)]
    terminal = Terminal(stderr=True)
    is_shown = terminal.is_interactive and len(chunks) > 1
    return progress.track(chunks, "Predicting", console=terminal, transient=True, disable=not is_shown)


def _predicted_columns(
    posterior: Posterior, inputs: Examples, level: float, quantiles: Sequence[float], num_draws: int | None
) -> dict[str, Any]:
    """The likelihood's figures, with a column for each output of the model."""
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
