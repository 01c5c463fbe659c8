"""Refitting the fits that stopped too early, which only a comparison across λ can show."""

from collections.abc import Callable
from dataclasses import replace

from tfp_cpe.study.diagnostics import better_rivals
from tfp_cpe.study.job import Job
from tfp_cpe.study.outcome import Outcome


def refit_beaten(jobs: list[Job], outcomes: list[Outcome], run: Callable[[list[Job]], list[Outcome]]) -> list[Outcome]:
    """The outcomes, with each fit redone at the length of the longest one that beats it on its own objective."""
    longer = {}
    for index, (job, fit) in enumerate(zip(jobs, outcomes, strict=True)):
        rivals = (
            rival
            for other, rival in zip(jobs, outcomes, strict=True)
            if other.setting is job.setting and other.seed == job.seed and rival.steps > fit.steps
        )
        if lengths := [rival.steps for rival in better_rivals(fit, rivals)]:
            training = replace(job.training, min_steps=max(lengths))
            longer[index] = replace(job, training=training, key=f"{job.key}-steps{max(lengths)}")
    redone = dict(zip(longer, run(list(longer.values())), strict=True))
    return [redone.get(index, fit) for index, fit in enumerate(outcomes)]
