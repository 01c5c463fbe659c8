"""Reading a job's result back from its folder, if the job would still give that result."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.estimate import Estimate, Statistic
from tfp_cpe.metrics.scoring.answers import Answers, ClassAnswers
from tfp_cpe.notices import Notice
from tfp_cpe.posteriors.mixing import Temperatures
from tfp_cpe.priors import Learned
from tfp_cpe.runs.state import FinishedFit, RunState
from tfp_cpe.storage.records import ForeignRecordError
from tfp_cpe.study.fitting.job import Job
from tfp_cpe.study.fitting.profile import Profile
from tfp_cpe.study.fitting.result import FitResult

# Records name these and their fields. One that names others is outdated.
_CLASSES: dict[str, Callable[..., Any]] = {
    kind.__name__: kind
    for kind in (Answers, ClassAnswers, Curve, Estimate, FitResult, Notice, Profile, Statistic, Temperatures)
}
_CLASSES.update(Outcome=FitResult)  # Its name in the records of version 0.2.


class OutdatedError(Exception):
    """A folder holds a job's result, but another revision made it, or made what it was built on."""


def stored_results(job: Job, state: RunState) -> dict[str, FitResult]:
    """Return the results of `job`, or none if the folder lacks them. May raise `OutdatedError` or `DamagedError`."""
    try:
        finished = state.finished(job.key, _CLASSES)
    except ForeignRecordError as error:
        raise OutdatedError(job.key) from error
    if finished is None:
        return {}
    if not _is_current(finished, job):
        raise OutdatedError(job.key)
    state.check_files(finished)
    return finished.result


def basis_of(job: Job) -> str:
    """A digest of what decides a job's result, beside its key, its revision and the user's settings. It may be empty.

    Above all, that is what it takes from earlier fits. When those are done again, this tells which must follow.
    """
    spec = job.spec
    parts = []
    # Each round that learns a free parameter starts from the value that the last one found.
    if spec.parameter_source != "given" or spec.measures == "profile":
        parts.append(repr(spec.likelihood))
    if isinstance(spec.prior, Learned) and spec.prior.held_scales:
        for factors in spec.prior.held_scales.values():
            parts.extend(repr(np.asarray(factor).tolist()) for factor in factors)
    for member in spec.members:
        if member.result.revision != spec.method.revision:
            parts.append(f"a member of revision {member.result.revision}")
    if spec.num_draws is None and not spec.method.closed_form:  # Fewer draws give a higher Bayes loss.
        parts.append("as many draws as needed")
    if not parts:
        return ""
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def _is_current(finished: FinishedFit, job: Job) -> bool:
    results = finished.result
    if not isinstance(results, dict) or results.keys() != {spec.key for spec in job.specs}:
        return False
    if finished.basis != basis_of(job):
        return False
    return all(results[spec.key].revision == spec.method.revision for spec in job.specs)
