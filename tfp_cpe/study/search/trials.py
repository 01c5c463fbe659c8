"""`Trials`: planning, costing and fitting the variants that a search thinks of, on one division of the data."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import keras

from tfp_cpe.checks import InputError
from tfp_cpe.methods.mfvi.method import is_fine_tuning
from tfp_cpe.report.titles import variant_title
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.analysis.reliability import with_cross_checks
from tfp_cpe.study.baselines import baseline_settings, baseline_variants
from tfp_cpe.study.fitting.grid import Grid, fit_grids
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.learning.free_parameter import learn_free_parameter, with_values
from tfp_cpe.study.learning.prior_scales import with_prior_scales
from tfp_cpe.study.learning.trunks import branching
from tfp_cpe.study.planning.planner import Planner
from tfp_cpe.study.planning.setting import Setting
from tfp_cpe.study.planning.variant import NamedMethod, Variant
from tfp_cpe.study.search import cost
from tfp_cpe.study.search.clock import Clock, Rounds
from tfp_cpe.study.search.titles import describe, key_of

MOST_FITS_AT_ONCE = 48
_FITS_TO_LEARN = 2  # What learning a parameter costs, in fits of the usual length.


class Wanted(NamedTuple):
    """A variant, and the values of λ to fit it at."""

    variant: Variant
    lams: Sequence[float] = (1.0,)


class Trials:
    """Gives each variant the dataset and the procedure of a `first` setting.

    Args:
        stage: Starts the keys of the fits, to tell them from those of the search's other stages.
        may_branch: Whether the fits only choose among the variants, so that short branches of a trunk will do.
    """

    def __init__(self, first: Setting, clock: Clock, stage: str = "", *, may_branch: bool = False) -> None:
        self.first = first
        self.clock = clock
        self.stage = stage
        self._may_branch = may_branch
        self.output_shape = tuple(first.whole.template.specimen().output_shape[1:])
        # A built model of the user's decides this, and the other networks follow it.
        num_targets = (self.output_shape or (1,))[-1] // first.whole.likelihood.outputs_per_target
        self.dataset = replace(first.dataset, num_targets=num_targets)
        self._planner = Planner(self.dataset, first.procedure)
        self._sizes: dict[str, cost.Size] = {}
        self._drafts: dict[str, Setting] = {}
        self._settings: dict[str, Setting] = {}

    def draft(self, variant: Variant) -> Setting:
        """Return the variant's setting before anything is learned for it, or raise `InputError`."""
        key = key_of(variant)
        if key not in self._drafts:
            name = f"{self.stage}-{key}" if self.stage else key
            self._drafts[key] = self._planner.setting(variant, name, variant_title(describe(variant)))
        return self._drafts[key]

    def takes(self, variant: Variant) -> bool:
        """Return whether the variant passes the checks."""
        try:
            self.draft(variant)
        except InputError:
            return False
        return True

    def by_first_of(self, methods: Iterable[NamedMethod], variant: Variant) -> Variant:
        """Return the variant with the first of those methods that takes it, or else with the last."""
        return self.first_taken([replace(variant, method=method) for method in methods])

    def first_taken(self, variants: Sequence[Variant]) -> Variant:
        """Return the first of the variants that passes the checks, or else the last."""
        *preferred, last = variants
        return next(filter(self.takes, preferred), last)

    def setting(self, variant: Variant) -> Setting:
        """Return the variant's setting, with what it leaves open learned.

        A likelihood's parameter is learned once, from the whole training part. Folds share that one number, since
        learning it for each would cost several times their own fits.
        """
        key = key_of(variant)
        if key not in self._settings:
            setting = self.draft(variant)
            runner = self.clock.runner
            if _waits_for_parameter(variant):
                learned = learn_free_parameter(setting.spec(), f"{setting.name}-noise-model0", runner)
                setting = with_values(setting, [learned])
            (self._settings[key],) = with_prior_scales([setting], runner)
        return self._settings[key]

    def can_complete(self, variant: Variant) -> bool:
        """Return False if the variant is refused, or if a fit that learns its parameters fails."""
        try:
            self.setting(variant)
        except InputError:
            return False
        return True

    def completed(self, variant: Variant) -> Variant:
        """Return the variant with its likelihood's parameter held at the learned value, for its relatives to share."""
        if not _waits_for_parameter(variant):
            return variant
        setting = self.setting(variant)
        held = replace(variant, likelihood=setting.whole.likelihood)
        self._settings[key_of(held)] = replace(setting, variant=held)
        return held

    def fine_tunes(self, variant: Variant) -> bool:
        """Return whether the variant is the user's large network, under a prior around its trained weights."""
        whole = self.first.whole
        return variant.network.is_users and is_fine_tuning(whole.prior, whole.num_weights)

    def seconds_per_pass(self, variant: Variant) -> float:
        """Return about how long one gradient on all the training data takes, by the same rule on every machine."""
        return len(self.dataset.train) * self._size(variant).gradient

    def costs(self, wanted: Sequence[Wanted]) -> list[cost.Cost]:
        """Return the cost of each training run of those fits."""
        costs: list[cost.Cost] = []
        for variant, lams in wanted:
            count = len(lams) * len(self.first.procedure.seeds) * self._runs_per_fit(variant)
            if _waits_for_parameter(variant) and key_of(variant) not in self._settings:
                count += _FITS_TO_LEARN
            costs += [self._paced_cost(variant)] * count
        return costs

    def seconds(self, wanted: Sequence[Wanted]) -> float:
        """Return about how long those fits will take at their usual length."""
        return self.clock.seconds([self.costs(wanted)])

    def run(self, title: str, wanted: Sequence[Wanted], later: Rounds | None = None) -> list[Panel]:
        """Return a panel for each variant. They are all fitted side by side.

        Args:
            later: What must fit into the budget after them. If it is given, they are cut short where that needs it.
        """
        return self._run(title, [self.setting(variant) for variant, _ in wanted], wanted, later)

    def baselines(self, like: Variant, later: Rounds | None = None) -> dict[str, list[FitResult]]:
        """Return the fits of each baseline for a variant's network, by its role. `later` is as for `run`."""
        draft = self.draft(like)
        by_role = baseline_settings(draft, draft.name)
        settings = list(by_role.values())
        panels = self._run("Baselines", settings, [Wanted(setting.variant) for setting in settings], later)
        return {role: panel.results for role, panel in zip(by_role, panels, strict=True)}

    def costs_of_baselines(self, like: Variant, roles: Collection[str]) -> list[cost.Cost]:
        """Return the costs of the baselines of those `roles`."""
        variants = baseline_variants(like, self._planner)
        return self.costs([Wanted(variant) for role, variant in variants.items() if role in roles])

    def baseline_variants(self, like: Variant, roles: Collection[str]) -> dict[str, Variant]:
        """Return the baselines of those `roles` that these trials take, as variants."""
        variants = baseline_variants(like, self._planner)
        return {role: variant for role, variant in variants.items() if role in roles and self.takes(variant)}

    def _run(
        self, title: str, settings: Sequence[Setting], wanted: Sequence[Wanted], later: Rounds | None
    ) -> list[Panel]:
        limit = math.inf if later is None else self.clock.limit([self.costs(wanted), *later])
        settings = [setting.within(limit) for setting in settings]
        if self._may_branch:
            settings = branching(settings, self.clock.runner)
        grids = [Grid(setting, lams) for setting, (_, lams) in zip(settings, wanted, strict=True)]
        panels = [with_cross_checks(panel) for panel in fit_grids(grids, self.clock.runner, title)]
        for setting, panel in zip(settings, panels, strict=True):
            if any(fit.cut_after is not None for fit in panel.results):
                self.clock.has_run_out = True
            elif setting.whole.training.stage == "whole":
                self._learn_pace(setting.variant, panel)
        return panels

    def _learn_pace(self, variant: Variant, panel: Panel) -> None:
        longest = max(fit.seconds for fit in panel.results)
        if longest > 0:
            expected = self._cost(variant)
            per_run = longest / self._runs_per_fit(variant)
            self.clock.pace[variant.method.label] = per_run / (expected.usual + expected.scoring)

    def _runs_per_fit(self, variant: Variant) -> int:
        return len(self.first.fitted_splits) * (len(variant.method.method.member_methods) or 1)

    def _paced_cost(self, variant: Variant) -> cost.Cost:
        return self._cost(variant).times(self.clock.pace.get(variant.method.label, 1.0))

    def _cost(self, variant: Variant) -> cost.Cost:
        train = self.dataset.train
        num_scored = sum(map(len, self.dataset.splits[-1].parts.held_out().values()))
        num_inputs = sum(array[0:1].size for array in keras.tree.flatten(train.at_hand.x))
        data = cost.Data(len(train), num_scored, num_inputs)
        method = variant.method.method
        return cost.cost_of(
            method, self._size(variant), data, self.clock.speed, is_fine_tuning=self.fine_tunes(variant)
        )

    def _size(self, variant: Variant) -> cost.Size:
        network = variant.network
        if network.key not in self._sizes:
            model = self._planner.model(network, variant.likelihood.outputs_per_target)
            self._sizes[network.key] = cost.Size.of(model.built)
        return self._sizes[network.key]


def _waits_for_parameter(variant: Variant) -> bool:
    return variant.likelihood.is_incomplete and not variant.method.method.learns_noise
