"""The command line as a run's frontend: its messages name flags, and its suggestions are commands."""

import argparse
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from tfp_cpe.cli.arguments import DEMO_EPOCHS, LIKELIHOODS
from tfp_cpe.report.frontend import Frontend

_DESTINATIONS = {"num_draws": "draws", "custom_objects": "imports", "executor": "scheduler", "ood": "ood_data"}
_PHRASES = {
    "standardise=False": "`--no-standardise`",
    "likelihood=Categorical()": "`--task classification`",
    "likelihood=Gaussian()": "`--task regression`",
    **{f"likelihood={kind}()": f"`--likelihood {name}`" for name, kind in LIKELIHOODS.items() if name != "gaussian"},
    "extend=True": "`--extend`",
    "warm_start=True": "`--warm-start`",
    "warm_start=False": "`--no-warm-start`",
    "prior=FanIn()": "`--prior fan-in`",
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
_DEMO = {"--data": "demo", "--model": "small-cnn", "--prior-scale": "0.1", "--epochs": str(DEMO_EPOCHS)}


class CommandLine(Frontend):
    """Made from the words that were typed after `tfp-cpe`, and the parser that knows their flags."""

    def __init__(self, words: Sequence[str], parser: argparse.ArgumentParser) -> None:
        super().__init__(verbose=True)
        self._words = words
        self._flags = {own.dest: own.option_strings[0] for own in parser._actions if own.option_strings}
        self._phrases = _PHRASES if "target" in self._flags else {"extend=True": "`tfp-cpe sweep --extend`"}
        self._phrases = self._phrases | _OF_LAYOUT
        self.command, self.work = self._with({}), self._with(dict.fromkeys(_NOT_PART_OF_THE_WORK))

    def phrase(self, text: str) -> str:
        """A message with flags in place of Python's arguments. The user's names and values stay as they are."""

        def in_flags(match: re.Match[str]) -> str:
            if match[1] is None:
                return match[0]
            name, _, value = match[1].partition("=")
            typed = " ".join(filter(None, [flag := self._flag(name), value.strip("'")]))
            if name in ("test", "validation") and text[: match.start()].endswith("Pass "):
                return f"`--{name}-data`"
            return self._phrases.get(match[1], f"`{typed}`" if flag else match[0])

        return _ARGUMENT_OR_USERS_TEXT.sub(in_flags, text)

    def suggest(self, command: str, changes: Mapping[str, Any], prior: str) -> str:
        flags: dict[str, Any] = dict.fromkeys(
            ["--out", *["--lambda", "--no-point-fit", "--extend", "--no-extend"] * (command == "tune")]
        )
        if "prior_scale" in changes and prior.startswith("FanIn("):  # By itself, that flag means a Normal prior.
            flags["--prior"] = ["fan-in"]
        for name, value in changes.items():
            words = [f"{item:.4g}" for item in value] if isinstance(value, list) else [str(value)]
            flags[self._flag(name)] = [] if value is True else words
        return self._with(flags, command)

    def _flag(self, argument: str) -> str:
        return self._flags.get(_DESTINATIONS.get(argument, argument), "")

    def _with(self, changes: Mapping[str, Sequence[str] | None], command: str | None = None) -> str:
        """The command, with other values for some flags, and without those set to None."""
        kept = []
        is_dropped = False
        for word in self._words[1:]:
            is_dropped = word.partition("=")[0] in changes if word.startswith("--") else is_dropped
            kept += [] if is_dropped else [word]
        added = [word for flag, values in changes.items() if values is not None for word in (flag, *values)]
        if self._words[0] == "demo" and changes:  # It takes few flags.
            command = command or "sweep"
            given = {*changes, *(word.partition("=")[0] for word in kept)}
            kept = [*(word for pair in _DEMO.items() if pair[0] not in given for word in pair), *kept]
        return shlex.join(["tfp-cpe", command or self._words[0], *kept, *added])
