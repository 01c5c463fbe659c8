"""The losses, slopes and verdict from log-likelihoods that another framework made. It needs no TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_cpe import __version__
from tfp_cpe.checks import InputError, positive_number
from tfp_cpe.data.npz import read_arrays
from tfp_cpe.metrics.covariance import MIN_DRAWS, bayes_slope_statistic, gibbs_slope_statistic
from tfp_cpe.metrics.decision import is_within_margin
from tfp_cpe.metrics.draws import as_log_likelihoods
from tfp_cpe.metrics.estimate import Array, Estimate
from tfp_cpe.metrics.losses import bayes_statistic, gibbs_statistic
from tfp_cpe.notices import Notice, notice
from tfp_cpe.report.frontend import Frontend
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.fitting.result import LOSSES, FitResult
from tfp_cpe.study.planning.parts import Parts
from tfp_cpe.study.planning.rows import Rows
from tfp_cpe.study.summarising.curves import Subject, judged_curves, table_rows
from tfp_cpe.summaries.panels import Described
from tfp_cpe.summaries.runs import RunSettings, SweepSummary

_DESCRIBED = Described(method="another framework", model="log-likelihoods")
_UNKNOWN_COLUMNS = ("posterior", "converged", "status", "collapsed", "version", "revision")


@dataclass(frozen=True)
class _File:
    """The log-likelihoods at one λ, as [seeds, draws, examples] for each part."""

    path: Path
    lam: float
    parts: Parts[Array]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape[1:] for name, array in self.parts.by_name().items()}


def diagnose(paths: Sequence[Path], lams: Sequence[float] | None, run: RunFolder, frontend: Frontend) -> None:
    """Write the summary and the table of a sweep with one panel. Files of one λ count as its seeds."""
    if lams is not None and len(lams) != len(paths):
        raise InputError(f"Give one λ for each of the {len(paths)} files, in their order. Received {len(lams)}.")
    fits: dict[float, list[FitResult]] = {}
    warnings = []
    first = None
    for index, path in enumerate(paths):  # One at a time, since they may be large.
        file = _read(path, None if lams is None else lams[index], is_alone=len(paths) == 1)
        first = first or file
        _require_same_shapes(file, first)
        if (file.parts.train >= 0).all():
            warnings.append(notice("not-log-likelihoods", file=path.name))
        seeds = fits.setdefault(file.lam, [])
        for position in range(len(file.parts.train)):
            seeds.append(_result(file, position, seed=len(seeds)))
    assert first is not None
    panel = _panel(fits)

    examples = {name: shape[1] for name, shape in first.shapes.items()}
    rows = first.parts.map(lambda name, _: Rows(name, range(examples[name])))
    judged = judged_curves(Subject(_DESCRIBED, rows), panel)
    if panel.mean("gibbs_train", panel.lams[-1]).value > panel.mean("gibbs_train", panel.lams[0]).value:
        warnings.append(notice("rising"))
    judged = judged.replace(
        diagnosis=str(_by_covariance(panel)) if judged.reason == "grid" else None,
        warnings=warnings + judged.warnings,
        curves=[point.replace(converged=None) for point in judged.curves],
    )
    num_draws = first.parts.train.shape[1]
    summary = SweepSummary(
        command=frontend.command,
        settings=RunSettings(method=_DESCRIBED.method, lams=panel.lams, num_draws=num_draws, examples=examples),
        versions={"tfp_cpe": __version__},
        notices=[notice("arrays-assumed")],
        panels=[judged],
    )
    table = pd.DataFrame(table_rows([panel], [judged])).assign(**dict.fromkeys(_UNKNOWN_COLUMNS))
    run.create()
    run.write(table, summary, frontend.phrase)


def _read(path: Path, lam: float | None, is_alone: bool) -> _File:
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}. Check the path.")
    stored = read_arrays(path)
    if not {"train", "test"} <= set(stored):
        raise InputError(
            f"{str(path)!r} holds the arrays {sorted(stored)}. Write it as `np.savez(path, train=..., test=..., "
            "lam=...)`, with log-likelihoods of the shape [draws, examples]."
        )
    names = [name for name in ("train", "test", "validation") if name in stored]
    try:
        lam = positive_number("lam", _stored_lam(stored, is_alone) if lam is None else lam)
        arrays = {name: as_log_likelihoods(name, stored[name], seeds=True) for name in names}
        if len({array.shape[:2] for array in arrays.values()}) > 1:
            found = {name: stored[name].shape for name in names}
            raise InputError(f"Its arrays must be [draws, examples] under the same draws, but are {found}.")
    except ValueError as error:
        raise InputError(f"{str(path)!r}: {error}") from None
    return _File(path, lam, Parts(**arrays))


def _stored_lam(stored: dict[str, Any], is_alone: bool) -> Any:
    lam = stored.get("lam", stored.get("lambda"))
    if lam is not None:
        return lam.item() if lam.size == 1 else lam
    if not is_alone:
        raise InputError("It has no `lam`. Save it in the file, or pass `lams`.")
    return 1.0


def _require_same_shapes(file: _File, first: _File) -> None:
    if file.shapes != first.shapes:
        raise InputError(
            f"{str(file.path)!r} has the shapes {file.shapes}, but {str(first.path)!r} has {first.shapes}. "
            "Slopes are paired, so use the same examples and as many draws at each λ."
        )


def _result(file: _File, position: int, seed: int) -> FitResult:
    """The result of the seed at that `position` in a file."""
    parts = file.parts.map(lambda _, array: array[position])
    train = parts.train
    test = parts.test
    assert test is not None
    statistics = {
        "gibbs_train": gibbs_statistic(train),
        "gibbs_test": gibbs_statistic(test),
        "bayes_test": bayes_statistic(test),
        "cov_d_gibbs_train": gibbs_slope_statistic(train, train),
        "cov_d_gibbs_test": gibbs_slope_statistic(train, test),
        "cov_d_bayes_test": bayes_slope_statistic(train, test),
    }
    if parts.validation is not None:
        statistics.update(bayes_validation=bayes_statistic(parts.validation))
    return FitResult(file.lam, seed, train.shape[1], statistics, has_posterior=True, num_draws=len(train))


def _panel(fits: dict[float, list[FitResult]]) -> Panel:
    counts = {len(seeds) for seeds in fits.values()}
    if len(counts) > 1:
        raise InputError(f"Each λ needs equally many seeds, but they have {sorted(counts)}. Add or leave out files.")
    return Panel(dict(sorted(fits.items())))


def _by_covariance(panel: Panel) -> Notice:
    """What the covariance slopes say, for a grid that gives no verdict."""
    lam = panel.lam_nearest_one
    train, test, bayes = (panel.mean(f"cov_d_{name}", lam) for name in LOSSES)
    if not np.isfinite(bayes.value):
        return notice("no-covariance-slope", draws=MIN_DRAWS)
    return notice("covariance-slopes", lam=lam, train=train, test=test, bayes=bayes, reading=_reading(bayes))


def _reading(slope: Estimate) -> Notice:
    low, high = slope.interval()
    if is_within_margin(low, high):
        return notice("reading-negligible")
    if high < 0:
        return notice("reading-cold")
    return notice("reading-warm" if low > 0 else "reading-open")
