"""Exact linear regression as a method of `sweep`.

For y = Φw + N(0, s²) under the prior N(0, σ²), the tempered posterior is Gaussian, with

    precision = λΦᵀΦ/s² + I/σ²,    mean = precision⁻¹ · λΦᵀy/s².
"""

from collections.abc import Callable

import keras
import numpy as np
from numpy.typing import NDArray

from tfp_cpe._backend.keras_internals import mask_of
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods import Gaussian
from tfp_cpe.methods.exact.closed_form import Regression
from tfp_cpe.methods.exact.posterior import Head, LinearGaussian, features_of
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.networks.probing import outputs_of_first
from tfp_cpe.notices import Notice
from tfp_cpe.priors.learned import is_unlearned, towards_most_evidence
from tfp_cpe.priors.term import prior_terms, require_normal
from tfp_cpe.training.method import Fit, Method, Run, Target, Training

_REACH = 1e4  # A learned scale is sought within this factor of its start.
_MAX_ITERATIONS = 300


class Exact(Method):
    """The posterior of a linear model. Φ holds the inputs of its last layer, and a column of ones for a bias."""

    is_full_batch = True
    closed_form = True
    learns_prior = True

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        target.require_whole_data("exact")
        missing = []
        if not isinstance(target.likelihood, Gaussian):
            missing.append("a Gaussian likelihood")
        if _has_mask_or_weights(model, target.train):
            missing.append("targets with no mask and no weights")
        if not _is_linear(model):
            missing.append("a linear model: one trainable Dense layer with no activation, last, on flat inputs")
        if missing:
            raise InputError(f"The method 'exact' needs {' and '.join(missing)}. Otherwise use 'mfvi'.")
        require_normal(target.prior, model, "The method 'exact'")
        return []

    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        assert isinstance(target.likelihood, Gaussian)
        noise_variance = target.likelihood.variance
        head = Head.of(model)
        terms = prior_terms(target.prior, model, head.layer.weights)
        centre = np.vstack([-term.offset(np.zeros(term.weight.shape)) for term in terms])
        features, targets = _reduced_data(model, head, target.train, centre)
        # The weights are one matrix [features, outputs], in which a bias is one more row.
        num_rows = np.array([weight.shape[0] if weight.ndim > 1 else 1 for weight in head.layer.weights])

        def solve(scales: Array) -> Regression:
            by_row = np.repeat(scales, num_rows)
            return Regression.fit(features, targets, by_row, noise_variance, target.lam, head.unit)

        scales = np.array([term.scale for term in terms])
        learned = {}
        if is_unlearned(target.prior):
            scales = _most_evident(solve, scales, num_rows)
            for term, scale in zip(terms, scales, strict=True):
                learned[str(term.weight.index)] = [np.array([scale])]
        regression = solve(scales)
        posterior = LinearGaussian(model, target.likelihood, centre + regression.mean, regression.factor)
        kl = regression.kl(np.repeat(scales, num_rows))
        return Fit(posterior, kl=kl, num_weights=regression.mean.size, prior_scales=learned)


def _has_mask_or_weights(model: keras.Model, train: Examples) -> bool:
    mask = mask_of(outputs_of_first("train", model, train))
    return mask is not None or train.weights is not None


def _is_linear(model: keras.Model) -> bool:
    """Whether all that the model trains is a last Dense layer with no activation, on flat inputs."""
    layer = Head.of(model).layer
    return (
        type(layer) is keras.layers.Dense
        and layer in model.layers
        and layer.activation is keras.activations.linear
        and len(model.outputs[0].shape) == 2
        and len(model.trainable_weights) == len(layer.weights) == len(layer.trainable_weights)
    )


def _reduced_data(model: keras.Model, head: Head, train: Examples, centre: Array) -> tuple[Array, Array]:
    """Features and targets for the weights less their prior's `centre`, in no more rows than both have columns."""
    features = features_of(model, train)
    residuals = train.y.reshape(len(features), -1) - head.offset - head.unit * (features @ centre)
    # The triangle of a QR factorisation holds all that a fit needs of the data.
    triangle = np.linalg.qr(np.hstack([features, residuals]), "r")
    reduced_features, reduced_targets = np.hsplit(triangle, [features.shape[1]])
    return reduced_features, reduced_targets


def _most_evident(solve: Callable[[Array], Regression], start: Array, num_rows: NDArray[np.int_]) -> Array:
    """The scales of the kernel and the bias that maximise the evidence, given how many rows of weights each has."""
    first_rows = np.cumsum(num_rows) - num_rows
    scales = _REACH * start  # From a narrow prior the iteration could stall at 0.
    for _ in range(_MAX_ITERATIONS):
        regression = solve(scales)
        sizes = num_rows * regression.mean.shape[1]
        squares = np.add.reduceat((regression.mean**2).sum(axis=1), first_rows)
        variances = np.add.reduceat(regression.weight_variances.sum(axis=1), first_rows)
        before = scales
        scales = np.maximum(towards_most_evidence(before, sizes, squares, variances), start / _REACH)
        if np.allclose(scales, before, rtol=1e-6, atol=0):
            break
    return scales
