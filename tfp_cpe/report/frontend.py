"""How a run speaks to its user: in Python's terms here, and in those of the command line in a subclass."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from tfp_cpe.aliases import Json
from tfp_cpe.notices import Notice
from tfp_cpe.report.terminal import Terminal


class Frontend:
    """Words a run's messages for a caller in Python, and shows them.

    Attributes:
        terminal: Shows progress and results. Without one, notices come as Python's warnings.
        command: What was typed, if the run came from a shell.
        work: The same without the flags that say where it runs, by which a folder is found again.
    """

    command: str | None = None
    work: str | None = None

    def __init__(self, verbose: bool) -> None:
        self.terminal = Terminal() if verbose else None

    def phrase(self, text: str) -> str:
        """A message, in which each `argument` has the name that this user knows it by."""
        return text

    def suggest(self, command: str, changes: Mapping[str, Any], prior: str) -> str:
        """How to run `command` as this run was, with other values for some arguments. `prior` is this run's `repr`."""

        def argument(name: str, value: Any) -> str:
            if name == "prior_scale":
                return f"prior=[{', '.join(f'tfp_cpe.priors.{_at_scale(prior, scale)}' for scale in value)}]"
            return f"{name}=[{', '.join(f'{v:.4g}' for v in value)}]" if isinstance(value, list) else f"{name}={value}"

        return f"tfp_cpe.{command}({', '.join(['...', *map(argument, changes, changes.values())])})"

    def announce(self, notices: Iterable[Notice]) -> None:
        for text in (self.phrase(str(own)) for own in notices):
            if self.terminal is None:
                warnings.warn(text, stacklevel=5)
            else:
                self.terminal.say(text)

    def tell(self, step: Notice) -> None:
        """Say how the work goes, if there is a terminal."""
        if self.terminal is not None:
            self.terminal.say(self.phrase(str(step)))

    def worded(self, entry: Json) -> Json:
        """A summary or one of its panels, with sentences in place of its notices, and their codes beside them."""
        words: Json = {key: self.phrase(entry[key]) for key in ("explanation", "diagnosis") if entry.get(key)}
        for key in entry.keys() & {"notices", "warnings"}:
            words[key] = [self.phrase(str(own)) for own in entry[key]]
            words[f"{key[:-1]}_codes"] = [{"code": own.code, **own.values} for own in entry[key]]
        return entry | words | ({"panels": list(map(self.worded, entry["panels"]))} if "panels" in entry else {})


def _at_scale(prior: str, scale: float) -> str:
    """A prior's `repr`, with another scale."""
    name, _, listed = prior.removesuffix(")").partition("(")
    others = [own for own in listed.split(", ") if own and not own.startswith("scale=")]
    return f"{name}({', '.join([f'scale={scale:.4g}', *others])})".replace("Normal(scale=", "Normal(")
