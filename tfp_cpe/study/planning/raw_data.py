"""The data as the user gave it, and what the models and the command ask of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import keras
from numpy.typing import ArrayLike

from tfp_cpe.aliases import Inputs
from tfp_cpe.checks import InputError, known_name
from tfp_cpe.data.folds import Splitter
from tfp_cpe.data.row_keys import KeyChoice
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.models.origin import is_ours
from tfp_cpe.study.options import TrainingOptions
from tfp_cpe.study.planning.parts import Parts
from tfp_cpe.study.planning.variant import Model


@dataclass(frozen=True)
class RawData:
    """The unchecked parts, with the options that say how to divide and to scale them."""

    parts: Parts[Any]
    folds: int | Splitter | None = None
    group: KeyChoice = None
    time: KeyChoice = None
    standardise: bool | tuple[ArrayLike, ArrayLike] | None = None
    imputes: bool = False

    @classmethod
    def of(cls, options: TrainingOptions, ood: Inputs | None = None) -> Self:
        if options.folds is not None and (options.test is not None or options.validation is not None):
            raise InputError("`folds` takes its test and validation parts from `train`. Pass all the data as `train`.")
        return cls(
            Parts(options.train, options.test, options.validation, ood),
            folds=options.folds,
            group=options.group,
            time=options.time,
            standardise=options.standardise,
            imputes=known_name("`missing`", options.missing, ("refuse", "impute")) == "impute",
        )


@dataclass(frozen=True)
class Demands:
    """What decides how the data is prepared, beside its own options.

    Attributes:
        models: As the user gave them.
        keras_models: Those among them that are Keras models, and what the user's functions make, once that is known.
        likelihood: The first that the user gave, if any.
        chooses_lam: Whether folds need a validation part.
    """

    models: Sequence[Model]
    keras_models: Sequence[keras.Model]
    likelihood: Likelihood | None
    has_default_prior: bool
    warm_start: bool
    chooses_lam: bool

    @property
    def are_models_ours(self) -> bool:
        return all(map(is_ours, self.models))
