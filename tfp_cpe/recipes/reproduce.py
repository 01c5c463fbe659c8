"""`reproduce`: run a recipe at a scale, with any setting overridden."""

import importlib
from pathlib import Path
from typing import Any

import numpy as np

from tfp_cpe.aliases import FilePath, Json
from tfp_cpe.checks import InputError, known_name, lambda_grid, whole_number
from tfp_cpe.recipes.catalog import RECIPES, SCALES, Recipe
from tfp_cpe.recipes.folder import claim
from tfp_cpe.recipes.workspace import Workspace
from tfp_cpe.report.terminal import Terminal, empty_table

_SECONDS_IN = {"days": 86_400, "hours": 3600, "minutes": 60}


def reproduce(
    name: str,
    scale: str = "quick",
    *,
    out: FilePath | None = None,
    dry_run: bool = False,
    workers: int | None = None,
    executor: Any = None,
    **overrides: Any,
) -> Path | None:
    """Rerun a figure or a table of the CPE paper or the SWAG paper.

    Args:
        name: Such as `cpe-fig2` or `swag-table2`. `tfp-cpe reproduce --list` shows them all.
        scale: `paper` has the paper's own settings. `quick` is the same code on less, and says what it shrank.
        out: The folder, `runs/NAME-SCALE` by default. The same call resumes there, and may add `lams` or `seeds`.
        dry_run: Only print the settings, and an estimate of the time.
        workers, executor: As for `sweep`.
        overrides: Any of those settings, such as `data="my/folder"` or `seeds=1`.

    Returns:
        The folder, or None for a dry run.
    """
    recipe = RECIPES[known_name("recipe", name, RECIPES)]
    paper = recipe.paper
    changed = {}
    for key, value in overrides.items():
        default = paper[known_name(f"setting of {name}", key, paper)]
        changed[key] = _in_form_of(default, key, value)
    shrunk = recipe.quick if known_name("scale", scale, SCALES) == "quick" else {}
    values = paper | shrunk | changed
    terminal = Terminal()
    terminal.say(f"{recipe.title}, at the {scale} scale", style="bold")
    _print_settings(recipe, values, changed, terminal)

    runner = importlib.import_module(f"{__package__}.{recipe.runner}")
    settings = runner.Settings(**values)
    if dry_run:
        terminal.say(f"On this machine it would take {_roughly(runner.seconds(settings))}.")
        return None
    folder = Path(f"runs/{name}-{scale}" if out is None else out).expanduser()
    with claim(folder, name, scale, values):
        runner.run(settings, Workspace(folder, terminal, workers, executor))
    terminal.say(f"The figures and results are in {folder}")
    return folder


def _in_form_of(default: Any, key: str, value: Any) -> Any:
    """Check an override, and give it the type of the `default` that it replaces."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if key == "lams":
        return lambda_grid(_as_list(value))
    if isinstance(default, list) and key != "seeds":  # One number of seeds is their count.
        return _as_list(value)
    if isinstance(default, dict) and not isinstance(value, dict):
        raise InputError(f"`{key}` must be a dict, such as {default!r}. Received: {value!r}.")
    if isinstance(default, int | float) and isinstance(value, str | dict):
        raise InputError(f"`{key}` must be a number, such as {default:g}. Received: {value!r}.")
    if isinstance(default, int) and isinstance(value, float):
        return whole_number(key, value, minimum=0)
    return value


def _as_list(value: object) -> list[Any]:
    """One value stands for a list of one, and None for an empty list."""
    if value is None:
        return []
    if isinstance(value, list | tuple):
        return list(value)
    return [value]


def _print_settings(recipe: Recipe, values: Json, overrides: Json, terminal: Terminal) -> None:
    """Print a row for each setting, with its value and who chose that."""
    paper = recipe.paper
    table = empty_table(["setting", "value", "from"], terminal)
    for column in table.columns:
        column.justify = "left"
    for key, value in values.items():
        source = "the paper" if key in recipe.stated else "ours"
        if value != paper[key]:
            changed_by = "you" if key in overrides else "quick"
            source = f"{changed_by}, in place of {_shown(paper[key])} ({source})"
        table.add_row(key, terminal.fit(_shown(value)), terminal.fit(source))
    terminal.print(table)


def _shown(value: object) -> str:
    if value is None:
        return "unset"
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, dict):
        is_nested = any(isinstance(entry, dict) for entry in value.values())
        separator = "\n" if is_nested else ", "
        return separator.join(f"{key}: {_shown(entry)}" for key, entry in value.items()) or "none"
    if isinstance(value, list | tuple):
        return ", ".join(map(_shown, value)) or "none"
    return str(value)


def _roughly(seconds: float) -> str:
    """A duration to two significant digits, in the largest unit of which it has at least two."""
    for unit, length in _SECONDS_IN.items():
        if seconds >= 2 * length:
            count = float(f"{seconds / length:.2g}")
            return f"roughly {count:,.0f} {unit}"
    return "a minute or two"
