"""One fit of a sweep, from fresh weights to its measurements."""

import functools
import math
import random
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tfp_cpe._lazy import random_state_kept
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.likelihoods import Bernoulli, Categorical, Gaussian, Likelihood
from tfp_cpe.core.method import Method, Run, Target, Training
from tfp_cpe.core.mixing import Mixing, Temperatures
from tfp_cpe.core.posterior import Posterior
from tfp_cpe.core.prediction import Prediction, label_rows, targets_like
from tfp_cpe.core.samples import Samples
from tfp_cpe.core.tempering import penalty_weight
from tfp_cpe.metrics.calibration import accuracy_statistic, ece_statistic
from tfp_cpe.metrics.estimate import UNMEASURED, Array, Statistic, combine
from tfp_cpe.study.plan import Setting

LOSSES = ("gibbs_train", "gibbs_test", "bayes_test")

_SHARE_OF_FITTING = 0.85  # Of a job's time, roughly. The rest goes to the draws.
_KL_NEAR_PRIOR = 0.5  # Nats for each weight.
_MIXING_COLUMNS = (
    "ess",
    "rhat",
    "ess_predictions",
    "rhat_predictions",
    "rhat_weights",
    "kinetic_temperature",
    "configurational_temperature",
)


@dataclass(frozen=True)
class Job:
    """All that a worker needs.

    Attributes:
        data: The parts `train` and `test`, and perhaps `validation`.
        path: Where to save the posterior, if anywhere.
    """

    method: Method
    setting: Setting
    lam: float
    seed: int
    data: dict[str, Examples]
    training: Training
    num_draws: int
    path: Path | None = None

    @functools.cached_property
    def target(self) -> Target:
        return self.setting.target(self.data["train"], self.lam)

    @contextmanager
    def running(self, report: Callable[[float], None]) -> Iterator[Run]:
        """Seed the fresh weights, and lend a scratch folder."""
        with tempfile.TemporaryDirectory(prefix="tfp-cpe-") as scratch, random_state_kept():
            random.seed(self.seed)
            yield Run(self.seed, self.num_draws, report, Path(scratch), self.data.get("validation"))

    def draws_from(self, posterior: Posterior) -> int:
        """How many draws to measure: a point or a set of iterates may hold fewer than were asked for."""
        return min(self.num_draws, len(posterior)) if isinstance(posterior, Sized) else self.num_draws


@dataclass(frozen=True)
class Outcome:
    """What a job measured. All of it is NaN for a fit that diverged.

    Attributes:
        statistics: By their names in the results table.
        is_near_prior: Whether nothing shows that the posterior has left the prior.
        trouble: Why the fit has not converged, and what to try. None if it has.
        figures: The method's own columns of the results table.
        temperatures: Of each tensor, for an SGLD chain.
        explained: The share of the training targets' variance that the model average explains.
        squared_error: Of the model average on the test part, for each example.
        epistemic_variance: The mean variance of the draws' predictions there. For regression only.
        standardised_error: The mean of the squared errors over their predicted variances. For regression only.
    """

    lam: float
    seed: int
    num_data: int
    statistics: dict[str, Statistic]
    kl: float = math.nan
    is_near_prior: bool = False
    steps: int = 0
    seconds: float = 0.0
    has_posterior: bool = False
    num_draws: int | None = None
    trouble: str | None = None
    figures: dict[str, float] = field(default_factory=dict)
    temperatures: Mapping[str, Temperatures] = field(default_factory=dict)
    explained: float = math.nan
    squared_error: Array = field(default_factory=lambda: np.full(1, np.nan))
    epistemic_variance: float = math.nan
    standardised_error: float = math.nan

    def free_energy(self, lam: float) -> Statistic:
        """F = Ĝ + KL/(λN) of this posterior, at its own λ or at another."""
        gibbs, penalty = self.statistics["gibbs_train"], self.kl * penalty_weight(lam, self.num_data)
        return Statistic(gibbs.by_example + penalty, gibbs.without_draw + penalty)


def run_job(job: Job, report: Callable[[float], None]) -> Outcome:
    start = time.perf_counter()
    with job.running(lambda done: report(_SHARE_OF_FITTING * done)) as run:
        fit = job.method.fit(job.setting.blueprint.build(), job.target, job.training, run)
        outcome = Outcome(
            job.lam,
            job.seed,
            num_data=len(job.target.train),
            statistics=dict.fromkeys(LOSSES, UNMEASURED),
            kl=fit.kl,
            is_near_prior=math.isnan(fit.kl) or fit.kl < _KL_NEAR_PRIOR * fit.num_weights,
            steps=fit.steps,
            trouble=fit.trouble,
            figures=fit.figures,
        )
        if fit.posterior is not None:
            outcome = _measured(outcome, fit.posterior, job)
            if job.path is not None:  # After measuring, which can add to what is saved.
                fit.posterior.save(job.path)
    return replace(outcome, seconds=time.perf_counter() - start)


def _measured(outcome: Outcome, posterior: Posterior, job: Job) -> Outcome:
    num_draws = job.draws_from(posterior)
    parts = job.data | {"train": job.target.train}
    scores = dict(zip(parts, posterior._scores(list(parts.values()), num_draws, job.seed), strict=True))
    train, test, likelihood = scores["train"], scores["test"], job.setting.likelihood
    statistics = {
        "gibbs_train": train.gibbs,
        "gibbs_test": test.gibbs,
        "bayes_test": test.bayes,
        "cov_d_gibbs_train": train.gibbs_slope,
        "cov_d_gibbs_test": test.gibbs_slope,
        "cov_d_bayes_test": test.bayes_slope,
        "loss_covariance": combine([-1 / outcome.num_data], [test.gibbs_slope]),
        **_calibration(likelihood, test.prediction, job.data["test"]),
    }
    if "validation" in scores:
        statistics["bayes_validation"] = scores["validation"].bayes
    if job.method.is_bayesian and isinstance(posterior, Samples):
        outcome = _with_mixing(outcome, posterior._mixing(train.log_likelihoods, test.log_likelihoods))
        # A chain has no KL, so the size of its weights stands in.
        is_near_prior = outcome.trouble is None and 0.5 < posterior._root_mean_square() / job.setting.prior.scale < 2
        outcome = replace(outcome, is_near_prior=is_near_prior)

    targets = targets_like(train.prediction.mean, job.data["train"].y)
    squares = (targets_like(test.prediction.mean, job.data["test"].y) - test.prediction.mean) ** 2
    with np.errstate(divide="ignore", invalid="ignore"):
        explained = 1 - (targets - train.prediction.mean).var(axis=0).sum() / targets.var(axis=0).sum()
        standardised = np.mean(squares / test.prediction.total) if isinstance(likelihood, Gaussian) else math.nan
    return replace(
        outcome,
        has_posterior=True,
        num_draws=None if job.method.closed_form else num_draws,
        statistics=statistics,
        explained=float(explained),
        squared_error=squares.reshape(len(squares), -1).mean(axis=1),
        epistemic_variance=float(test.prediction.epistemic.mean()),
        standardised_error=float(standardised),
    )


def _with_mixing(outcome: Outcome, mixing: Mixing) -> Outcome:
    return replace(
        outcome,
        trouble=outcome.trouble or next(iter(mixing.warnings), None),
        figures=outcome.figures | {name: getattr(mixing, name) for name in _MIXING_COLUMNS},
        temperatures=mixing.temperatures,
    )


def _calibration(likelihood: Likelihood, prediction: Prediction, test: Examples) -> dict[str, Statistic]:
    """Accuracy and ECE over every label, with the labels of one example kept together for the error."""
    if not isinstance(likelihood, Categorical | Bernoulli):
        return {}
    if np.isnan(prediction.mean).any():
        return dict.fromkeys(("accuracy", "ece"), UNMEASURED)
    rows = label_rows(likelihood, prediction.mean, test.y)
    by_label = {"accuracy": accuracy_statistic(*rows), "ece": ece_statistic(*rows)}
    return {name: Statistic(s.by_example.reshape(len(test), -1).mean(axis=1)) for name, s in by_label.items()}
