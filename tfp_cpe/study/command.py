"""Making a public function of a command, which itself takes one record of options."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Record = TypeVar("Record")
Result = TypeVar("Result")


def command(
    options_class: Callable[Arguments, Record],
) -> Callable[[Callable[[Record], Result]], Callable[Arguments, Result]]:
    """Let a function of one `options_class` be called with the arguments of that class, and document them."""

    def decorate(run: Callable[[Record], Result]) -> Callable[Arguments, Result]:
        signature = inspect.signature(options_class).replace(return_annotation=inspect.signature(run).return_annotation)

        @functools.wraps(run)
        def with_arguments(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            return run(options_class(*args, **kwargs))

        with_arguments.__signature__ = signature  # type: ignore[attr-defined]
        with_arguments.__doc__ = _docstring(run, options_class)
        return with_arguments

    return decorate


def _docstring(run: object, options_class: object) -> str:
    """The command's own text, with the further paragraphs and the `Args` of each class of its options."""
    assert isinstance(options_class, type)
    text, _, returns = (inspect.getdoc(run) or "").partition("\n\nReturns:\n")
    paragraphs = [text]
    arguments = []
    for declaring in reversed(options_class.__mro__[:-1]):
        prose, _, listed = (inspect.getdoc(declaring) or "").partition("\n\nArgs:\n")
        paragraphs += prose.split("\n\n")[1:]  # The first only says what the class is.
        arguments += listed.splitlines()
    return "\n\n".join([*paragraphs, "\n".join(["Args:", *arguments]), f"Returns:\n{returns}"])
