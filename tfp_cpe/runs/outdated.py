"""Keeping a run folder as it was, before the fits that an older revision made are done again."""

import filecmp
import itertools
import shutil
from pathlib import Path

from tfp_cpe.runs.folder import RunFolder

# The summary comes first, since it marks a run as finished.
_RESULTS = ("summary.json", "report.html", "results.csv", "rows.csv")
_FITS = ("posteriors/*.posterior", "state/fits/*.fit")


def preserve(run: RunFolder, record: Path) -> Path:
    """Return a folder under `outdated` that holds the run with this fit's `record`, and opens like any other.

    The run itself then counts as unfinished, since its results speak of posteriors that are about to be replaced.
    """
    is_finished = (run.path / "summary.json").exists()
    for number in itertools.count(1):
        copy = run.path / "outdated" / str(number)
        if not copy.exists():
            _copy_run(run, copy)
            break
        copied_record = copy / record.relative_to(run.path)
        if not is_finished and copied_record.exists() and filecmp.cmp(record, copied_record, shallow=False):
            break  # An earlier round of fits, or a run that was interrupted, has made the copy.
    for name in _RESULTS:
        (run.path / name).unlink(missing_ok=True)
    return copy


def _copy_run(run: RunFolder, copy: Path) -> None:
    """Make the copy whole or not at all."""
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
    unfinished.rename(copy)


def _link_or_copy(source: Path, target: Path) -> None:
    """A link takes no space. It is safe, since a run replaces its files and never writes into them."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:  # Google Drive, for one, has no links.
        shutil.copy2(source, target)
