"""The command line as a run's frontend: its messages name flags, and its suggestions are commands."""

import argparse
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from tfp_cpe.cli.arguments import DEMO_EPOCHS, DEMO_FLAGS
from tfp_cpe.cli.shared_flags import LIKELIHOODS, PRIORS
from tfp_cpe.report.frontend import Frontend, OtherPriors

_DESTINATIONS = {"custom_objects": "imports", "executor": "scheduler", "ood": "ood_data"}
_PHRASES = {
    "standardise=False": "`--no-standardise`",
    "likelihood=Categorical()": "`--task classification`",
    "likelihood=Gaussian()": "`--task regression`",
    **{f"likelihood={kind}()": f"`--likelihood {name}`" for name, kind in LIKELIHOODS.items() if name != "gaussian"},
    "extend=True": "`--extend`",
    "warm_start=True": "`--warm-start`",
    "warm_start=False": "`--no-warm-start`",
    "prior=FanIn()": "`--prior fan-in`",
    "test=(x, y)": "`--test-data`",
    "validation=(x, y)": "`--validation-data`",
    "train": "the training data",
    "test": "the test data",
    "validation": "the validation data",
}
_OF_LAYOUT = {"header=False": "`--no-header`", "header=True": "`--header`"}
# A message gives our arguments in backticks. The user's words, which may hold backticks too, stand in quotes as `repr`
# writes them, or in a list of choices. An apostrophe within or after a word opens no quote.
_ARGUMENT_OR_USERS_TEXT = re.compile(
    r"""
    `([^`]+)`
    | (?<![\w`)]) '(?:\\.|[^'\\\n])*' (?!\w)
    | (?<![\w`)]) "(?:\\.|[^"\\\n])*" (?!\w)
    | Choose[ ]from:[ ].*
    """,
    re.VERBOSE,
)
_NOT_PART_OF_THE_WORK = "--workers", "--scheduler", "--minutes", "--device", "--xla", "--no-xla", "--tf32", "--no-tf32"
_ONLY_FOR_A_SWEEP = "--lambda", "--no-point-fit", "--extend", "--no-extend"
_DEMO = DEMO_FLAGS | {"--epochs": str(DEMO_EPOCHS)}

Changes = Mapping[str, Sequence[str] | None]  # The new words after each flag, or None to leave it out.


class CommandLine(Frontend):
    """Made from the words that were typed after `tfp-cpe`, and the parser that knows their flags."""

    def __init__(self, words: Sequence[str], parser: argparse.ArgumentParser) -> None:
        super().__init__(verbose=True)
        self._words = words
        self._flags = {action.dest: action.option_strings[0] for action in parser._actions if action.option_strings}
        if "target" in self._flags:
            self._phrases = _PHRASES | _OF_LAYOUT
        else:
            self._phrases = {"extend=True": "`tfp-cpe sweep --extend`"} | _OF_LAYOUT
        self.command = self._with({})
        self.work = self._with(dict.fromkeys(_NOT_PART_OF_THE_WORK))

    def phrase(self, text: str) -> str:
        """Return a message with flags in place of Python's arguments. The user's words stay as they are."""
        return _ARGUMENT_OR_USERS_TEXT.sub(self._as_flag, text)

    def suggest(self, command: str, changes: Mapping[str, Any]) -> str:
        flags: dict[str, Sequence[str] | None] = {"--out": None}
        if command == "tune":
            flags |= dict.fromkeys(_ONLY_FOR_A_SWEEP)
        for name, value in changes.items():
            if isinstance(value, OtherPriors):
                flags |= _flags_for_priors(value)
            else:
                flags[self._flag(name)] = _as_words(value)
        return self._with(flags, command)

    def _as_flag(self, match: re.Match[str]) -> str:
        argument = match[1]
        if argument is None:
            return match[0]
        if argument in self._phrases:
            return self._phrases[argument]
        name, _, value = argument.partition("=")
        flag = self._flag(name)
        if not flag:
            return match[0]
        value = value.strip("'")
        return f"`{flag} {value}`" if value else f"`{flag}`"

    def _flag(self, argument: str) -> str:
        return self._flags.get(_DESTINATIONS.get(argument, argument), "")

    def _with(self, changes: Changes, command: str | None = None) -> str:
        """What was typed, with `changes`, and perhaps for another `command`."""
        typed_command, *typed = self._words
        words = _without(typed, changes)
        if typed_command == "demo" and changes:  # It takes few flags, so its sweep is spelled out.
            typed_command = "sweep"
            given = {*changes, *map(_flag_in, words)}
            words = _spelled_out({flag: [value] for flag, value in _DEMO.items() if flag not in given}) + words
        return shlex.join(["tfp-cpe", command or typed_command, *words, *_spelled_out(changes)])


def _flags_for_priors(priors: OtherPriors) -> Changes:
    scales = {"--prior-scale": _as_words(list(priors.scales))}
    if priors.kind == "Normal":  # By itself, a scale means that prior.
        return scales
    names = {kind: name for name, kind in PRIORS.items()}
    return {"--prior": [names[priors.kind]], **scales}


def _as_words(value: Any) -> list[str]:
    if value is True:
        return []
    if isinstance(value, list):
        return [f"{number:.4g}" for number in value]
    return [str(value)]


def _flag_in(word: str) -> str:
    return word.partition("=")[0]


def _without(words: Sequence[str], flags: Changes) -> list[str]:
    """The words without those flags and their values."""
    kept = []
    is_dropped = False
    for word in words:
        if word.startswith("--"):
            is_dropped = _flag_in(word) in flags
        if not is_dropped:
            kept.append(word)
    return kept


def _spelled_out(flags: Changes) -> list[str]:
    words = []
    for flag, values in flags.items():
        if values is not None:
            words += [flag, *values]
    return words
