"""The Gaussian around a mode, with its curvature kept raw."""

import copy
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend import noise
from tfp_cpe.aliases import Data, Tensor
from tfp_cpe.checks import InputError, boolean, positive_number
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.methods.laplace.tangent import NO_TANGENT, linearise
from tfp_cpe.metrics.losses import bayes_statistic
from tfp_cpe.networks.features import remembering_features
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

    @property
    def is_diagonal(self) -> bool:
        """Whether its eigenbasis is that of the weights themselves."""
        return self.rows.size == 0

    def to_eigenbasis(self, vector: NDArray[Any]) -> NDArray[Any]:
        """From a value for each weight, end to end, to one for each eigenvalue."""
        values = vector.reshape(self.eigenvalues.shape)
        if self.is_diagonal:
            return values
        return self.rows.T @ values.astype(self.rows.dtype) @ self.columns

    def from_eigenbasis(self, values: NDArray[Any]) -> NDArray[Any]:
        """From a value for each eigenvalue to one for each weight, end to end."""
        if not self.is_diagonal:
            values = self.rows @ values.astype(self.rows.dtype) @ self.columns.T
        return values.ravel()

    def row_variances(self, precision: NDArray[Any]) -> NDArray[np.float64]:
        """Each weight's variance, end to end. In a Kronecker product it is averaged over each input's row."""
        variances = 1 / precision.astype(np.float64)
        if self.is_diagonal:
            return variances
        by_row = self.rows**2 @ variances.mean(axis=1)
        return np.repeat(by_row, variances.shape[1])


class _Settings(NamedTuple):
    """The array `settings` of a saved posterior, in its order. The prior's scale is NaN unless it is one `Normal`."""

    num_data: float
    prior_scale: float
    lam: float
    curvature_scale: float
    linearised: float
    has_tangent: float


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
        changed = copy.copy(self)
        if prior is not None:
            changed._set_prior(as_prior(prior))
        if lam is None:
            lam = self.lam
        changed.lam = positive_number("lam", lam)
        if curvature_scale is None:
            curvature_scale = self.curvature_scale
        changed.curvature_scale = positive_number("curvature_scale", curvature_scale)
        if linearised is not None:
            changed._set_linearised(boolean("linearised", linearised))
        if prior is not None and is_unlearned(prior):
            for block in self._blocks:
                changed._maximise_evidence(prior, block)
        return changed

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

    def sample(self, index: int, seed: int) -> list[Tensor]:
        weights = self.weights
        for stream, block in enumerate(self._blocks):
            standard = noise.normal_array(block.eigenvalues.shape, RandomStream.WEIGHT_NOISE.key(seed, stream), index)
            offset = block.from_eigenbasis(standard / np.sqrt(self._precision(block)))
            mode = self._vector(self.weights, block.positions)
            weights = self._replaced(weights, block.positions, mode + offset)
        return weights

    def arrays(self) -> Arrays:
        settings = _Settings(
            num_data=self._num_data,
            prior_scale=self.prior.scale if isinstance(self.prior, Normal) else math.nan,
            lam=self.lam,
            curvature_scale=self.curvature_scale,
            linearised=self.linearised,
            has_tangent=self._has_tangent,
        )
        arrays = {}
        for number, block in enumerate(self._blocks):
            for name, array in vars(block).items():
                arrays[f"{name}{number}"] = array
        arrays |= {"settings": np.array(settings, np.float64), "prior_scales": self._prior_scales}
        return {name: array.view for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, model: keras.Model, likelihood: Likelihood, arrays: Arrays) -> Self:
        settings = _Settings(*arrays["settings"]().tolist())
        posterior = cls(model, likelihood, int(settings.num_data), bool(settings.has_tangent))
        num_blocks = sum(name.startswith("positions") for name in arrays)
        posterior._blocks = [_read_block(arrays, number) for number in range(num_blocks)]
        posterior.prior = None if math.isnan(settings.prior_scale) else Normal(settings.prior_scale)
        if "prior_scales" in arrays:
            posterior._prior_scales = arrays["prior_scales"]()
        else:  # An older file has one scale for all tensors.
            posterior._prior_scales = np.full(len(model.weights), settings.prior_scale)
        return posterior.replace(
            lam=settings.lam, curvature_scale=settings.curvature_scale, linearised=bool(settings.linearised)
        )

    def _draw(self, index: int, seed: int) -> list[Tensor]:
        """The drawn weights, followed by the mode if the network is linearised."""
        weights = self.sample(index, seed)
        if self.linearised:
            return [*weights, *self.weights]
        return list(weights)

    @property
    def _may_use_xla(self) -> bool:
        # XLA's second gradient of max pooling exists for float32 alone, and is inexact there.
        return not self.linearised

    def _outputs(self, weights: Sequence[Tensor], x: Tensor) -> Tensor:
        if not self.linearised:
            return super()._outputs(weights, x)
        mode = weights[len(self.weights) :]
        offsets = {position: weights[position] - mode[position] for position in self._covered_positions()}
        tangent = linearise(self._model, mode, offsets, x, self.likelihood)
        return self.likelihood.outputs_like(tangent.outputs, tf.add(tangent.at_mode, tangent.change))

    def _covered_positions(self) -> list[int]:
        """Where the uncertain tensors stand among the model's weights."""
        return [int(position) for block in self._blocks for position in block.positions]

    def _precision(self, block: Block) -> NDArray[Any]:
        """The diagonal of c·λN·F + I/σ² in a block's eigenbasis."""
        data_weight = self.curvature_scale / penalty_weight(self.lam, self._num_data)
        of_data = data_weight * block.eigenvalues
        by_tensor = 1 / self._prior_scales[block.positions] ** 2
        if np.ptp(by_tensor) == 0:
            return of_data + float(by_tensor[0])
        sizes = [math.prod(self._variables[position].shape) for position in block.positions]
        of_prior = np.repeat(by_tensor, sizes).reshape(block.eigenvalues.shape)
        if block.is_diagonal:
            return of_data + of_prior
        return of_data + block.rows.T**2 @ of_prior

    def _newton_step(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        """The way to the minimum of the quadratic, given the training loss's gradient for each of the weights."""
        steps = [tf.zeros_like(value) for value in self.weights]
        for block in self._blocks:
            slopes = block.to_eigenbasis(self._vector(gradients, block.positions))
            curvatures = self._precision(block) * penalty_weight(self.lam, self._num_data)
            steps = self._replaced(steps, block.positions, block.from_eigenbasis(-slopes / curvatures))
        return steps

    def _set_linearised(self, linearised: bool) -> None:
        if linearised == self.linearised:
            return
        if linearised and not self._has_tangent:
            raise InputError(NO_TANGENT)
        self.linearised = linearised
        self._forget_traces()

    def _set_prior(self, prior: Prior) -> None:
        positions = self._covered_positions()
        variables = [self._variables[position] for position in positions]
        require_normal(prior, self._model, "The Laplace approximation", variables)
        self.prior = prior
        self._prior_scales = self._prior_scales.copy()  # A copy of the posterior shares the array.
        self._prior_scales[positions] = [term.scale for term in prior_terms(prior, self._model, variables)]

    def _maximise_evidence(self, prior: Prior, block: Block) -> None:
        """Set the prior scale of each tensor in a `block` to where the evidence at this mode is highest."""
        terms = prior_terms(prior, self._model, [self._variables[position] for position in block.positions])
        offsets = []
        for term, position in zip(terms, block.positions, strict=True):
            offsets.append(np.ravel(term.offset(self.weights[position])))
        sizes = np.array([len(offset) for offset in offsets])
        squares = np.array([np.sum(np.square(offset, dtype=np.float64)) for offset in offsets])
        first_weights = np.cumsum(sizes) - sizes
        start = np.array([term.scale for term in terms])
        for _ in range(_MAX_ITERATIONS):
            before = self._prior_scales[block.positions]
            variances = np.add.reduceat(block.row_variances(self._precision(block)), first_weights)
            after = towards_most_evidence(before, sizes, squares, variances, start)
            self._prior_scales[block.positions] = after
            if np.allclose(after, before, rtol=1e-4, atol=0):
                break

    def _learned_scales(self) -> Scales:
        """The prior's scale for each uncertain tensor, as `Learned.holding` takes them."""
        positions = sorted(self._covered_positions())
        infos = weight_infos(self._model, [self._variables[position] for position in positions])
        scales = {}
        for position, info in zip(positions, infos, strict=True):
            scales[str(info.index)] = [self._prior_scales[position : position + 1]]
        return scales

    def _tuned(self, validation: Data, scale_prior: bool, num_draws: int = 16, seed: int = 0) -> Self:
        """`tune_scale`, without its warning."""
        return self._best_scaled(validation, _POWERS_OF_TEN, scale_prior, num_draws, seed)

    def _with_sound_spread(self, held_out: Data, seed: int) -> Self:
        """A copy whose whole covariance is scaled to predict `held_out` best. The limit of that is the mode itself."""
        return self._best_scaled(held_out, _POWERS_FOR_THE_SPREAD, scale_prior=True, num_draws=NUM_DRAWS, seed=seed)

    @remembering_features()
    def _best_scaled(self, data: Data, powers: Sequence[float], scale_prior: bool, num_draws: int, seed: int) -> Self:
        """The scaled copy with the lowest Bayes loss on `data`.

        The factors tried are ten to each of the `powers`, and then to half a power either side of the best.
        """
        examples = self._examples("validation", data)
        self.predict(examples.at_hand[:1], num_draws=1)  # Compiles once, for all the copies.

        def loss_at(power: float) -> float:
            scaled = self._scaled(10.0**power, scale_prior)
            log_likelihoods = scaled.log_likelihoods(examples, num_draws=num_draws, seed=seed)
            return bayes_statistic(np.asarray(log_likelihoods)).value

        losses = {power: loss_at(power) for power in powers}
        coarse = _best_power(losses)
        for power in (coarse - 0.5, coarse + 0.5):
            losses[power] = loss_at(power)
        return self._scaled(10.0 ** _best_power(losses), scale_prior)

    def _scaled(self, factor: float, scale_prior: bool) -> Self:
        """A copy with `factor` on the curvature. With `scale_prior`, it is on the whole precision."""
        scaled = self.replace(curvature_scale=factor)
        if scale_prior and factor != 1:
            scaled.prior = Normal(self.prior.scale / math.sqrt(factor)) if isinstance(self.prior, Normal) else None
            scaled._prior_scales = self._prior_scales / math.sqrt(factor)
        return scaled


def _read_block(arrays: Arrays, number: int) -> Block:
    readers = [arrays[f"{field.name}{number}"] for field in fields(Block)]
    return Block(*(read() for read in readers))


def _best_power(losses: Mapping[float, float]) -> float:
    """The power with the lowest loss. NaN counts as the highest."""
    return min(losses, key=lambda power: np.nan_to_num(losses[power], nan=math.inf))
