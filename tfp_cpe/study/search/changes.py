"""How `explain` looks for a cause: one change at a time, each in the direction that should remove the effect."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tfp_cpe.likelihoods import Heteroscedastic, Likelihood, NegativeBinomial, StudentT
from tfp_cpe.likelihoods.inference import are_continuous, are_low_counts
from tfp_cpe.notices import Notice, notice
from tfp_cpe.priors import Learned
from tfp_cpe.study.analysis.attribution import MAY_COST, Effect, gain_by_luck
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.analysis.residuals import Evidence, likelihood_warnings
from tfp_cpe.study.planning.variant import Variant
from tfp_cpe.study.search.networks import LINEAR, larger, smaller
from tfp_cpe.study.search.quick_methods import named_method
from tfp_cpe.study.search.trials import Trials, Wanted

AROUND_ONE = (0.5, 1.0, 2.0)
_BESIDE_ONE = (0.5, 2.0)
_SAMPLERS = [named_method(name) for name in ("exact", "mclmc", "hmc", "sgld")]
_NUM_RUNGS = 4
_LONGEST_PASS = 0.001  # In seconds. Up to it, four chains on all the data converge within minutes.
_LIKELIHOOD_BY_WARNING: dict[str, Likelihood] = {
    "try-counts": NegativeBinomial(),
    "try-dispersion": NegativeBinomial(),
    "try-heteroscedastic": Heteroscedastic(),
    "try-student-t": StudentT(),
}


class Rung(NamedTuple):
    """A changed variant, and the words for the change."""

    variant: Variant
    words: Notice


@dataclass(frozen=True)
class Change:
    """One thing to change.

    Attributes:
        factor: The cause that it would show.
        rungs: Ever stronger forms of it, which are tried while they help.
    """

    factor: str
    rungs: Sequence[Rung]


def with_best_sampler(variant: Variant, trials: Trials) -> Variant:
    """Take the closed form if there is one, then chains on all the data if the size allows them, and otherwise SGLD."""
    samplers = _SAMPLERS
    if trials.seconds_per_pass(variant) > _LONGEST_PASS:
        samplers = [named for named in _SAMPLERS if named.method.closed_form or not named.method.is_full_batch]
    return trials.by_first_of(samplers, variant)


def changes_to(base: Variant, panel: Panel, trials: Trials, *, is_cold: bool, is_learned: bool) -> Iterator[Change]:
    """Yield what to try on a sampler's variant, given its fits and whether its likelihood's parameter was learned."""

    def by_a_sampler(variant: Variant) -> Variant:
        return variant if trials.takes(variant) else with_best_sampler(variant, trials)

    if base.prior.is_scalable and not isinstance(base.prior, Learned):
        yield Change("prior", _prior_rungs(base, is_cold))
    if base.likelihood.gamma is not None:
        yield Change("likelihood", _sharpness_rungs(base, base.likelihood.gamma, is_cold))
    if base.likelihood.free_parameter and not is_learned:
        words = notice("learned-parameter", amount=base.likelihood.parameter_in_words)
        yield Change("likelihood", [Rung(replace(base, likelihood=base.likelihood.reopened()), words)])
    likelihood = _suggested_likelihood(base, panel, trials)
    if likelihood is not None:
        words = notice("other-likelihood", amount=likelihood.label)
        yield Change("likelihood", [Rung(by_a_sampler(replace(base, likelihood=likelihood)), words)])
    if base.is_augmented:
        yield Change("augmentation", [Rung(replace(base, augment="none"), notice("no-augmentation"))])
    shrunk = None if is_cold else smaller(base.network)
    network = shrunk or larger(base.network)
    if network is not None:
        words = notice("smaller-network" if shrunk else "larger-network", amount=network.name)
        yield Change("model size", [Rung(by_a_sampler(replace(base, network=network)), words)])


def measure_changes(changes: Sequence[Change], base: Panel, trials: Trials) -> list[tuple[Variant, Effect]]:
    """Fit each change that there is time for at its best rung on validation data, at or around λ = 1."""
    chosen: dict[int, Rung] = {}
    losses = dict.fromkeys(range(len(changes)), base.validation_loss(1.0))
    climbing = list(losses)
    for height in range(_NUM_RUNGS):
        candidates = {index: changes[index].rungs[height] for index in climbing if height < len(changes[index].rungs)}
        steps = _affordable(candidates, chosen, trials)
        panels = trials.run("Changes", [Wanted(rung.variant) for rung in steps.values()])
        climbing = []
        for (index, rung), panel in zip(steps.items(), panels, strict=True):
            has_helped = panel.validation_loss(1.0) < losses[index]
            if has_helped:
                climbing.append(index)
                losses[index] = panel.validation_loss(1.0)
            if has_helped or height == 0:
                chosen[index] = rung

    # A change that gains no more than luck can't be the cause, so its slope is not worth two more fits.
    to_beat = base.validation_loss(1.0) - gain_by_luck(base)
    wanted = []
    for index, rung in chosen.items():
        may_be_cause = losses[index] < to_beat or changes[index].factor in MAY_COST
        wanted.append(Wanted(rung.variant, AROUND_ONE) if may_be_cause else Wanted(rung.variant))
    measured = zip(chosen.items(), trials.run("Their slopes", wanted), strict=True)
    return [(rung.variant, Effect(changes[index].factor, rung.words, base, panel)) for (index, rung), panel in measured]


def _affordable(candidates: Mapping[int, Rung], chosen: Mapping[int, Rung], trials: Trials) -> dict[int, Rung]:
    """Those of a round's `candidates` that leave time for the slopes, also of the rungs that are `chosen` so far."""
    steps: dict[int, Rung] = {}
    for index, rung in candidates.items():
        planned = steps | {index: rung}
        now = [Wanted(step.variant) for step in planned.values()]
        later = [Wanted(step.variant, _BESIDE_ONE) for step in {**chosen, **planned}.values()]
        if trials.clock.allows(trials.seconds(now + later)) and trials.can_complete(rung.variant):
            steps = planned
    return steps


def _ladder(step: float, is_cold: bool) -> list[float]:
    return [step ** (height if is_cold else -height) for height in range(1, _NUM_RUNGS + 1)]


def _prior_rungs(base: Variant, is_cold: bool) -> list[Rung]:
    step = 3.0 if base.network is LINEAR else 2.0  # Each of a network's layers multiplies by it.
    code = "wider-prior" if is_cold else "narrower-prior"
    return [
        Rung(replace(base, prior=base.prior.rescaled(factor)), notice(code, amount=max(factor, 1 / factor)))
        for factor in _ladder(step, is_cold)
    ]


def _sharpness_rungs(base: Variant, gamma: float, is_cold: bool) -> list[Rung]:
    rungs = []
    for factor in _ladder(2.0, is_cold):
        likelihood = type(base.likelihood).from_config(base.likelihood.get_config() | {"gamma": gamma * factor})
        words = notice("sharper" if is_cold else "softer", amount=factor)
        rungs.append(Rung(replace(base, likelihood=likelihood), words))
    return rungs


def _suggested_likelihood(base: Variant, panel: Panel, trials: Trials) -> Likelihood | None:
    """The one that the residuals call for, if the targets suit it and the network can give its outputs."""
    warnings = likelihood_warnings(panel.fits[1.0], Evidence.of(trials.setting(base)))
    other = _LIKELIHOOD_BY_WARNING.get(warnings[0].code) if warnings else None
    if other is None:
        return None
    y = trials.dataset.train.y
    suits_targets = are_continuous(y) if other.is_in_target_units else are_low_counts(y)
    is_same_head = other.is_in_target_units == base.likelihood.is_in_target_units and other.outputs_per_target == 1
    return other if suits_targets and (is_same_head or not base.network.is_built) else None
