"""How `fit` chooses: a first round of plain candidates, and then one change at a time to the best so far."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import keras

from tfp_cpe.likelihoods import Heteroscedastic, HeteroscedasticStudentT
from tfp_cpe.likelihoods.inference import are_continuous
from tfp_cpe.methods.baselines.network import AsGiven
from tfp_cpe.methods.ensemble import Ensemble
from tfp_cpe.metrics.estimate import Statistic
from tfp_cpe.priors import Learned
from tfp_cpe.priors.scaled import rescaled
from tfp_cpe.study.analysis.attribution import is_better
from tfp_cpe.study.fitting.outcome import Outcome
from tfp_cpe.study.planning.request import NamedMethod
from tfp_cpe.study.search.networks import LINEAR
from tfp_cpe.study.search.quick_methods import has_flat_outputs, linear_model, with_quick_method
from tfp_cpe.study.search.trials import Trials
from tfp_cpe.study.search.variant import Variant, named_method

_MOST_ROUNDS = 4
_PRIOR_FACTOR = 3.0
_AS_GIVEN = NamedMethod("as-given", "as-given", AsGiven())


@dataclass(frozen=True)
class Candidate:
    variant: Variant
    lam: float = 1.0

    @property
    def wanted(self) -> tuple[Variant, list[float]]:
        return self.variant, [self.lam]

    @property
    def key(self) -> tuple[str, float]:
        return self.variant.key, self.lam


@dataclass(frozen=True)
class Tried:
    """A candidate, the number of its round, and what it measured on the validation data."""

    candidate: Candidate
    round: int
    outcome: Outcome

    @property
    def loss(self) -> Statistic:
        return self.outcome.statistics["bayes_test"]

    @property
    def score(self) -> float:
        """The loss, or infinity for a fit that failed."""
        return self.loss.value if math.isfinite(self.loss.value) else math.inf


class Search:
    """Chooses among candidates.

    Args:
        first: The user's model with the first method.
        fixed: Which of `model`, `prior`, `likelihood` and `method` the user has chosen.
        afterwards: The seconds that refitting a candidate would take.
    """

    def __init__(
        self, first: Variant, fixed: Collection[str], trials: Trials, afterwards: Callable[[Candidate], float]
    ) -> None:
        self._fixed = fixed
        self._trials = trials
        self._afterwards = afterwards
        is_open = not {"likelihood", "method"} & set(fixed) and has_flat_outputs(trials)
        is_real = is_open and first.likelihood.is_in_target_units
        # Around tied targets a density can grow without bound, and would win for no good reason.
        self._varies_noise = is_real and are_continuous(trials.train.y)
        learns_noise = is_real and first.allows_noise_scale and not trials.root.request.start.warm_start
        self.network = self._with_method(first.with_constant_noise() if learns_noise else first)
        self.tried: list[Tried] = []
        self.untouched = replace(first, method=_AS_GIVEN) if trials.root.request.start.warm_start else None
        self.linear = self.network if first.network is LINEAR else self._linear_model(first)

    def first_round(self) -> list[Candidate]:
        """The network and the linear model always, and as many of their plain alternatives as there is time for."""
        needed = [Candidate(own) for own in (self.network, self.linear) if own]
        if self._varies_noise and not isinstance(self.network.network.model, keras.Model):
            kinds = Heteroscedastic(), HeteroscedasticStudentT()
            others = [replace(self.network, likelihood=kind, has_noise_scale=False) for kind in kinds]
        else:
            is_open = "prior" not in self._fixed and self.network.likelihood.is_classification
            others = [self._other_prior(own.variant) for own in needed if is_open]
        return self._affordable([Candidate(own) for own in others], [*{own.key: own for own in needed}.values()])

    def run(self, first_round: Sequence[Candidate]) -> Tried:
        """Return the best. A trained network stays as it is, unless a posterior is clearly better."""
        best = self._best_posterior(first_round)
        if self.untouched is None or not self._trials.can_plan(self.untouched):
            return best
        (untouched,) = self._try([Candidate(self.untouched)], 1)
        is_beaten = not math.isfinite(untouched.score) or is_better([best.loss], [untouched.loss])
        return best if is_beaten else untouched

    def _best_posterior(self, first_round: Sequence[Candidate]) -> Tried:
        """A later candidate must beat the best by a standard error, or noise would pick among equals."""
        best = min(self._try(first_round, 1), key=lambda own: own.score)
        promising: Collection[str] | None = None
        for number in range(2, _MOST_ROUNDS + 1 if math.isfinite(best.score) else 0):
            seen = {own.candidate.key for own in self.tried}
            start = best.candidate
            changes = {
                name: own
                for name, own in self._changes(replace(start, variant=self._trials.completed(start.variant)))
                if (promising is None or name in promising) and own.key not in seen
            }
            affordable = self._affordable(list(changes.values()))
            affordable = [own for own in affordable if self._trials.can_plan(own.variant)]
            names = [name for name, own in changes.items() if any(own is other for other in affordable)]
            results = dict(zip(names, self._try(affordable, number), strict=True))
            promising = [name for name, own in results.items() if own.score < best.score]
            winners = [results[name] for name in promising if is_better([results[name].loss], [best.loss])]
            if not winners:
                break
            best = min(winners, key=lambda own: own.score)
        return best

    def for_refit(self, candidate: Candidate) -> Candidate:
        """With more chains and longer ones, or as an ensemble, unless the user chose the method."""
        label, name, method = candidate.variant.method
        is_tied = isinstance(
            candidate.variant.prior, Learned
        )  # Its scales belong to the mode that they were learned in.
        if (
            "method" in self._fixed
            or is_tied
            or not method.is_bayesian
            or (method.is_chain and not method.is_full_batch)
        ):
            return candidate
        if method.is_chain:
            method = method.with_options(label, {"max_steps": 2 * method.max_steps})  # type: ignore[attr-defined]
        pooled = NamedMethod(label if method.is_chain else f"{label}-ensemble", f"{name},refit", Ensemble(method, 2))
        return replace(candidate, variant=replace(candidate.variant, method=pooled))

    def _linear_model(self, first: Variant) -> Variant | None:
        """With all that the user has chosen, but for a method that can't fit it."""
        if not has_flat_outputs(self._trials):
            return None
        own = linear_model(first, self._trials)
        own = replace(own, prior=first.prior) if "prior" in self._fixed else own
        if {"likelihood", "method"} & set(self._fixed) or not own.allows_noise_scale:
            own = replace(own, likelihood=first.likelihood, has_noise_scale=False)
        own = with_quick_method(own, self._trials)
        return self._trials.by_first_of([first.method, own.method], own) if "method" in self._fixed else own

    def _changes(self, start: Candidate) -> Iterator[tuple[str, Candidate]]:
        """By their names, with the likeliest to help first."""
        variant = start.variant
        is_chain = start.variant.method.method.is_chain
        # MFVI underfits by itself, so its best λ is seldom below 1, and often far above.
        yield "colder", replace(start, lam=start.lam * (2 if is_chain else 4))
        if "model" not in self._fixed and variant.network is not LINEAR and (larger := variant.network.larger):
            yield "larger", replace(start, variant=self._with_method(replace(variant, network=larger)))
        if "prior" not in self._fixed and not isinstance(variant.prior, Learned):
            yield "prior", replace(start, variant=self._other_prior(variant))
        if is_chain or variant.method.method.closed_form:
            yield "warmer", replace(start, lam=start.lam / 2)
        if self._varies_noise and variant.has_noise_scale:
            yield "tails", replace(start, variant=replace(variant, likelihood=HeteroscedasticStudentT()))
        if not is_chain and "method" not in self._fixed and not isinstance(variant.prior, Learned):
            sampled = replace(variant, method=named_method("sgld"))
            yield from [("sampler", Candidate(sampled))] * self._trials.takes(sampled)

    def _other_prior(self, variant: Variant) -> Variant:
        learns = variant.method.method.learns_prior and not variant.method.method.closed_form
        return replace(variant, prior=Learned() if learns else rescaled(variant.prior, _PRIOR_FACTOR))

    def _with_method(self, variant: Variant) -> Variant:
        return variant if "method" in self._fixed else with_quick_method(variant, self._trials)

    def _affordable(self, optional: Sequence[Candidate], needed: Sequence[Candidate] = ()) -> list[Candidate]:
        chosen = list(needed)
        for candidate in optional:
            seconds = self._trials.seconds([own.wanted for own in (*chosen, candidate)])
            chosen += [candidate] * self._trials.clock.allows(seconds + self._afterwards(candidate))
        return chosen

    def _try(self, candidates: Sequence[Candidate], number: int) -> list[Tried]:
        panels = self._trials.run(f"Round {number}", [own.wanted for own in candidates])
        tried = [Tried(own, number, panel.outcomes[0]) for own, panel in zip(candidates, panels, strict=True)]
        self.tried += tried
        return tried
