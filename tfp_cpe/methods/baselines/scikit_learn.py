"""A scikit-learn estimator as a method, with its regularisation and its noise chosen on held-out rows."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgWarning
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler

from tfp_cpe.aliases import Json
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.stream import Stream
from tfp_cpe.likelihoods import Likelihood
from tfp_cpe.methods.baselines.learners import Constant, Kind, Learner, fixed_dense
from tfp_cpe.methods.baselines.noise import with_best_parameter
from tfp_cpe.methods.baselines.targets import TargetColumns
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.networks.probing import outputs_of_first
from tfp_cpe.notices import Notice
from tfp_cpe.posteriors.evaluation import Evaluation, ModelAverage, OfOneDraw
from tfp_cpe.posteriors.point import Point
from tfp_cpe.training.method import Fit, Method, Run, Target, Training

_NUM_FOLDS = 5
_ENOUGH_HELD_OUT = 500
_PATIENCE = 2
_SECONDS_IN_ANY_CASE = 3.0
_GROWTH_OF_COST = 1.6  # From one setting of a path to the next.
_CLEAR_RISE = 0.005  # In nats.


@dataclass(frozen=True)
class ScikitLearn(Method):
    """The `learner` on the flattened inputs. The model only says how many outputs there are.

    Attributes:
        is_deployed: Whether to turn the fit into a Keras model, which can be saved. Otherwise it is only scored.
    """

    learner: Learner
    is_deployed: bool = False

    is_bayesian = False
    learns_noise = True

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        train = target.train
        TargetColumns.of(target.likelihood, train, _output_shape(model, train))  # Refuses targets of another form.
        is_one_array = isinstance(train.x, np.ndarray) and train.x.dtype.kind in "biuf"
        if not isinstance(self.learner, Constant) and (isinstance(train, Stream) or not is_one_array):
            raise InputError("This baseline needs its inputs in memory, as one array of numbers.")
        return []

    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        train = target.train
        columns = TargetColumns.of(target.likelihood, train, _output_shape(model, train))
        scaler = StandardScaler(with_mean=self.learner.needs_scaling, with_std=self.learner.needs_scaling)
        rows = Examples(scaler.fit_transform(self._features(train)), train.y, clusters=train.clusters)
        with warnings.catch_warnings():
            for category in (ConvergenceWarning, LinAlgWarning):  # Held-out rows judge each fit.
                warnings.simplefilter("ignore", category)
            setting, likelihood = self._choose(rows, columns, run)
            estimators = _Estimators(self.learner, columns, rows, run.seed)
            estimators.fit(setting)
        if self.is_deployed:
            return Fit(Point(self._as_network(train, scaler, estimators), likelihood))

        def outputs(examples: Examples) -> Array:
            return estimators.outputs(scaler.transform(self._features(examples)))

        return Fit(_Predictor(outputs, likelihood))  # type: ignore[arg-type]

    def _as_network(self, train: Examples, scaler: StandardScaler, estimators: "_Estimators") -> keras.Model:
        inputs = keras.Input(train.x.shape[1:])
        features = keras.layers.Flatten(dtype="float32")(inputs)
        if self.learner.needs_scaling:
            scale = 1 / scaler.scale_
            offset = -scaler.mean_ * scale
            features = keras.layers.Rescaling(scale.tolist(), offset.tolist(), dtype="float32")(features)
        return keras.Model(inputs, estimators.applied_to(features), name=type(self.learner).__name__.lower())

    def _features(self, examples: Examples) -> NDArray[Any]:
        """The inputs as a matrix of floats, with a row for each example."""
        if isinstance(self.learner, Constant):
            return np.zeros((len(examples), 1))
        flat = examples.map(lambda batch: [batch.x.reshape(len(batch), -1)], len(examples))[0]
        return flat.astype(np.result_type(flat.dtype, np.float32), copy=False)

    def _choose(self, rows: Examples, columns: TargetColumns, run: Run) -> tuple[Json, Likelihood]:
        """The best setting on the learner's path, by as many folds as hold out enough rows, and the noise there."""
        folds = rows.folds(_NUM_FOLDS, run.seed)
        num_folds = math.ceil(_ENOUGH_HELD_OUT / len(folds[0]))
        folds = folds[:num_folds]
        held_out = rows[np.concatenate(folds)]
        by_fold = [_Estimators(self.learner, columns, rows[rows.rows_outside(fold)], run.seed) for fold in folds]
        path = self.learner.path(columns.kind, len(rows))
        losses: list[float] = []
        likelihoods = []
        start_of_path = run.deadline.elapsed
        for setting in path:
            start = run.deadline.elapsed
            outputs_by_fold = []
            for estimators, fold in zip(by_fold, folds, strict=True):
                estimators.fit(setting)
                outputs_by_fold.append(estimators.outputs(rows.x[fold]))
            outputs = np.concatenate(outputs_by_fold)
            likelihood = with_best_parameter(columns.likelihood, outputs, held_out)
            log_p = likelihood.log_prob_of_model(held_out.y, outputs, None)
            likelihoods.append(likelihood)
            losses.append(-float(np.mean(log_p)))
            if _has_turned(losses) or len(losses) == len(path):
                break
            seconds_for_next = _GROWTH_OF_COST * (run.deadline.elapsed - start)
            seconds_to_refit = (run.deadline.elapsed - start_of_path + seconds_for_next) / len(folds)
            is_quick = run.deadline.elapsed + seconds_for_next + seconds_to_refit < _SECONDS_IN_ANY_CASE
            if not is_quick and not run.deadline.allows(seconds_for_next + seconds_to_refit):
                break
        best = int(np.nanargmin(losses))
        return path[best], likelihoods[best]


def _has_turned(losses: list[float]) -> bool:
    """Whether the losses along a path have passed their lowest. At first they are level but for noise."""
    steps_since_best = len(losses) - 1 - int(np.nanargmin(losses))
    return steps_since_best >= _PATIENCE and losses[-1] > np.nanmin(losses) + _CLEAR_RISE


class _Estimators:
    """An estimator for each column of the targets."""

    def __init__(self, learner: Learner, columns: TargetColumns, train: Examples, seed: int) -> None:
        self._columns = columns
        self._x = train.x
        self._targets = columns.split(train.y)
        # A column of one value leaves nothing to learn, and most estimators refuse it.
        self._learners = [learner if np.ptp(targets) else Constant() for targets in self._targets]
        self._estimators = [chosen.estimator(columns.kind, seed) for chosen in self._learners]

    def fit(self, setting: Json) -> None:
        """Fit each estimator at a `setting` from the learner's path."""
        for learner, estimator, targets in zip(self._learners, self._estimators, self._targets, strict=True):
            if not isinstance(learner, Constant):
                estimator.set_params(**setting)
            estimator.fit(self._x, targets)

    def outputs(self, x: NDArray[Any]) -> Array:
        """What the likelihood takes: logits, log-rates or means."""
        if self._columns.kind is Kind.CLASSES:
            return self._columns.logits([self._probabilities(estimator, x) for estimator in self._estimators])
        means = np.column_stack([estimator.predict(x) for estimator in self._estimators]).astype(np.float64)
        if self._columns.kind is Kind.COUNTS:
            return np.log(np.maximum(means, self._half_an_example))
        return means

    def applied_to(self, features: keras.KerasTensor) -> keras.KerasTensor:
        """Return `outputs` by Keras layers."""
        by_column = []
        for learner, estimator in zip(self._learners, self._estimators, strict=True):
            raw = learner.layer(estimator, self._columns.kind, features.shape[-1])(features)
            if self._columns.kind is Kind.CLASSES:
                raw = self._logits_layer(estimator.classes_)(raw)
            by_column.append(raw)
        return by_column[0] if len(by_column) == 1 else keras.layers.Concatenate(dtype="float32")(by_column)

    def _logits_layer(self, seen: NDArray[np.intp]) -> keras.Layer:
        """From the logits of an estimator that has `seen` some of the classes, to those that the likelihood takes."""
        placing = np.eye(self._columns.num_classes)[seen]
        bias = np.where(placing.any(axis=0), 0, math.log(self._half_an_example))
        if len(seen) == 2:  # Its one logit is that of the second.
            placing = placing[1:]
        elif len(seen) == 1:
            placing = np.zeros_like(placing)
        if self._columns.is_one_choice:
            return fixed_dense(placing, bias)
        return fixed_dense(np.diff(placing), np.diff(bias))

    @property
    def _half_an_example(self) -> float:
        """The probability or rate of what the training rows lack."""
        return 0.5 / len(self._x)

    def _probabilities(self, estimator: BaseEstimator, x: NDArray[Any]) -> Array:
        """The probability of every class, also of one that the estimator has never seen."""
        probabilities = np.full((len(x), self._columns.num_classes), self._half_an_example)
        probabilities[:, estimator.classes_] = estimator.predict_proba(x)
        return probabilities


@dataclass(frozen=True)
class _Predictor:
    """A fitted baseline, with the members by which a `Posterior` of one draw is measured."""

    outputs: Callable[[Examples], Array]
    likelihood: Likelihood
    num_chains = 1

    def __len__(self) -> int:
        return 1

    def evaluate(
        self, parts: Mapping[str, Examples], num_draws: int, seed: int, *, keep_means: bool = False
    ) -> dict[str, Evaluation]:
        evaluations = {}
        for name, examples in parts.items():
            draw = OfOneDraw.of(self.likelihood, self.outputs(examples), examples.y, None)
            average = ModelAverage(self.likelihood, 1, keeps_means=keep_means)
            average.add(OfOneDraw(*map(np.asarray, draw)))
            evaluations[name] = average.result()
        return evaluations


def _output_shape(model: keras.Model, train: Examples) -> tuple[int, ...]:
    return tuple(outputs_of_first("train", model, train).shape[1:])
