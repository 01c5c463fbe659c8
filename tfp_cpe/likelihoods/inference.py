"""Which likelihood the targets call for. Nothing else in the package chooses one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tfp_cpe.aliases import Shape
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.preprocessing import as_labels
from tfp_cpe.likelihoods import Bernoulli, Categorical, Gaussian, Likelihood
from tfp_cpe.likelihoods.additive_noise import PER_OUTPUT, AdditiveNoise
from tfp_cpe.names import natural_order

_FEW_CLASSES = 10  # In a table, more whole numbers from 0 may as well be ages or counts.
_MOST_CLASSES = 50  # Whole numbers with gaps and more values than this are measurements.
_MOST_TIED = 0.1


@dataclass(frozen=True)
class Task:
    """What the targets show before there is a model.

    Attributes:
        likelihood: The one that they call for, if they show it whatever the model is.
        classes: The labels to number.
        num_outputs: For a model that is still to be made.
    """

    likelihood: Likelihood | None = None
    classes: Sequence[Any] = ()
    num_outputs: int = 0

    @classmethod
    def of(
        cls, targets: Mapping[str, Any], given: Likelihood | None, *, is_open: bool, is_table: bool, is_streamed: bool
    ) -> "Task":
        """Infer it from each part's targets and any given likelihood. With `is_open`, no model fixes their form."""
        try:
            train = np.asarray(targets["train"])
        except ValueError:  # Ragged, which a later check reports.
            return cls()
        if train.ndim == 0 or train.size == 0:
            return cls()
        is_text = _is_text(train)
        needs_numbering = is_text or train.dtype == object
        if not is_open and not needs_numbering:
            return cls()
        if train.size > len(train):
            return _task_of_several_targets(train, given)
        if given is not None and not given.is_classification and not is_text:
            return cls(given, num_outputs=given.num_outputs(1, ()))

        labels = pd.concat([as_labels(name, values) for name, values in targets.items()])
        classes = sorted(set(labels.tolist()), key=natural_order)
        if given is not None and not given.is_classification:
            raise InputError(f"Regression needs numbers, but the targets hold text, such as {classes[-1]!r}.")
        if given is None and not is_text and not _are_classes(np.array(classes, float), len(labels), is_table):
            return cls(Gaussian(), num_outputs=1)
        _check_classes(classes, len(labels))

        classifier = Categorical() if given is None else given
        if not is_streamed:
            return cls(given, classes, classifier.num_outputs(1, classes))
        # The labels of a stream are not renumbered, so each index up to the largest needs an output.
        numbered = classes if is_text else range(int(classes[-1]) + 1)
        return cls(given, num_outputs=classifier.num_outputs(1, numbered))

    def likelihood_for(self, targets: NDArray[Any], output_shape: Shape) -> Likelihood:
        """Categorical for class indices or one-hot rows, Bernoulli for other 0s and 1s, and otherwise Gaussian."""
        if self.likelihood is not None:
            return self.likelihood
        if targets[0].size != np.prod(output_shape) or (targets.ndim > 1 and _is_one_hot(targets)):
            return Categorical()
        if np.isin(targets, (0, 1)).all():
            return Bernoulli()
        return Gaussian()


def for_named_targets(given: Likelihood | None, targets: pd.DataFrame) -> Likelihood | None:
    """A table's several targets have units of their own, so by default each gets its own noise scale."""
    if given is None:
        are_labels = targets.isin([0, 1]).all(axis=None)
        return None if are_labels else Gaussian(PER_OUTPUT)
    if not isinstance(given, AdditiveNoise) or given.noise_scale is not None:
        return given
    return type(given).from_config(given.get_config() | {"noise_scale": PER_OUTPUT})


def likelihood_of_task(task: str, parameter: float | None, num_outputs: int | None) -> Likelihood:
    """The likelihood of `regression` with a noise scale, or of `classification` with a γ and a model's width."""
    if task == "regression":
        return Gaussian(parameter)
    gamma = parameter or 1.0
    if num_outputs == 1:
        return Bernoulli(gamma)
    return Categorical(gamma)


def are_low_counts(y: NDArray[Any]) -> bool:
    """Whether the targets are counts for which Gaussian intervals would reach below 0."""
    are_counts = y.min() == 0 and (y == np.round(y)).all()
    return bool(are_counts and (y.mean(axis=0) < 2 * y.std(axis=0)).all())


def are_continuous(y: NDArray[Any]) -> bool:
    """Whether no value takes up much of any target, as a rating's or a zero's can."""
    most_ties = max(_MOST_TIED * len(y), 2)
    for column in y.reshape(len(y), -1).T:
        _, counts = np.unique(column, return_counts=True)
        if counts.max() > most_ties:
            return False
    return True


def _task_of_several_targets(targets: NDArray[Any], given: Likelihood | None) -> Task:
    """The task where each example has a row of targets, which are one class if they are one-hot."""
    width = targets.shape[-1]
    likelihood = given
    if likelihood is None and _is_one_hot(targets):
        likelihood = Categorical()
    if likelihood is None:
        return Task(num_outputs=width)
    return Task(likelihood, num_outputs=likelihood.num_outputs(width, ()))


def _check_classes(classes: Sequence[Any], num_labels: int) -> None:
    if len(classes) < 2:
        raise InputError(
            f"Every target is {classes[0]!r}, so there is nothing to learn. Check that they are the right ones."
        )
    if len(classes) > max(num_labels / 2, 10):
        raise InputError(f"{num_labels:,} targets have {len(classes):,} different values. Those are no classes.")


def _is_text(targets: NDArray[Any]) -> bool:
    if targets.dtype == object:
        return any(isinstance(target, str | bytes) for target in targets.flat)
    return targets.dtype.kind in "SU"


def _is_one_hot(targets: NDArray[Any]) -> bool:
    return bool(targets.shape[-1] > 1 and np.isin(targets, (0, 1)).all() and (targets.sum(axis=-1) == 1).all())


def _are_classes(values: NDArray[Any], num_labels: int, is_table: bool) -> bool:
    """Whether the sorted, distinct `values` of the targets are classes and not amounts. Refuses if it is unclear."""
    if len(values) <= 2:
        return True
    if (values != np.round(values)).any() or not np.isfinite(values).all():
        return False
    has_gaps = values[-1] - values[0] >= len(values)
    is_short_run = not has_gaps and len(values) <= _FEW_CLASSES
    fills_half_of_range = values[-1] < 2 * len(values)
    are_indices = is_short_run if is_table else fills_half_of_range
    if values[0] == 0 and are_indices and num_labels >= 2 * len(values):
        return True
    if has_gaps and len(values) > _MOST_CLASSES:
        return False
    raise InputError(
        f"The targets are {len(values)} different whole numbers from {values[0]:g} to {values[-1]:g}, which could be "
        "classes or amounts. Pass `likelihood=Categorical()` or `likelihood=Gaussian()`, or for counts "
        "`likelihood=NegativeBinomial()`."
    )
