"""`fit` as scikit-learn estimators, for pipelines and cross-validation."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from tfp_cpe.checks import InputError
from tfp_cpe.methods.catalog import MethodChoice, load_posterior
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.priors import Prior
from tfp_cpe.report.frontend import Frontend
from tfp_cpe.study.fit import run_fit

__all__ = ["BayesianClassifier", "BayesianRegressor"]

_FEWEST_EXAMPLES = 6  # Two for each fold.
_UNUSED = {
    **dict.fromkeys(("test", "validation", "time", "standardise", "executor", "out")),
    "augment": "none",
    "reports_scores": False,
}


class _Estimator(BaseEstimator):
    _task: str

    def __init__(
        self,
        model: Any = None,
        *,
        prior: Prior | None = None,
        likelihood: Any = None,
        method: MethodChoice | None = None,
        warm_start: bool | None = None,
        minutes: float = 15,
        random_state: int = 0,
        workers: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.model, self.prior, self.likelihood, self.method = model, prior, likelihood, method
        self.warm_start = warm_start
        self.minutes, self.random_state, self.workers, self.verbose = minutes, random_state, workers, verbose

    def _fit(self, x: Any, y: NDArray[Any], groups: ArrayLike | None) -> Self:
        given = self.get_params(deep=False) | _UNUSED | {"train": (x, y), "group": groups, "seed": self.random_state}
        selection = run_fit(given | {"task": None if self.likelihood else self._task}, _Quiet(self.verbose))
        self.posterior_, self.candidates_ = selection.posterior(), selection.table.drop(columns="posterior")
        return self

    def _checked(self, X: Any, y: Any, **options: Any) -> tuple[Any, NDArray[Any]]:
        self._has_text = isinstance(X, pd.DataFrame) and any(kind.kind not in "biuf" for kind in X.dtypes)
        x, y = validate_data(self, X, y, ensure_min_samples=_FEWEST_EXAMPLES, **self._array_options, **options)
        return self._as_table(X, x), y

    def _inputs(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._as_table(X, validate_data(self, X, reset=False, **self._array_options))

    @property
    def _array_options(self) -> dict[str, Any]:
        return {
            "dtype": None if self._has_text else np.float64,
            "ensure_all_finite": not self._has_text and "allow-nan",
        }

    def _as_table(self, given: Any, checked: NDArray[Any]) -> pd.DataFrame:
        """Only a table's gaps are imputed, and only a table keeps its text."""
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(checked.shape[1])])
        return pd.DataFrame(given if self._has_text else checked).set_axis(names, axis=1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "posterior_" in state:
            with _scratch_file() as path:
                state["posterior_"].save(path)
                state["posterior_"] = path.read_bytes()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "posterior_" in state:
            with _scratch_file() as path:
                path.write_bytes(state["posterior_"])
                self.posterior_ = load_posterior(path)


class BayesianClassifier(ClassifierMixin, _Estimator):
    """A classifier whose network, prior, method and λ are chosen by `tfp_cpe.fit`.

    It takes arrays with a row for each example, or DataFrames, which may hold text. Missing values are imputed.

    Args:
        model, prior, likelihood, method, warm_start, minutes, workers, verbose: As for `tfp_cpe.fit`.
        random_state: A whole number that fixes the fresh weights and all noise.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        posterior_: The chosen `Posterior`.
        candidates_: The table of all that was tried.
    """

    _task = "classification"

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Choose and fit a posterior for the inputs `X` and the labels `y`. Each of any `groups` stays in one part."""
        x, labels = self._checked(X, y)
        check_classification_targets(labels)
        self.classes_, indices = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("The labels hold only one class, so there is nothing to learn. Add examples of another.")
        return self._fit(x, indices, groups)

    def predict_proba(self, X: Any) -> Array:
        """Return the model average's probability of each class, for each row of `X`."""
        x = self._inputs(X)
        mean = self.posterior_.predict(x).mean.reshape(len(x), -1)
        return mean if mean.shape[1] > 1 else np.hstack([1 - mean, mean])

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable label for each row of `X`."""
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]


class BayesianRegressor(RegressorMixin, _Estimator):
    """A regressor for one target, whose network, prior, likelihood, method and λ are chosen by `tfp_cpe.fit`.

    It takes arrays with a row for each example, or DataFrames, which may hold text. Missing values are imputed.

    Args:
        model, prior, likelihood, method, warm_start, minutes, workers, verbose: As for `tfp_cpe.fit`.
        random_state: A whole number that fixes the fresh weights and all noise.

    Attributes:
        posterior_: The chosen `Posterior`.
        candidates_: The table of all that was tried.
    """

    _task = "regression"

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Choose and fit a posterior for the inputs `X` and the targets `y`. Each of any `groups` stays in one part."""
        x, targets = self._checked(X, y, y_numeric=True)
        return self._fit(x, targets.astype(np.float64), groups)

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Return the mean for each row of `X`, and with `return_std` also the standard deviation, noise included."""
        x = self._inputs(X)
        prediction = self.posterior_.predict(x)
        return (prediction.mean.ravel(), np.sqrt(prediction.total).ravel()) if return_std else prediction.mean.ravel()

    def predict_interval(self, X: Any, level: float = 0.95) -> Array:
        """Return a row of the lower and the upper end for each row of `X`, which should hold `level` of the targets."""
        x = self._inputs(X)
        return np.column_stack(self.posterior_.interval(x, level))


class _Quiet(Frontend):
    """In a pipeline, only what was left out and what to distrust is worth a warning."""

    def announce(self, notices: Any) -> None:
        super().announce(own for own in notices if self.terminal or own.is_warning or own.code == "identifiers")


@contextlib.contextmanager
def _scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "saved.posterior")
