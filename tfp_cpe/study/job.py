"""One fit of a sweep, from fresh weights to its measurements."""

import functools
import math
import random
import tempfile
import time
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import special

from tfp_cpe import __version__
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.keras_internals import seeding_from
from tfp_cpe.core.likelihoods import Gaussian, Likelihood
from tfp_cpe.core.method import Method, Run, Target, Training
from tfp_cpe.core.mixing import Mixing
from tfp_cpe.core.posterior import Posterior
from tfp_cpe.core.prediction import Prediction, class_probabilities, targets_like
from tfp_cpe.core.samples import Samples
from tfp_cpe.metrics.classes import as_labels
from tfp_cpe.metrics.estimate import UNMEASURED, combine
from tfp_cpe.metrics.positions import Positions, product_of, weighted_variance
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.study.outcome import LOSSES, Answers, Outcome
from tfp_cpe.study.plan import Setting
from tfp_cpe.study.pools.task import Report, Workspace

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
        data: The part `train`, and perhaps `test` and `validation`. `validation` stands in for a missing `test`.
            With neither, nothing is measured.
        key, name: See `Task`.
        saves_posterior: Whether the run folder gets it, under its key.
    """

    method: Method
    setting: Setting
    lam: float
    seed: int
    data: dict[str, Examples]
    training: Training
    num_draws: int
    key: str
    name: str = "a fit"
    saves_posterior: bool = False

    @property
    def files(self) -> list[str]:
        return [posterior_file(self.key)] if self.saves_posterior else []

    def run(self, workspace: Workspace, report: Report) -> Outcome:
        start = time.perf_counter()
        with self.running(workspace, lambda done: report(_SHARE_OF_FITTING * done)) as run:
            fit = self.method.fit(self.setting.blueprint.build(), self.target, self.training, run)
            outcome = replace(
                self.failed(fit.trouble),
                kl=fit.kl,
                is_near_prior=math.isnan(fit.kl) or fit.kl < _KL_NEAR_PRIOR * fit.num_weights,
                steps=fit.steps,
                figures=fit.figures,
                has_posterior=fit.posterior is not None,
                history=fit.history,
            )
            if fit.posterior is not None:
                if self.data.keys() != {"train"}:
                    outcome = _measured(outcome, fit.posterior, self)
                for file in self.files:  # After measuring, which can add to what is saved.
                    self.save(fit.posterior, workspace.root / file)
                    outcome = replace(outcome, file=file)
        return replace(outcome, seconds=time.perf_counter() - start)

    def failed(self, cause: str | None) -> Outcome:
        fit = self.lam, self.seed, len(self.data["train"]), dict.fromkeys(LOSSES, UNMEASURED)
        return Outcome(*fit, trouble=cause, version=__version__, revision=self.method.revision)

    @functools.cached_property
    def target(self) -> Target:
        return self.setting.target(self.data["train"], self.lam)

    @contextmanager
    def running(self, workspace: Workspace, report: Report) -> Iterator[Run]:
        """Seed the fresh weights, and lend a scratch folder."""
        with tempfile.TemporaryDirectory(prefix="tfp-cpe-") as scratch, random_state_kept(), seeding_from(self.seed):
            random.seed(RandomStream.PYTHON.key(self.seed))  # For a custom layer that draws from it.
            # A fit that another revision began starts again.
            checkpoints = workspace.checkpoints and workspace.checkpoints / self.key / f"revision{self.method.revision}"
            yield Run(self.seed, self.num_draws, report, Path(scratch), self.data.get("validation"), checkpoints)

    def save(self, posterior: Posterior, path: Path) -> None:
        posterior._preprocessing = self.setting.preprocessing
        posterior.save(path)

    def draws_from(self, posterior: Posterior) -> int:
        """How many draws to measure: a point or a set of iterates may hold fewer than were asked for."""
        return min(self.num_draws, len(posterior)) if isinstance(posterior, Sized) else self.num_draws


def posterior_file(key: str) -> str:
    return f"posteriors/{key}.posterior"


def _measured(outcome: Outcome, posterior: Posterior, job: Job) -> Outcome:
    num_draws = job.draws_from(posterior)
    parts = job.data | {"train": job.target.train}
    scores = dict(zip(parts, posterior._scores(list(parts.values()), num_draws, job.seed), strict=True))
    held_out = "test" if "test" in parts else "validation"
    train, test, likelihood = scores["train"], scores[held_out], job.setting.likelihood
    statistics = {
        "gibbs_train": train.gibbs,
        "gibbs_test": test.gibbs,
        "bayes_test": test.bayes,
        "cov_d_gibbs_train": train.gibbs_slope,
        "cov_d_gibbs_test": test.gibbs_slope,
        "cov_d_bayes_test": test.bayes_slope,
        "loss_covariance": combine([-1 / outcome.num_data], [test.gibbs_slope]),
    }
    if answers := _answers(likelihood, test.prediction, parts[held_out]):
        statistics |= answers.statistics()
    if "validation" in scores:
        statistics["bayes_validation"] = scores["validation"].bayes
    if job.method.is_bayesian and isinstance(posterior, Samples):
        outcome = _with_mixing(outcome, posterior._mixing(train.log_likelihoods, test.log_likelihoods))
        # A chain has no KL, so the size of its weights stands in.
        is_near_prior = outcome.trouble is None and 0.5 < posterior._root_mean_square() / job.setting.prior.scale < 2
        outcome = replace(outcome, is_near_prior=is_near_prior)

    explained = _explained(train.prediction, job.data["train"])
    mean, positions = test.prediction.mean, _positions(test.prediction, parts[held_out], test.prediction.mean.shape)
    squares = positions.select((targets_like(mean, parts[held_out].y) - mean) ** 2)
    epistemic, standardised = test.prediction.epistemic.mean(), math.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        squared_error = positions.mean(squares).by_example
        if isinstance(likelihood, Gaussian):
            epistemic = positions.mean(positions.select(test.prediction.epistemic)).value
            standardised = positions.mean(squares / positions.select(test.prediction.total)).value
    return replace(
        outcome,
        answers=answers,
        num_draws=None if job.method.closed_form else num_draws,
        statistics=statistics,
        explained=explained,
        squared_error=squared_error,
        epistemic_variance=float(epistemic),
        standardised_error=float(standardised),
    )


def _with_mixing(outcome: Outcome, mixing: Mixing) -> Outcome:
    return replace(
        outcome,
        trouble=outcome.trouble or next(iter(mixing.warnings), None),
        figures=outcome.figures | {name: getattr(mixing, name) for name in _MIXING_COLUMNS},
        temperatures=mixing.temperatures,
    )


def _positions(prediction: Prediction, examples: Examples, shape: tuple[int, ...]) -> Positions:
    return Positions(shape, product_of(prediction.mask, examples.weights))


@np.errstate(divide="ignore", invalid="ignore")
def _explained(prediction: Prediction, train: Examples) -> float:
    """The share of the targets' variance, around the mean of each output, that the model average explains."""
    targets = targets_like(prediction.mean, train.y)
    weights = _positions(prediction, train, targets.shape).weights
    residual, total = (weighted_variance(values, weights) for values in (targets - prediction.mean, targets))
    return float(1 - np.divide(residual, total))


def _answers(likelihood: Likelihood, prediction: Prediction, test: Examples) -> Answers | None:
    if not np.isfinite(prediction.mean).all():
        return None
    if isinstance(likelihood, Gaussian):
        distance = np.abs(targets_like(prediction.mean, test.y) - prediction.mean) / np.sqrt(prediction.total)
        positions, parts = _positions(prediction, test, distance.shape), [2 * special.ndtr(distance) - 1]
    else:
        p = class_probabilities(likelihood, prediction.mean)
        positions, labels = _positions(prediction, test, p.shape[:-1]), np.zeros(p.shape[:-1], np.int64)
        labels[positions.weights > 0] = as_labels(test.y, p.shape, positions)
        parts = [p.max(axis=-1), p.argmax(axis=-1) == labels, labels]
    is_weighted = prediction.mask is not None or test.weights is not None
    weights = positions.weights.reshape(len(test), -1) if is_weighted else None
    return replace(Answers(*(part.reshape(len(test), -1) for part in parts)), weights=weights)
