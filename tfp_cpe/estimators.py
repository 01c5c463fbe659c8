"""`fit` as scikit-learn estimators, for pipelines and cross-validation."""

import contextlib
import numbers
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils import check_random_state, check_X_y
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from tfp_cpe.checks import InputError
from tfp_cpe.inputs.arrays import takes_text
from tfp_cpe.methods.catalog import MethodChoice, load_posterior
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.networks.portable import Portable
from tfp_cpe.notices import Notice
from tfp_cpe.priors import Prior
from tfp_cpe.report.frontend import Frontend
from tfp_cpe.study.fit import select
from tfp_cpe.study.options import SearchOptions

__all__ = ["BayesianClassifier", "BayesianRegressor"]

_OF_THE_SPLIT = "identifiers", "subjects", "wild-cells"
_FEWEST_EXAMPLES = 6  # Two for each fold.


class _Estimator(BaseEstimator):
    _task: str
    _custom_objects: dict[str, Any] | None = None

    def __init__(
        self,
        model: Any = None,
        *,
        prior: Prior | None = None,
        likelihood: Any = None,
        method: MethodChoice | None = None,
        warm_start: bool | None = None,
        minutes: float = 15,
        random_state: int | np.random.RandomState | None = 0,
        workers: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.model = model
        self.prior = prior
        self.likelihood = likelihood
        self.method = method
        self.warm_start = warm_start
        self.minutes = minutes
        self.random_state = random_state
        self.workers = workers
        self.verbose = verbose

    def _fit(self, x: Any, y: NDArray[Any], groups: ArrayLike | None) -> Self:
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        options = SearchOptions(
            self.model,
            (x, y),
            prior=self.prior,
            likelihood=self.likelihood,
            method=self.method,
            task=None if self.likelihood else self._task,
            group=groups,
            warm_start=self.warm_start,
            minutes=self.minutes,
            seed=int(seed),
            workers=self.workers,
            verbose=_Quiet(self.verbose),
        )
        selection = select(options)
        self.posterior_ = selection.posterior()
        self.candidates_ = selection.table.drop(columns="posterior")
        self._custom_objects = selection._custom_objects
        return self

    def _checked(self, X: Any, y: Any, **options: Any) -> tuple[Any, NDArray[Any]]:
        if not isinstance(X, pd.DataFrame):
            x, y = validate_data(self, X, y, ensure_min_samples=_FEWEST_EXAMPLES, **self._array_options, **options)
            return self._as_fit_takes_it(x), y
        validate_data(self, X, y, skip_check_array=True)  # One array can't hold a table's types.
        rows = np.zeros((len(X), min(X.shape[1], 1)))
        return self._as_fit_takes_it(X), check_X_y(rows, y, ensure_min_samples=_FEWEST_EXAMPLES, **options)[1]

    def _inputs(self, X: Any) -> Any:
        check_is_fitted(self)
        if isinstance(X, pd.DataFrame):
            return self._as_fit_takes_it(validate_data(self, X, reset=False, skip_check_array=True))
        options = self._array_options
        if any(column.categories or column.is_date for column in self.posterior_.preprocessing.columns):
            options = {"dtype": None, "ensure_all_finite": False}
        return self._as_fit_takes_it(validate_data(self, X, reset=False, **options))

    @property
    def _array_options(self) -> dict[str, Any]:
        if takes_text(self.model):
            return {"dtype": None, "ensure_all_finite": False, "ensure_2d": False, "allow_nd": True}
        return {"dtype": "numeric", "ensure_all_finite": "allow-nan", "allow_nd": True}

    def _as_fit_takes_it(self, x: Any) -> Any:
        """Rows of features become a table, whose gaps are imputed. Images, sequences and texts stay arrays."""
        if not isinstance(x, pd.DataFrame) and (x.ndim != 2 or takes_text(self.model)):
            return x
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(x.shape[1])])
        table = x if isinstance(x, pd.DataFrame) else pd.DataFrame(x)
        return table.set_axis(names, axis=1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        return tags

    def __sklearn_clone__(self) -> Self:
        """The clone shares the model, which no fit alters, and which Keras can't copy if it has unregistered layers."""
        parameters = self.get_params(deep=False)
        copies = {name: clone(value, safe=False) for name, value in parameters.items() if name != "model"}
        return type(self)(self.model, **copies)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if self.model is not None:
            state.update(model=Portable(self.model))
        if hasattr(self, "posterior_"):
            with _scratch_file() as path:
                self.posterior_.save(path)
                state.update(posterior_=path.read_bytes(), _custom_objects=Portable(self._custom_objects))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {name: value.content if isinstance(value, Portable) else value for name, value in state.items()}
        super().__setstate__({"warm_start": None} | state)
        if "posterior_" in state:
            with _scratch_file() as path:
                path.write_bytes(state["posterior_"])
                self.posterior_ = load_posterior(path, custom_objects=self._custom_objects)


class BayesianClassifier(ClassifierMixin, _Estimator):
    """A classifier whose network, prior, method and λ are chosen by `tfp_cpe.fit`.

    It takes arrays with a row for each example, or DataFrames, which may hold text and dates. Missing values are
    imputed.

    Args:
        model, prior, likelihood, method, warm_start, minutes, workers, verbose: As for `tfp_cpe.fit`.
        random_state: A whole number that fixes the fresh weights and all noise. None or a `RandomState` draws one.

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
        self.classes_ = np.unique(labels)
        if len(self.classes_) < 2:
            raise InputError("The labels hold only one class, so there is nothing to learn. Add examples of another.")
        return self._fit(x, labels, groups)

    def predict_proba(self, X: Any) -> Array:
        """Return the model average's probability of each class, for each row of `X`."""
        x = self._inputs(X)
        mean = self.posterior_.predict(x).mean.reshape(len(x), -1)
        by_output = mean if mean.shape[1] > 1 else np.hstack([1 - mean, mean])
        return by_output[:, np.asarray(self.posterior_.preprocessing.targets("y", self.classes_), np.intp)]

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable label for each row of `X`."""
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]


class BayesianRegressor(RegressorMixin, _Estimator):
    """A regressor for one target, whose network, prior, likelihood, method and λ are chosen by `tfp_cpe.fit`.

    It takes arrays with a row for each example, or DataFrames, which may hold text and dates. Missing values are
    imputed.

    Args:
        model, prior, likelihood, method, warm_start, minutes, workers, verbose: As for `tfp_cpe.fit`.
        random_state: A whole number that fixes the fresh weights and all noise. None or a `RandomState` draws one.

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
        if return_std:
            return prediction.mean.ravel(), np.sqrt(prediction.total).ravel()
        return prediction.mean.ravel()

    def predict_interval(self, X: Any, level: float = 0.95) -> Array:
        """Return a row of the lower and the upper end for each row of `X`, which should hold `level` of the targets."""
        x = self._inputs(X)
        return np.column_stack(self.posterior_.interval(x, level))


class _Quiet(Frontend):
    """In a pipeline, only what was left out and what to distrust is worth a warning."""

    def announce(self, notices: Iterable[Notice]) -> None:
        if self.terminal is None:
            notices = [said for said in notices if said.is_warning or said.code in _OF_THE_SPLIT]
        super().announce(notices)


@contextlib.contextmanager
def _scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "saved.posterior")
