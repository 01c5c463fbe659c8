"""How a run speaks to its user: in Python's terms here, and in those of the command line in a subclass."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfp_cpe.notices import Notice
from tfp_cpe.report.terminal import Terminal


@dataclass(frozen=True)
class OtherPriors:
    """A run's prior at other scales, as the value of `prior` in a suggestion.

    Attributes:
        kind: The name of their class.
        written: Each of them as it is written in Python.
    """

    kind: str
    scales: Sequence[float]
    written: Sequence[str]


class Frontend:
    """Words a run's messages for a caller in Python, and shows them.

    Attributes:
        terminal: Shows progress and results. Without one, notices come as Python's warnings.
        command: What was typed, if the run came from a shell.
        data: The file or the name that the data came from, if the run came from a shell.
        work: The same without the flags that say where it runs, by which a folder is found again.
    """

    command: str | None = None
    data: str | None = None
    work: str | None = None

    def __init__(self, verbose: bool) -> None:
        self.terminal = Terminal() if verbose else None

    def phrase(self, text: str) -> str:
        """Return a message in which each `argument` has the name that this user knows it by."""
        return text

    def suggest(self, command: str, changes: Mapping[str, Any]) -> str:
        """Return how to run `command` as this run was, with other values for some arguments."""
        arguments = [f"{name}={_in_python(value)}" for name, value in changes.items()]
        return f"tfp_cpe.{command}({', '.join(['...', *arguments])})"

    def announce(self, notices: Iterable[Notice]) -> None:
        """Make sure that the user learns of these, with or without a terminal."""
        for said in notices:
            text = self.phrase(str(said))
            if self.terminal is None:
                warnings.warn(text, stacklevel=5)
            else:
                self.terminal.say(text)

    def tell(self, step: Notice) -> None:
        """Say how the work goes, if there is a terminal."""
        if self.terminal is not None:
            self.terminal.say(self.phrase(str(step)))


def _in_python(value: Any) -> str:
    if isinstance(value, OtherPriors):
        return f"[{', '.join(f'tfp_cpe.priors.{prior}' for prior in value.written)}]"
    if isinstance(value, list):
        return f"[{', '.join(f'{number:.4g}' for number in value)}]"
    return str(value)
