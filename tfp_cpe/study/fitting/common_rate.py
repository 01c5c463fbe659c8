"""Refitting at one learning rate, where SGD fell back to a lower one at some λ only.

The rate changes SGD's result as λ itself does, so a slope between fits at different rates would mix the two.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfp_cpe.study.fitting.job import Job
from tfp_cpe.study.fitting.outcome import Outcome


def jobs_at_common_rate(jobs: Sequence[Job], outcomes: Mapping[str, Outcome]) -> dict[str, Job]:
    """By its key, a job in place of each whose rate was higher than that of its setting and seed at another λ."""
    rated = [job for job in jobs if outcomes[job.key].has_posterior and "learning_rate" in outcomes[job.key].figures]
    rates = {job.key: outcomes[job.key].figures["learning_rate"] for job in rated}
    again = {}
    for job in rated:
        lowest = min(rates[other.key] for other in rated if other.setting is job.setting and other.seed == job.seed)
        if job.training.learning_rate is None and not job.setting.method.is_chain and lowest < rates[job.key]:
            fits = {f"{key}-rate{lowest!r}": setting for key, setting in job.fits.items()}
            again[job.key] = replace(job, fits=fits, training=replace(job.training, learning_rate=lowest))
    return again
