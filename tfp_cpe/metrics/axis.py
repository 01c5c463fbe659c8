"""What a sweep varies: the likelihood's power λ, or Wenzel's temperature T. Fits are always known by their λ."""

from dataclasses import dataclass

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
    def named(cls, column: str | None) -> "Axis":
        """Return the axis whose results have that `column`. None stands for λ."""
        return TEMPERATURE if column == TEMPERATURE.column else LAMBDA

    @property
    def tempers_prior(self) -> bool:
        return self.power < 0

    def value(self, lam: float) -> float:
        """Return where on this axis the fit at `lam` lies."""
        return float(f"{1 / lam:.12g}") if self.tempers_prior else lam

    def temperature(self, lam: float) -> float | None:
        """Return the T of the fit at `lam`, or None if the axis is λ."""
        return self.value(lam) if self.tempers_prior else None

    def rounded(self, lam: float) -> float:
        """Return the λ of the value that is shown for `lam`, so that a grid which is read back gives the same fits."""
        return self.value(lam) ** self.power

    def name(self, lam: float) -> str:
        """Return a name for the fit at `lam`, such as `T = 0.5`."""
        return f"{self.symbol} = {self.value(lam):g}"

    def columns(self, lam: float) -> dict[str, float]:
        """Return the columns of the results table that place the fit at `lam`."""
        return {"lam": lam, self.column: self.value(lam)}

    def slope(self, by_lam: Estimate, lam: float = 1.0) -> Estimate:
        """Return a slope along this axis, from that in λ."""
        factor = lam ** (1 - self.power) / self.power
        return Estimate(factor * by_lam.value, abs(factor) * by_lam.stderr, by_lam.dof)


LAMBDA = Axis("λ", "lam", "lams", 1, r"$\lambda$", r"likelihood power $\lambda$ (colder →)")
TEMPERATURE = Axis("T", "temperature", "temperatures", -1, "$T$", r"temperature $T$ (← colder)")
