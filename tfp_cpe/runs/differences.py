"""How a run differs from the one that a folder holds."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfp_cpe.aliases import Json

# Said in place of the values, which are digests or samples.
_MEANINGS = {
    "content": "holds other examples",
    "order": "holds its examples in another order, so seed any shuffling",
    "kept_weights": "starts from other weights",
    "probe_outputs": "computes another function",
}
# Their user can't choose the draws, so a fit that took another number is outdated instead.
_SEARCHES = ("selection", "explanation")
_OUTPUT_TOLERANCE = 0.01  # Of their range. A GPU rounds differently.


def differences(stored: Json, current: Json) -> list[str]:
    """A phrase for each difference between two runs' identities.

    A default may have changed where the user changed nothing. So those arguments come first, each by its name, which
    the command line turns into its flag, and with the folder's value.
    """
    if stored.get("kind") != current.get("kind"):
        return [f"`kind` is {current.get('kind')!r}, not {stored.get('kind')!r}"]
    phrases = []
    explained = {"num_draws"}
    if current.get("kind") not in _SEARCHES and stored.get("num_draws") != current.get("num_draws"):
        phrases.append(_draws_phrase(stored.get("num_draws"), current.get("num_draws")))

    stored_priors = _priors(stored)
    current_priors = _priors(current)
    if stored_priors != current_priors and any(_between(_prior_configs(stored), _prior_configs(current))):
        phrases.append(f"`prior` is {current_priors}, but the folder has {stored_priors}")
        explained.add("prior")

    stored_scaling = _scaling(stored)
    current_scaling = _scaling(current)
    if bool(stored_scaling) != bool(current_scaling):
        if stored_scaling:
            phrases.append("the folder's inputs are standardised and these are not, so turn `standardise` on")
        else:
            phrases.append("these inputs are standardised and the folder's are not, so pass `standardise=False`")
        explained |= {"preprocessing", "data", "model"}  # The last two are compared on the scaled inputs.
    elif stored_scaling.keys() == current_scaling.keys():
        for name, scaling in current_scaling.items():
            if any(_between(stored_scaling[name], scaling)):
                phrases.append(_scaling_phrase(name, stored_scaling[name], scaling))
                explained |= {"preprocessing", "model"}
                break
    return [*phrases, *_between(_without(stored, explained), _without(current, explained))]


def _draws_phrase(stored: int | None, current: int | None) -> str:
    if stored is None:
        return f"`num_draws` is {current}, but the folder has it unset"
    return f"`num_draws` is {current or 'unset'}, but the folder has `num_draws={stored}`"


def _prior_configs(identity: Json) -> list[Json]:
    """Each of the panels' priors once."""
    configs = []
    for panel in identity.get("panels", ()):
        config = panel["prior"]
        if config not in configs:
            configs.append(config)
    return configs


def _priors(identity: Json) -> str:
    """The priors as they are written in Python, but for arguments that are objects themselves."""
    written = []
    for config in _prior_configs(identity):
        arguments = [f"{name}={value!r}" for name, value in config.items() if _is_shown(name, value)]
        written.append(f"{config['class']}({', '.join(arguments)})")
    return " and ".join(written)


def _is_shown(name: str, value: Any) -> bool:
    return name != "class" and not isinstance(value, dict)


def _scaling(identity: Json) -> dict[str, list[float]]:
    """The centre and the spread of each input that is standardised, by the words that name it."""
    preprocessing = identity.get("preprocessing", {})
    scaling = {}
    for column in preprocessing.get("columns", ()):
        centre_and_spread = [column["mean"], column["sd"]]
        if centre_and_spread != [0, 1] and not column.get("is_date"):
            scaling[f"the column {column['name']!r}"] = centre_and_spread
    for index, pair in enumerate(zip(preprocessing.get("mean", ()), preprocessing.get("sd", ()), strict=True)):
        scaling[f"input {index}"] = list(pair)
    return scaling


def _scaling_phrase(name: str, stored: list[float], current: list[float]) -> str:
    return (
        f"`standardise` gives {name} the centre {current[0]:.6g} and the spread {current[1]:.6g}, but the folder has "
        f"{stored[0]:.6g} and {stored[1]:.6g}"
    )


def _without(identity: Json, keys: set[str]) -> Json:
    """An identity without those keys, whether they are its own or its panels'."""
    rest = {key: value for key, value in identity.items() if key not in keys}
    if "panels" in rest:
        rest.update(panels=[_without(panel, keys) for panel in rest["panels"]])
    return rest


def _between(stored: Any, current: Any, path: str = "") -> Iterator[str]:
    """A phrase for each difference between two nested values, which names its `path`."""
    owner, _, key = path.rpartition(".")
    if key in _MEANINGS:
        is_same = _are_alike(stored, current) if key == "probe_outputs" else stored == current
        if not is_same:
            yield f"`{owner}` {_MEANINGS[key]}"
    elif isinstance(stored, dict) and isinstance(current, dict):
        yield from _between_dicts(stored, current, path)
    elif isinstance(stored, list) and isinstance(current, list):
        if len(stored) != len(current):
            yield f"`{path}` has {len(current)} entries, not {len(stored)}"
        else:
            for index, pair in enumerate(zip(stored, current, strict=True)):
                yield from _between(*pair, path=f"{path}[{index}]")
    elif stored != current:
        are_floats = isinstance(stored, float) and isinstance(current, float)
        if not (are_floats and math.isclose(stored, current, rel_tol=1e-9, abs_tol=1e-12)):
            yield f"`{path}` is {current!r:.60}, not {stored!r:.60}"


def _between_dicts(stored: Json, current: Json, path: str) -> list[str]:
    """Keys that one side lacks don't count, since a new Keras adds some to its configs."""
    if path.endswith((".kwargs", ".arguments")):  # What a call leaves out counts as well.
        names = stored | current
        stored = {name: stored.get(name) or None for name in names}
        current = {name: current.get(name) or None for name in names}
    found: list[str] = []
    for name in current:
        if name in stored:
            found.extend(_between(stored[name], current[name], f"{path}.{name}".lstrip(".")))
    if "content" in current or "probe_outputs" in current:
        return found[:1]  # The rest follow from it.
    return found


def _are_alike(stored: list[float], current: list[float]) -> bool:
    tolerance = _OUTPUT_TOLERANCE * np.ptp(stored) + 1e-5 * np.abs(stored).max()
    return len(stored) == len(current) and np.allclose(stored, current, rtol=0, atol=tolerance)
