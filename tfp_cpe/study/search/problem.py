"""What `fit` and `explain` start from: the data, and the user's model or sound defaults for it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import keras
import numpy as np
import pandas as pd

from tfp_cpe.aliases import Json
from tfp_cpe.checks import InputError, known_name, positive_number
from tfp_cpe.likelihoods import Likelihood, NegativeBinomial
from tfp_cpe.likelihoods.inference import are_low_counts, likelihood_of_task
from tfp_cpe.notices import notice
from tfp_cpe.priors import FanIn
from tfp_cpe.study.planning.plan import Plan
from tfp_cpe.study.planning.request import Request, refuse_lists
from tfp_cpe.study.search.networks import Network
from tfp_cpe.study.search.parts import Parts
from tfp_cpe.study.search.variant import Variant

_OF_SWEEP = {
    **dict.fromkeys(("folds", "epochs", "batch_size", "optimizer", "learning_rate", "num_draws")),
    **dict.fromkeys(("centre_prior", "freeze_batchnorm"), False),
    **{"method": "mfvi", "splits_its_data": True},
}


@dataclass(frozen=True)
class Problem:
    """A command's arguments, with what they leave open filled in.

    Attributes:
        arguments: Those of a sweep of the first variant, but for its data.
        seconds: The time budget.
    """

    kind: str
    parts: Parts
    network: Network
    arguments: Json
    seconds: float

    @classmethod
    def of(cls, kind: str, command: str, given: Json) -> Self:
        refuse_lists(f"`{command}`", given)
        parts = Parts.of(given)
        seconds = 60 * positive_number("minutes", given["minutes"])
        network = Network.of(given["model"], x := parts.inputs, parts.count("train", "validation"))
        has_unseen_data = given["test"] is not None or (kind == "selection" and given["validation"] is not None)
        if given["warm_start"] and given.get("reports_scores", True) and not has_unseen_data:
            raise InputError("`warm_start` needs data that the trained model has never seen. Pass `test`.")
        if given["warm_start"] and given["test"] is not None:  # The model may know the training rows by heart.
            parts = parts.with_part("validation", source="test", share=0.5)
        is_table = isinstance(x, pd.DataFrame)
        ours = FanIn(bias_scale=1.0) if is_table or getattr(x, "ndim", 0) == 2 else FanIn()
        own = {
            "model": network.model,
            "prior": given["prior"] or ours,
            "has_default_prior": given["prior"] is None,
            "likelihood": _likelihood(given, parts.data["train"][1]),
            "missing": "impute" if is_table else "refuse",
            "seeds": [given["seed"]],
        }
        return cls(kind, parts, network, given | _OF_SWEEP | own, seconds)

    def plan(self, parts: Parts, folds: int | None = None) -> Plan:
        """The plan of the first variant on those parts, which checks them."""
        return Plan.of(self.kind, Request.of(self.arguments | parts.arguments() | {"folds": folds}))

    def first_variant(self, plan: Plan, *, is_likelihood_open: bool) -> tuple[Variant, list[Any]]:
        """The variant of one of those plans, with a likelihood for counts if they call for it, and notices of that."""
        request = plan.request
        setting = plan.settings[0]
        train = plan.data.splits[0].data["train"]
        variant = Variant(self.network, setting.prior, setting.likelihood, request.methods[0], request.augments[0])
        # A model that was built beforehand predicts the counts themselves, and not their logarithms.
        is_free = is_likelihood_open and not isinstance(self.network.model, keras.Model) and train.weights is None
        if is_free and not setting.likelihood.is_classification and are_low_counts(train.y):
            return replace(variant, likelihood=NegativeBinomial()), [notice("counts")]
        return variant, []


def _likelihood(given: Json, y: Any) -> Likelihood | None:
    if given["task"] is None:
        return given["likelihood"]
    task = known_name("`task`", given["task"], ("classification", "regression"))
    if given["likelihood"] is not None:
        raise InputError("A `likelihood` already says what the `task` is. Leave one of them out.")
    model = given["model"]
    width = getattr(model, "output_shape", (None,))[-1] if isinstance(model, keras.Model) else None
    is_multilabel = task == "classification" and np.ndim(y) > 1 and (np.asarray(y, object).shape[-1] > 1)
    return likelihood_of_task(task, None, 1 if is_multilabel and (np.sum(y, axis=-1) != 1).any() else width)
