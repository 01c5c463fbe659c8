"""Refitting the fits that stopped too early, which only a comparison across λ can show."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfp_cpe.study.analysis.reliability import better_rivals
from tfp_cpe.study.fitting.job import Job
from tfp_cpe.study.fitting.outcome import Outcome


def longer_jobs(jobs: Sequence[Job], outcomes: Mapping[str, Outcome]) -> dict[str, Job]:
    """For each fit that a longer one beats on its own objective, a job to redo it at the longest such length."""
    longer = {}
    for job in jobs:
        fit = outcomes[job.key]
        rivals = (outcomes[other.key] for other in jobs if other.setting is job.setting and other.seed == job.seed)
        lengths = [rival.steps for rival in better_rivals(fit, (own for own in rivals if own.steps > fit.steps))]
        if lengths:
            training = replace(job.training, min_steps=max(lengths))
            longer[job.key] = replace(job, training=training, fits={f"{job.key}-steps{max(lengths)}": job.setting})
    return longer
