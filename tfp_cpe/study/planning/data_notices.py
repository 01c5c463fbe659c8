"""What to tell the user about their data before any training."""

from collections.abc import Sequence

import numpy as np

from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.inputs.stream import Stream, fingerprints_of
from tfp_cpe.names import folded
from tfp_cpe.report.notices import Notice, notice

_TOLERATED_OVERLAP = 0.2


def data_notices(data: dict[str, Examples], learned: Preprocessing, fold_sizes: Sequence[int]) -> list[Notice]:
    train, notices = data["train"], _overlap_notices(data)
    if fold_sizes:
        notices.append(notice("folds", folds=len(fold_sizes), size=round(np.mean(fold_sizes)), total=len(train)))
    if isinstance(train, Stream) and train.is_badly_mixed():
        notices.append(notice("sorted-stream", window=train.shuffle_size))
    if learned.columns:
        names, texts = learned.column_names
        code = "columns-with-categories" if texts else "columns"
        notices.append(notice(code, count=len(names), names=names[:8] + ["…"] * (len(names) > 8), texts=texts))
    if imputed := [column.name for column in learned.columns if column.has_indicator]:
        notices.append(notice("imputed", columns=imputed))
    if absent := [label for index, label in enumerate(learned.classes) if index not in train.y]:
        notices.append(notice("absent-classes", classes=absent))
    for name, labels in [("the targets", learned.classes), *((repr(c.name), c.categories) for c in learned.columns)]:
        spellings = [folded(label) for label in labels]
        if alike := [label for label, own in zip(labels, spellings, strict=True) if spellings.count(own) > 1]:
            notices.append(notice("similar-labels", column=name, labels=alike))
    return notices


def _overlap_notices(data: dict[str, Examples]) -> list[Notice]:
    """Held-out examples that are in the training data far more often than that repeats its own."""
    seen = np.unique(fingerprints_of(data["train"]))
    repeated = 1 - len(seen) / len(data["train"])
    shares = {name: np.isin(fingerprints_of(part), seen).mean() for name, part in data.items() if name != "train"}
    limit = _TOLERATED_OVERLAP + 2 * repeated
    return [notice("overlap", share=share, part=name) for name, share in shares.items() if share > limit]
