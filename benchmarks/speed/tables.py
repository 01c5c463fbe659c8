"""Seeded tables that nothing was tuned to."""

import numpy as np
import pandas as pd


def regression(num_rows: int, num_columns: int, seed: int = 0) -> pd.DataFrame:
    """The target `y` bends in one column, depends on the product of two more, and has noise that varies."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(num_rows, num_columns)).round(3)
    noise = (0.2 + 0.2 * np.abs(x[:, 3])) * rng.normal(size=num_rows)
    y = np.sin(2 * x[:, 0]) + x[:, 1] + x[:, 1] * x[:, 2] / 2 + noise
    return pd.DataFrame(x).add_prefix("x").assign(y=y.round(4))


def classes(num_rows: int, num_classes: int) -> pd.DataFrame:
    """Each class of `y` is a cloud around its own point in 20 columns."""
    rng = np.random.default_rng(0)
    labels = rng.integers(num_classes, size=num_rows)
    x = rng.normal(size=(num_classes, 20))[labels] + 0.7 * rng.normal(size=(num_rows, 20))
    return pd.DataFrame(x.round(3)).add_prefix("x").assign(y=[f"class {label}" for label in labels])
