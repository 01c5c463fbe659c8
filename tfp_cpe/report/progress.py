"""Progress through a batch of fits, with the time remaining."""

import time
from datetime import timedelta
from importlib.util import find_spec
from typing import Self

from rich import progress

from tfp_cpe.report.terminal import Terminal

_SECONDS_TO_ESTIMATE = 3  # Before that, two workers' first reports would pass for great speed.


class Progress:
    """A live bar on a terminal, or in a notebook that has widgets. Elsewhere it is a line for each fit and each minute.

    Args:
        terminal: Where to show it. None shows nothing.
        names: What to call each fit.
    """

    def __init__(self, terminal: Terminal | None, title: str, names: list[str]) -> None:
        self._terminal = terminal
        self._title = title
        self._names = names
        self._shares = [0.0] * len(names)
        self._finished = 0
        self._last_line = time.monotonic() - 40
        self._first_report: tuple[float, float] | None = None
        has_widgets = find_spec("ipywidgets") is not None
        self._is_live = False
        if terminal is not None:
            self._is_live = has_widgets if terminal.is_jupyter else terminal.is_interactive
        columns = progress.TextColumn("{task.description}", markup=False), progress.BarColumn()
        self._bar = progress.Progress(*columns, console=terminal, transient=True, refresh_per_second=2)
        self._task = self._bar.add_task(title, total=len(names))

    def __enter__(self) -> Self:
        if self._is_live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_live:
            self._bar.stop()

    def update(self, index: int, share: float) -> None:
        """Record that fit `index` has done `share` of its work."""
        if self._shares[index] < 1:  # A worker's last report can arrive after its result.
            self._shares[index] = share
        if self._first_report is None:
            self._first_report = (time.monotonic(), sum(self._shares))
        self._bar.update(self._task, completed=sum(self._shares), description=self._status())
        if share < 1 and time.monotonic() - self._last_line > 60:
            self._log(self._status())

    def finish(self, index: int) -> None:
        self._finished += 1
        self.update(index, 1.0)
        self._log(f"{self._status()} (finished {self._names[index]})")

    def _status(self) -> str:
        status = f"{self._title}: {self._finished} of {len(self._names)} done"
        # Timed from the first report, so that starting the workers doesn't count as training.
        start, done_then = self._first_report or (0.0, 0.0)
        done = sum(self._shares)
        elapsed = time.monotonic() - start
        if done <= done_then or elapsed < _SECONDS_TO_ESTIMATE or self._finished == len(self._names):
            return status
        remaining = elapsed * (len(self._names) - done) / (done - done_then)
        return f"{status}, about {timedelta(seconds=round(remaining))} remaining"

    def _log(self, line: str) -> None:
        self._last_line = time.monotonic()
        if self._terminal is not None and not self._is_live:
            self._terminal.say(line)
