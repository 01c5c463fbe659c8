"""The fits of one setting, as curves over λ."""

import math
from dataclasses import dataclass

from tfp_cpe.metrics.axis import LAMBDA, Axis
from tfp_cpe.metrics.covariance import Slopes
from tfp_cpe.metrics.estimate import UNDEFINED, UNMEASURED, Estimate, Statistic, pool
from tfp_cpe.metrics.refit import refit_slope
from tfp_cpe.study.fitting.outcome import LOSSES, Outcome

_MEASURES = (
    *LOSSES,
    "bayes_validation",
    "accuracy",
    "ece",
    "loss_covariance",
    "ece_equal_mass",
    "brier",
    "rmse",
    "coverage",
)


@dataclass(frozen=True)
class Panel:
    """The outcomes of one setting, for every λ and seed.

    Attributes:
        fits: For each λ in rising order, an outcome for each seed.
        point_loss: The training loss of a point fit of the model, if there was one.
        axis: What the results are shown in.
    """

    fits: dict[float, list[Outcome]]
    point_loss: float = math.nan
    axis: Axis = LAMBDA

    @property
    def lams(self) -> list[float]:
        return list(self.fits)

    @property
    def outcomes(self) -> list[Outcome]:
        return [fit for fits in self.fits.values() for fit in fits]

    def by_seed(self) -> list["Panel"]:
        by_seed = zip(*self.fits.values(), strict=True)
        return [Panel({fit.lam: [fit] for fit in fits}, axis=self.axis) for fits in by_seed]

    def statistics(self, name: str, lam: float) -> list[Statistic]:
        return [fit.statistics.get(name, UNMEASURED) for fit in self.fits[lam]]

    def curve(self, name: str) -> list[list[Statistic]]:
        return [self.statistics(name, lam) for lam in self.fits]

    def mean(self, name: str, lam: float) -> Estimate:
        """A statistic's mean over the seeds. Undefined if it wasn't measured."""
        is_measured = all(name in fit.statistics for fit in self.fits[lam])
        return pool(self.statistics(name, lam)) if is_measured else UNDEFINED

    def kl(self, lam: float) -> float:
        return sum(fit.kl for fit in self.fits[lam]) / len(self.fits[lam])

    def slopes(self, lam: float) -> Slopes:
        return Slopes(*(refit_slope(self.lams, self.curve(name), lam) for name in LOSSES))

    def estimates(self, lam: float) -> dict[str, Estimate]:
        """Everything at one λ that has a standard error, by its name in the results table."""
        return {
            **{name: self.mean(name, lam) for name in _MEASURES},
            "free_energy": pool([fit.free_energy(lam) for fit in self.fits[lam]]),
            **{f"d_{name}": self.axis.slope(slope, lam) for name, slope in vars(self.slopes(lam)).items()},
            **{f"cov_d_{name}": self.mean(f"cov_d_{name}", lam) for name in LOSSES},
        }

    def best_lam(self) -> float | None:
        """The λ of the grid with the lowest Bayes loss on validation data, if there is such data.

        A fit that has not converged is not the posterior at its λ, so it is chosen only if none has.
        """
        losses = {lam: self.mean("bayes_validation", lam).value for lam in self.fits}
        scored = [lam for lam in losses if math.isfinite(losses[lam])]
        converged = [lam for lam in scored if all(fit.trouble is None for fit in self.fits[lam])]
        return min(converged or scored, key=losses.__getitem__, default=None)

    def stationarity(self, low: float, high: float) -> float:
        """N·√(λ₁λ₂)·ΔĜ / −ΔKL between two fits. It is near 1 if both minimise F, where λN·dĜ = −dKL."""
        rise = self.mean("gibbs_train", high).value - self.mean("gibbs_train", low).value
        fall = self.kl(low) - self.kl(high)
        return self.fits[low][0].num_data * math.sqrt(low * high) * rise / fall if fall else math.nan
