"""The package's public objects and its commands, by the names that the docs give them."""

import argparse
import dataclasses
import inspect
from types import ModuleType

import tfp_cpe as cpe
from tfp_cpe.cli.arguments import build_parser


def public_objects():
    """Each function and class, under a name such as `sweep` or `priors.Normal`."""
    objects = {}
    for name in cpe.__all__:
        item = getattr(cpe, name)
        if isinstance(item, ModuleType):
            objects |= {f"{name}.{inner}": getattr(item, inner) for inner in item.__all__}
        else:
            objects[name] = item
    return objects


def is_ours(kind):
    return kind.__module__.startswith("tfp_cpe")


def members_of(kind):
    """The public methods, properties and fields that a class has from this package."""
    names = set()
    for base in filter(is_ours, kind.__mro__):
        names.update(vars(base))
    if dataclasses.is_dataclass(kind):
        names.update(field.name for field in dataclasses.fields(kind))
    return {name for name in names if not name.startswith("_")}


def signature_of(item):
    """That of a function, a method or a constructor, without `self`."""
    is_plain_class = inspect.isclass(item) and not issubclass(item, tuple)
    signature = inspect.signature(item.__init__ if is_plain_class else item)
    return signature.replace(parameters=[entry for entry in signature.parameters.values() if entry.name != "self"])


def flags_by_command():
    """For each command, its flags with their actions."""
    (subparsers,) = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    return {name: parser._option_string_actions for name, parser in subparsers.choices.items()}


def takes_value(action, word):
    """Whether the `action` of a flag accepts that word."""
    if action.choices is not None:
        return word in action.choices
    try:
        (action.type or str)(word)
    except (argparse.ArgumentTypeError, ValueError):
        return False
    return True
