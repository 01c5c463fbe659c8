"""Keeping a run folder as it was, before the fits that an older revision made are done again."""

import filecmp
import itertools
import shutil
from pathlib import Path

import pandas as pd

from tfp_cpe.checks import InputError
from tfp_cpe.runs.folder import RunFolder

# The summary comes first, since it marks a run as finished.
_RESULTS = ("summary.json", "report.html", "results.csv", "rows.csv")
_FITS = ("posteriors/*.posterior", "state/fits/*.fit")


def preserve(run: RunFolder, record: Path) -> Path:
    """Return a folder under `outdated` that holds the run with this fit's `record`, and opens like any other.

    The run itself then counts as unfinished, since its results speak of posteriors that are about to be replaced.
    """
    is_finished = (run.path / "summary.json").exists()
    copy = None if is_finished else _copy_that_holds(run, record)
    if copy is None:
        copy = _copy_run(run)
    for name in _RESULTS:
        (run.path / name).unlink(missing_ok=True)
    return copy


def preserve_results_of_another_version(run: RunFolder, new_table: pd.DataFrame, version: str) -> None:
    """Copy a run that another `version` of the package finished, if the `new_table` leaves out some of its fits.

    A new version may choose other fits, or name them otherwise, and then never comes across the old ones.
    """
    try:
        old_version = run.read_summary().versions.get("tfp_cpe")
        old_posteriors = set(run.read_table().posterior.dropna())
    except InputError:  # There are no results to lose.
        return
    if old_version != version and not old_posteriors <= set(new_table.posterior):
        _copy_run(run)


def _copy_that_holds(run: RunFolder, record: Path) -> Path | None:
    """The copy that an earlier round of fits has made, or a run that was interrupted."""
    for copy in sorted(run.path.glob("outdated/[0-9]*")):
        copied_record = copy / record.relative_to(run.path)
        if copied_record.exists() and filecmp.cmp(record, copied_record, shallow=False):
            return copy
    return None


def _copy_run(run: RunFolder) -> Path:
    """Make a copy under the next free number, whole or not at all."""
    numbered = (run.path / "outdated" / str(number) for number in itertools.count(1))
    copy = next(path for path in numbered if not path.exists())
    unfinished = copy.with_name("unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)
    results = [run.path / name for name in _RESULTS]
    for path in [*results, *run.path.glob("*.png")]:
        if path.exists():
            shutil.copy2(path, unfinished)
    for pattern in _FITS:
        for path in run.path.glob(pattern):
            _link_or_copy(path, unfinished / path.relative_to(run.path))
    return unfinished.rename(copy)


def _link_or_copy(source: Path, target: Path) -> None:
    """A link takes no space. It is safe, since a run replaces its files and never writes into them."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:  # Google Drive, for one, has no links.
        shutil.copy2(source, target)
