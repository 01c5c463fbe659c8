"""From a flag's text to its value."""

import argparse
import ast
from collections.abc import Callable
from typing import Any

from tfp_cpe.checks import InputError, fraction, known_name, positive_number, whole_number

METHODS = (
    "mfvi",
    "exact",
    "sgld",
    "cyclical-sgld",
    "mclmc",
    "hmc",
    "sgd",
    "sgd-empirical",
    "swa",
    "swag-diagonal",
    "swag-low-rank",
    "swag-hessian",
    "swag",
    "laplace",
    "laplace-kfac",
    "ensemble",
    "mfvi-ensemble",
    "mc-dropout",
    "temperature-scaling",
)


def setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, as in seeds=3, but got {text!r}")
    return key.strip().replace("-", "_"), _literal(value.strip())


def _literal(text: str) -> Any:
    """A number, true, false, none, a Python literal, a list of those with commas between, or else the text."""
    try:
        return ast.literal_eval(text.capitalize() if text.isalpha() else text)
    except (ValueError, SyntaxError):
        if "," not in text:
            return text
        return [_literal(part.strip()) for part in text.split(",") if part.strip()]


def method(text: str) -> tuple[str, dict[str, Any]]:
    """A name and its options, from NAME:OPTION=VALUE,OPTION=VALUE."""
    name, _, listed = text.partition(":")
    options = {}
    assignments = listed.split(",") if listed else []
    for assignment in assignments:
        option, _, value = assignment.partition("=")
        parsed = _literal(value.strip())
        if parsed == "":
            raise argparse.ArgumentTypeError(f"expected OPTION=VALUE, as in swag:rank=10, but got {assignment!r}")
        options[option.strip().replace("-", "_")] = parsed
    if name[:1].isupper():  # A class of the user's, which only `--import` can find.
        return name, options
    return one_of("method", METHODS)(name), options


def positive(text: str) -> float:
    try:
        return positive_number("value", float(text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a finite number above 0, but got {text!r}") from None


def share(text: str) -> float:
    try:
        return fraction("value", positive_number("value", float(text)))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number between 0 and 1, such as 0.9, but got {text!r}") from None


def noise_scale(text: str) -> float | str:
    return text if text == "per-output" else positive(text)


def count(text: str) -> int:
    try:
        return whole_number("value", int(text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected an integer of at least 1, but got {text!r}") from None


def one_of(what: str, choices: tuple[str, ...]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        try:
            return known_name(what, text, choices)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse
