"""`reproduce`: run a recipe at a scale, with any setting overridden."""

import importlib
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from tfp_cpe.checks import InputError, known_name, lambda_grid, whole_number
from tfp_cpe.recipes.catalog import RECIPES, SCALES, Recipe
from tfp_cpe.recipes.folder import claim
from tfp_cpe.report.terminal import Terminal, empty_table


def reproduce(
    name: str,
    scale: str = "quick",
    *,
    out: str | PathLike[str] | None = None,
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
    terminal = Terminal()
    paper = recipe.stated | recipe.ours
    overrides = {
        key: _like(paper[known_name(f"setting of {name}", key, paper)], key, v) for key, v in overrides.items()
    }
    shrunk = recipe.quick if known_name("scale", scale, SCALES) == "quick" else {}
    settings = paper | shrunk | overrides
    terminal.say(f"{recipe.title}, at the {scale} scale", style="bold")
    _print_settings(recipe, settings, overrides, terminal)

    runner = importlib.import_module(f"{__package__}.{recipe.runner}")
    if dry_run:
        seconds = runner.seconds(SimpleNamespace(**settings, workers=workers))
        terminal.say(f"On this machine it would take {_roughly(seconds)}.")
        return None
    folder = Path(f"runs/{name}-{scale}" if out is None else out).expanduser()
    with claim(folder, name, scale, settings):
        runner.run(SimpleNamespace(**settings, workers=workers, executor=executor), folder, terminal)
    terminal.say(f"The figures and results are in {folder}")
    return folder


def _like(default: Any, key: str, value: Any) -> Any:
    """An override in the form of the setting that it replaces. One value stands for a list of one."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(default, list) and key != "seeds":
        listed = list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
        return lambda_grid(listed) if key == "lams" else listed
    if isinstance(default, dict) and not isinstance(value, dict):
        raise InputError(f"`{key}` must be a dict, such as {default!r}. Received: {value!r}.")
    if isinstance(default, int | float) and isinstance(value, str | dict):
        raise InputError(f"`{key}` must be a number, such as {default:g}. Received: {value!r}.")
    return whole_number(key, value, minimum=0) if isinstance(default, int) and isinstance(value, float) else value


def _print_settings(recipe: Recipe, settings: dict[str, Any], overrides: dict[str, Any], terminal: Terminal) -> None:
    paper = recipe.stated | recipe.ours
    table = empty_table(["setting", "value", "from"], terminal)
    for column in table.columns:
        column.justify = "left"
    for key, value in settings.items():
        source = "the paper" if key in recipe.stated else "ours"
        if value != paper[key]:
            source = f"{'you' if key in overrides else 'quick'}, in place of {_shown(paper[key])} ({source})"
        table.add_row(key, terminal.fit(_shown(value)), terminal.fit(source))
    terminal.print(table)


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        nested = any(isinstance(item, dict) for item in value.values())
        return ("\n" if nested else ", ").join(f"{key}: {_shown(item)}" for key, item in value.items()) or "none"
    if isinstance(value, list | tuple):
        return ", ".join(map(_shown, value)) or "none"
    return "unset" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def _roughly(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"roughly {float(f'{seconds / length:.2g}'):,.0f} {unit}"
    return "a minute or two"
