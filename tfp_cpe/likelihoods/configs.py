"""A likelihood's config, read from the signature of its `__init__`, so that a subclass needs no `get_config`."""

import inspect
from collections.abc import Collection

from tfp_cpe.aliases import Json
from tfp_cpe.checks import InputError


def config_from_attributes(likelihood: object, *, require_all: bool) -> Json:
    """Return the value of each argument of `__init__`, from the attribute of the same name.

    Args:
        require_all: Whether to refuse a likelihood that lacks such an attribute, or else to leave that argument out.
    """
    config = {}
    for name in _argument_names(type(likelihood)):
        if hasattr(likelihood, name):
            config[name] = getattr(likelihood, name)
        elif require_all:
            raise InputError(
                f"{type(likelihood).__name__} can't be saved. Keep its argument `{name}` as `self.{name}`."
            )
    return config


def written_as_call(class_name: str, config: Json, left_out: Collection[str]) -> str:
    """Return text such as `StudentT(noise_scale=1.0, df=4.0)`."""
    arguments = [f"{name}={value!r}" for name, value in config.items() if name not in left_out]
    return f"{class_name}({', '.join(arguments)})"


def _argument_names(likelihood_class: type) -> list[str]:
    """The named arguments of a class's `__init__`, and those that it passes to a base class by `**kwargs`."""
    names = []
    for base in likelihood_class.__mro__:
        initializer = vars(base).get("__init__")
        if initializer is None:
            continue
        _self, *parameters = inspect.signature(initializer).parameters.values()
        passes_on_keywords = False
        for parameter in parameters:
            if parameter.kind is parameter.VAR_KEYWORD:
                passes_on_keywords = True
            elif parameter.kind is not parameter.VAR_POSITIONAL:
                names.append(parameter.name)
        if not passes_on_keywords:
            break
    return names
