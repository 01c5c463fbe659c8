"""What every command does around its fits: it claims a folder and workers, and writes what the fits show."""

import atexit
import contextlib
import platform
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

import pandas as pd
import tensorflow as tf

from tfp_cpe import __version__
from tfp_cpe._backend import devices
from tfp_cpe.aliases import Data, Json
from tfp_cpe.inputs.table_attrs import TableAttrs
from tfp_cpe.notices import Notice, notice
from tfp_cpe.report.frontend import Frontend
from tfp_cpe.report.page import write_outputs
from tfp_cpe.report.printing import print_run
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.runs.outdated import preserve_results_of_another_version
from tfp_cpe.runs.state import RunState, claim
from tfp_cpe.study.fitting.job import free_earlier_data
from tfp_cpe.study.fitting.runner import Runner, outdated_notice
from tfp_cpe.study.learning.free_parameter import with_free_parameters
from tfp_cpe.study.learning.prior_scales import with_prior_scales
from tfp_cpe.study.options import Options
from tfp_cpe.study.placement import place
from tfp_cpe.study.planning.identity import identify
from tfp_cpe.study.planning.setting import Setting, notices_of
from tfp_cpe.study.pools.pool import Workspace
from tfp_cpe.summaries.base import WithWarnings
from tfp_cpe.summaries.runs import AnySummary, RunSettings
from tfp_cpe.training.checkpoint import checkpoint_seconds
from tfp_cpe.training.reuse import forget_kept


@contextlib.contextmanager
def open_runner(
    kind: str, options: Options, settings: Sequence[Setting], num_lams: int, **identity: object
) -> Iterator[Runner]:
    """Take the folder and the workers of a run, and yield what runs its fits.

    Args:
        kind: That of its summary.
        num_lams: How many values of λ are fitted at once, which limits the workers.
        identity: What else, beside the settings, a run that resumes this one must share with it.
    """
    checkpoint_seconds()  # It refuses a bad value before any work.
    frontend = options.verbose if isinstance(options.verbose, Frontend) else Frontend(options.verbose)
    placement = place(options, settings, num_lams)
    with contextlib.ExitStack() as stack:
        if options.out is None:  # Nothing can resume a temporary folder, so it has no checkpoints.
            state = RunState(_temporary_folder(), "unused")
            workspace = Workspace(state.run.path)
        else:
            run = RunFolder(Path(options.out).expanduser().absolute())
            state = stack.enter_context(claim(run, identify(kind, settings) | identity, frontend.work))
            workspace = Workspace(run.path, state.checkpoints)
        stack.callback(placement.pool.close)
        stack.callback(free_earlier_data, settings[0].whole)
        stack.callback(forget_kept)
        if placement.workers is not None:
            frontend.tell(notice("device", device=placement.device, count=placement.workers))
            if devices.has_unused_gpu():
                frontend.announce([notice("unused-gpu")])
        yield Runner(state, workspace, placement.pool, frontend, placement.workers)


def with_learned_parameters(settings: Sequence[Setting], runner: Runner) -> list[Setting]:
    """Learn what the settings leave open, and announce their notices before and after that."""
    told = notices_of(settings)
    runner.frontend.announce(told)
    completed = with_prior_scales(with_free_parameters(settings, runner), runner)
    runner.frontend.announce(said for said in notices_of(completed) if said not in told)
    return completed


def publish(summary: AnySummary, rows: Sequence[Json], setting: Setting, options: Options, runner: Runner) -> Path:
    """Write and show a run's table, its summary and its report, and return its folder.

    Args:
        setting: Any of the run's, for the record of how it was made.
    """
    run = runner.state.run
    frontend = runner.frontend
    notices = summary.notices
    if runner.outdated:
        refitted = outdated_notice(runner.outdated)
        notices = [*notices, refitted]
        if frontend.terminal is None:  # A terminal was told as they were found.
            frontend.announce([refitted])
    summary = summary.replace(
        command=frontend.command,
        data=frontend.data,
        targets=_target_names(options.train),
        settings=_with_procedure(summary.settings, setting, runner),
        versions=_versions(),
        devices=sorted(runner.devices),
        classes=list(setting.dataset.whole.preprocessing.classes) or None,
        notices=notices,
    )
    table = pd.DataFrame(rows)
    table = table.assign(trouble=table.trouble.map(frontend.phrase, na_action="ignore"))

    preserve_results_of_another_version(run, table, __version__)
    if setting.dataset.parts_of_rows is not None:
        run.write_rows(setting.dataset.parts_of_rows)
    run.write(table, summary, frontend.phrase)
    write_outputs(run)
    if frontend.terminal is None:
        frontend.announce(warning for warning in _warnings(summary) if not warning.is_note)
    else:
        print_run(run.read_summary(), frontend.terminal, options.out)
    return run.path


def _temporary_folder() -> RunFolder:
    path = Path(tempfile.mkdtemp(prefix="tfp-cpe-"))
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return RunFolder(path)


def _with_procedure(recorded: RunSettings, setting: Setting, runner: Runner) -> RunSettings:
    procedure = setting.procedure
    training = procedure.training
    rate = training.learning_rate
    optimizer = None
    if training.optimizer is not None:
        kind, config = training.optimizer
        optimizer = {"class": kind.__name__, **config}
    return recorded.replace(
        seeds=list(procedure.seeds),
        folds=len(setting.dataset.folds) or None,
        warm_start=procedure.start.warm_start,
        centre_prior=procedure.start.centre_prior,
        freeze_batchnorm=procedure.start.freeze_batchnorm,
        examples={name: len(part) for name, part in setting.dataset.whole.parts.by_name().items()},
        epochs=training.epochs,
        batch_size=training.batch_size,
        optimizer=optimizer,
        learning_rate=rate if isinstance(rate, float | None) else type(rate).__name__,
        workers=runner.workers,
    )


def _target_names(train: Data) -> list[str]:
    if not isinstance(train, tuple | list):
        return []
    x, y, *_ = train
    if isinstance(y, pd.DataFrame):
        return [str(name) for name in y.columns]
    if isinstance(y, pd.Series) and y.name is not None:
        return [str(y.name)]
    return list(TableAttrs.of(x).targets)


def _versions() -> dict[str, str]:
    versions = {"tfp_cpe": __version__, "python": platform.python_version(), "tensorflow": tf.__version__}
    return versions | {name: metadata.version(name) for name in ("keras", "tensorflow-probability", "numpy")}


def _warnings(summary: AnySummary) -> list[Notice]:
    if isinstance(summary, WithWarnings):
        return summary.warnings
    return [warning for panel in summary.panels for warning in panel.warnings]
