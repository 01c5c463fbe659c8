"""`Panel`: the results of one setting, as curves over λ."""

import math
from dataclasses import dataclass

from tfp_cpe.metrics.axis import LAMBDA, Axis
from tfp_cpe.metrics.covariance import Slopes
from tfp_cpe.metrics.decision import find_one
from tfp_cpe.metrics.estimate import UNDEFINED, Estimate, Statistic, pool
from tfp_cpe.metrics.refit import refit_slope, refit_statistics
from tfp_cpe.study.fitting.result import LOSSES, FitResult

_SCORES = ("accuracy", "ece", "loss_covariance", "ece_equal_mass", "brier", "rmse", "coverage")


@dataclass(frozen=True)
class Panel:
    """A statistic is asked for by its name in the results table.

    Attributes:
        fits: For each λ in rising order, a result for each seed.
        point_loss: The training loss of a point fit of the model, if there was one.
        axis: What the results are shown in.
    """

    fits: dict[float, list[FitResult]]
    point_loss: float = math.nan
    axis: Axis = LAMBDA

    @property
    def lams(self) -> list[float]:
        return list(self.fits)

    @property
    def results(self) -> list[FitResult]:
        return [fit for fits in self.fits.values() for fit in fits]

    @property
    def lam_nearest_one(self) -> float:
        return min(self.lams, key=lambda lam: abs(math.log(lam)))

    def by_seed(self) -> list["Panel"]:
        by_seed = zip(*self.fits.values(), strict=True)
        return [Panel({fit.lam: [fit] for fit in fits}, axis=self.axis) for fits in by_seed]

    def is_converged(self, lam: float) -> bool:
        return all(fit.trouble is None for fit in self.fits[lam])

    def statistics(self, name: str, lam: float) -> list[Statistic]:
        """Return each seed's statistic."""
        return [fit.statistic(name) for fit in self.fits[lam]]

    def curve(self, name: str) -> list[list[Statistic]]:
        return [self.statistics(name, lam) for lam in self.fits]

    def mean(self, name: str, lam: float) -> Estimate:
        """Return a statistic's mean over the seeds, which is undefined if it wasn't measured."""
        is_measured = all(name in fit.statistics for fit in self.fits[lam])
        return pool(self.statistics(name, lam)) if is_measured else UNDEFINED

    def validation_loss(self, lam: float) -> float:
        return self.mean("bayes_validation", lam).value

    def kl(self, lam: float) -> float:
        return sum(fit.kl for fit in self.fits[lam]) / len(self.fits[lam])

    def slopes(self, lam: float) -> Slopes:
        return Slopes(*(refit_slope(self.lams, self.curve(name), lam) for name in LOSSES))

    def slopes_at_one(self, name: str = "bayes_test") -> list[Statistic]:
        """Return each seed's refit slope of a loss at λ = 1, or none if the grid can't give it."""
        lam = find_one(self.lams)
        return [] if lam is None else refit_statistics(self.lams, self.curve(name), lam)

    def estimates(self, lam: float) -> dict[str, Estimate]:
        """Return everything at one λ that has a standard error, by its name in the results table."""
        return {
            **{name: self.mean(name, lam) for name in (*LOSSES, "bayes_validation", *_SCORES)},
            "free_energy": pool([fit.free_energy(lam) for fit in self.fits[lam]]),
            **{f"d_{name}": self.axis.slope(slope, lam) for name, slope in vars(self.slopes(lam)).items()},
            **{f"cov_d_{name}": self.mean(f"cov_d_{name}", lam) for name in LOSSES},
        }

    def best_lam(self) -> float | None:
        """Return the λ of the grid with the lowest Bayes loss on validation data, if there is such data.

        A fit that has not converged is not the posterior at its λ, so it is chosen only if none has.
        """
        losses = {lam: self.validation_loss(lam) for lam in self.fits}
        scored = [lam for lam in losses if math.isfinite(losses[lam])]
        converged = list(filter(self.is_converged, scored))
        return min(converged or scored, key=losses.__getitem__, default=None)

    def stationarity(self, low: float, high: float) -> float:
        """Return N·√(λ₁λ₂)·ΔĜ / −ΔKL between two fits. It is near 1 if both minimise F, where λN·dĜ = −dKL."""
        rise = self.mean("gibbs_train", high).value - self.mean("gibbs_train", low).value
        fall = self.kl(low) - self.kl(high)
        return self.fits[low][0].num_data * math.sqrt(low * high) * rise / fall if fall else math.nan
