"""A table of predictions for a file, from the best posterior of a run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_cpe.checks import InputError, known_name
from tfp_cpe.data.sources import load_inputs
from tfp_cpe.data.tables import read_as_text
from tfp_cpe.methods.catalog import load_posterior
from tfp_cpe.metrics.axis import Axis
from tfp_cpe.posteriors.base import Posterior
from tfp_cpe.report.titles import panel_titles
from tfp_cpe.runs.folder import RunFolder, as_cell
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
    if summary["kind"] == "comparison":
        _refuse_unused("a comparison, at one λ and one setting", flags)
        if method is None:
            raise InputError(f"Pick one with `--method`: {', '.join(summary['settings']['methods'])}.")
        return Comparison(path, custom_objects=custom_objects).posterior(method), []
    panels = summary["panels"]
    if not (axis := Axis.of(panels[0])).tempers_prior:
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
        panel = min(allowed, key=lambda index: _validation_loss(panels[index], lam))
    run = (Tuning if summary["kind"] == "tuning" else Study)(path, custom_objects=custom_objects)
    posterior = run.posterior(lam, panel=panel)
    chosen = lam or panels[panel]["best_lam"]
    reason = "" if lam else ", the best on validation data"
    notes = [f"From {panel_titles(panels)[panel]} at {axis.name(chosen)}{reason}."]
    if any(np.isclose(point["lam"], chosen) and not point["converged"] for point in panels[panel]["curves"]):
        notes.append("That fit had not converged. See the run's report.")
    return posterior, notes


def predict_file(
    posterior: Posterior,
    source: str,
    level: float,
    num_draws: int | None,
    decimal: str | None,
    keep: Sequence[str] = (),
) -> Any:
    """A DataFrame with a row for each example, which is safe to open as a spreadsheet."""
    inputs, categorical = posterior.preprocessing.column_names
    if keep and not inputs:
        raise InputError("`keep` copies a table's columns, but this posterior takes no table. Leave it out.")
    x, names = load_inputs(source, inputs, categorical, decimal, posterior.preprocessing.imputes)
    kept = read_as_text(Path(source).expanduser(), keep, inputs) if keep else {}
    prediction = posterior.predict(x, num_draws=num_draws)
    columns = posterior.likelihood.columns(
        prediction, posterior.classes, lambda: posterior.interval(x, level, num_draws=num_draws)
    )
    table: dict[str, Any] = {}
    for name, values in columns.items():
        parts = values.reshape(len(values), -1).T
        table |= {name if len(parts) == 1 else f"{name}_{index}": part for index, part in enumerate(parts)}
    taken = {"example", *table}
    copies = {as_cell(f"input {name}" if name in taken else name): own.tolist() for name, own in kept.items()}
    return pd.DataFrame({"example": list(names)} | copies | table).map(as_cell)


def _refuse_unused(what: str, flags: dict[str, Any]) -> None:
    if given := [flag for flag, value in flags.items() if value is not None]:
        raise InputError(f"This is {what}. Leave out {' and '.join(given)}.")


def _validation_loss(panel: dict[str, Any], lam: float | None) -> float:
    points = (point for point in panel["curves"] if lam is None or np.isclose(point["lam"], lam))
    return min((point["bayes_validation"]["value"] for point in points if point["bayes_validation"]), default=np.inf)
