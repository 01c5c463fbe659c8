"""Naming the rows that rule a result."""

from typing import Any

import numpy as np

from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.outliers import rise_by_rare_draws, ruling_examples
from tfp_cpe.notices import Notice, notice
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.planning.parts import Parts
from tfp_cpe.study.planning.rows import Rows
from tfp_cpe.summaries.panels import Outliers

_LOSS_BY_PART = {"train": "gibbs_train", "test": "bayes_test", "validation": "bayes_validation"}
_MOST_NAMED = 5


def find_outliers(panel: Panel, rows: Parts[Rows], is_regression: bool) -> list[Outliers]:
    """Return the rows that rule the loss at the λ nearest 1, for each part of the data that has such rows."""
    lam = panel.lam_nearest_one
    by_argument: dict[str, Outliers] = {}
    for name, part in rows.by_name().items():
        seeds = panel.statistics(_LOSS_BY_PART[name], lam)
        if name == "train" and any(map(rise_by_rare_draws, seeds)):
            continue  # The rows on which such a draw fails are not at fault.
        terms = [seed.by_example for seed in seeds if len(seed.by_example) == len(part.names)]
        found = outliers_among(np.mean(terms, axis=0), part, is_regression) if terms else None
        earlier = by_argument.get(part.part)  # In folds, every row is in every part.
        if found is not None and (earlier is None or len(found.rows) > len(earlier.rows)):
            by_argument[part.part] = found
    return list(by_argument.values())


def outliers_among(losses: Array, rows: Rows, is_regression: bool) -> Outliers | None:
    """Return the rows that rule these losses, if any do."""
    targets_per_row = np.asarray(rows.targets).size // len(losses)
    indices, share = ruling_examples(losses, targets_per_row if is_regression else None)
    if not len(indices):
        return None
    names = [_plain(rows.names[index]) for index in indices]
    if rows.targets is None or targets_per_row > 1:
        targets = [None] * len(indices)
    else:
        targets = [_plain(rows.targets[index]) for index in indices]
    return Outliers(part=rows.part, rows=names, targets=targets, share=share)


def outlier_warning(outliers: Outliers, is_regression: bool) -> Notice:
    named = []
    for row, target in zip(outliers.rows[:_MOST_NAMED], outliers.targets, strict=False):
        if target is None:
            named.append(str(row))
        else:
            named.append(f"{row} (target {target:.6g})" if is_regression else f"{row} (label {target})")
    rows = f"{'Rows' if len(named) > 1 else 'Row'} {', '.join(named)}"
    if len(outliers.rows) > len(named):
        rows += f" and {len(outliers.rows) - len(named)} more"
    code = "wild-targets" if is_regression else "wild-labels"
    return notice(code, rows=rows, part=outliers.part, share=outliers.share)


def _plain(value: Any) -> Any:
    """A value that JSON can hold."""
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    return value if isinstance(value, bool | int | float | str | None) else str(value)
