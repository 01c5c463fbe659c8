"""What to tell the user about their data before any training."""

from collections.abc import Sequence

import numpy as np

from tfp_cpe.core.examples import Examples
from tfp_cpe.core.preprocessing import Preprocessing
from tfp_cpe.core.stream import Stream, fingerprints_of
from tfp_cpe.names import folded

_TOLERATED_OVERLAP = 0.2


def data_notices(data: dict[str, Examples], learned: Preprocessing, fold_sizes: Sequence[int]) -> list[str]:
    train, notices = data["train"], _overlap_notices(data)
    if fold_sizes:
        notices.append(
            f"Each of the {len(fold_sizes)} folds trains on about {round(np.mean(fold_sizes)):,} of the {len(train):,} "
            "examples, and the saved posteriors on all. Every example both tests and validates, in different folds, "
            "so the test loss at the best λ is a little optimistic."
        )
    if isinstance(train, Stream) and train.is_badly_mixed():
        notices.append(
            f"The stream comes sorted, and is shuffled only {train.shuffle_size:,} examples at a time, which can "
            "ruin training. Shuffle it at its source."
        )
    if learned.columns:
        names, texts = learned.column_names
        encoded = f", of which these hold categories: {', '.join(texts)}" if texts else ""
        listed = ", ".join(names[:8]) + ", …" * (len(names) > 8)
        notices.append(f"The inputs are {len(names)} columns ({listed}){encoded}.")
    if absent := [label for index, label in enumerate(learned.classes) if index not in train.y]:
        notices.append(f"The training data has no example of the classes {absent}. Check their spelling.")
    for name, labels in [("the targets", learned.classes), *((repr(c.name), c.categories) for c in learned.columns)]:
        spellings = [folded(label) for label in labels]
        if alike := [label for label, own in zip(labels, spellings, strict=True) if spellings.count(own) > 1]:
            notices.append(f"In {name}, {alike} count as different. If they are the same, spell them alike.")
    return notices


def _overlap_notices(data: dict[str, Examples]) -> list[str]:
    """Held-out examples that are in the training data far more often than that repeats its own."""
    seen = np.unique(fingerprints_of(data["train"]))
    repeated = 1 - len(seen) / len(data["train"])
    shares = {name: np.isin(fingerprints_of(part), seen).mean() for name, part in data.items() if name != "train"}
    return [
        f"{share:.0%} of the {name} examples are training examples too, so their losses are too low. Split the data "
        "once, and before any `shuffle`."
        for name, share in shares.items()
        if share > _TOLERATED_OVERLAP + 2 * repeated
    ]
