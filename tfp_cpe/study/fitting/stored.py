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
from tfp_cpe.study.fitting.outcome import Outcome
from tfp_cpe.study.fitting.profile import Profile

# Records name these and their fields. One that names others is outdated.
_CLASSES: dict[str, Callable[..., Any]] = {
    kind.__name__: kind
    for kind in (Answers, ClassAnswers, Curve, Estimate, Notice, Outcome, Profile, Statistic, Temperatures)
}


class OutdatedError(Exception):
    """A folder holds a job's result, but another revision made it, or made what it was built on."""


def stored_outcomes(job: Job, state: RunState) -> dict[str, Outcome]:
    """The result of `job`, which is empty if the folder has none. Raises `OutdatedError` or `DamagedError`."""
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
    setting = job.setting
    parts = []
    # Each round that learns a free parameter starts from the value that the last one found.
    if setting.noise_source != "given" or job.measures == "profile":
        parts.append(repr(setting.likelihood))
    if isinstance(setting.prior, Learned) and setting.prior._held:
        for factors in setting.prior._held.values():
            parts.extend(repr(np.asarray(factor).tolist()) for factor in factors)
    for member in job.members:
        if member.outcome.revision != setting.method.revision:
            parts.append(f"a member of revision {member.outcome.revision}")
    if job.num_draws is None and not setting.method.closed_form:  # Fewer draws give a higher Bayes loss.
        parts.append("as many draws as needed")
    if not parts:
        return ""
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def _is_current(finished: FinishedFit, job: Job) -> bool:
    outcomes = finished.result
    if not isinstance(outcomes, dict) or outcomes.keys() != job.fits.keys():
        return False
    if finished.basis != basis_of(job):
        return False
    return all(outcomes[key].revision == setting.method.revision for key, setting in job.fits.items())
