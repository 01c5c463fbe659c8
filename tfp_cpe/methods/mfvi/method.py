"""MFVI as a method of `sweep`, trained through the same pieces that users have."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace

import keras

from tfp_cpe._backend.tracing import is_dense
from tfp_cpe.checks import InputError
from tfp_cpe.layers.conversion import convert, point_weight_notices, refuse_rewriting
from tfp_cpe.layers.weight import gaussian_weights, is_variational, kl_divergence
from tfp_cpe.layers.wrapper import uncertain_positions
from tfp_cpe.methods.mfvi.callback import TemperedELBO
from tfp_cpe.methods.mfvi.estimators import use_local_noise
from tfp_cpe.methods.mfvi.posterior import MeanField
from tfp_cpe.methods.mfvi.scaled_adam import ScaledAdam
from tfp_cpe.methods.mfvi.schedule import HoldThenAnneal
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.networks.copying import leaf_layers
from tfp_cpe.networks.penalties import turn_off_dropout
from tfp_cpe.notices import Notice, notice
from tfp_cpe.priors.base import weight_infos
from tfp_cpe.priors.factored import AdaptingNormal
from tfp_cpe.priors.term import prior_terms
from tfp_cpe.training.batches import BATCH_SIZE
from tfp_cpe.training.method import DIVERGED, Fit, Method, Run, Target, Training
from tfp_cpe.training.reuse import Kept, kept_like
from tfp_cpe.training.trainer import Trainer

_SMALL = 10_000


class MFVI(Method):
    """The factorised Gaussian q that minimises F = E_q[mean NLL] + KL(q ‖ prior)/(λN)."""

    revision = 2
    learns_prior = takes_callbacks = True
    _start: Sequence[Array] = ()

    def starting_from(self, weights: Sequence[Array]) -> "MFVI":
        # A scale for each unit belongs to the mode that it was learned in, which a fresh start would not find again.
        other = copy.copy(self)
        other._start = weights
        return other

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        training.refuse_sampler()
        converted = _variational(model, target)
        refuse_rewriting(converted, target.train.at_hand[:8].x)
        return point_weight_notices(converted)

    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        source = model
        model = _variational(model, target)
        for variable, value in zip(model.trainable_weights, self._start, strict=True) if self._start else ():
            variable.assign(value)
        num_data = len(target.train)
        batch_size = min(training.batch_size or BATCH_SIZE, num_data)
        rate = training.learning_rate or ScaledAdam.default_rate
        num_weights = sum(math.prod(gaussian.mean.shape) for gaussian in gaussian_weights(model))
        # With more weights than examples, units are shed long after F looks level. A small network can wait for that.
        is_free = training.epochs is None and not training.is_auxiliary
        is_long = is_free and num_data < num_weights <= _SMALL and is_dense(model)
        schedule = HoldThenAnneal(
            rate=rate if isinstance(rate, float) else None,
            training=training,
            steps_per_epoch=math.ceil(num_data / batch_size),
            target=target,
            report=run.report,
            is_long=is_long,
        )
        fixed = target.prior, target.likelihood._without_parameter(), training.optimizer, rate, is_long
        kept = (
            Kept(model)
            if training.callbacks
            else kept_like(model, source, *fixed, batch_size, schedule.block_steps, target.augmented is None)
        )
        model = kept.model
        if kept.trainer is None:
            use_local_noise(model, target.train)
            optimizer = training.build_optimizer() or ScaledAdam(rate)
            kept.trainer = Trainer(model, optimizer, target, batch_size, schedule.block_steps, is_long)
        learners = [own for own in gaussian_weights(model) if isinstance(own.own_prior, AdaptingNormal)]
        is_by_unit = any(own.learned_scales()[1:] for own in learners)
        lam = schedule.warmed_up_lam if is_by_unit else target.lam
        kept.trainer.fit(
            target,
            [
                TemperedELBO(num_data, lam, epoch_is_one_pass=False, adapt_steps=False),
                schedule,
                *training.callbacks,
            ],
            num_epochs=schedule.max_blocks,
            seed=run.seed,
            checkpoint=run.checkpoint("training"),
            validation=run.validation,
        )
        if schedule.status == DIVERGED.code:
            return Fit(None, steps=schedule.steps_taken, trouble=DIVERGED)
        kept.posterior = MeanField(model, target.likelihood, train=target.train)._with_traces_of(kept.posterior)
        return Fit(
            posterior=kept.posterior,
            kl=float(kl_divergence(model)),
            num_weights=num_weights,
            steps=schedule.steps_taken,
            trouble=schedule.status and notice(schedule.status),
            history=schedule.free_energy,
            prior_scales={str(own.info.index): own.learned_scales() for own in learners},
            learned_weights=[weight.numpy() for weight in model.trainable_weights] if is_by_unit else (),
        )


def _variational(model: keras.Model, target: Target) -> keras.Model:
    """Convert a plain model. One that has variational layers stays as it is, since its user chose them."""
    if target.prior.is_centred and is_variational(model):
        raise InputError("`centre_prior` needs a plain model. Convert this one back with `tfp_cpe.to_plain`.")
    chosen = [] if is_variational(model) else leaf_layers(model)
    scale = min([0.01, *(term.scale / 3 for term in prior_terms(target.prior, model))])
    converted = convert(
        model, chosen, leaf_layers(model), prior=target.prior, initial_scale=scale, centre_prior=target.prior.is_centred
    )
    turn_off_dropout(converted)
    _pass_on_indices(model, converted)
    return converted


def _pass_on_indices(model: keras.Model, converted: keras.Model) -> None:
    """Tell each Gaussian which of the model's weights it stands for, since a learned prior goes by that."""
    sources = [own.mean for own in gaussian_weights(model)] if is_variational(model) else []
    sources = sources or [model.weights[position] for position in uncertain_positions(model)]
    remaining = iter(weight_infos(model, sources))  # Conversion keeps their order.
    for gaussian in gaussian_weights(converted):
        source = next((info for info in remaining if info.shape == gaussian.info.shape), gaussian.info)
        gaussian.info = replace(gaussian.info, index=source.index)
