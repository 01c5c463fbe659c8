"""How well a fit predicts held-out data, as a function of its likelihood's free parameter."""

import math
from collections.abc import Sized
from dataclasses import dataclass

import numpy as np
from scipy import interpolate, special

from tfp_cpe.inputs.examples import Examples
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.scoring.positions import Positions, product_of
from tfp_cpe.posteriors.base import Posterior

REACH = 64  # The factor by which one profile can move the parameter.
_LOG_FACTORS = np.linspace(-math.log(REACH), math.log(REACH), 49)
_MOST_EXAMPLES = 2000
_MOST_TARGETS = 50_000


@dataclass(frozen=True)
class Profile:
    """The last axis of each array is that of the parameter's values: one, or one for each output.

    Attributes:
        value: The parameter that the fit was made with.
        scores: [factors on that value, examples, values]: the log-density of the model average at the targets.
        num_targets: How many targets each value has a say in.
        spread: The variance between the draws' outputs, where those are in the targets' units. Otherwise 0.
    """

    value: Array
    scores: Array
    num_targets: Array
    spread: Array

    @classmethod
    def measure(cls, posterior: Posterior, held_out: Examples, num_draws: int, seed: int) -> "Profile | None":
        """Return the profile of a posterior, or None if its predictions are not finite.

        A posterior's spread grows in step with the noise that it assumes, so the factors scale both.
        """
        likelihood = posterior.likelihood
        held_out = held_out.at_hand
        held_out = held_out[: min(_MOST_EXAMPLES, max(_MOST_TARGETS // held_out.y[0].size, 16))]
        value = np.asarray(getattr(likelihood, str(likelihood.free_parameter)))
        count = len(posterior) if isinstance(posterior, Sized) else num_draws
        outputs = posterior.outputs_by_draw(held_out, count, seed)
        shape = likelihood.positions(outputs.shape[1:])
        centre = outputs.mean(axis=0)
        weights = Positions(shape, product_of(posterior.predict(held_out, num_draws=1).mask, held_out.weights)).weights
        targets = np.concatenate([held_out.y.reshape(shape).astype(np.float64)] * len(outputs))

        def by_value(terms: Array) -> Array:
            return np.where(weights > 0, weights * terms, 0).reshape(len(held_out), -1, value.size).sum(axis=1)

        def score(factor: float) -> Array:
            scaled = centre + factor * (outputs - centre) if likelihood.is_in_target_units else outputs
            log_p = likelihood.with_parameter(factor * value).distribution(np.concatenate(scaled)).log_prob(targets)
            return by_value(special.logsumexp(np.reshape(log_p, (len(outputs), *shape)), axis=0))

        counts = by_value(np.ones(shape)).sum(axis=0)
        spread = by_value(outputs.var(axis=0)).sum(axis=0) / counts if likelihood.is_in_target_units else 0 * counts
        scores = np.array([score(factor) for factor in np.exp(_LOG_FACTORS)])
        return cls(value.ravel(), scores, counts, spread) if np.isfinite(scores).all() else None

    def at(self, values: Array, column: int) -> Array:
        """Return the scores [values, examples] for other `values` of one of the parameters."""
        curve = interpolate.CubicSpline(_LOG_FACTORS, self.scores[..., column])
        return curve(np.clip(np.log(values / self.value[column]), _LOG_FACTORS[0], _LOG_FACTORS[-1]))
