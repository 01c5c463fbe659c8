"""Mean-field variational inference: the factorised Gaussian q over the weights that minimises the free energy

    F = E_q[mean NLL] + KL(q ‖ prior)/(λN).

Each variational layer adds its term of the KL to the Keras loss, `TemperedELBO` sets that term's weight 1/(λN), and
stock `model.fit` does the rest. This file makes a method of `sweep` from those pieces, which users have too.
"""

import copy
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import keras

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe._backend.tracing import is_dense, traced
from tfp_cpe.checks import InputError, boolean, known_name
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.layers.base import SCALES
from tfp_cpe.layers.conversion import chosen_layers, convert, point_weight_notices, refuse_rewriting
from tfp_cpe.layers.dense import VariationalDense
from tfp_cpe.layers.handing_out import INITIAL_SCALE
from tfp_cpe.layers.point_prior import with_point_priors
from tfp_cpe.layers.weight import GaussianWeight, gaussian_weights, is_variational, kl_divergence
from tfp_cpe.methods.mfvi.callback import TemperedELBO
from tfp_cpe.methods.mfvi.optimizer import ScaledAdam
from tfp_cpe.methods.mfvi.paced_sgd import PacedSGD
from tfp_cpe.methods.mfvi.posterior import MeanField
from tfp_cpe.methods.mfvi.schedule import HoldThenAnneal
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.networks.copying import leaf_layers
from tfp_cpe.networks.layer_calls import has_row_per_example, probe_batch, recording_calls
from tfp_cpe.networks.penalties import turn_off_dropout
from tfp_cpe.notices import Notice, notice
from tfp_cpe.priors import Prior
from tfp_cpe.priors.factored import AdaptingNormal
from tfp_cpe.priors.term import prior_terms
from tfp_cpe.training.batches import BATCH_SIZE
from tfp_cpe.training.method import DIVERGED, Fit, Method, Run, Target, Training
from tfp_cpe.training.reuse import Kept, kept_like
from tfp_cpe.training.trainer import Trainer

_FEW_WEIGHTS = 10_000
_FINE_TUNING_BATCH_SIZE = 64
_FEWEST_NORMS_OF_A_DEEP_NETWORK = 5
_FEWEST_STEPS_FOR_SGD = 10_000  # Adam gets further in a short fit, and SGD generalises better after a long one.


@dataclass(frozen=True)
class MFVI(Method):
    """The factorised Gaussian q that minimises F = E_q[mean NLL] + KL(q ‖ prior)/(λN).

    Attributes:
        scales: `free` for a posterior scale for each weight, or `tied` for one for each tensor.
        last_layer: Fit the last layer alone, and keep the others at the weights of a warm start.
    """

    scales: str = "free"
    last_layer: bool = False

    revision = 4
    learns_prior = True
    takes_callbacks = True
    _start: ClassVar[Sequence[Array]] = ()

    def __post_init__(self) -> None:
        known_name("`scales`", self.scales, SCALES)
        boolean("last_layer", self.last_layer)

    def starting_from(self, weights: Sequence[Array]) -> "MFVI":
        # A scale for each unit belongs to the mode that it was learned in, which a fresh start would not find again.
        method = copy.copy(self)
        object.__setattr__(method, "_start", weights)
        return method

    def can_branch(self, prior: Prior, num_weights: int, training: Training) -> bool:
        # A small network sheds units for long, and the other fits here are short already or belong to one mode.
        is_short = self.last_layer or is_fine_tuning(prior, num_weights)
        has_schedule = not isinstance(training.learning_rate, float | None)
        return num_weights > _FEW_WEIGHTS and not (is_short or has_schedule or self._start)

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        training.refuse_sampler()
        converted = self._variational(model, target)
        refuse_rewriting(converted, target.train.at_hand[:8].x)
        return point_weight_notices(converted)

    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        converted = self._variational(model, target)
        self._assign_start(converted)
        steps = _choose_steps(converted, target, training, run)
        kept = _with_trainer(converted, model, target, training, steps, options=(self.scales, self.last_layer))
        is_by_unit = _learns_scales_by_unit(kept.model)
        lam = steps.schedule.warmed_up_lam if is_by_unit else target.lam
        elbo = TemperedELBO(len(target.train), lam, epoch_is_one_pass=False, adapt_steps=False)
        trainer: Trainer = kept.trainer
        trainer.fit(
            target,
            [elbo, steps.schedule, *training.callbacks],
            num_epochs=steps.schedule.max_blocks,
            seed=run.seed,
            checkpoint=run.checkpoint("training"),
            validation=run.validation,
        )
        return _finished_fit(kept, target, steps.schedule, keeps_weights=is_by_unit or training.stage == "trunk")

    def _variational(self, model: keras.Model, target: Target) -> keras.Model:
        """Convert a plain model. One that has variational layers keeps just those, since its user chose them."""
        if is_variational(model) and (self.scales != MFVI.scales or self.last_layer):
            raise InputError("The model's variational layers already decide what is fitted. Leave out MFVI's options.")
        layers = chosen_layers(model, "last") if self.last_layer else leaf_layers(model)
        converted = convert(
            model,
            chosen=[] if is_variational(model) else layers,
            given_the_prior=layers,
            prior=target.prior,
            initial_scale=_initial_scale(model, target),
            scales=self.scales,
        )
        turn_off_dropout(converted)
        if self.last_layer:
            for layer in leaf_layers(converted):
                layer.trainable = is_variational(layer)
        return converted

    def _assign_start(self, converted: keras.Model) -> None:
        """Put in the weights of `starting_from`, if there are any."""
        if not self._start:
            return
        for variable, value in zip(converted.trainable_weights, self._start, strict=True):
            variable.assign(value)


@dataclass(frozen=True)
class _Steps:
    """The training steps of one fit.

    Attributes:
        is_long: Whether there are to be at least 10,000 of them.
        paced_steps: How many `PacedSGD` is to plan for, or None if it doesn't suit the fit.
        schedule: The callback that lowers the rate, and ends the fit.
    """

    batch_size: int
    rate: float | keras.optimizers.schedules.LearningRateSchedule
    is_fine_tuning: bool
    is_long: bool
    paced_steps: int | None
    schedule: HoldThenAnneal


def is_fine_tuning(prior: Prior, num_weights: int) -> bool:
    """Return whether a large network starts at the centre of its prior, and so has only a short way to go."""
    return prior.is_centred and num_weights > _FEW_WEIGHTS


def _initial_scale(model: keras.Model, target: Target) -> float | None:
    if target.prior.is_per_tensor:  # Conversion then chooses for each tensor.
        return None
    thirds_of_prior_scales = [term.scale / 3 for term in prior_terms(target.prior, model)]
    return min([INITIAL_SCALE, *thirds_of_prior_scales])


def _choose_steps(converted: keras.Model, target: Target, training: Training, run: Run) -> _Steps:
    num_data = len(target.train)
    fine_tunes = is_fine_tuning(target.prior, _num_weights(converted))
    usual_batch_size = _FINE_TUNING_BATCH_SIZE if fine_tunes else BATCH_SIZE
    batch_size = min(training.batch_size or usual_batch_size, num_data)
    rate = training.learning_rate or ScaledAdam.default_rate
    has_free_length = training.epochs is None and not training.is_auxiliary
    # With more weights than examples, units are shed long after F looks level. A small network can wait for that.
    is_long = has_free_length and num_data < _num_weights(converted) <= _FEW_WEIGHTS and is_dense(converted)
    schedule = HoldThenAnneal(
        rate=rate if isinstance(rate, float) else None,
        training=training,
        steps_per_epoch=math.ceil(num_data / batch_size),
        target=target,
        run=run,
        is_long=is_long,
        is_fine_tuning=fine_tunes,
    )
    suits_sgd = schedule.fewest_steps >= _FEWEST_STEPS_FOR_SGD and _is_deep_classifier(converted, target)
    paced_steps = schedule.fewest_steps if suits_sgd else None
    return _Steps(batch_size, rate, fine_tunes, is_long, paced_steps, schedule)


def _is_deep_classifier(model: keras.Model, target: Target) -> bool:
    """Whether it is a fresh network with BatchNorm and one label for each example, which SGD's usual steps suit."""
    norms = [layer for layer in all_layers(model) if isinstance(layer, keras.layers.BatchNormalization)]
    is_deep = sum(layer.trainable for layer in norms) >= _FEWEST_NORMS_OF_A_DEEP_NETWORK
    is_fresh = not any(norm.moving_mean.numpy().any() for norm in norms if norm.built)
    # A loss that sums over several labels, or has sharpened logits, has larger gradients.
    has_one_label = target.likelihood.gamma == 1 and target.likelihood.positions(model.output_shape)[1:] in ((), (1,))
    return is_deep and is_fresh and has_one_label


def _default_optimizer(steps: _Steps) -> keras.optimizers.Optimizer:
    if steps.paced_steps is not None:
        return PacedSGD(steps.rate, num_steps=steps.paced_steps)
    return ScaledAdam(steps.rate, fine_tuning=steps.is_fine_tuning)


def _with_trainer(
    converted: keras.Model, source: keras.Model, target: Target, training: Training, steps: _Steps, options: Hashable
) -> Kept:
    """The model to train, with its `Trainer`. To save a trace, that is an earlier fit's twin if there is one."""
    block_steps = steps.schedule.block_steps
    if training.callbacks:  # They may change the model in any way.
        kept = Kept(converted)
    else:
        kept = kept_like(
            converted,
            source,
            options,
            target.prior,
            target.likelihood._without_parameter(),
            training.optimizer,
            steps.rate,
            steps.is_long,
            steps.paced_steps,
            steps.batch_size,
            block_steps,
            target.augmented is None,
        )
    if kept.trainer is None:
        use_local_noise(kept.model, target.train)
        optimizer = training.build_optimizer() or _default_optimizer(steps)
        kept.trainer = Trainer(kept.model, optimizer, target, steps.batch_size, block_steps, steps.is_long)
    return kept


def use_local_noise(model: keras.Model, train: Examples) -> None:
    """Switch Dense layers to local reparameterization wherever that leaves F as it is.

    Its gradients are far steadier, so a fit needs several times fewer steps. It is exact for a layer that each
    example passes once, as one vector, with no BatchNorm after it to mix the examples' noise.
    """
    layers = all_layers(model)
    dense = [layer for layer in layers if isinstance(layer, VariationalDense)]
    norms = [layer for layer in layers if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable]

    def switch_while_tracing() -> None:
        with recording_calls(dense + norms) as calls, keras.StatelessScope():
            model(probe_batch(train), training=False)
        for call in reversed(calls):
            if not isinstance(call.layer, VariationalDense):
                return  # All the earlier calls come before this BatchNorm.
            is_only_call = sum(other.layer is call.layer for other in calls) == 1
            is_exact = is_only_call and has_row_per_example(call) and call.inputs.shape.rank == 2
            if is_exact and call.layer.estimator == "reparameterization":
                call.layer.estimator = "local_reparameterization"

    traced(switch_while_tracing).get_concrete_function()


def _finished_fit(kept: Kept, target: Target, schedule: HoldThenAnneal, *, keeps_weights: bool) -> Fit:
    """The result of a model's training, which `schedule` steered."""
    if schedule.status == DIVERGED.code:
        return Fit(None, steps=schedule.steps_taken, trouble=DIVERGED)
    model = kept.model
    posterior = MeanField(model, target.likelihood, train=target.train)
    kept.posterior = posterior._with_traces_of(kept.posterior)
    learned_weights: Sequence[Array] = ()
    if keeps_weights:
        learned_weights = [weight.numpy() for weight in model.trainable_weights]
    return Fit(
        posterior=kept.posterior,
        kl=float(kl_divergence(model)) + _point_penalty(model),
        num_weights=_num_weights(model),
        steps=schedule.steps_taken,
        trouble=None if schedule.status is None else notice(schedule.status),
        history=schedule.free_energy,
        prior_scales={str(gaussian.info.index): gaussian.learned_scales() for gaussian in _learning_gaussians(model)},
        learned_weights=learned_weights,
    )


def _point_penalty(model: keras.Model) -> float:
    """The prior's term for the point weights, which is part of F beside the KL."""
    return sum(float(weight.regularizer.penalty(weight)) for weight in with_point_priors(model))


def _num_weights(model: keras.Model) -> int:
    return sum(math.prod(gaussian.mean.shape) for gaussian in gaussian_weights(model))


def _learning_gaussians(model: keras.Model) -> list[GaussianWeight]:
    """The tensors whose prior is being learned."""
    return [gaussian for gaussian in gaussian_weights(model) if isinstance(gaussian.own_prior, AdaptingNormal)]


def _learns_scales_by_unit(model: keras.Model) -> bool:
    """Whether the prior of any tensor learns a factor for each input and each output."""
    priors = [gaussian.own_prior for gaussian in gaussian_weights(model)]
    return any(isinstance(prior, AdaptingNormal) and prior.is_factored for prior in priors)
