"""`Plan`: all that an experiment has decided before its first fit."""

import platform
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any, Self

import keras
import tensorflow as tf

from tfp_cpe import __version__
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.aliases import Json
from tfp_cpe.models.origin import is_ours
from tfp_cpe.notices import Notice, notice
from tfp_cpe.study.planning.data import PreparedData, prepare_data
from tfp_cpe.study.planning.request import Request, prior_of_layers
from tfp_cpe.study.planning.settings import Setting, made, plan_settings
from tfp_cpe.study.planning.trained_weights import refuse_unanswered


@dataclass(frozen=True)
class Plan:
    """A request, with everything checked.

    Attributes:
        kind: The kind of run folder: `sweep`, `tuning`, `comparison`, `explanation` or `selection`.
        by_split: For each of the data's splits, its settings.
        notices: What was changed or decided on the user's behalf.
        name, title: Tell its fits from those of any other plans in its folder, in their keys and in words.
        keeps_posteriors: Otherwise its fits are only measured, and under cross-validation none takes all the data.
    """

    kind: str
    request: Request
    data: PreparedData
    by_split: list[list[Setting]]
    notices: list[Notice]
    name: str = ""
    title: str = ""
    keeps_posteriors: bool = True

    @classmethod
    def of(cls, kind: str, request: Request) -> Self:
        start = request.start
        chooses_lam = kind not in ("comparison", "selection")
        data = prepare_data(request, request.models, chooses_lam=chooses_lam)
        models = _users_models(request, data)
        if any(model not in request.models for model in models):  # Only now is it known what a function makes.
            data = prepare_data(request, models, chooses_lam=chooses_lam)
        of_layers = prior_of_layers(models) if request.has_default_prior else None
        if of_layers is not None:
            request = replace(request, priors=[of_layers])
        planned = [plan_settings(request, data.task, split) for split in data.splits]
        if request.is_start_open:
            refuse_unanswered(models, data.splits[0].data["train"])
        own = [notice("warm-start")] * start.warm_start + [notice("data-used-twice")] * start.centre_prior
        return cls(kind, request, data, [settings for settings, _ in planned], data.notices + own + planned[0][1])

    @property
    def settings(self) -> list[Setting]:
        """The settings for the whole data, as opposed to a fold."""
        return self.by_split[0]

    @property
    def notices_of_data(self) -> list[Notice]:
        return [own for own in self.notices if "model" not in own.values]

    @property
    def fitted_splits(self) -> range:
        return range(int(self.data.num_folds > 0 and not self.keeps_posteriors), len(self.by_split))

    def keyed(self, key: str) -> str:
        """A fit's name in the folder, given its name in this plan."""
        return f"{self.name}-{key}" if self.name else key

    @property
    def custom_objects(self) -> dict[str, Any]:
        return {name: item for setting in self.settings for name, item in setting.custom_objects.items()}

    def provenance(self) -> Json:
        """What a summary says of how it was made."""
        request = self.request
        training = self.request.training
        whole = self.data.splits[0]
        rate = training.learning_rate
        examples = {name: len(part) for name, part in whole.data.items()}
        settings = {
            "seeds": request.seeds,
            "num_draws": None if all(own.method.closed_form for own in request.methods) else request.num_draws,
            "folds": self.data.num_folds or None,
            **vars(request.start),
            "examples": examples,
            "epochs": training.epochs,
            "batch_size": training.batch_size,
            "optimizer": training.optimizer and {"class": training.optimizer[0].__name__, **training.optimizer[1]},
            "learning_rate": rate if isinstance(rate, float | None) else type(rate).__name__,
        }
        versions = {"tfp_cpe": __version__, "python": platform.python_version(), "tensorflow": tf.__version__}
        versions |= {name: metadata.version(name) for name in ("keras", "tensorflow-probability", "numpy")}
        classes = list(whole.preprocessing.classes) or None
        return {"settings": settings, "versions": versions, "classes": classes, "notices": self.notices}


@random_state_kept()
def _users_models(request: Request, data: PreparedData) -> list[keras.Model]:
    """The models that were given, and what the user's functions make for the data. Ours make only fresh ones."""
    train = data.splits[0].data["train"]
    given = [model for model in request.models if isinstance(model, keras.Model) or not is_ours(model)]
    return [made(model, train, data.task.num_outputs) for model in given]
