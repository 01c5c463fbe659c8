"""What `fit` and `explain` start from: the data, and the user's model or sound defaults for it."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Self

import keras
import numpy as np

from tfp_cpe.checks import InputError, known_name, positive_number
from tfp_cpe.likelihoods import Likelihood, NegativeBinomial
from tfp_cpe.likelihoods.base import as_likelihood
from tfp_cpe.likelihoods.inference import are_low_counts, likelihood_of_task
from tfp_cpe.models import pretrained
from tfp_cpe.networks.trained import has_fresh_head
from tfp_cpe.notices import Notice, notice
from tfp_cpe.priors import FanIn
from tfp_cpe.priors.term import as_prior
from tfp_cpe.study.options import SearchOptions
from tfp_cpe.study.planning.choices import Choices, checked_models, refuse_lists
from tfp_cpe.study.planning.model_template import Start
from tfp_cpe.study.planning.plan import plan_settings
from tfp_cpe.study.planning.procedure import Procedure, plan_seeds
from tfp_cpe.study.planning.raw_data import RawData
from tfp_cpe.study.planning.setting import Setting
from tfp_cpe.study.planning.variant import Model, Network, Variant
from tfp_cpe.study.search.holding_out import count_examples, divisible_data, with_part
from tfp_cpe.study.search.networks import first_network
from tfp_cpe.study.search.quick_methods import MFVI

NEEDS_UNSEEN_DATA = "`warm_start` needs data that the trained model has never seen. Pass `test=(x, y)`."


@dataclass(frozen=True)
class Problem:
    """A search's options, with what they leave open filled in.

    Attributes:
        choices: Those of the first variant, by MFVI, which takes any model.
        seconds: The time budget.
    """

    data: RawData
    network: Network
    choices: Choices
    procedure: Procedure
    seconds: float
    is_likelihood_open: bool

    @classmethod
    def of(cls, command: str, options: SearchOptions) -> Self:
        refuse_lists(command, options, options.method)
        data = divisible_data(options)
        x, y, *_ = data.parts.train
        num_examples = count_examples(data.parts.train, data.parts.validation)
        # `explain` widens the prior to look for a cause, which must do no more than that.
        may_be_tabular = command == "fit" and options.prior is None and options.standardise is not False
        network = first_network(options.model, x, num_examples, may_be_tabular=may_be_tabular)
        start = Start(warm_start=False if options.warm_start is None else options.warm_start)
        is_head_fresh = start.warm_start and _has_fresh_head(options.model)
        if start.warm_start and not is_head_fresh and options.test is not None:  # It may know its rows by heart.
            data = with_part(data, "validation", source="test", share=0.5)
        default_prior = FanIn(bias_scale=1.0) if getattr(x, "ndim", 0) == 2 else FanIn()
        choices = Choices(
            methods=[MFVI],
            models=checked_models(network.model, warm_start=start.warm_start),
            priors=[default_prior if options.prior is None else as_prior(options.prior)],
            likelihoods=[_likelihood(options, y)],
            augments=[options.augment],
            has_default_prior=options.prior is None,
        )
        procedure = Procedure(
            seeds=plan_seeds([options.seed]),
            start=start,
            is_start_open=options.warm_start is None,
            measures_slopes=command == "explain",
        )
        seconds = 60 * positive_number("minutes", options.minutes)
        return cls(data, network, choices, procedure, seconds, is_likelihood_open=options.likelihood is None)

    def first_setting(self, data: RawData, *, chooses_lam: bool) -> Setting:
        """Return the user's model on some division of the data, which checks both."""
        (setting,) = plan_settings(self.choices, data, self.procedure, chooses_lam=chooses_lam)
        return setting

    def first_variant(self, setting: Setting) -> tuple[Variant, list[Notice]]:
        """Return the variant of a first setting, with a likelihood for counts if they call for it, and its notice."""
        variant = replace(setting.variant, network=self.network)
        train = setting.dataset.train
        # A model that was built beforehand predicts the counts themselves, and not their logarithms.
        is_free = self.is_likelihood_open and not self.network.is_built and train.weights is None
        if is_free and not variant.likelihood.is_classification and are_low_counts(train.y):
            return replace(variant, likelihood=NegativeBinomial()), [notice("counts")]
        return variant, []


def _has_fresh_head(model: Model | None) -> bool:
    if isinstance(model, keras.Model):
        return has_fresh_head(model)
    return isinstance(model, functools.partial) and model.func is pretrained


def _likelihood(options: SearchOptions, y: Any) -> Likelihood | None:
    if options.task is None:
        return None if options.likelihood is None else as_likelihood(options.likelihood)
    task = known_name("`task`", options.task, ("classification", "regression"))
    if options.likelihood is not None:
        raise InputError("A `likelihood` already says what the `task` is. Leave one of them out.")
    has_several_labels = task == "classification" and np.ndim(y) > 1 and np.asarray(y, object).shape[-1] > 1
    if has_several_labels and (np.sum(y, axis=-1) != 1).any():  # They are independent, and not one-hot.
        return likelihood_of_task(task, None, num_outputs=1)
    is_built = isinstance(options.model, keras.Model)
    return likelihood_of_task(task, None, getattr(options.model, "output_shape", (None,))[-1] if is_built else None)
