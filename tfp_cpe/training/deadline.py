"""`Deadline`: the time that a search has for one fit."""

import math
import time


class Deadline:
    """Runs from when it is made. A method asks it before further work, and falls back on its shortest sound fit.

    Attributes:
        has_cut: Whether something was left out for lack of time.
    """

    def __init__(self, seconds: float = math.inf) -> None:
        self._seconds = seconds
        self._start = time.perf_counter()
        self.has_cut = False

    @property
    def elapsed(self) -> float:
        """The seconds since it was made."""
        return time.perf_counter() - self._start

    @property
    def left(self) -> float:
        """The seconds that remain, which are negative once it has passed."""
        return self._seconds - self.elapsed

    def allows(self, seconds: float) -> bool:
        """Return whether work of that length would end in time, and remember if it wouldn't."""
        if seconds > self.left:
            self.has_cut = True
            return False
        return True
