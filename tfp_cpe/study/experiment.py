"""The one pipeline under every command: claim a folder, run a plan's fits, and write what they show."""

import atexit
import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from tfp_cpe import __version__
from tfp_cpe._backend import devices
from tfp_cpe.aliases import Json
from tfp_cpe.notices import notice
from tfp_cpe.report.frontend import Frontend
from tfp_cpe.report.page import write_outputs
from tfp_cpe.report.printing import print_run
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.runs.outdated import preserve_results_of_another_version
from tfp_cpe.runs.state import RunState, claim
from tfp_cpe.study.fitting.dispatch import Dispatcher, outdated_notice
from tfp_cpe.study.learning.free_parameter import with_free_parameters
from tfp_cpe.study.learning.prior_scales import with_prior_scales
from tfp_cpe.study.placement import place
from tfp_cpe.study.planning.identity import identify
from tfp_cpe.study.planning.plan import Plan
from tfp_cpe.study.pools.task import Workspace
from tfp_cpe.training.checkpoint import checkpoint_seconds
from tfp_cpe.training.reuse import forget_kept

# Picks the fits to run, and turns them into the rows of the table and a command's own part of the summary.
Analysis = Callable[[Plan, Dispatcher], tuple[list[Json], Json]]


def run_experiment(plan: Plan, analyse: Analysis, frontend: Frontend, num_lams: int, **identity: Any) -> Path:
    """Carry out a single plan, and return its finished folder. The arguments are those of `claimed_folder`."""
    with claimed_folder(plan, frontend, num_lams, **identity) as dispatcher:
        frontend.announce(plan.notices)
        complete = with_learned_parameters(plan, dispatcher)
        frontend.announce(complete.notices[len(plan.notices) :])
        return publish(complete, *analyse(complete, dispatcher), dispatcher)


@contextlib.contextmanager
def claimed_folder(plan: Plan, frontend: Frontend, num_lams: int, **identity: Any) -> Iterator[Dispatcher]:
    """Take a plan's folder and its workers, and yield what runs fits there.

    Args:
        num_lams: How many values of λ are fitted at once, which limits the workers.
        identity: What else, beside the plan, a run that resumes this one must share with it.
    """
    checkpoint_seconds()
    placement = place(plan, num_lams)
    out = plan.request.out
    if out is None:  # Nothing can resume a temporary folder.
        run = RunFolder(Path(tempfile.mkdtemp(prefix="tfp-cpe-")))
        atexit.register(shutil.rmtree, run.path, ignore_errors=True)
        claimed: Any = contextlib.nullcontext(RunState(run, "unused"))
    else:
        run = RunFolder(Path(out).expanduser().absolute())
        claimed = claim(run, identify(plan) | identity, frontend.work)
    with claimed as state, contextlib.closing(placement.pool), contextlib.ExitStack() as stack:
        stack.callback(forget_kept)
        workspace = Workspace(run.path, None if out is None else state.checkpoints)
        if placement.workers is not None:
            frontend.tell(notice("device", device=placement.device, count=placement.workers))
            if devices.has_unused_gpu():
                frontend.announce([notice("unused-gpu")])
        yield Dispatcher(state, workspace, placement.pool, frontend, placement.workers)


def with_learned_parameters(plan: Plan, dispatcher: Dispatcher) -> Plan:
    return with_prior_scales(with_free_parameters(plan, dispatcher), dispatcher)


def publish(plan: Plan, rows: list[Json], findings: Json, dispatcher: Dispatcher) -> Path:
    """Write and show a run's table, its summary with a command's `findings`, and its report. Return its folder."""
    run = dispatcher.state.run
    frontend = dispatcher.frontend
    provenance = plan.provenance()
    summary = {"command": frontend.command, **provenance, **findings}
    summary["settings"] = findings["settings"] | provenance["settings"] | {"workers": dispatcher.workers}
    summary["devices"] = sorted(dispatcher.devices)
    if dispatcher.outdated:
        refitted = outdated_notice(dispatcher.outdated)
        summary["notices"] = [*summary["notices"], refitted]
        if frontend.terminal is None:  # A terminal was told as they were found.
            frontend.announce([refitted])
    table = pd.DataFrame([row | {"trouble": row["trouble"] and frontend.phrase(row["trouble"])} for row in rows])
    preserve_results_of_another_version(run, table, __version__)
    if plan.data.parts_of_rows is not None:
        run.write_rows(plan.data.parts_of_rows)
    run.write(plan.kind, table, frontend.worded(summary))
    write_outputs(run)
    if frontend.terminal is None:
        entries = [summary] if "warnings" in summary else summary["panels"]
        frontend.announce(warning for entry in entries for warning in entry["warnings"] if not warning.is_note)
    else:
        print_run(run.read_summary(), frontend.terminal, plan.request.out)
    return run.path
