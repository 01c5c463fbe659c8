"""From a trained model to its Laplace approximation."""

import warnings

import keras
import numpy as np
from scipy import linalg

from tfp_cpe.aliases import Data
from tfp_cpe.checks import InputError, boolean, known_name
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.methods.laplace.coverage import Coverage
from tfp_cpe.methods.laplace.posterior import Block, LaplaceGaussian
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.priors import Prior
from tfp_cpe.priors.term import require_normal
from tfp_cpe.training import curvature
from tfp_cpe.training.curvature import KroneckerPair
from tfp_cpe.training.method import Target
from tfp_cpe.training.on_features import measured_on_features


class CurvatureOverflowError(InputError):
    """The curvature is not finite. In a sweep, this counts as a fit that diverged."""


def laplace(
    model: keras.Model,
    train: Data,
    likelihood: Likelihood,
    *,
    prior: Prior | None = None,
    lam: float = 1.0,
    structure: str = "diagonal",
    last_layer: bool = False,
    linearised: bool = True,
    validation: Data | None = None,
) -> LaplaceGaussian:
    """The Gaussian around a trained model's weights, with the precision λN·F + I/σ².

    F is the Fisher information for one example, averaged over `train`. The weights are taken for the mode, so
    train them on mean NLL + ‖θ‖²/(2λNσ²). The model is called as in inference, and is left as it is.

    Each output costs one backward pass over the data, or two for `kfac`, and past 16 outputs 16 random directions stand
    in for them. Under `diagonal`, layers other than Dense and Conv2D go one example at a time, which is slow.

    Args:
        model: A trained Keras model.
        train: The data that it was trained on: a pair `(x, y)`, or a batched `tf.data.Dataset`.
        likelihood: One of `tfp_cpe.likelihoods`.
        prior: `FanIn()` by default, or `Normal`. `Learned` maximises the evidence at the given weights.
        lam: λ, the power of the likelihood.
        structure: `diagonal`, over any trainable weights, or `kfac`, a Kronecker product for each Dense and Conv2D
            layer. There a warning names the other layers, which stay fixed.
        last_layer: Cover only the last layer that has trainable weights.
        linearised: Predict with the network's tangent at the mode. Drawing the network itself predicts badly
            unless it is shallow, or the curvature is scaled up.
        validation: Data that the model has not been trained on. The whole covariance is then scaled by the factor that
            predicts it best, since the raw one is often far too wide.

    Returns:
        A posterior that also has `replace`, for another prior or λ, and `tune_scale`.
    """
    target = Target.checked(model, train, prior, likelihood, lam)
    require_normal(target.prior, model, "The Laplace approximation")
    is_kfac = known_name("structure", structure, ("diagonal", "kfac")) == "kfac"
    coverage = Coverage.plan(model, target.train, is_kfac, boolean("last_layer", last_layer), linearised)
    for notice in coverage.notices:
        warnings.warn(str(notice), stacklevel=2)
    posterior = approximate(model, target, coverage).replace(linearised=linearised)
    if validation is None:
        return posterior
    return posterior._with_sound_spread(validation, seed=0)


def approximate(model: keras.Model, target: Target, coverage: Coverage) -> LaplaceGaussian:
    """`laplace`, on checked arguments, and not yet linearised."""
    posterior = LaplaceGaussian(model, target.likelihood, len(target.train), coverage.has_tangent)
    reduced = measured_on_features(model, target)
    if coverage.kronecker_layers:
        posterior._blocks = _kronecker_blocks(posterior, reduced.network, reduced.target, coverage.kronecker_layers)
    else:
        posterior._blocks = [_diagonal_block(posterior, reduced.network, reduced.target, coverage.variables)]
    return posterior.replace(prior=target.prior, lam=target.lam)


def _diagonal_block(
    posterior: LaplaceGaussian, model: keras.Model, target: Target, variables: list[keras.Variable]
) -> Block:
    """The curvature's diagonal over all the `variables`."""
    diagonal = curvature.diagonal(model, target.likelihood, target.train, variables)
    positions = np.array(posterior._locate(variables))
    return Block(positions, _finite(diagonal), rows=np.empty(0), columns=np.empty(0))


def _kronecker_blocks(
    posterior: LaplaceGaussian, model: keras.Model, target: Target, layers: list[keras.Layer]
) -> list[Block]:
    """The curvature of each layer, by its diagonal in the eigenbasis of its Kronecker factors."""
    factors = curvature.kronecker_factors(model, target.likelihood, target.train, layers)
    bases = []
    for layer, pair in zip(layers, factors, strict=True):
        of_inputs = _eigenvectors(pair.of_inputs, layer.variable_dtype)
        of_outputs = _eigenvectors(pair.of_outputs, layer.variable_dtype)
        bases.append(KroneckerPair(of_inputs, of_outputs))
    del factors  # They can take gigabytes.

    diagonals = curvature.rotated_diagonals(model, target.likelihood, target.train, layers, bases)
    blocks = []
    for layer, diagonal, basis in zip(layers, diagonals, bases, strict=True):
        positions = np.array(posterior._locate(layer.weights))
        blocks.append(Block(positions, _finite(diagonal), rows=basis.of_inputs, columns=basis.of_outputs))
    return blocks


def _eigenvectors(factor: Array, dtype: str) -> Array:
    _, vectors = linalg.eigh(_finite(factor), driver="evd")
    return vectors.astype(dtype)


def _finite(array: Array) -> Array:
    if not np.isfinite(array).all():
        raise CurvatureOverflowError(
            "The curvature is not finite. Check whether training diverged, and standardise the data."
        )
    return array
