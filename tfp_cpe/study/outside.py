"""The losses, slopes and verdict from log-likelihoods that another framework made. It needs no TensorFlow."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_cpe import __version__
from tfp_cpe.checks import InputError, positive_number
from tfp_cpe.data.npz import read_arrays
from tfp_cpe.metrics.covariance import MIN_DRAWS, bayes_slope_statistic, gibbs_slope_statistic
from tfp_cpe.metrics.decision import find_one, is_within_margin
from tfp_cpe.metrics.draws import as_log_likelihoods
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.losses import bayes_statistic, gibbs_statistic
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.study import results
from tfp_cpe.study.invocation import command_line
from tfp_cpe.study.outcome import Outcome
from tfp_cpe.study.outliers import Rows
from tfp_cpe.study.panel import Panel

_PARTS = ("train", "test", "validation")
_UNKNOWN = dict.fromkeys(("prior", "prior_scale", "likelihood", "gamma", "noise_scale"))
_ASSUMED = (
    "The arrays can't show whether the fits had converged. The errors take every file to hold the same examples in "
    "the same order, and a chain's draws to be in order."
)


def diagnose(paths: Sequence[Path], lams: Sequence[float] | None, run: RunFolder) -> None:
    """Write the summary and the table of a sweep with one panel. Files of one λ count as its seeds."""
    if lams is not None and len(lams) != len(paths):
        raise InputError(f"Give one λ for each of the {len(paths)} files, in their order. Received {len(lams)}.")
    fits: dict[float, list[Outcome]] = {}
    shapes, cautions = {}, []
    for index, path in enumerate(paths):
        lam, arrays = _read(path, lams and lams[index], is_alone=len(paths) == 1)
        shapes[path] = {part: array.shape[1:] for part, array in arrays.items()}
        if shapes[path] != shapes[paths[0]]:
            raise InputError(
                f"{str(path)!r} has the shapes {shapes[path]}, but {str(paths[0])!r} has {shapes[paths[0]]}. "
                "Slopes are paired, so use the same examples and as many draws at each λ."
            )
        if (arrays["train"] >= 0).all():
            cautions.append(f"No value in {path.name} is below 0. If they are losses, negate them: ln p is needed.")
        for seed in zip(*arrays.values(), strict=True):
            own = fits.setdefault(lam, [])
            own.append(_outcome(lam, len(own), dict(zip(arrays, seed, strict=True))))
    if len(counts := {len(own) for own in fits.values()}) > 1:
        raise InputError(f"Each λ needs equally many seeds, but they have {sorted(counts)}. Add or leave out files.")

    panel, described = Panel(dict(sorted(fits.items()))), {"model": "log-likelihoods", **_UNKNOWN, "augment": "none"}
    named = {part: Rows(part, range(shape[1])) for part, shape in shapes[paths[0]].items()}
    entry = results.summary_entry(described, panel, named, is_bayesian=True, closed_form=False)
    entry |= {
        "point_loss": None,
        "gap": None,
        "diagnosis": _by_covariance(panel) if entry["reason"] == "grid" else None,
    }
    entry["warnings"] = cautions + _rising_warnings(panel) + entry["warnings"]
    entry["curves"] = [point | {"converged": None} for point in entry["curves"]]
    rows = pd.DataFrame(results.table_rows(0, described, panel, "another framework"))
    (draws, _), examples = shapes[paths[0]]["train"], {part: shape[1] for part, shape in shapes[paths[0]].items()}
    settings = {"method": "another framework", "lams": panel.lams, "num_draws": draws, "examples": examples}
    summary: dict[str, Any] = {"command": command_line(), "settings": settings, "versions": {"tfp_cpe": __version__}}
    summary |= {"notices": [_ASSUMED], "panels": [entry], "contrasts": [], "next": []}
    run.create()
    run.write(
        "sweep", rows.assign(**dict.fromkeys(("posterior", "converged", "collapsed", "version", "revision"))), summary
    )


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
            raise InputError("It has no `lam`. Save it in the file, or pass `--lambda`.")
        lam = positive_number("lam", lam or (1.0 if own is None else own.item() if own.size == 1 else own))
        arrays = {part: as_log_likelihoods(part, stored[part], seeds=True) for part in _PARTS if part in stored}
        if len({array.shape[:2] for array in arrays.values()}) > 1:
            found = {part: stored[part].shape for part in arrays}
            raise InputError(f"Its arrays must be [draws, examples] under the same draws, but are {found}.")
    except ValueError as error:
        raise InputError(f"{str(path)!r}: {error}") from None
    return lam, arrays


def _outcome(lam: float, seed: int, arrays: dict[str, Array]) -> Outcome:
    train, test = arrays["train"], arrays["test"]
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


def _by_covariance(panel: Panel) -> str:
    lam = find_one(panel.lams) or min(panel.lams, key=lambda lam: abs(np.log(lam)))
    slopes = [panel.mean(f"cov_d_{name}", lam) for name in ("gibbs_train", "gibbs_test", "bayes_test")]
    if not np.isfinite(slopes[-1].value):
        return f"There is no covariance slope either: it needs {MIN_DRAWS} draws, and finite log-likelihoods."
    low, high = slopes[-1].interval()
    reading = "raising λ helps" if high < 0 else "lowering λ helps" if low > 0 else "the sign is still open"
    reading = "λ has a negligible effect there" if is_within_margin(low, high) else reading
    return (
        f"The covariance slopes at λ = {lam:g} are {slopes[0]} for Ĝ, {slopes[1]} for G and {slopes[2]} for B. They "
        "assume that the draws come from the exact tempered posterior, and that `train` holds the whole training set. "
        f"If so, {reading}. For an approximate posterior they can be many times too large, or have the wrong sign."
    )


def _rising_warnings(panel: Panel) -> list[str]:
    first, last = (panel.mean("gibbs_train", lam).value for lam in (panel.lams[0], panel.lams[-1]))
    text = "Ĝ rises with λ, where it should fall. Check that these are powers of the likelihood, not temperatures."
    return [text] if last > first else []
