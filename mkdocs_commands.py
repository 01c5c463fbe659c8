"""Lets the manual show the commands as `help` does, with the arguments that `study.command` gives them."""

import inspect
import pkgutil
from typing import Any

import griffe

_DECORATOR = "tfp_cpe.study.command.command"


class Commands(griffe.Extension):
    """The source shows a function of one record of options, so its arguments are read from the running function."""

    def on_function_instance(self, *, func: griffe.Function, agent: Any, **_: Any) -> None:
        if all(decorator.callable_path != _DECORATOR for decorator in func.decorators):
            return
        running = pkgutil.resolve_name(f"{func.module.path}:{func.name}")
        func.parameters = griffe.Parameters(*map(_described, inspect.signature(running).parameters.values()))
        func.docstring = griffe.Docstring(
            running.__doc__, parent=func, parser=agent.docstring_parser, parser_options=agent.docstring_options
        )


def _described(parameter: inspect.Parameter) -> griffe.Parameter:
    default = None if parameter.default is parameter.empty else repr(parameter.default)
    kind = griffe.ParameterKind[parameter.kind.name.lower()]
    return griffe.Parameter(parameter.name, annotation=parameter.annotation, kind=kind, default=default)
