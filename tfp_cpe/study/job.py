"""One fit of a sweep, from fresh weights to its measurements."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfp_cpe._lazy import random_state_kept
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.likelihoods import Bernoulli, Categorical, Gaussian, Likelihood
from tfp_cpe.core.method import Method, Target, Training
from tfp_cpe.core.prediction import Prediction
from tfp_cpe.core.tempering import penalty_weight
from tfp_cpe.metrics.calibration import accuracy_statistic, ece_statistic
from tfp_cpe.metrics.estimate import Array, Statistic
from tfp_cpe.study.plan import Setting

_SHARE_OF_FITTING = 0.85  # Of a job's time, roughly. The rest goes to the draws.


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


@dataclass(frozen=True)
class Outcome:
    """What a job measured.

    Attributes:
        statistics: By their names in the results table.
        trouble: Why the fit has not converged, as a clause. None if it has.
        explained: The share of the training targets' variance that the model average explains.
        squared_error: Of the model average on the test part, for each example.
        epistemic_variance: The mean variance of the draws' predictions there. For regression only.
        standardised_error: The mean of the squared errors over their predicted variances. For regression only.
    """

    lam: float
    seed: int
    num_data: int
    statistics: dict[str, Statistic]
    kl: float
    num_weights: int
    steps: int
    seconds: float
    trouble: str | None
    explained: float
    squared_error: Array
    epistemic_variance: float
    standardised_error: float

    def free_energy(self, lam: float) -> Statistic:
        """F = Ĝ + KL/(λN) of this posterior, at its own λ or at another."""
        gibbs, penalty = self.statistics["gibbs_train"], self.kl * penalty_weight(lam, self.num_data)
        return Statistic(gibbs.by_example + penalty, gibbs.without_draw + penalty)


def run_job(job: Job, report: Callable[[float], None]) -> Outcome:
    start, likelihood = time.perf_counter(), job.setting.likelihood
    target = Target(job.data["train"], job.setting.prior, likelihood, job.lam)
    with random_state_kept():
        random.seed(job.seed)
        model = job.setting.blueprint.build()
        fit = job.method.fit(model, target, job.training, job.seed, lambda done: report(_SHARE_OF_FITTING * done))

    scores = dict(zip(job.data, fit.posterior._scores(list(job.data.values()), job.num_draws, job.seed), strict=True))
    if job.path is not None:  # After scoring, which can add to what is saved.
        fit.posterior.save(job.path)
    train, test = scores["train"], scores["test"]
    statistics = {
        "gibbs_train": train.gibbs,
        "gibbs_test": test.gibbs,
        "bayes_test": test.bayes,
        "cov_d_gibbs_train": train.gibbs_slope,
        "cov_d_gibbs_test": test.gibbs_slope,
        "cov_d_bayes_test": test.bayes_slope,
        **_calibration(likelihood, test.prediction, job.data["test"]),
    }
    if "validation" in scores:
        statistics["bayes_validation"] = scores["validation"].bayes

    targets = _expected_form(job.data["train"], train.prediction)
    with np.errstate(divide="ignore", invalid="ignore"):
        explained = 1 - (targets - train.prediction.mean).var(axis=0).sum() / targets.var(axis=0).sum()
    errors = _expected_form(job.data["test"], test.prediction) - test.prediction.mean
    return Outcome(
        lam=job.lam,
        seed=job.seed,
        num_data=len(target.train),
        statistics=statistics,
        kl=fit.kl,
        num_weights=fit.num_weights,
        steps=fit.steps,
        seconds=time.perf_counter() - start,
        trouble=fit.trouble,
        explained=float(explained),
        squared_error=np.mean(errors.reshape(len(errors), -1) ** 2, axis=1),
        epistemic_variance=float(test.prediction.epistemic.mean()),
        standardised_error=float(np.mean(errors**2 / test.prediction.total))
        if isinstance(likelihood, Gaussian)
        else np.nan,
    )


def _expected_form(examples: Examples, prediction: Prediction) -> Array:
    """The targets in the shape of the prediction: class indices become one-hot rows."""
    shape = prediction.mean.shape
    if examples.y.size == prediction.mean.size:
        return examples.y.reshape(shape).astype(np.float64)
    return (examples.y.reshape(*shape[:-1], 1) == np.arange(shape[-1])).astype(np.float64)


def _calibration(likelihood: Likelihood, prediction: Prediction, test: Examples) -> dict[str, Statistic]:
    """Accuracy and ECE over every label, with the labels of one example kept together for the error."""
    if not isinstance(likelihood, Categorical | Bernoulli):
        return {}
    if np.isnan(prediction.mean).any():
        return dict.fromkeys(("accuracy", "ece"), Statistic(np.full(len(test), np.nan)))
    width = prediction.mean.shape[-1] if isinstance(likelihood, Categorical) else 1
    rows = prediction.mean.reshape(-1, width), _expected_form(test, prediction).reshape(-1, width)
    by_label = {"accuracy": accuracy_statistic(*rows), "ece": ece_statistic(*rows)}
    return {name: Statistic(s.by_example.reshape(len(test), -1).mean(axis=1)) for name, s in by_label.items()}
