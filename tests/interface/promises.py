"""The names that a release's docs show, in prose and tables too, and whether this code still has each of them.

A line of a release's `names.txt` is a kind, an owner, and after a colon the names that the owner must have.
"""

import inspect
from dataclasses import dataclass

from tests.interface import public
from tests.interface.examples import RELEASED
from tfp_cpe.methods.catalog import METHODS
from tfp_cpe.recipes.catalog import RECIPES


@dataclass(frozen=True, order=True)
class Promise:
    """That an `owner` has a `name`.

    Attributes:
        kind: What the name is: `name` in a module, `member` of a class, `argument` or `position` of a function,
            `command`, `flag` of a command, `value` of a flag, `method`, `option` of a method, `recipe`, or `setting`
            of a recipe. A position is written as `0=model`.
    """

    kind: str
    owner: str
    name: str


def released_promises():
    promises = set()
    for path in RELEASED.glob("*/names.txt"):
        for line in path.read_text(encoding="utf-8").splitlines():
            heading, _, names = line.partition(": ")
            kind, _, owner = heading.partition(" ")
            promises.update(Promise(kind, owner, name) for name in names.split())
    return promises


def broken_promises(promises):
    """Those that this code doesn't keep."""
    offered = offered_names()
    flags = public.flags_by_command()
    broken = []
    for promise in sorted(promises):
        if promise.kind == "value":
            command, flag = promise.owner.split()
            action = flags.get(command, {}).get(flag)
            is_kept = action is not None and public.takes_value(action, promise.name)
        else:
            is_kept = promise in offered
        if not is_kept:
            broken.append(promise)
    return broken


def offered_names():
    """All that this code could promise, but for the values of flags, which can't be listed."""
    offered = set()
    for path, item in public.public_objects().items():
        module, _, name = f"tfp_cpe.{path}".rpartition(".")
        offered.add(Promise("name", module, name))
        offered |= _arguments(path, item)
        if inspect.isclass(item):
            for member in public.members_of(item):
                offered.add(Promise("member", path, member))
                attribute = getattr(item, member, None)
                if inspect.isroutine(attribute) and callable(attribute):
                    offered |= _arguments(f"{path}.{member}", attribute)
    for command, flags in public.flags_by_command().items():
        offered.add(Promise("command", "tfp-cpe", command))
        offered.update(Promise("flag", command, flag) for flag in flags)
    for name, method in METHODS.items():
        offered.add(Promise("method", "tfp_cpe", name))
        offered.update(Promise("option", name, option) for option in method.options)
    for name, recipe in RECIPES.items():
        offered.add(Promise("recipe", "tfp_cpe", name))
        offered.update(Promise("setting", name, setting) for setting in recipe.stated | recipe.ours)
    return offered


def _arguments(owner, function):
    promises = set()
    for position, parameter in enumerate(public.signature_of(function).parameters.values()):
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            promises.add(Promise("argument", owner, parameter.name))
        if parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
            promises.add(Promise("position", owner, f"{position}={parameter.name}"))
    return promises
