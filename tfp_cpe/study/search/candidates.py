"""How `fit` chooses: a first round of plain candidates, and then one change at a time to the best so far."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import keras
import numpy as np

from tfp_cpe.likelihoods import HeteroscedasticStudentT
from tfp_cpe.likelihoods.inference import are_continuous
from tfp_cpe.methods.baselines.network import AsGiven, EarlyStopped
from tfp_cpe.methods.baselines.scikit_learn import ScikitLearn
from tfp_cpe.methods.ensemble import Ensemble
from tfp_cpe.networks.trained import has_fresh_head
from tfp_cpe.priors import Learned
from tfp_cpe.study.baselines import ROLES
from tfp_cpe.study.learning.trunks import lam_by_size
from tfp_cpe.study.planning.variant import NamedMethod, Variant
from tfp_cpe.study.search.clock import Rounds
from tfp_cpe.study.search.networks import LINEAR, larger, plainer
from tfp_cpe.study.search.quick_methods import (
    LAST_LAYER,
    MFVI,
    TIED_MFVI,
    allows_noise_scale,
    has_flat_outputs,
    named_method,
    richer_likelihoods,
    simple_linear_model,
    with_constant_noise,
    with_one_noise,
    with_quick_method,
)
from tfp_cpe.study.search.ranking import Candidate, Tried, lowest, winner_among
from tfp_cpe.study.search.trials import Trials
from tfp_cpe.training.chains.method import ChainMethod

_MOST_ROUNDS = 4
_PRIOR_FACTOR = 3.0
_FACTOR_AROUND_TRAINED_WEIGHTS = 2.0
_WEIGHTS_PER_MOVING_WEIGHT = 10
_LAM_FOR_LAST_LAYER = 4.0
_AS_GIVEN = NamedMethod("as-given", "as-given", AsGiven())


class Fixed(NamedTuple):
    """What the user has chosen, and no candidate changes."""

    model: bool
    prior: bool
    likelihood: bool
    method: bool


class Search:
    """Chooses among candidates. A new kind of candidate is a `yield` in `_changes`.

    Give it a name of its own, and skip it if the user has fixed what it changes. `key_of` must tell it from its parent,
    or it counts as tried.

    Args:
        first: The user's model with the first method.
        trials, refits: They fit on the data for choosing, and on all but the test data.

    Attributes:
        tried: All the candidates so far.
    """

    def __init__(self, first: Variant, fixed: Fixed, trials: Trials, refits: Trials) -> None:
        self._fixed = fixed
        self._trials = trials
        self._refits = refits
        self.tried: list[Tried] = []
        is_trained = trials.first.procedure.start.warm_start
        # Only a posterior can be trusted with weights for the noise, which a single network would shrink to 0.
        method = first.method.method
        is_likelihood_open = not fixed.likelihood and has_flat_outputs(trials) and method.is_bayesian
        self._is_noise_open = is_likelihood_open and first.likelihood.is_in_target_units and not method.closed_form
        # Around tied targets a density can grow without bound, and would win for no good reason.
        self._varies_noise = self._is_noise_open and are_continuous(trials.dataset.train.y)
        is_prior_ours = not is_trained and not first.prior.is_per_tensor
        network = first
        if self._is_noise_open and is_prior_ours and allows_noise_scale(first):
            network = trials.first_taken([self._with_method(with_constant_noise(first)), first])
        self._network = self._with_method(network)
        self._has_images = np.ndim(keras.tree.flatten(trials.dataset.train.at_hand.x)[0]) == 4
        self._untouched = None
        if is_trained and not has_fresh_head(trials.first.whole.template.specimen()):
            self._untouched = replace(first, method=_AS_GIVEN)
        # In fine-tuning, the last layer alone has been the linear model.
        self._quick_roles = ["constant"] if trials.fine_tunes(self._network) else ["linear", "boosting", "constant"]
        self._linear = self._network if first.network is LINEAR else self._linear_model(first)

    def first_round(self) -> list[Candidate]:
        """Return the network and the linear model, and as many of their plain alternatives as there is time for."""
        if self._trials.fine_tunes(self._network):
            return self._first_round_of_fine_tuning()
        needed = [self._network]
        if self._linear is not None and self._linear is not self._network:
            needed.append(self._linear)
        alternatives = []
        if self._varies_noise and not self._network.network.is_built:
            for likelihood in richer_likelihoods(self._refits):
                alternatives.append(replace(self._network, likelihood=likelihood, has_noise_scale=False))
        elif self._network.likelihood.is_classification and not self._fixed.prior:
            alternatives = [_less_regularised(variant) for variant in needed]
        chosen = [self._at_first_lam(variant) for variant in needed]
        for candidate in map(self._at_first_lam, filter(self._trials.takes, alternatives)):
            if self._has_time_for(candidate, beside=[*chosen, *self._plain_network()]):
                chosen.append(candidate)
        return chosen

    def run(self, first_round: Sequence[Candidate]) -> Tried:
        """Return the best of the posteriors and the baselines."""
        # The plain network takes long, so it runs beside the first round. The others follow the best likelihood.
        opening = self._try([*first_round, *self._plain_network()], 1, self._after_posteriors(first_round[0]))
        best = self._best_posterior(opening[: len(first_round)])
        quick = self._baselines(best.candidate.variant, self._quick_roles)
        if self._untouched is not None and self._trials.can_complete(self._untouched):
            quick.append(Candidate(self._untouched))
        plain = opening[len(first_round) :]
        posteriors = [tried for tried in self.tried if not any(tried is baseline for baseline in plain)]
        closing = self._try(quick, self.tried[-1].round + 1, self._after_choice(best.candidate))
        return winner_among(best, [*plain, *closing], posteriors)

    def least_work(self, first_round: Sequence[Candidate]) -> Rounds:
        """Return the rounds of the search and of the last fits, if no change to the first round is tried."""
        opening = self._trials.costs([candidate.wanted for candidate in (*first_round, *self._plain_network())])
        return [opening, *self._after_posteriors(first_round[0])]

    def last_baselines(self) -> Rounds:
        """Return the round of the baselines on the test data, if there is such data."""
        if self._refits.first.whole.parts.test is None:
            return []
        return [self._refits.costs_of_baselines(self._with_one_noise(self._network), ROLES)]

    def completed(self, candidate: Candidate) -> Candidate:
        """Return it with its likelihood's parameter held at the value that was learned for it."""
        return Candidate(self._trials.completed(candidate.variant), candidate.lam)

    def for_refit(self, candidate: Candidate) -> Candidate:
        """Return it with more chains and longer ones, or as an ensemble, unless the user chose the method."""
        label, name, method = candidate.variant.method
        if isinstance(method, ScikitLearn):
            deployed = NamedMethod(label, f"{name},deployed", replace(method, is_deployed=True))
            return Candidate(replace(candidate.variant, method=deployed))
        has_learned_prior = isinstance(candidate.variant.prior, Learned)  # Its scales belong to one mode.
        is_costly_chain = method.is_chain and not method.is_full_batch
        stays_in_one_mode = self._trials.fine_tunes(candidate.variant) and not method.is_chain
        if self._fixed.method or has_learned_prior or stays_in_one_mode or is_costly_chain or not method.is_bayesian:
            return candidate
        if not isinstance(method, ChainMethod):
            label = f"{label}-ensemble"
        elif method.max_steps is not None:
            method = replace(method, max_steps=2 * method.max_steps)
        pooled = NamedMethod(label, f"{name},refit", Ensemble(method, members=2))
        return Candidate(replace(candidate.variant, method=pooled), candidate.lam)

    def for_baselines(self, winner: Variant) -> Variant:
        """Return the variant whose network and likelihood the last baselines take."""
        if self._untouched is not None:
            return self._trials.completed(self._untouched)
        return self._with_one_noise(winner)

    def _changes(self, start: Candidate) -> Iterator[tuple[str, Candidate]]:
        """Yield each change to `start` with its name, the likeliest to help first."""
        variant, lam = start
        method = variant.method.method
        is_learned = isinstance(variant.prior, Learned)
        # MFVI underfits by itself, so its best λ is seldom below 1, and often far above.
        yield "colder", Candidate(variant, lam * (2 if method.is_chain else 4))
        if not self._fixed.model:
            yield from self._other_networks(start)
        if not self._fixed.prior and not is_learned and variant.prior.is_scalable:
            yield "prior", Candidate(_less_regularised(variant), lam)
        if method.is_chain or method.closed_form:
            yield "warmer", Candidate(variant, lam / 2)
        elif lam > 1:
            yield "warmer", Candidate(variant, max(lam / 4, 1.0))
        if self._varies_noise and variant.has_noise_scale:
            yield "tails", Candidate(replace(variant, likelihood=HeteroscedasticStudentT()), lam)
        if variant.is_augmented:
            yield "unaugmented", Candidate(replace(variant, augment="none"), lam)
        if self._has_images and not self._fixed.method and variant.method in (MFVI, TIED_MFVI):
            yield from self._other_methods_for_images(start)
        if not (method.is_chain or self._fixed.method or is_learned):
            sampled = replace(variant, method=named_method("sgld"))
            if self._trials.takes(sampled):
                yield "sampler", Candidate(sampled)

    def _other_networks(self, start: Candidate) -> Iterator[tuple[str, Candidate]]:
        variant, lam = start
        network = None if variant.network is LINEAR else larger(variant.network)
        if network is not None:
            yield "larger", Candidate(self._with_method(replace(variant, network=network)), lam)
        network = plainer(variant.network)
        if network is not None:
            yield "plainer", Candidate(replace(variant, network=network), lam)

    def _other_methods_for_images(self, start: Candidate) -> Iterator[tuple[str, Candidate]]:
        other_scales = TIED_MFVI if start.variant.method == MFVI else MFVI
        for name, method in (("scales", other_scales), ("swag", named_method("swag"))):
            variant = replace(start.variant, method=method)
            if self._trials.takes(variant):
                yield name, Candidate(variant, start.lam)

    def _first_round_of_fine_tuning(self) -> list[Candidate]:
        """The whole network, and its last layer alone, which is the linear model on its features."""
        whole = self._at_first_lam(self._network)
        last_layer = replace(self._network, method=LAST_LAYER)
        if self._fixed.method or not self._trials.takes(last_layer):
            return [whole]
        return [whole, Candidate(last_layer, _LAM_FOR_LAST_LAYER)]

    def _at_first_lam(self, variant: Variant) -> Candidate:
        """MFVI pays for every weight, so on images its best λ grows with the weights for each example."""
        fine_tunes = self._trials.fine_tunes(variant)
        if not variant.method.method.is_approximation or not (self._has_images or fine_tunes):
            return Candidate(variant)
        lam = self._trials.draft(variant).whole.num_weights / len(self._trials.dataset.train)
        if fine_tunes:  # Most of its weights need not leave the prior.
            lam /= _WEIGHTS_PER_MOVING_WEIGHT
        return Candidate(variant, lam_by_size(lam))

    def _baselines(self, like: Variant, roles: Collection[str]) -> list[Candidate]:
        """The baselines of those roles for a variant, where they keep to what the user has chosen."""
        has_other_noise = self._fixed.likelihood and not like.likelihood.is_classification
        if self._fixed.method or has_other_noise:
            return []
        variants = self._trials.baseline_variants(self._with_one_noise(like), roles)
        if not has_flat_outputs(self._trials):  # scikit-learn's could be scored, but not saved.
            return [Candidate(variant) for role, variant in variants.items() if role == "plain"]
        return [Candidate(variant) for variant in variants.values()]

    def _plain_network(self) -> list[Candidate]:
        """The network trained in the ordinary way, if it can be stopped on other rows than those that score it."""
        if self._untouched is not None:  # It may know every training row by heart, and is a candidate as it is.
            return []
        candidates = []
        for variant, _ in self._baselines(self._network, ["plain"]):
            label, name, method = variant.method
            assert isinstance(method, EarlyStopped)
            sparing = NamedMethod(label, f"{name},sparing", replace(method, spares_validation=True))
            candidates.append(Candidate(replace(variant, method=sparing)))
        return candidates

    def _with_one_noise(self, winner: Variant) -> Variant:
        """The variant whose network the baselines train: the winner's, or the first if the linear model won."""
        has_linear_won = self._linear is not None and winner.network is self._linear.network
        return with_one_noise(self._network if has_linear_won else winner, self._trials)

    def _best_posterior(self, first_round: Sequence[Tried]) -> Tried:
        best = lowest(first_round)
        if math.isinf(best.score):
            return best
        promising = None
        for round_number in range(2, _MOST_ROUNDS + 1):
            changes = self._next_round(best, promising)
            of_round = self._try(list(changes.values()), round_number, self._after_posteriors(best.candidate))
            results = dict(zip(changes, of_round, strict=True))
            promising = [name for name, tried in results.items() if tried.score < best.score]
            winners = [tried for tried in results.values() if tried.beats(best)]
            if not winners:
                break
            best = lowest(winners)
        return best

    def _next_round(self, best: Tried, promising: Collection[str] | None) -> dict[str, Candidate]:
        """The new changes to `best` that there is time for. After the first such round, only the `promising` kinds."""
        seen = {tried.candidate.key for tried in self.tried}
        start = self.completed(best.candidate)
        changes: dict[str, Candidate] = {}
        for name, candidate in self._changes(start):
            is_worth_trying = candidate.key not in seen and (promising is None or name in promising)
            if is_worth_trying and self._has_time_for(candidate, beside=changes.values()):
                changes[name] = candidate
        return {name: candidate for name, candidate in changes.items() if self._trials.can_complete(candidate.variant)}

    def _linear_model(self, first: Variant) -> Variant | None:
        """The linear model with all that the user has chosen, but for a method that can't fit it."""
        if not has_flat_outputs(self._trials):
            return None
        linear = simple_linear_model(first)
        if self._fixed.prior and not first.prior.is_per_tensor:  # Such a prior knows the user's network alone.
            linear = replace(linear, prior=first.prior)
        if not self._is_noise_open or not allows_noise_scale(linear):
            linear = replace(linear, likelihood=first.likelihood, has_noise_scale=False)
        linear = with_quick_method(linear, self._trials)
        if not self._fixed.method:
            return linear
        return self._trials.by_first_of([first.method, linear.method], linear)

    def _with_method(self, variant: Variant) -> Variant:
        return variant if self._fixed.method else with_quick_method(variant, self._trials)

    def _has_time_for(self, candidate: Candidate, beside: Collection[Candidate]) -> bool:
        of_round = self._trials.costs([other.wanted for other in (*beside, candidate)])
        clock = self._trials.clock
        # A baseline that would take longer than the last fit is cut, and rules out no candidate.
        limit = max(cost.usual for cost in (*of_round, *self._refits.costs([self.for_refit(candidate).wanted])))
        return clock.allows(clock.seconds([of_round, *self._after_posteriors(candidate)], limit))

    def _after_posteriors(self, winner: Candidate) -> Rounds:
        """What must still be fitted once the best posterior is known."""
        quick = self._trials.costs_of_baselines(self._with_one_noise(self._network), self._quick_roles)
        return [quick, *self._after_choice(winner)]

    def _after_choice(self, winner: Candidate) -> Rounds:
        return [self._refits.costs([self.for_refit(winner).wanted]), *self.last_baselines()]

    def _try(self, candidates: Sequence[Candidate], round_number: int, later: Rounds) -> list[Tried]:
        panels = self._trials.run(f"Round {round_number}", [candidate.wanted for candidate in candidates], later)
        pairs = zip(candidates, panels, strict=True)
        tried = [Tried(candidate, round_number, panel.results[0]) for candidate, panel in pairs]
        self.tried += tried
        return tried


def _less_regularised(variant: Variant) -> Variant:
    """The variant under a wider or a learned prior, and without any factors for the columns, which would go wild."""
    variant = replace(variant, network=plainer(variant.network) or variant.network)
    if variant.prior.is_per_tensor:
        return replace(variant, prior=variant.prior.rescaled(_FACTOR_AROUND_TRAINED_WEIGHTS))
    method = variant.method.method
    learns = method.learns_prior and not method.closed_form
    return replace(variant, prior=Learned() if learns else variant.prior.rescaled(_PRIOR_FACTOR))
