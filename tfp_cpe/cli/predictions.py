"""A table of predictions for a file, from the best posterior of a run."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfp_cpe.checks import InputError, known_name
from tfp_cpe.cli.csv_output import as_csv_cell
from tfp_cpe.data.sources import load_inputs, table_file
from tfp_cpe.data.tables.cells import Layout
from tfp_cpe.data.tables.reading import Schema, read_inputs
from tfp_cpe.methods.catalog import load_posterior
from tfp_cpe.metrics.axis import Axis
from tfp_cpe.posteriors.base import Posterior
from tfp_cpe.report.titles import panel_titles, variant_title
from tfp_cpe.runs.folder import OPENERS, RunFolder
from tfp_cpe.study import results
from tfp_cpe.study.results import Comparison, Study, Tuning


def choose_posterior(
    path: Path,
    lam: float | None,
    temperature: float | None,
    panel: int | None,
    method: str | None,
    custom_objects: dict[str, Any],
) -> tuple[Posterior, list[str]]:
    """A run's posterior, by default that of the lowest validation loss, and sentences on it and its faults."""
    flags = {"--lambda": lam, "--temperature": temperature, "--panel": panel}
    if path.is_file():
        _refuse_unused("one posterior", flags | {"--method": method})
        return load_posterior(path, custom_objects=custom_objects), []
    summary = RunFolder(path).read_summary()
    chosen = summary.get("chosen")
    if chosen:
        _refuse_unused("a run that has chosen its posterior", flags | {"--method": method})
        search = getattr(results, OPENERS[summary["kind"]])(path, custom_objects=custom_objects)
        return search.posterior(), [f"From the {variant_title(chosen)}, at λ = {chosen['lam']:g}."]
    if summary["kind"] == "comparison":
        _refuse_unused("a comparison, at one λ and one setting", flags)
        if method is None:
            raise InputError(f"Pick one with `--method`: {', '.join(summary['settings']['methods'])}.")
        return Comparison(path, custom_objects=custom_objects).posterior(method), []
    panels = summary["panels"]
    axis = Axis.of(panels[0])
    if not axis.tempers_prior:
        _refuse_unused("a run in λ", {"--temperature": temperature})
    lam = 1 / temperature if temperature else lam
    methods = dict.fromkeys(own["method"] for own in panels)
    _refuse_unused("a run of one method", {"--method": method if len(methods) == 1 else None})
    if panel is None:
        allowed = [
            i
            for i, own in enumerate(panels)
            if method is None or own["method"] == known_name("method", method, methods)
        ]
        panel = min(allowed, key=lambda index: _rank(panels[index], lam))
    run = (Tuning if summary["kind"] == "tuning" else Study)(path, custom_objects=custom_objects)
    posterior = run.posterior(lam, panel=panel)
    chosen = lam or panels[panel]["best_lam"]
    reason = "" if lam else ", the best on validation data"
    notes = [f"From {panel_titles(panels)[panel]} at {axis.name(chosen)}{reason}."]
    if any(np.isclose(point["lam"], chosen) and not point["converged"] for point in panels[panel]["curves"]):
        notes.append("That fit had not converged. See the run's report.")
    return posterior, notes


def layout_of(arguments: argparse.Namespace) -> Layout:
    return Layout(arguments.header, arguments.sheet, arguments.encoding, arguments.decimal)


def predict_file(
    posterior: Posterior, source: str, layout: Layout, keep: Sequence[str], level: float, num_draws: int | None
) -> dict[str, Any]:
    """Columns with a row for each example."""
    learned = posterior.preprocessing
    kept = dict[str, Any]()
    if learned.columns:
        schema = Schema.of_preprocessing(learned)
        x, kept = read_inputs(
            table_file(source, schema.names), schema, layout, learned.imputes, keep, requires_sheet=True
        )
        names = x.index
    elif keep:
        raise InputError("`keep` copies a table's columns, but this posterior takes no table. Leave it out.")
    else:
        x, names = load_inputs(source)
    inputs = posterior._inputs(x)  # Encoded and checked once, for the prediction and its interval.
    prediction = posterior.predict(inputs, num_draws=num_draws)
    columns = posterior.likelihood.columns(
        prediction, posterior.classes, lambda: posterior.interval(inputs, level, num_draws=num_draws)
    )
    table: dict[str, Any] = {}
    for name, values in columns.items():
        parts = values.reshape(len(values), -1).T
        outputs = learned.target_names if len(learned.target_names) == len(parts) else range(len(parts))
        table |= {name if len(parts) == 1 else f"{name}_{own}": part for own, part in zip(outputs, parts, strict=True)}
    taken = {"example", *table}
    copied = {as_csv_cell(f"input {name}" if name in taken else name): values for name, values in kept.items()}
    return {"example": names} | copied | table


def _refuse_unused(what: str, flags: dict[str, Any]) -> None:
    given = [flag for flag, value in flags.items() if value is not None]
    if given:
        raise InputError(f"This is {what}. Leave out {' and '.join(given)}.")


def _rank(panel: dict[str, Any], lam: float | None) -> tuple[bool, float]:
    """A fit that has converged comes first, and then the lowest validation loss."""
    points = (point for point in panel["curves"] if lam is None or np.isclose(point["lam"], lam))
    scored = [point for point in points if point["bayes_validation"]]
    ranks = [(not point["converged"], point["bayes_validation"]["value"]) for point in scored]
    return min(ranks, default=(True, np.inf))
