"""The members of an ensemble as jobs of their own, so that they run side by side and resume one by one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfp_cpe.random_streams import RandomStream
from tfp_cpe.study.fitting.job import Job, SavedFit
from tfp_cpe.study.fitting.outcome import Outcome


def member_jobs(job: Job) -> list[Job]:
    """The first member has the ensemble's own seed, and so is the fit that its method would give alone."""
    data = {name: part for name, part in job.data.items() if name in ("train", "validation")}
    return [
        replace(
            job.alone(f"{job.key}-member{k}", replace(job.setting, method=method), f"{job.name}, member {k + 1}", data),
            seed=RandomStream.MEMBERS.key(job.seed, k) % 2**31 if k else job.seed,
            saves_posteriors=True,
            measures="nothing",
        )
        for k, method in enumerate(job.setting.method.member_methods)
    ]


def with_members(job: Job, members: Sequence[Outcome], root: Path) -> Job:
    """The job that joins and measures these finished members, whose files are in the folder `root`."""
    return replace(job, members=[SavedFit(fit, root / str(fit.file)) for fit in members])
