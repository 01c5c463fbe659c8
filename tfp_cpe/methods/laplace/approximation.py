"""From a trained model to its Laplace approximation."""

import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from scipy import linalg

from tfp_cpe.checks import InputError, known_name
from tfp_cpe.core import curvature
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.keras_internals import all_layers
from tfp_cpe.core.likelihoods import Likelihood
from tfp_cpe.core.method import Target
from tfp_cpe.core.priors import Prior
from tfp_cpe.layers.weight import refuse_variational
from tfp_cpe.methods.laplace.posterior import Block, LaplaceGaussian, normal_prior

_MAX_FACTOR_SIZE = 16_384


def laplace(
    model: keras.Model,
    train: Any,
    likelihood: Likelihood,
    *,
    prior: Prior | None = None,
    lam: float = 1.0,
    structure: str = "diagonal",
    last_layer: bool = False,
    linearised: bool = True,
) -> LaplaceGaussian:
    """The Gaussian around a trained model's weights, with the precision λN·F + I/σ².

    F is the Fisher information for one example, averaged over `train`. The weights are taken for the mode, so
    train them on mean NLL + ‖θ‖²/(2λNσ²). The model is called as in inference, and is left as it is.

    Args:
        train: The data that it was trained on: a pair `(x, y)`, or a batched `tf.data.Dataset`.
        prior: A `tfp_cpe.priors.Normal`. N(0, 1) by default.
        structure: `diagonal`, over any trainable weights, or `kfac`, a Kronecker product for each Dense and Conv2D
            layer. There a warning names the other layers, which stay fixed.
        last_layer: Cover only the last Dense or Conv2D layer.
        linearised: Predict with the network's tangent at the mode. Drawing the network itself predicts badly
            unless it is shallow, or the curvature is scaled up.

    Returns:
        A posterior that also has `replace`, for another prior or λ, and `tune_scale`.
    """
    target = Target.checked(model, train, normal_prior(prior), likelihood, lam)
    is_kfac = known_name("structure", structure, ("diagonal", "kfac")) == "kfac"
    for notice in check_coverage(model, target.train, is_kfac, last_layer):
        warnings.warn(notice, stacklevel=2)
    return approximate(model, target, is_kfac, last_layer).replace(linearised=linearised)


def check_coverage(model: keras.Model, train: Examples, is_kfac: bool, last_layer: bool) -> list[str]:
    """Refuse a model that can't be treated, and name the trainable layers that would stay fixed unasked."""
    refuse_variational(model.weights)
    if not model.trainable_weights:
        raise InputError("The model has no trainable weights. Unfreeze the layers that are to be uncertain.")
    if not (is_kfac or last_layer):
        return []
    if not (layers := _layers(model, train, last_layer)):
        raise InputError("The model has no trainable Dense or Conv2D layer. Use the diagonal form, over all layers.")
    if is_kfac and (wide := [layer for layer in layers if max(_matrix_shape(layer)) > _MAX_FACTOR_SIZE]):
        raise InputError(
            f"{wide[0].name} would need a Kronecker factor with {max(_matrix_shape(wide[0])):,} rows, and the limit "
            f"is {_MAX_FACTOR_SIZE:,}. Freeze that layer, or use the diagonal form."
        )
    names = [] if last_layer else _owners(model, layers)
    return [f"KFAC can't treat these layers, which stay fixed: {', '.join(names)}."] if names else []


def approximate(model: keras.Model, target: Target, is_kfac: bool, last_layer: bool) -> LaplaceGaussian:
    """`laplace`, on checked arguments."""
    position = {id(variable): index for index, variable in enumerate(model.weights)}

    def positions(variables: Sequence[keras.Variable]) -> Any:
        return np.array([position[id(variable)] for variable in variables])

    layers = _layers(model, target.train, last_layer) if is_kfac or last_layer else []
    if is_kfac:
        factors = curvature.kronecker_factors(model, target.likelihood, target.train, layers)
        _check_finite([matrix for pair in factors for matrix in pair])
        blocks = [
            Block(positions(layer.weights), *_decompose(*pair, layer.variable_dtype))
            for layer, pair in zip(layers, factors, strict=True)
        ]
    else:
        variables = layers[0].weights if last_layer else model.trainable_weights
        diagonal = curvature.diagonal(model, target.likelihood, target.train, variables)
        _check_finite([diagonal])
        blocks = [Block(positions(variables), diagonal, np.empty(0), np.empty(0))]
    posterior = LaplaceGaussian(model, target.likelihood, blocks, len(target.train))
    return posterior.replace(prior=target.prior, lam=target.lam)


def _layers(model: keras.Model, train: Examples, last_layer: bool) -> list[keras.Layer]:
    return curvature.linear_layers(model, train)[-1 if last_layer else 0 :]


def _matrix_shape(layer: keras.Layer) -> tuple[int, int]:
    return int(np.prod(layer.kernel.shape[:-1])), layer.kernel.shape[-1]


def _owners(model: keras.Model, treated: Sequence[keras.Layer]) -> list[str]:
    """The innermost layers that hold the trainable weights outside `treated`."""
    left = set(map(id, model.trainable_weights)) - {id(weight) for layer in treated for weight in layer.weights}
    names = []
    for layer in sorted(all_layers(model), key=lambda layer: len(all_layers(layer))):
        if own := left.intersection(map(id, layer.weights)):
            names.append(f"{layer.name} ({type(layer).__name__})")
            left -= own
    return names


def _decompose(inputs: Any, gradients: Any, dtype: str) -> tuple[Any, Any, Any]:
    """In the eigenbases of both factors, the prior adds to the diagonal exactly."""
    (row_values, rows), (column_values, columns) = (linalg.eigh(m, driver="evd") for m in (inputs, gradients))
    return np.outer(row_values.clip(0), column_values.clip(0)), rows.astype(dtype), columns.astype(dtype)


def _check_finite(arrays: Sequence[Any]) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise InputError("The curvature is not finite. Check whether training diverged, and standardise the data.")
