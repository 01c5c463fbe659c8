"""What a sweep varies: the likelihood's power λ, or Wenzel's temperature T. Fits are always known by their λ."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfp_cpe.metrics.estimate import Estimate


@dataclass(frozen=True)
class Axis:
    """A quantity λ^power, in which results are shown.

    Attributes:
        column, argument: Its name in the results, and that of the grid in `sweep`.
        math, label: Its symbol and its axis label in a figure.
    """

    symbol: str
    column: str
    argument: str
    power: int
    math: str
    label: str

    @classmethod
    def of(cls, entry: Mapping[str, Any]) -> "Axis":
        """That of a summary's panel, or of a notice's values."""
        return TEMPERATURE if entry.get("swept") == TEMPERATURE.column else LAMBDA

    @classmethod
    def named(cls, column: str | None) -> "Axis":
        """Return the axis whose results have that `column`. None stands for λ."""
        return TEMPERATURE if column == TEMPERATURE.column else LAMBDA

    @property
    def tempers_prior(self) -> bool:
        return self.power < 0

    def value(self, lam: float) -> float:
        return float(f"{1 / lam:.12g}") if self.tempers_prior else lam

    def rounded(self, lam: float) -> float:
        """The λ of the value that is shown for this one, so that a grid which is read back gives the same fits."""
        return self.value(lam) ** self.power

    def name(self, lam: float) -> str:
        """Such as `T = 0.5`."""
        return f"{self.symbol} = {self.value(lam):g}"

    def columns(self, lam: float) -> dict[str, float]:
        return {"lam": lam, self.column: self.value(lam)}

    def slope(self, by_lam: Estimate, lam: float = 1.0) -> Estimate:
        """A slope along this axis, from that in λ."""
        factor = lam ** (1 - self.power) / self.power
        return Estimate(factor * by_lam.value, abs(factor) * by_lam.stderr, by_lam.dof)

    def worded(self, text: str) -> str:
        """A sentence about λ that names no direction, with this axis's symbol."""
        return text.replace("λ", self.symbol)


LAMBDA = Axis("λ", "lam", "lams", 1, r"$\lambda$", r"likelihood power $\lambda$ (colder →)")
TEMPERATURE = Axis("T", "temperature", "temperatures", -1, "$T$", r"temperature $T$ (← colder)")
