"""Each command. TensorFlow is imported only by those that need it."""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import tfp_cpe as cpe
from tfp_cpe.checks import InputError
from tfp_cpe.cli.cluster import connected
from tfp_cpe.recipes.catalog import RECIPES
from tfp_cpe.report.page import write_outputs
from tfp_cpe.report.printing import print_results
from tfp_cpe.report.terminal import Terminal
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.storage.atomic import whole_file
from tfp_cpe.study.diagnose import diagnose
from tfp_cpe.study.pools.quiet_start import start_tensorflow
from tfp_cpe.summaries.runs import SweepSummary


def run_fits(arguments: argparse.Namespace) -> int:
    with connected(arguments.scheduler) as executor:
        arguments.executor = executor
        _start(arguments)
        from tfp_cpe.cli import fitting

        command = getattr(fitting, arguments.command)
        return _status([command(arguments).path])


def _start(arguments: argparse.Namespace) -> None:
    start_tensorflow()
    cpe.configure(device=arguments.device, xla=arguments.xla, tf32=arguments.tf32)
    if not getattr(arguments, "scheduler", None):
        from tfp_cpe._backend.devices import require_chosen_device

        require_chosen_device()


def _status(folders: Iterable[Path]) -> int:
    """3 if any fit in the run folders left no posterior, and otherwise 0."""
    num_failed = 0
    for folder in folders:
        table = RunFolder(folder).read_table()
        if "role" in table:  # The candidates and baselines of `fit` are only measured.
            table = table.query("role == 'chosen'")
        num_failed += table["posterior"].isna().sum()
    if num_failed == 0:
        return 0
    print(f"tfp-cpe: {num_failed} of the fits failed. The column `trouble` of results.csv says why.", file=sys.stderr)
    return 3


def run_predict(arguments: argparse.Namespace) -> None:
    from tfp_cpe.cli.csv_output import refuse_other_formats, write_csv

    out = Path(arguments.out).expanduser() if arguments.out else None
    if out is not None:
        refuse_other_formats(out)
        if out.exists():
            raise InputError(f"{arguments.out!r} exists already. Choose another name, or delete that file.")
    _start(arguments)
    from tfp_cpe.cli.loading import layout_of
    from tfp_cpe.cli.predictions import predict_file

    posterior, notes = _chosen_posterior(arguments)
    table = predict_file(
        posterior,
        arguments.data,
        layout_of(arguments),
        arguments.keep,
        arguments.level,
        arguments.num_draws,
        arguments.image_size,
        arguments.quantiles,
    )
    with whole_file(out) if out else contextlib.nullcontext(sys.stdout.buffer) as stream:
        write_csv(table, stream)
    if out:
        notes.append(f"Wrote {len(table['example']):,} predictions to {arguments.out}")
    sys.stdout.flush()
    for note in notes:
        Terminal(stderr=True).say(note)


def run_export(arguments: argparse.Namespace) -> None:
    _start(arguments)
    posterior, notes = _chosen_posterior(arguments)
    posterior.export(arguments.out, quantiles=arguments.quantiles, num_draws=arguments.num_draws)
    for note in (*notes, f"Wrote a SavedModel to {arguments.out}"):
        Terminal().say(note)


def _chosen_posterior(arguments: argparse.Namespace) -> tuple["cpe.Posterior", list[str]]:
    from tfp_cpe.cli.chosen_posterior import Pick, choose_posterior
    from tfp_cpe.cli.models import custom_objects

    pick = Pick(arguments.lam, arguments.temperature, arguments.panel, arguments.method)
    return choose_posterior(Path(arguments.run).expanduser(), pick, custom_objects(arguments.imports))


def run_diagnose(arguments: argparse.Namespace) -> None:
    terminal = Terminal()
    with tempfile.TemporaryDirectory() as scratch:
        run = RunFolder(Path(arguments.out or scratch).expanduser())
        paths = [Path(name).expanduser() for name in arguments.files]
        diagnose(paths, arguments.lams, run, arguments.frontend)
        summary = run.read_summary()
    assert isinstance(summary, SweepSummary)
    terminal.say(*map(str, summary.notices))
    if arguments.out:
        write_outputs(run)
        terminal.say(f"Wrote report.html, results.csv, summary.json and curves.png to {arguments.out}")
    print_results(summary, terminal)


def run_report(arguments: argparse.Namespace) -> None:
    run = RunFolder(Path(arguments.run).expanduser())
    write_outputs(run)
    Terminal().say(f"Wrote {run.report}")


def run_reproduce(arguments: argparse.Namespace) -> int:
    if arguments.name is None:
        width = max(len(name) for name in RECIPES)
        for name, recipe in RECIPES.items():
            Terminal().say(f"{name:{width}}  {recipe.title}")
        return 0
    overrides = dict(arguments.set)
    clashes = overrides.keys() & {"name", "scale", "out", "dry_run", "workers", "executor"}
    if clashes:
        raise InputError(f"{min(clashes)} is no setting of a recipe. See `tfp-cpe reproduce --help` for its flag.")
    if arguments.data:
        overrides.update(data=arguments.data)
    _start(arguments)
    with connected(arguments.scheduler) as executor:
        folder = cpe.reproduce(
            arguments.name,
            arguments.scale,
            out=arguments.out,
            dry_run=arguments.dry_run,
            workers=arguments.workers,
            executor=executor,
            **overrides,
        )
    if folder is None:
        return 0
    return _status(path.parent for path in folder.glob("*/summary.json"))


def run_check(arguments: argparse.Namespace) -> int:
    _start(arguments)
    from tfp_cpe.recipes.self_check import check_device

    return 0 if check_device(Terminal()) else 3


COMMANDS: dict[str, Callable[[argparse.Namespace], int | None]] = {
    **dict.fromkeys(("demo", "explain", "fit", "sweep", "tune", "compare"), run_fits),
    "predict": run_predict,
    "export": run_export,
    "diagnose": run_diagnose,
    "report": run_report,
    "reproduce": run_reproduce,
    "check": run_check,
}
