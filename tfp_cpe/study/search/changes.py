"""How `explain` looks for a cause: one change at a time, each in the direction that should remove the effect."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import keras

from tfp_cpe.likelihoods import Heteroscedastic, Likelihood, NegativeBinomial, StudentT
from tfp_cpe.likelihoods.inference import are_continuous, are_low_counts
from tfp_cpe.priors import Learned
from tfp_cpe.priors.scaled import is_scalable, rescaled
from tfp_cpe.study.analysis.attribution import MAY_COST, Effect, gain_by_luck
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.analysis.residuals import Evidence, likelihood_warnings
from tfp_cpe.study.search.networks import LINEAR
from tfp_cpe.study.search.trials import Trials
from tfp_cpe.study.search.variant import Variant, named_method

AROUND_ONE = 0.5, 1.0, 2.0
_SAMPLERS = list(map(named_method, ("exact", "mclmc", "hmc", "sgld")))
_RUNGS = 4
_LONGEST_PASS = 0.001  # In seconds. Up to it, four chains on all the data converge within minutes.
_SUGGESTED: dict[str, Likelihood] = {
    "try-counts": NegativeBinomial(),
    "try-dispersion": NegativeBinomial(),
    "try-heteroscedastic": Heteroscedastic(),
    "try-student-t": StudentT(),
}


@dataclass(frozen=True)
class Change:
    """One thing to change.

    Attributes:
        factor: The cause that it would show.
        code: That of its words.
        rungs: Ever stronger forms of it, each with its `amount`, which are tried while they help.
    """

    factor: str
    code: str
    rungs: Sequence[tuple[Variant, float | str]]


def with_best_sampler(variant: Variant, trials: Trials) -> Variant:
    """The closed form if there is one, then chains on all the data if the size allows them, and otherwise SGLD."""
    is_small = trials.seconds_per_pass(variant) <= _LONGEST_PASS
    usable = [own for own in _SAMPLERS if is_small or own.method.closed_form or not own.method.is_full_batch]
    return trials.by_first_of(usable, variant)


def changes_to(base: Variant, panel: Panel, trials: Trials, *, is_cold: bool, is_learned: bool) -> Iterator[Change]:
    """What to try on a sampler's variant, given its fits and whether its likelihood's parameter was learned."""

    def ladder(step: float) -> list[float]:
        return [step ** (rung if is_cold else -rung) for rung in range(1, _RUNGS + 1)]

    def sampled(variant: Variant) -> Variant:
        return variant if trials.takes(variant) else with_best_sampler(variant, trials)

    if is_scalable(base.prior) and not isinstance(base.prior, Learned):
        factors = ladder(3.0 if base.network is LINEAR else 2.0)  # Each of a network's layers multiplies by it.
        rungs = [(replace(base, prior=rescaled(base.prior, own)), max(own, 1 / own)) for own in factors]
        yield Change("prior", "wider-prior" if is_cold else "narrower-prior", rungs)
    gamma = base.likelihood.gamma
    if gamma is not None:
        config = base.likelihood.get_config()
        kind = type(base.likelihood)
        rungs = [
            (replace(base, likelihood=kind.from_config(config | {"gamma": gamma * own})), own) for own in ladder(2.0)
        ]
        yield Change("likelihood", "sharper" if is_cold else "softer", rungs)
    if base.likelihood.free_parameter and not is_learned:
        reopened = replace(base, likelihood=base.likelihood.reopened())
        yield Change("likelihood", "learned-parameter", [(reopened, base.likelihood.parameter_in_words)])
    other = _suggested_likelihood(base, panel, trials)
    if other:
        yield Change("likelihood", "other-likelihood", [(sampled(replace(base, likelihood=other)), other.label)])
    if base.is_augmented:
        yield Change("augmentation", "no-augmentation", [(replace(base, augment="none"), "")])
    smaller = None if is_cold else base.network.smaller
    network = smaller or base.network.larger
    if network:
        code = "smaller-network" if smaller else "larger-network"
        yield Change("model size", code, [(sampled(replace(base, network=network)), network.name)])


def measure_changes(changes: Sequence[Change], base: Panel, trials: Trials) -> list[tuple[Variant, Effect]]:
    """Each change that there is time for, at its best rung on validation data, with its fits at or around λ = 1."""
    chosen: dict[int, tuple[Variant, float | str]] = {}
    losses = dict.fromkeys(range(len(changes)), _validation_loss(base))
    climbing = list(losses)
    for rung in range(_RUNGS):
        steps: dict[int, tuple[Variant, float | str]] = {}
        for index in (index for index in climbing if rung < len(changes[index].rungs)):
            planned = steps | {index: changes[index].rungs[rung]}
            later = [(own, AROUND_ONE[::2]) for own, _ in (chosen | planned).values()]
            if trials.clock.allows(trials.seconds([*((own, [1.0]) for own, _ in planned.values()), *later])):
                steps = planned if trials.can_plan(planned[index][0]) else steps
        panels = trials.run("Changes", [(own, [1.0]) for own, _ in steps.values()])
        found = dict(zip(steps, map(_validation_loss, panels), strict=True))
        climbing = [index for index in steps if found[index] < losses[index]]
        chosen |= {index: steps[index] for index in (climbing if rung else steps)}
        losses |= {index: found[index] for index in climbing}
    # A change that gains no more than luck can't be the cause, so its slope is not worth two more fits.
    to_beat = _validation_loss(base) - gain_by_luck(base)
    may_be_cause = [losses[index] < to_beat or changes[index].factor in MAY_COST for index in chosen]
    wanted = zip(chosen.values(), may_be_cause, strict=True)
    panels = trials.run("Their slopes", [(own, AROUND_ONE if may else [1.0]) for (own, _), may in wanted])
    return [
        (variant, Effect(changes[index].factor, changes[index].code, amount, base, panel))
        for (index, (variant, amount)), panel in zip(chosen.items(), panels, strict=True)
    ]


def _validation_loss(panel: Panel) -> float:
    return panel.mean("bayes_validation", 1.0).value


def _suggested_likelihood(base: Variant, panel: Panel, trials: Trials) -> Likelihood | None:
    """The one that the residuals call for, if the network can give its outputs."""
    data = trials.root.data
    evidence = Evidence.of(base.likelihood.assumptions, data.splits[0].data, data.num_folds)
    other = next((_SUGGESTED.get(own.code) for own in likelihood_warnings(panel.fits[1.0], evidence)), None)
    if other is None or not (are_continuous if other.is_in_target_units else are_low_counts)(trials.train.y):
        return None
    is_same_head = other.is_in_target_units == base.likelihood.is_in_target_units and other.outputs_per_target == 1
    return other if is_same_head or not isinstance(base.network.model, keras.Model) else None
