"""The console that all text goes through."""

import contextlib

from rich import box
from rich.console import Console
from rich.table import Table

_IN_ASCII = str.maketrans(
    {
        "λ": "lambda",
        "Ĝ": "G_train",
        "σ": "sigma",
        "γ": "gamma",
        "Δ": "d",
        "±": "+/-",
        "−": "-",
        "√": "sqrt",
        "→": "->",
        "…": "...",
    }
)


class Terminal(Console):
    """A console that shows text as it is given, and spells out Greek where the stream can't carry it."""

    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, highlight=False, emoji=False)
        if not (self.is_terminal or self.is_jupyter):
            self.width = 200  # A log has no edge to fold a table at.

    def on_broken_pipe(self) -> None:
        """Fall silent, but let the run finish, when a reader such as `head` has had enough."""
        with contextlib.suppress(SystemExit):
            super().on_broken_pipe()

    def fit(self, text: str) -> str:
        if self.encoding.startswith("utf"):
            return text.encode(errors="backslashreplace").decode()  # For a file's name that is not UTF-8.
        return text.translate(_IN_ASCII).encode(self.encoding, "replace").decode(self.encoding)

    def say(self, text: str = "", style: str | None = None) -> None:
        # In a log, a sentence stays on one line, where it can be searched for.
        self.print(self.fit(text), style=style, soft_wrap=not self.is_terminal)


def empty_table(headings: list[str], terminal: Terminal) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(terminal.fit(heading), justify="right", overflow="fold")
    return table
