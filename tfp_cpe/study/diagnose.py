"""The losses, slopes and verdict from log-likelihoods that another framework made. It needs no TensorFlow."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_cpe import __version__
from tfp_cpe.aliases import Json
from tfp_cpe.checks import InputError, positive_number
from tfp_cpe.data.npz import read_arrays
from tfp_cpe.metrics.covariance import MIN_DRAWS, bayes_slope_statistic, gibbs_slope_statistic
from tfp_cpe.metrics.decision import find_one, is_within_margin
from tfp_cpe.metrics.draws import as_log_likelihoods
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.losses import bayes_statistic, gibbs_statistic
from tfp_cpe.notices import Notice, notice
from tfp_cpe.report.frontend import Frontend
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.study.analysis.outliers import Rows
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.fitting.outcome import LOSSES, Outcome
from tfp_cpe.study.summaries.sweep_summary import Subject, table_rows, with_verdict

_PARTS = ("train", "test", "validation")
_UNKNOWN = dict.fromkeys(("prior", "prior_scale", "likelihood", "gamma", "noise_scale"))


def diagnose(paths: Sequence[Path], lams: Sequence[float] | None, run: RunFolder, frontend: Frontend) -> None:
    """Write the summary and the table of a sweep with one panel. Files of one λ count as its seeds."""
    if lams is not None and len(lams) != len(paths):
        raise InputError(f"Give one λ for each of the {len(paths)} files, in their order. Received {len(lams)}.")
    fits: dict[float, list[Outcome]] = {}
    shapes = {}
    cautions = []
    for index, path in enumerate(paths):
        lam, arrays = _read(path, lams and lams[index], is_alone=len(paths) == 1)
        shapes[path] = {part: array.shape[1:] for part, array in arrays.items()}
        if shapes[path] != shapes[paths[0]]:
            raise InputError(
                f"{str(path)!r} has the shapes {shapes[path]}, but {str(paths[0])!r} has {shapes[paths[0]]}. "
                "Slopes are paired, so use the same examples and as many draws at each λ."
            )
        if (arrays["train"] >= 0).all():
            cautions.append(notice("not-log-likelihoods", file=path.name))
        for seed in zip(*arrays.values(), strict=True):
            own = fits.setdefault(lam, [])
            own.append(_outcome(lam, len(own), dict(zip(arrays, seed, strict=True))))
    counts = {len(own) for own in fits.values()}
    if len(counts) > 1:
        raise InputError(f"Each λ needs equally many seeds, but they have {sorted(counts)}. Add or leave out files.")

    panel = Panel(dict(sorted(fits.items())))
    draws, _ = shapes[paths[0]]["train"]
    examples = {part: shape[1] for part, shape in shapes[paths[0]].items()}
    described = {"method": "another framework", "model": "log-likelihoods", **_UNKNOWN, "augment": "none"}
    subject = Subject(described, {part: Rows(part, range(count)) for part, count in examples.items()})
    entry: Json = with_verdict(subject, panel) | {"point_loss": None, "gap": None}
    entry["diagnosis"] = str(_by_covariance(panel)) if entry["reason"] == "grid" else None
    first, last = (panel.mean("gibbs_train", lam).value for lam in (panel.lams[0], panel.lams[-1]))
    entry["warnings"] = cautions + [notice("rising")] * (last > first) + entry["warnings"]
    entry["curves"] = [point | {"converged": None} for point in entry["curves"]]
    settings = {"method": described["method"], "lams": panel.lams, "num_draws": draws, "examples": examples}
    summary: Json = {"command": frontend.command, "settings": settings, "versions": {"tfp_cpe": __version__}}
    summary |= {"notices": [notice("arrays-assumed")], "panels": [entry], "contrasts": [], "next": []}
    unknown = dict.fromkeys(("posterior", "converged", "status", "collapsed", "version", "revision"))
    run.create()
    run.write("sweep", pd.DataFrame(table_rows(0, subject, panel)).assign(**unknown), frontend.worded(summary))


def _read(path: Path, lam: Any, is_alone: bool) -> tuple[float, dict[str, Array]]:
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}. Check the path.")
    stored = read_arrays(path)
    if not {"train", "test"} <= set(stored):
        raise InputError(
            f"{str(path)!r} holds the arrays {sorted(stored)}. Write it as `np.savez(path, train=..., test=..., "
            "lam=...)`, with log-likelihoods of the shape [draws, examples]."
        )
    try:
        own = stored.get("lam", stored.get("lambda"))
        if lam is None and own is None and not is_alone:
            raise InputError("It has no `lam`. Save it in the file, or pass `lams`.")
        lam = positive_number("lam", lam or (1.0 if own is None else own.item() if own.size == 1 else own))
        arrays = {part: as_log_likelihoods(part, stored[part], seeds=True) for part in _PARTS if part in stored}
        if len({array.shape[:2] for array in arrays.values()}) > 1:
            found = {part: stored[part].shape for part in arrays}
            raise InputError(f"Its arrays must be [draws, examples] under the same draws, but are {found}.")
    except ValueError as error:
        raise InputError(f"{str(path)!r}: {error}") from None
    return lam, arrays


def _outcome(lam: float, seed: int, arrays: dict[str, Array]) -> Outcome:
    train = arrays["train"]
    test = arrays["test"]
    statistics = {
        "gibbs_train": gibbs_statistic(train),
        "gibbs_test": gibbs_statistic(test),
        "bayes_test": bayes_statistic(test),
        "cov_d_gibbs_train": gibbs_slope_statistic(train, train),
        "cov_d_gibbs_test": gibbs_slope_statistic(train, test),
        "cov_d_bayes_test": bayes_slope_statistic(train, test),
    }
    if "validation" in arrays:
        statistics["bayes_validation"] = bayes_statistic(arrays["validation"])
    return Outcome(lam, seed, train.shape[1], statistics, has_posterior=True, num_draws=len(train))


def _by_covariance(panel: Panel) -> Notice:
    lam = find_one(panel.lams) or min(panel.lams, key=lambda lam: abs(np.log(lam)))
    train, test, bayes = (panel.mean(f"cov_d_{name}", lam) for name in LOSSES)
    if not np.isfinite(bayes.value):
        return notice("no-covariance-slope", draws=MIN_DRAWS)
    low, high = bayes.interval()
    reading = "negligible" if is_within_margin(low, high) else "cold" if high < 0 else "warm" if low > 0 else "open"
    return notice(
        "covariance-slopes", lam=lam, train=train, test=test, bayes=bayes, reading=notice(f"reading-{reading}")
    )
