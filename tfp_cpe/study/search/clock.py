"""`Clock`: a search's time budget."""

from collections.abc import Collection
from dataclasses import dataclass, field

from tfp_cpe.study.fitting.runner import Runner

_WORKERS_OF_AN_EXECUTOR = 4  # A guess, for the time.


@dataclass
class Clock:
    """Counts the time by the fits' own records, so that a resumed run decides as the first did.

    Attributes:
        budget: In seconds.
        pace: For each method, how many times longer than estimated its last fit took.
        has_run_out: Whether something was left out for lack of time.
    """

    runner: Runner
    budget: float
    pace: dict[str, float] = field(default_factory=dict)
    has_run_out: bool = False

    def side_by_side(self, seconds: Collection[float]) -> float:
        """Return how long fits of those lengths take on all the workers."""
        workers = self.runner.workers or _WORKERS_OF_AN_EXECUTOR
        return max([sum(seconds) / workers, *seconds])

    def allows(self, seconds: float) -> bool:
        """Return whether that much more fits into the budget, and remember if it doesn't."""
        used = sum(self.side_by_side(of_round.values()) for of_round in self.runner.rounds)
        if used + seconds > self.budget:
            self.has_run_out = True
            return False
        return True
