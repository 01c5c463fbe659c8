"""One training run of a comparison, and the scores of every method that shares it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tfp_cpe import __version__
from tfp_cpe.core.descent import DescentMethod
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.method import Fit, Method, Run
from tfp_cpe.core.posterior import BATCH_SIZE, Posterior
from tfp_cpe.core.samples import Samples
from tfp_cpe.study.job import Job
from tfp_cpe.study.pools.task import Report, Workspace
from tfp_cpe.study.scorecard import Scorecard, score

_NOT_FINITE = "Its predictions are not finite. Lower the covariance's scale, or use a narrower prior."


@dataclass(frozen=True)
class Entry:
    """One method's result for one seed. `figures` are its other columns of the results table.

    `version` and `revision` are those of the library and the method. The first release recorded neither.
    """

    card: Scorecard = field(default_factory=Scorecard)
    trouble: str | None = None
    figures: dict[str, float] = field(default_factory=dict)
    has_posterior: bool = False
    version: str = "0.1.0"
    revision: int = 1


@dataclass(frozen=True)
class Heat:
    """A job, and the methods that share its training.

    Attributes:
        methods: By the file to save each one's posterior in. The results have the same keys.
        ood: Inputs from outside the training distribution.
    """

    job: Job
    methods: dict[str, Method]
    ood: Examples | None

    @property
    def key(self) -> str:
        return self.job.key

    @property
    def name(self) -> str:
        return self.job.name

    @property
    def files(self) -> list[str]:
        return list(self.methods)

    def run(self, workspace: Workspace, report: Report) -> dict[str, Entry]:
        entries = {}
        with self.job.running(workspace, lambda done: report(done / (1 + len(self.methods) / 4))) as run:
            for (file, method), (fit, seconds) in zip(self.methods.items(), _fits(self, run), strict=True):
                start = time.perf_counter()
                entry = Entry(trouble=fit.trouble)
                if fit.posterior is not None:
                    entry = replace(_scored(entry, fit.posterior, method, self), has_posterior=True)
                times = {"steps": fit.steps, "seconds": seconds, "seconds_scoring": time.perf_counter() - start}
                entries[file] = _stamped(replace(entry, figures=entry.figures | fit.figures | times), method)
                if fit.posterior is not None:
                    self.job.save(fit.posterior, workspace.root / file)
                report((4 + len(entries)) / (4 + len(self.methods) + 0.1))
        return entries

    def failed(self, cause: str) -> dict[str, Entry]:
        return {file: _stamped(Entry(trouble=cause), method) for file, method in self.methods.items()}


def _stamped(entry: Entry, method: Method) -> Entry:
    return replace(entry, version=__version__, revision=method.revision)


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
    log_p, draws, masks = map(np.array, zip(*by_draw, strict=True))
    ood = None if heat.ood is None else posterior.predict(heat.ood, **options)
    if not np.isfinite(draws).all() or (ood is not None and not np.isfinite(ood.total).all()):
        return replace(entry, trouble=_NOT_FINITE)
    trouble = entry.trouble
    if method.is_bayesian and isinstance(posterior, Samples):
        mixing = posterior._mixing(posterior.log_likelihoods(job.target.train, **options), log_p)
        trouble = trouble or next(iter(mixing.warnings), None)
    return Entry(score(posterior.likelihood, test, log_p, draws, masks[0], ood), trouble, {"num_draws": len(draws)})
