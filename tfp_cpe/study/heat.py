"""One training run of a comparison, and the scores of every method that shares it."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tfp_cpe.core.descent import DescentMethod
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.method import Fit, Method, Run
from tfp_cpe.core.posterior import BATCH_SIZE, Posterior
from tfp_cpe.core.samples import Samples
from tfp_cpe.study.job import Job
from tfp_cpe.study.scorecard import Scorecard, score

_NOT_FINITE = "Its predictions are not finite. Lower the covariance's scale, or use a narrower prior."


@dataclass(frozen=True)
class Heat:
    """A job, and the methods that share its training.

    Attributes:
        methods: By the path to save each one's posterior at.
        ood: Inputs from outside the training distribution.
    """

    job: Job
    methods: dict[Path, Method]
    ood: Examples | None


@dataclass(frozen=True)
class Entry:
    """One method's result for one seed. `figures` are its other columns of the results table."""

    card: Scorecard = field(default_factory=Scorecard)
    trouble: str | None = None
    figures: dict[str, float] = field(default_factory=dict)


def run_heat(heat: Heat, report: Callable[[float], None]) -> dict[Path, Entry]:
    entries = {}
    with heat.job.running(lambda done: report(done / (1 + len(heat.methods) / 4))) as run:
        for (path, method), (fit, seconds) in zip(heat.methods.items(), _fits(heat, run), strict=True):
            start = time.perf_counter()
            entry = Entry(trouble=fit.trouble)
            if fit.posterior is not None:
                entry = _scored(entry, fit.posterior, method, heat)
            times = {"steps": fit.steps, "seconds": seconds, "seconds_scoring": time.perf_counter() - start}
            entries[path] = replace(entry, figures=entry.figures | fit.figures | times)
            if fit.posterior is not None:
                heat.job.save(fit.posterior, path)
            report((4 + len(entries)) / (4 + len(heat.methods) + 0.1))
    return entries


def _fits(heat: Heat, run: Run) -> Iterator[tuple[Fit, float]]:
    """Each method's fit, and the seconds that it would take by itself."""
    job, start = heat.job, time.perf_counter()
    methods: list[Any] = list(heat.methods.values())
    arguments = job.setting.blueprint.build(), job.target, job.training, run
    if not isinstance(job.method, DescentMethod):
        yield job.method.fit(*arguments), time.perf_counter() - start
        return
    descent, shared = job.method.descend(*arguments, methods), time.perf_counter() - start
    for method in methods:
        start = time.perf_counter()
        yield method.finish(descent, job.target, run), shared + time.perf_counter() - start


def _scored(entry: Entry, posterior: Posterior, method: Method, heat: Heat) -> Entry:
    job, test = heat.job, heat.job.data["test"]
    options = {"num_draws": job.draws_from(posterior), "seed": job.seed}
    by_draw = (results[0] for results in posterior._by_draw([test], batch_size=BATCH_SIZE, **options))
    log_p, draws = map(np.array, zip(*by_draw, strict=True))
    ood = None if heat.ood is None else posterior.predict(heat.ood, **options)
    if not np.isfinite(draws).all() or (ood is not None and not np.isfinite(ood.total).all()):
        return replace(entry, trouble=_NOT_FINITE)
    trouble = entry.trouble
    if method.is_bayesian and isinstance(posterior, Samples):
        mixing = posterior._mixing(posterior.log_likelihoods(job.target.train, **options), log_p)
        trouble = trouble or next(iter(mixing.warnings), None)
    return Entry(score(posterior.likelihood, test, log_p, draws, ood), trouble, {"num_draws": len(draws)})
