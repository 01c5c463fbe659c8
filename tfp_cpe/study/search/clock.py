"""`Clock`: a search's time budget."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self

from scipy import optimize

from tfp_cpe.study.fitting.runner import Runner
from tfp_cpe.study.planning.setting import Setting
from tfp_cpe.study.search.cost import Cost, Speed
from tfp_cpe.study.search.speed import measure_speed

_WORKERS_OF_AN_EXECUTOR = 4  # A guess, for the time.
# Reading the data, starting the workers, checking the candidates and writing the report.
_SECONDS_BESIDE_FITS = 15.0


Rounds = list[list[Cost]]  # The training runs of each round go side by side.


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
    speed: Speed = field(default_factory=Speed)
    pace: dict[str, float] = field(default_factory=dict)
    has_run_out: bool = False

    @classmethod
    def measured(cls, runner: Runner, budget: float, first: Setting) -> Self:
        """Return a clock with the speed at which this machine runs the model of a setting."""

        def measure() -> dict[str, float]:
            return measure_speed(first.whole.template.specimen(), first.dataset.train, runner.workers or 1)._asdict()

        return cls(runner, budget, Speed(**runner.state.remembered("speed", measure)))

    @property
    def used(self) -> float:
        """The seconds that have gone, or will go, to all but further fits."""
        return _SECONDS_BESIDE_FITS + sum(self.side_by_side(of_round.values()) for of_round in self.runner.rounds)

    def side_by_side(self, seconds: Collection[float]) -> float:
        """Return how long fits of those lengths take on all the workers."""
        workers = self.runner.workers or _WORKERS_OF_AN_EXECUTOR
        return max([sum(seconds) / workers, *seconds])

    def seconds(self, rounds: Rounds, limit: float = math.inf) -> float:
        """Return how long some rounds take, if each training run is cut at that `limit` as far as it can be."""
        return sum(self.side_by_side([cost.within(limit) for cost in costs]) for costs in rounds)

    def allows(self, seconds: float) -> bool:
        """Return whether that much more fits into the budget, and remember if it doesn't."""
        if self.used + seconds > self.budget:
            self.has_run_out = True
            return False
        return True

    def limit(self, rounds: Rounds) -> float:
        """Return the seconds that every training run may take, if these rounds are to end within the budget."""
        left = self.budget - self.used
        spare = left - self.seconds(rounds)
        longest = max((cost.usual for costs in rounds for cost in costs), default=0.0)
        if spare >= 0:
            return longest + spare / len(rounds)
        if self.seconds(rounds, limit=0) >= left:
            return 0.0
        return optimize.brentq(lambda limit: self.seconds(rounds, limit) - left, 0, longest)
