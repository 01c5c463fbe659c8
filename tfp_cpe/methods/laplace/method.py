"""The Laplace approximation as a method of `sweep`, with a mode of its own at each λ and prior.

SGD finds the mode θ*. With F the curvature of the mean NLL there, and the prior N(0, σ²), the posterior is taken to be

    N(θ*, (λN·F + I/σ²)⁻¹).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.tracing import traced
from tfp_cpe.aliases import Tensor
from tfp_cpe.checks import InputError, boolean, positive_number
from tfp_cpe.methods.laplace.approximation import CurvatureOverflowError, approximate
from tfp_cpe.methods.laplace.coverage import Coverage
from tfp_cpe.methods.laplace.posterior import LaplaceGaussian
from tfp_cpe.networks.copying import leaf_layers
from tfp_cpe.networks.random_layers import as_seen_by
from tfp_cpe.notices import Notice, notice
from tfp_cpe.posteriors.base import BATCH_SIZE
from tfp_cpe.priors.learned import Learned, Scales, is_unlearned
from tfp_cpe.priors.term import require_normal
from tfp_cpe.training.curvature import require_curvature
from tfp_cpe.training.descent import Descent, DescentMethod
from tfp_cpe.training.energy import Energy
from tfp_cpe.training.method import DIVERGED, Fit, Run, Target, Training
from tfp_cpe.training.on_features import measured_on_features

_TOLERATED_NATS = 0.02
_MAX_ROUNDS = 4
_SETTLED_FACTOR = 1.25
_SHARES_OF_NEWTON_STEP = (1, 0.1, 0.01)


@dataclass(frozen=True)
class Laplace(DescentMethod):
    """The Gaussian around a mode. Its raw spread is often far too wide, so by default held-out rows choose it.

    Attributes:
        is_kfac: Whether the curvature is a Kronecker product for each layer, and not diagonal.
        last_layer, linearised: As for `tfp_cpe.laplace`.
        curvature_scale: A fixed factor on the curvature.
        tune_scale: True searches that factor on the validation data, and False leaves it at 1. With neither option, the
            whole covariance is scaled by the factor that predicts held-out rows best.
        scale_prior: Whether that search scales the prior's precision too.
    """

    is_kfac: bool
    last_layer: bool = False
    linearised: bool = True
    curvature_scale: float | None = None
    tune_scale: bool | None = None
    scale_prior: bool = False

    revision = 3
    learns_prior = True

    def __post_init__(self) -> None:
        boolean("last_layer", self.last_layer)
        boolean("linearised", self.linearised)
        boolean("scale_prior", self.scale_prior)
        if self.tune_scale is not None:
            boolean("tune_scale", self.tune_scale)
        is_scaled = self.curvature_scale is not None and positive_number("curvature_scale", self.curvature_scale) != 1
        if is_scaled and self.tune_scale:
            raise InputError("`tune_scale` chooses the `curvature_scale`. Give only one of them.")
        if self.scale_prior and not self.tune_scale:
            raise InputError("`scale_prior` is a setting of the search. Give `tune_scale` too.")

    @property
    def options(self) -> tuple[str, ...]:
        return "last_layer", "linearised", "curvature_scale", "tune_scale", "scale_prior"

    @property
    def needs_validation(self) -> bool:
        return bool(self.tune_scale)

    @property
    def _chooses_spread(self) -> bool:
        """Whether the user has left the spread to held-out rows."""
        return self.tune_scale is None and self.curvature_scale is None

    def _without_choosing_spread(self) -> Self:
        """This method with the raw spread, unless its user has set one or asked for a search."""
        return replace(self, tune_scale=False) if self._chooses_spread else self

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        require_normal(target.prior, model, "The Laplace approximation")
        require_curvature(model, target.likelihood, target.train)
        return super().check(model, target, training) + self._coverage(model, target).notices

    def _coverage(self, model: keras.Model, target: Target) -> Coverage:
        return Coverage.plan(model, target.train, self.is_kfac, self.last_layer, self.linearised)

    def fit_together(
        self, methods: Sequence[Self], model: keras.Model, target: Target, training: Training, run: Run
    ) -> Iterator[Fit]:
        if isinstance(target.prior, Learned) and is_unlearned(target.prior):
            fit = self._fit_and_learn_prior(target.prior, model, target, training, run)
            return iter([fit])
        # What an auxiliary fit learns must not depend on a spread that was tuned to make up for it.
        if training.is_auxiliary or _is_linear_regression(model, target):
            methods = [method._without_choosing_spread() for method in methods]
        if run.validation is None and any(method._chooses_spread for method in methods):
            return self._fit_after_a_pilot(methods, model, target, training, run)
        return super().fit_together(methods, model, target, training, run)

    def _fit_after_a_pilot(
        self, methods: Sequence[Self], model: keras.Model, target: Target, training: Training, run: Run
    ) -> Iterator[Fit]:
        """Without validation data, choose the spreads by a fit that leaves some rows out, and then fit on all."""
        start = model.get_weights()
        pilot_target, held_out = target.with_rows_held_out(run.seed)
        pilot_training = replace(training, callbacks=())
        pilot_run = replace(run, validation=held_out, checkpoints=run.checkpoint("pilot"), report=lambda share: None)
        pilots = super().fit_together(methods, model, pilot_target, pilot_training, pilot_run)
        factors = [pilot.figures.get("curvature_scale", 1.0) for pilot in pilots]
        model.set_weights(start)
        fits = super().fit_together(methods, model, target, training, run)
        for method, fit, factor in zip(methods, fits, factors, strict=True):
            if method._chooses_spread and isinstance(fit.posterior, LaplaceGaussian):
                yield _with_posterior(fit, fit.posterior._scaled(factor, scale_prior=True))
            else:
                yield fit

    def _fit_and_learn_prior(
        self, prior: Learned, model: keras.Model, target: Target, training: Training, run: Run
    ) -> Fit:
        """Find the mode under the present scales, and the scales with the most evidence at that mode, in turn."""
        scales: Scales = {}
        method = self._without_choosing_spread()
        for number in range(_MAX_ROUNDS):
            round_target = replace(target, given_prior=prior.holding(scales))
            round_run = replace(run, checkpoints=run.checkpoint(f"round{number}"))
            fit = method.fit(model, round_target, training, round_run)
            if not isinstance(fit.posterior, LaplaceGaussian):
                return fit
            before = fit.posterior._learned_scales()
            scales = fit.posterior.replace(prior=prior)._learned_scales()
            if _have_settled(before, scales):
                return replace(fit, prior_scales=scales)
        return replace(fit, prior_scales=scales, trouble=fit.trouble or notice("scales-moving"))

    def make_posterior(self, descent: Descent, target: Target, run: Run) -> Fit:
        try:
            posterior = approximate(descent.model, target, self._coverage(descent.model, target))
        except CurvatureOverflowError:
            return replace(descent.fit, trouble=DIVERGED)
        trouble = descent.fit.trouble
        if trouble is None and _gain_of_newton_step(posterior, descent.model, target) > _TOLERATED_NATS:
            trouble = notice("not-a-mode")
        posterior = posterior.replace(linearised=self.linearised, curvature_scale=self.curvature_scale)
        if self.tune_scale:
            posterior = posterior._tuned(run.validation, self.scale_prior, seed=run.seed)
        elif self._chooses_spread and run.validation is not None:
            posterior = posterior._with_sound_spread(run.validation, run.seed)
        return _with_posterior(replace(descent.fit, trouble=trouble), posterior)


def _have_settled(before: Scales, after: Scales) -> bool:
    """Whether no tensor's prior scale has moved by much."""
    ratios = np.divide(list(after.values()), list(before.values()))
    return bool(np.abs(np.log(ratios)).max() < np.log(_SETTLED_FACTOR))


def _is_linear_regression(model: keras.Model, target: Target) -> bool:
    """Whether the true posterior is Gaussian, so that there is no error of the approximation to make up for."""
    layers = [layer for layer in leaf_layers(model) if layer.trainable_weights]
    is_linear = len(layers) == 1 and getattr(layers[0], "activation", None) is keras.activations.linear
    likelihood = target.likelihood
    has_gaussian_noise = "light tails" in likelihood.assumptions and likelihood.outputs_per_target == 1
    return is_linear and likelihood.is_in_target_units and has_gaussian_noise


def _with_posterior(fit: Fit, posterior: LaplaceGaussian) -> Fit:
    return replace(fit, posterior=posterior, figures=fit.figures | {"curvature_scale": posterior.curvature_scale})


def _gain_of_newton_step(posterior: LaplaceGaussian, model: keras.Model, target: Target) -> float:
    """How far a step by the posterior's own curvature lowers the loss. SGD can stall where this doesn't."""
    reduced = measured_on_features(model, target)
    target = reduced.target
    energy = Energy(as_seen_by(target.train, reduced.network), target, training=False)

    @traced
    def on_batch(position: Tensor, parts: Any) -> tuple[Tensor, Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(position)
            loss = energy(position, *parts) * target.penalty_weight
        return loss, tape.gradient(loss, position)

    def loss_and_gradient(position: Tensor) -> tuple[Tensor, Tensor]:
        loss = 0.0
        gradient = 0.0
        for batch in target.train.batches(BATCH_SIZE):
            share = len(batch) / len(target.train)
            batch_loss, batch_gradient = on_batch(position, batch.parts)
            loss = loss + share * batch_loss
            gradient = gradient + share * batch_gradient
        return loss, gradient

    start = energy.position()
    start_loss, gradient = loss_and_gradient(start)
    trainable = posterior._locate(energy.variables)
    gradient_by_tensor = posterior._replaced(posterior.weights, trainable, gradient)
    step = posterior._vector(posterior._newton_step(gradient_by_tensor), trainable)
    gains = []
    for share in _SHARES_OF_NEWTON_STEP:
        loss, _ = loss_and_gradient(start + share * step)
        gains.append(float(start_loss - loss))
    return max(gains)
