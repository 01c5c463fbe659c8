"""Fitting variants of one plan, and keeping count of the time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from tfp_cpe._lazy import random_state_kept
from tfp_cpe.checks import InputError
from tfp_cpe.notices import Notice
from tfp_cpe.report.titles import variant_title
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.analysis.reliability import with_cross_checks
from tfp_cpe.study.baselines.fits import fit_baselines
from tfp_cpe.study.fitting.dispatch import Dispatcher
from tfp_cpe.study.fitting.grid import Grid, fit_grids
from tfp_cpe.study.fitting.outcome import Outcome
from tfp_cpe.study.learning.free_parameter import with_free_parameters
from tfp_cpe.study.learning.prior_scales import with_prior_scales
from tfp_cpe.study.planning.model_template import Start
from tfp_cpe.study.planning.plan import Plan
from tfp_cpe.study.planning.preparation import built_copy
from tfp_cpe.study.planning.request import NamedMethod
from tfp_cpe.study.planning.settings import plan_settings
from tfp_cpe.study.search import cost
from tfp_cpe.study.search.variant import Variant

MOST_FITS_AT_ONCE = 48
_WORKERS_OF_AN_EXECUTOR = 4  # A guess, for the time.
_FITS_TO_LEARN = 2  # What learning a parameter costs, in fits of the usual length.

Wanted = Sequence[tuple[Variant, Sequence[float]]]  # Variants, each with its values of λ.


@dataclass
class Clock:
    """The time that a search has used, from its fits' own records, so that a resumed run decides as the first did.

    Attributes:
        pace: For each method, how many times longer than estimated its last fit took.
        has_run_out: Whether something was left out for lack of time.
    """

    dispatcher: Dispatcher
    budget: float
    pace: dict[str, float] = field(default_factory=dict)
    has_run_out: bool = False

    def together(self, seconds: Iterable[float]) -> float:
        return cost.side_by_side(seconds, self.dispatcher.workers or _WORKERS_OF_AN_EXECUTOR)

    def allows(self, seconds: float) -> bool:
        is_in_time = sum(self.together(own.values()) for own in self.dispatcher.rounds) + seconds <= self.budget
        self.has_run_out |= not is_in_time
        return is_in_time


class Trials:
    """Plans and fits variants on the data, the seeds and the draws of a `root` plan, whose `name` starts their keys."""

    def __init__(self, root: Plan, clock: Clock) -> None:
        self.root = root
        self.clock = clock
        self.train = root.data.splits[0].data["train"]
        self.output_shape = tuple(root.settings[0].template.specimen().output_shape[1:])
        self._costs: dict[str, float] = {}
        self._drafts: dict[str, Plan] = {}
        self._plans: dict[str, Plan] = {}

    def by_first_of(self, methods: Iterable[NamedMethod], variant: Variant) -> Variant:
        """The variant with the first of those methods that takes it. Otherwise it has the last."""
        *others, last = (replace(variant, method=method) for method in methods)
        return next((own for own in others if self.takes(own)), last)

    def takes(self, variant: Variant) -> bool:
        try:
            self._draft(variant)
        except InputError:
            return False
        return True

    def notices(self, variant: Variant) -> list[Notice]:
        """What is changed in its model, or left out."""
        return self._draft(variant).notices

    def seconds_per_pass(self, variant: Variant) -> float:
        """For one gradient on all the training data."""
        return len(self.train) * self._per_example(variant)

    def seconds(self, wanted: Wanted) -> float:
        """About how long those fits will take."""
        fits = []
        for variant, lams in wanted:
            count = len(lams) * len(self.root.request.seeds) * len(self.root.fitted_splits)
            count *= len(variant.method.method.member_methods) or 1
            count += _FITS_TO_LEARN * (variant.likelihood.is_incomplete and variant.key not in self._plans)
            fits += [self.clock.pace.get(variant.method.label, 1.0) * self._estimate(variant)] * count
        return self.clock.together(fits)

    def plan(self, variant: Variant) -> Plan:
        """The variant's plan, with any parameter of its likelihood learned once, from the whole training part.

        Folds share that one number, since learning it for each would cost several times their own fits.
        """
        if variant.key not in self._plans:
            plan = self._draft(variant)
            dispatcher = self.clock.dispatcher
            learned = with_free_parameters(plan, dispatcher)
            first = learned.settings[0]
            by_split = [learned.settings] + [
                [replace(own, likelihood=first.likelihood, noise_source=first.noise_source)]
                for own in (self._planned(variant, split).settings[0] for split in range(1, len(self.root.by_split)))
            ]
            self._plans[variant.key] = with_prior_scales(replace(learned, by_split=by_split), dispatcher)
        return self._plans[variant.key]

    def can_plan(self, variant: Variant) -> bool:
        """False if the variant is refused, or a fit that learns its parameters fails."""
        try:
            self.plan(variant)
        except InputError:
            return False
        return True

    def completed(self, variant: Variant) -> Variant:
        """The variant with its likelihood's parameter held at the learned value, for its relatives to share."""
        if not variant.likelihood.is_incomplete:
            return variant
        plan = self.plan(variant)
        self._plans[(held := replace(variant, likelihood=plan.settings[0].likelihood)).key] = plan
        return held

    def run(self, title: str, wanted: Wanted) -> list[Panel]:
        """A panel for each variant, all fitted side by side."""
        grids = [Grid(self.plan(variant), lams) for variant, lams in wanted]
        panels = list(map(with_cross_checks, fit_grids(title, grids, self.clock.dispatcher)))
        for (variant, _), panel in zip(wanted, panels, strict=True):
            runs = len(self.root.fitted_splits) * (len(variant.method.method.member_methods) or 1)
            longest = max(fit.seconds for fit in panel.outcomes)
            if longest:
                self.clock.pace[variant.method.label] = longest / runs / self._estimate(variant)
        return panels

    def baselines(self, like: Variant) -> dict[str, list[Outcome]]:
        """The fits of each baseline for a variant's network, by its role."""
        request = self._draft(like).request
        return fit_baselines(replace(self.root, request=request), self.clock.dispatcher, self.root.keyed(like.key))

    def _estimate(self, variant: Variant) -> float:
        return cost.seconds_per_fit(variant.method.method, len(self.train), self._per_example(variant))

    def _per_example(self, variant: Variant) -> float:
        name = variant.network.key
        if name not in self._costs:
            with random_state_kept():
                model = variant.network.build(self.train, self._width(variant), with_noise_scale=False)
                self._costs[name] = cost.seconds_per_example(built_copy(model, self.train)[0])
        return self._costs[name]

    def _width(self, variant: Variant) -> int:
        targets = (self.output_shape or (1,))[-1] // self.root.settings[0].likelihood.outputs_per_target
        return targets * variant.likelihood.outputs_per_target

    def _draft(self, variant: Variant) -> Plan:
        if variant.key not in self._drafts:
            self._drafts[variant.key] = self._planned(variant, 0)
        return self._drafts[variant.key]

    @random_state_kept()
    def _planned(self, variant: Variant, split: int) -> Plan:
        """The variant's plan for one split alone."""
        root = self.root
        data = self.root.data.splits[split]
        model = variant.network.build(
            data.data["train"], self._width(variant), with_noise_scale=variant.has_noise_scale
        )
        request = replace(root.request, models=[model], priors=[variant.prior], likelihoods=[variant.likelihood])
        request = replace(request, methods=[variant.method], augments=[variant.augment])
        if not variant.network.is_users:  # Ours have no trained weights to start from.
            request = replace(request, start=Start())
        (setting,), notices = plan_settings(request, root.data.task, data)
        plan = replace(
            root, request=request, by_split=[[replace(setting, model=variant.network.name)]], notices=notices
        )
        return replace(plan, name=root.keyed(variant.key), title=variant_title(variant.describe()))
