"""The Gaussian around a mode, with its curvature kept raw."""

import copy
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend import noise
from tfp_cpe.aliases import Data, Tensor
from tfp_cpe.checks import InputError, boolean, positive_number
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.methods.laplace.tangent import NO_TANGENT, linearise
from tfp_cpe.metrics.estimate import Statistic
from tfp_cpe.metrics.losses import bayes_statistic
from tfp_cpe.posteriors.archive import Arrays
from tfp_cpe.posteriors.base import NUM_DRAWS, Posterior
from tfp_cpe.priors import Normal, Prior
from tfp_cpe.priors.base import weight_infos
from tfp_cpe.priors.learned import Scales, is_unlearned, towards_most_evidence
from tfp_cpe.priors.term import as_prior, prior_terms, require_normal
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.training.tempering import penalty_weight

_POWERS_OF_TEN = range(-2, 9)
_POWERS_FOR_THE_SPREAD = 0, 1, 2, 3, 5
_MAX_ITERATIONS = 100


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

    def row_variances(self, precision: NDArray[Any]) -> NDArray[np.float64]:
        """Each weight's variance, end to end. In a Kronecker product it is averaged over each input's row."""
        variances = 1 / precision.astype(np.float64)
        return np.repeat(self.rows**2 @ variances.mean(axis=1), variances.shape[1]) if self.rows.size else variances

    def to_eigenbasis(self, vector: NDArray[Any]) -> NDArray[Any]:
        values = vector.reshape(self.eigenvalues.shape)
        return self.rows.T @ values.astype(self.rows.dtype) @ self.columns if self.rows.size else values


class LaplaceGaussian(Posterior):
    """N(θ*, (c·λN·F + I/σ²)⁻¹), which `tfp_cpe.laplace` returns. F is the curvature of the mean NLL at θ*.

    Args:
        model, likelihood: As for `Posterior`.
        num_data: N.
        has_tangent: Whether TensorFlow can differentiate the model in the way that `linearised` needs.

    Attributes:
        prior: The Gaussian prior. None after loading, if it had a σ for each tensor. With a Kronecker product, such a
            prior enters by its diagonal in that product's eigenbasis.
        lam: λ.
        curvature_scale: c.
        linearised: Whether a draw is f(θ*) + J·(θ − θ*), and not the network f(θ).
    """

    kind = "laplace"

    def __init__(self, model: keras.Model, likelihood: Likelihood, num_data: int, has_tangent: bool) -> None:
        super().__init__(model, likelihood)
        self._num_data = num_data
        self._has_tangent = has_tangent
        self._blocks: list[Block] = []
        self.prior: Prior | None = Normal()
        self._prior_scales = np.ones(len(self._variables))
        self.lam = 1.0
        self.curvature_scale = 1.0
        self.linearised = False

    def replace(
        self,
        *,
        prior: Prior | None = None,
        lam: float | None = None,
        curvature_scale: float | None = None,
        linearised: bool | None = None,
    ) -> Self:
        """Return the same mode and curvature under other settings, at no cost. A sweep refits the mode as well.

        Args:
            prior, lam, curvature_scale, linearised: New values of those attributes. None keeps the present one. A
                `Learned` prior gets the scales that maximise the evidence at this mode.
        """
        other = copy.copy(self)
        if prior is not None:
            covered = [int(position) for block in self._blocks for position in block.positions]
            other.prior = as_prior(prior)
            other._prior_scales = self._prior_scales.copy()
            variables = [self._variables[position] for position in covered]
            require_normal(other.prior, self._model, "The Laplace approximation", variables)
            other._prior_scales[covered] = [term.scale for term in prior_terms(other.prior, self._model, variables)]
        other.lam = positive_number("lam", self.lam if lam is None else lam)
        scale = self.curvature_scale if curvature_scale is None else curvature_scale
        other.curvature_scale = positive_number("curvature_scale", scale)
        if linearised is not None and boolean("linearised", linearised) != self.linearised:
            if linearised and not self._has_tangent:
                raise InputError(NO_TANGENT)
            other.linearised = linearised
            other._forget_traces()
        if prior is not None and is_unlearned(prior):
            other._maximise_evidence(prior)
        return other

    def _maximise_evidence(self, prior: Prior) -> None:
        """Set each tensor's prior scale to where the evidence at this mode is highest."""
        for block in self._blocks:
            terms = prior_terms(prior, self._model, [self._variables[position] for position in block.positions])
            offsets = [np.ravel(term.offset(self.weights[i])) for term, i in zip(terms, block.positions, strict=True)]
            sizes = np.array(list(map(len, offsets)))
            start = np.array([term.scale for term in terms])
            squares = np.array([np.sum(np.square(own, dtype=np.float64)) for own in offsets])
            for _ in range(_MAX_ITERATIONS):
                before = self._prior_scales[block.positions]
                variances = np.add.reduceat(block.row_variances(self._precision(block)), np.cumsum(sizes) - sizes)
                self._prior_scales[block.positions] = towards_most_evidence(before, sizes, squares, variances, start)
                if np.allclose(self._prior_scales[block.positions], before, rtol=1e-4, atol=0):
                    break

    def _learned_scales(self) -> Scales:
        covered = sorted(int(position) for block in self._blocks for position in block.positions)
        infos = weight_infos(self._model, [self._variables[position] for position in covered])
        pairs = zip(covered, infos, strict=True)
        return {str(info.index): [self._prior_scales[position : position + 1]] for position, info in pairs}

    def tune_scale(self, validation: Data, *, scale_prior: bool = False, num_draws: int = 16, seed: int = 0) -> Self:
        """Return the posterior whose `curvature_scale` has the lowest Bayes loss on `validation`.

        It tries the powers of ten from 0.01 to 1e8, then half a power either side of the best.

        Args:
            validation: Held-out data to choose on.
            num_draws, seed: The draws that measure each candidate.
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

    def _tuned(self, validation: Data, scale_prior: bool, num_draws: int = 16, seed: int = 0) -> Self:
        losses = self._losses_by_power(validation, _POWERS_OF_TEN, scale_prior, num_draws, seed)
        return self._scaled(10.0 ** _best_power(losses), scale_prior)

    def _with_sound_spread(self, held_out: Data, seed: int) -> Self:
        """With its whole covariance scaled by the factor that predicts best. The limit of that is the mode itself."""
        losses = self._losses_by_power(held_out, _POWERS_FOR_THE_SPREAD, True, NUM_DRAWS, seed)
        return self._scaled(10.0 ** _best_power(losses), scale_prior=True)

    def _losses_by_power(
        self, data: Data, powers: Sequence[float], scale_prior: bool, num_draws: int, seed: int
    ) -> dict[float, Statistic]:
        """The Bayes loss for a factor of ten to each of the `powers`, and to half a power either side of the best."""
        examples = self._examples("validation", data)
        self.predict(examples.at_hand[:1], num_draws=1)  # Compiles once, for all the copies.

        def loss(power: float) -> Statistic:
            scaled = self._scaled(10.0**power, scale_prior)
            return bayes_statistic(np.asarray(scaled.log_likelihoods(examples, num_draws=num_draws, seed=seed)))

        losses: dict[float, Statistic] = {power: loss(power) for power in powers}
        coarse = _best_power(losses)
        return losses | {power: loss(power) for power in (coarse - 0.5, coarse + 0.5)}

    def _scaled(self, factor: float, scale_prior: bool) -> Self:
        """With `factor` on the curvature, and with `scale_prior` on the whole precision."""
        other = self.replace(curvature_scale=factor)
        if scale_prior and factor != 1:
            other.prior = Normal(self.prior.scale / math.sqrt(factor)) if isinstance(self.prior, Normal) else None
            other._prior_scales = self._prior_scales / math.sqrt(factor)
        return other

    def _precision(self, block: Block) -> NDArray[Any]:
        data_weight = self.curvature_scale / penalty_weight(self.lam, self._num_data)
        of_prior = 1 / self._prior_scales[block.positions] ** 2
        if not np.ptp(of_prior):
            return data_weight * block.eigenvalues + float(of_prior[0])
        sizes = [math.prod(self._variables[position].shape) for position in block.positions]
        of_prior = np.repeat(of_prior, sizes).reshape(block.eigenvalues.shape)
        return data_weight * block.eigenvalues + (block.rows.T**2 @ of_prior if block.rows.size else of_prior)

    def sample(self, index: int, seed: int) -> list[Any]:
        weights = self.weights
        for stream, block in enumerate(self._blocks):
            standard = noise.normal_array(block.eigenvalues.shape, RandomStream.WEIGHT_NOISE.key(seed, stream), index)
            offset = block.from_eigenbasis(standard / np.sqrt(self._precision(block)))
            weights = self._replaced(weights, block.positions, self._vector(self.weights, block.positions) + offset)
        return weights

    def _newton_step(self, gradients: Sequence[Any]) -> list[Any]:
        """The way to the minimum of the quadratic, given the training loss's gradient for each of the weights."""
        steps = [tf.zeros_like(value) for value in self.weights]
        for block in self._blocks:
            slopes = block.to_eigenbasis(self._vector(gradients, block.positions))
            step = -slopes / (self._precision(block) * penalty_weight(self.lam, self._num_data))
            steps = self._replaced(steps, block.positions, block.from_eigenbasis(step))
        return steps

    def _draw(self, index: int, seed: int) -> list[Any]:
        return [*self.sample(index, seed), *self.weights * self.linearised]

    @property
    def _may_use_xla(self) -> bool:
        """XLA's second gradient of max pooling exists for float32 alone, and is inexact there."""
        return not self.linearised

    def _outputs(self, weights: Sequence[Any], x: Tensor) -> Tensor:
        if not self.linearised:
            return super()._outputs(weights, x)
        mode = weights[len(self.weights) :]
        offsets = {int(i): weights[i] - mode[i] for block in self._blocks for i in block.positions}
        given, *terms = linearise(self._model, mode, offsets, x, self.likelihood)
        return self.likelihood.outputs_like(given, tf.add(*terms))

    def arrays(self) -> Arrays:
        settings = [
            self._num_data,
            self.prior.scale if isinstance(self.prior, Normal) else math.nan,
            self.lam,
            self.curvature_scale,
            self.linearised,
            self._has_tangent,
        ]
        arrays = {f"{name}{i}": array for i, block in enumerate(self._blocks) for name, array in vars(block).items()}
        arrays |= {"settings": np.array(settings, np.float64), "prior_scales": self._prior_scales}
        return {name: array.view for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, model: keras.Model, likelihood: Likelihood, arrays: Arrays) -> Self:
        num_data, prior_scale, lam, scale, linearised, has_tangent = arrays["settings"]().tolist()
        count = sum(name.startswith("positions") for name in arrays)
        posterior = cls(model, likelihood, int(num_data), bool(has_tangent))
        posterior._blocks = [Block(*(arrays[f"{name}{i}"]() for name in Block.__annotations__)) for i in range(count)]
        posterior.prior = None if math.isnan(prior_scale) else Normal(prior_scale)
        posterior._prior_scales = arrays.get("prior_scales", lambda: np.full(len(model.weights), prior_scale))()
        return posterior.replace(lam=lam, curvature_scale=scale, linearised=bool(linearised))


def _best_power(losses: Mapping[float, Statistic]) -> float:
    return min(losses, key=lambda power: np.nan_to_num(losses[power].value, nan=math.inf))
