"""The Gaussian around a mode, with its curvature kept raw."""

import copy
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe.checks import InputError, boolean, positive_number
from tfp_cpe.core import noise
from tfp_cpe.core.archive import Arrays
from tfp_cpe.core.keras_internals import is_squashed, mask_of, with_mask
from tfp_cpe.core.likelihoods import Likelihood
from tfp_cpe.core.posterior import Posterior
from tfp_cpe.core.priors import Normal, Prior, as_prior
from tfp_cpe.core.tempering import penalty_weight
from tfp_cpe.methods.laplace.tangent import NO_TANGENT, linearise
from tfp_cpe.metrics.losses import bayes_statistic
from tfp_cpe.random_streams import RandomStream

_POWERS_OF_TEN = range(-2, 9)


@dataclass(frozen=True)
class Block:
    """The curvature of the mean NLL over some of the model's weights, by its eigenvalues.

    Attributes:
        positions: Which weights, end to end.
        eigenvalues: A vector for a diagonal block, and [inputs, outputs] for a Kronecker product.
        rows, columns: The eigenvectors of the two Kronecker factors. Empty for a diagonal block.
    """

    positions: NDArray[Any]
    eigenvalues: NDArray[Any]
    rows: NDArray[Any]
    columns: NDArray[Any]

    def from_eigenbasis(self, values: NDArray[Any]) -> NDArray[Any]:
        return (self.rows @ values.astype(self.rows.dtype) @ self.columns.T if self.rows.size else values).ravel()

    def to_eigenbasis(self, vector: NDArray[Any]) -> NDArray[Any]:
        values = vector.reshape(self.eigenvalues.shape)
        return self.rows.T @ values.astype(self.rows.dtype) @ self.columns if self.rows.size else values


class LaplaceGaussian(Posterior):
    """N(θ*, (c·λN·F + I/σ²)⁻¹), which `tfp_cpe.laplace` returns. F is the curvature of the mean NLL at θ*.

    Attributes:
        prior: N(0, σ²).
        lam: λ.
        curvature_scale: c.
        linearised: Whether a draw is f(θ*) + J·(θ − θ*), and not the network f(θ).
    """

    kind = "laplace"

    def __init__(self, model: keras.Model, likelihood: Likelihood, num_data: int, has_tangent: bool) -> None:
        super().__init__(model, likelihood)
        self._num_data, self._has_tangent = num_data, has_tangent
        self._blocks: list[Block] = []
        self.prior: Prior = Normal()
        self.lam, self.curvature_scale, self.linearised = 1.0, 1.0, False

    def replace(
        self,
        *,
        prior: Prior | None = None,
        lam: float | None = None,
        curvature_scale: float | None = None,
        linearised: bool | None = None,
    ) -> Self:
        """The same mode and curvature under other settings, at no cost. A sweep refits the mode as well."""
        other = copy.copy(self)
        other.prior = normal_prior(prior or self.prior)
        other.lam = positive_number("lam", self.lam if lam is None else lam)
        scale = self.curvature_scale if curvature_scale is None else curvature_scale
        other.curvature_scale = positive_number("curvature_scale", scale)
        if linearised is not None and boolean("linearised", linearised) != self.linearised:
            if linearised and not self._has_tangent:
                raise InputError(NO_TANGENT)
            other.linearised = linearised
            other._forget_traces()
        return other

    def tune_scale(self, validation: Any, *, scale_prior: bool = False, num_draws: int = 16, seed: int = 0) -> Self:
        """The posterior whose `curvature_scale` has the lowest Bayes loss on `validation`.

        It tries the powers of ten from 0.01 to 1e8, then half a power either side of the best.

        Args:
            scale_prior: Scale the prior's precision too, as in the SWAG paper's section 2.1 and not its appendix B.3.
                A deep network that isn't linearised needs this, or its unused units wake up in every draw.
        """
        tuned = self._tuned(validation, boolean("scale_prior", scale_prior), num_draws, seed)
        if not _POWERS_OF_TEN[0] < math.log10(tuned.curvature_scale) < _POWERS_OF_TEN[-1]:
            meaning = "The narrowest" if tuned.curvature_scale > 1 else "The widest"
            warnings.warn(
                f"{meaning} posterior of the search predicts best, so the curvature is of no help.", stacklevel=2
            )
        return tuned

    def _tuned(self, validation: Any, scale_prior: bool, num_draws: int = 16, seed: int = 0) -> Self:
        examples = self._examples("validation", validation)
        self.predict(examples.at_hand[:1], num_draws=1)  # Compiles once, for all the copies.
        losses: dict[float, float] = {}

        def scaled(power: float) -> Any:
            prior = Normal(self.prior.scale * 10.0 ** (-power / 2)) if scale_prior else None
            return self.replace(curvature_scale=10.0**power, prior=prior)

        def best_of(powers: Sequence[float]) -> float:
            for power in powers:
                loss = bayes_statistic(scaled(power).log_likelihoods(examples, num_draws=num_draws, seed=seed)).value
                losses[power] = math.inf if math.isnan(loss) else loss
            return min(losses, key=losses.__getitem__)

        coarse = best_of(_POWERS_OF_TEN)
        return scaled(best_of([coarse - 0.5, coarse + 0.5]))

    def _precision(self, block: Block) -> NDArray[Any]:
        data_weight = self.curvature_scale / penalty_weight(self.lam, self._num_data)
        return data_weight * block.eigenvalues + 1 / self.prior.scale**2

    def _sample(self, index: int, seed: int) -> list[Any]:
        weights = self._values
        for stream, block in enumerate(self._blocks):
            standard = noise.normal_array(block.eigenvalues.shape, RandomStream.WEIGHT_NOISE.key(seed, stream), index)
            offset = block.from_eigenbasis(standard / np.sqrt(self._precision(block)))
            weights = self._replaced(weights, block.positions, self._vector(self._values, block.positions) + offset)
        return weights

    def _newton_step(self, gradients: Sequence[Any]) -> list[Any]:
        """The way to the minimum of the quadratic, given the training loss's gradient for each of the weights."""
        steps = [tf.zeros_like(value) for value in self._values]
        for block in self._blocks:
            slopes = block.to_eigenbasis(self._vector(gradients, block.positions))
            step = -slopes / (self._precision(block) * penalty_weight(self.lam, self._num_data))
            steps = self._replaced(steps, block.positions, block.from_eigenbasis(step))
        return steps

    def _outputs(self, weights: Sequence[Any], x: Any) -> Any:
        if not self.linearised:
            return super()._outputs(weights, x)
        offsets = {int(i): weights[i] - self._values[i] for block in self._blocks for i in block.positions}
        in_logits = self.likelihood.takes_logits
        at_mode, *terms = linearise(self._model, self._values, offsets, x, in_logits=in_logits)
        outputs = self.likelihood.squash(tf.add(*terms)) if in_logits and is_squashed(at_mode) else tf.add(*terms)
        return with_mask(outputs, mask_of(at_mode))

    def _arrays(self) -> Arrays:
        settings = [
            self._num_data,
            self.prior.scale,
            self.lam,
            self.curvature_scale,
            self.linearised,
            self._has_tangent,
        ]
        arrays = {f"{name}{i}": array for i, block in enumerate(self._blocks) for name, array in vars(block).items()}
        return {name: array.view for name, array in (arrays | {"settings": np.array(settings, np.float64)}).items()}

    @classmethod
    def _restore(cls, model: keras.Model, likelihood: Likelihood, arrays: Arrays) -> Self:
        num_data, prior_scale, lam, scale, linearised, has_tangent = arrays["settings"]().tolist()
        count = sum(name.startswith("positions") for name in arrays)
        posterior = cls(model, likelihood, int(num_data), bool(has_tangent))
        posterior._blocks = [Block(*(arrays[f"{name}{i}"]() for name in Block.__annotations__)) for i in range(count)]
        return posterior.replace(prior=Normal(prior_scale), lam=lam, curvature_scale=scale, linearised=bool(linearised))


def normal_prior(prior: Any) -> Prior:
    if not isinstance(prior := as_prior(prior), Normal):
        raise InputError(f"The Laplace approximation needs a Normal prior, whose curvature is constant, not {prior!r}.")
    return prior
