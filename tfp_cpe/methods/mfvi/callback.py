"""The callback that turns stock `model.fit` into tempered variational inference."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import keras
import numpy as np

from tfp_cpe._backend.replicas import check_strategy
from tfp_cpe.aliases import Logs
from tfp_cpe.checks import InputError, boolean, positive_number, whole_number
from tfp_cpe.layers.weight import GaussianWeight, find_gaussians
from tfp_cpe.methods.mfvi.loss_parts import LossParts
from tfp_cpe.methods.mfvi.step_sizes import suit_steps
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.networks.behaviour import refuse_stateful
from tfp_cpe.notices import notice
from tfp_cpe.training.tempering import penalty_weight

_NO_KL = (
    "The training loss lacks the KL, so this is no variational inference. Add `sum(self.losses)` to the loss in your "
    "`train_step` or `compute_loss`."
)
_NO_NLL = "`nll` is NaN, since training calls neither `self.compute_loss` nor `self.loss`. Use one of them to log it."
_TOLERATED_FACTOR = 1.1  # Between N and the examples of an epoch, which may drop its last batch.
_LARGE_CHANGE = 0.1  # In the logarithm of the scales.
_FEWEST_EPOCHS_FOR_A_PACE = 4
_SHARE_OF_PACE = 2 / 3


class _Tempering(NamedTuple):
    """The arguments of `TemperedELBO` that set the KL's weight."""

    lam: float | Callable[[int], float]
    num_data: int


class TemperedELBO(keras.callbacks.Callback):
    """Makes the loss of a variational model the negative tempered ELBO: mean NLL + KL/(λN).

    Every call of `fit` needs it. It adds to each epoch's logs: `nll`, the data term averaged over the epoch; `kl`, in
    nats, at the epoch's end; `lam`; and `val_nll` when there is validation data. Monitor `val_nll`, with `mode="min"`,
    and not `val_loss`, which includes the KL. List this callback before those that read its logs.

    Args:
        num_data: N, the number of training examples before any augmentation. A warning says if an epoch sees another
            number, since that changes the λ in effect.
        lam: λ, the power of the likelihood. Above 1 is cold. A function from the epoch, counted from 0, to λ
            gives a schedule: for KL warm-up, start high and come down.
        epoch_is_one_pass: Set it to False if an epoch is not meant to see each example once, as with `steps_per_epoch`.
        adapt_steps: Under Adam, AdamW, Adamax, Nadam, RMSprop and Lion, multiply the learning rate by 8 for the
            log-scales, and by 1/4 to 4 for a tensor's means, in proportion to their size. No rate is raised beyond
            0.01. Without this, the scales take many times as long to settle.
    """

    def __init__(
        self,
        num_data: int,
        lam: float | Callable[[int], float] = 1.0,
        *,
        epoch_is_one_pass: bool = True,
        adapt_steps: bool = True,
    ) -> None:
        super().__init__()
        self.num_data = whole_number("num_data", num_data)
        self.lam = lam if callable(lam) else positive_number("lam", lam)
        self.epoch_is_one_pass = boolean("epoch_is_one_pass", epoch_is_one_pass)
        self.adapt_steps = boolean("adapt_steps", adapt_steps)
        self._epoch = 0
        self._tempering: _Tempering | None = None  # None until the first epoch of a fit has begun.
        self._train_nll: float | None = None
        self._validation_nll: float | None = None
        self._is_count_due = False
        self._scales = _ScaleHistory()

    def on_train_begin(self, logs: Logs = None) -> None:
        self._tempering = None
        self._is_count_due = self.epoch_is_one_pass
        self._scales = _ScaleHistory()
        check_strategy(self.model)
        try:
            refuse_stateful(self.model)
        except InputError as error:
            warnings.warn(str(notice("no-posterior-later", cause=str(error))), stacklevel=2)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        parts = LossParts.of(self.model)
        if self._tempering is None:  # Not sooner, since another callback may restore the weights as the fit begins.
            self._record_scales()
            parts.forget_count()
            suit_steps(self.model, self.adapt_steps)
        parts.begin_fit()
        self._epoch = epoch
        self._train_nll = None
        self._validation_nll = None
        tempering = _Tempering(self.lam, self.num_data)
        may_have_changed = callable(self.lam) or tempering != self._tempering
        self._tempering = tempering
        if may_have_changed:  # Setting every layer's weight takes as long as several small steps.
            self._temper()
        parts.watch_loss()
        parts.forget_nll()

    def on_test_begin(self, logs: Logs = None) -> None:
        self._temper()
        nll = LossParts.of(self.model).take_nll()
        if self._train_nll is None:  # Only the first evaluation in an epoch follows its training.
            self._train_nll = nll

    def on_test_end(self, logs: Logs = None) -> None:
        parts = LossParts.of(self.model)
        self._validation_nll = parts.take_nll()
        parts.release_loss()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        parts = LossParts.of(self.model)
        parts.release_loss()
        if not parts.has_used_kl() and self.model.trainable:
            raise InputError(_NO_KL)
        self._check_count()
        self._record_scales()
        measured = self._measure(parts)
        if not parts.has_seen_nll:
            warnings.warn(_NO_NLL, stacklevel=2)
        if logs is not None:
            logs.update(measured)

    def on_train_end(self, logs: Logs = None) -> None:
        parts = LossParts.of(self.model)
        parts.end_fit()
        parts.drift = self._scales.drift()

    def _measure(self, parts: LossParts) -> dict[str, float]:
        """The logs that this callback adds at the end of an epoch."""
        nll = parts.take_nll()
        if self._train_nll is not None:
            nll = self._train_nll
        measured = {"nll": nll, "kl": float(parts.kl()), "lam": self._current_lam()}
        if self._validation_nll is not None:
            measured["val_nll"] = self._validation_nll
        return measured

    def _record_scales(self) -> None:
        gaussians = find_gaussians(self.model)
        if gaussians:
            self._scales.record(gaussians)

    def _check_count(self) -> None:
        """Compare N with the examples that the first epoch trained on."""
        if not self._is_count_due:
            return
        self._is_count_due = False
        seen = LossParts.of(self.model).count_examples()
        if not seen or self.model.stop_training:
            return
        if 1 / _TOLERATED_FACTOR <= seen / self.num_data <= _TOLERATED_FACTOR:
            return
        lam = self._current_lam()
        in_effect = lam * self.num_data / seen
        warning = notice("wrong-num-data", num_data=self.num_data, seen=seen, lam=lam, in_effect=in_effect)
        warnings.warn(str(warning), stacklevel=2)

    def _current_lam(self) -> float:
        if callable(self.lam):
            return positive_number(f"lam({self._epoch})", self.lam(self._epoch))
        return self.lam

    def _temper(self) -> None:
        parts = LossParts.of(self.model)
        parts.set_kl_weight(penalty_weight(self._current_lam(), self.num_data))
        parts.watch_loss()


@dataclass
class _ScaleHistory:
    """Each tensor's mean log-scale, at the start of a fit and after each of its epochs."""

    sizes: list[int] = field(default_factory=list)
    log_scales: list[Array] = field(default_factory=list)

    def record(self, gaussians: Sequence[GaussianWeight]) -> None:
        """Add the present values of the tensors that are being trained."""
        trained = [gaussian for gaussian in gaussians if gaussian.log_scale.trainable]
        if len(trained) != len(self.sizes):  # The first batch has built further layers.
            self.log_scales = []
        self.sizes = [math.prod(gaussian.mean.shape) for gaussian in trained]
        means = [gaussian.log_scale.numpy().mean() for gaussian in trained]
        self.log_scales.append(np.array(means, np.float64))

    def drift(self) -> float | None:
        """The relative change of the scales in the last quarter of the epochs, or None if they had come to rest.

        They have not if that change is large. Nor have they if they kept their direction and their pace throughout,
        as they do under a learning rate that is too low to get anywhere.
        """
        num_epochs = len(self.log_scales) - 1
        if num_epochs < 1 or not self.sizes:
            return None
        last_epochs = max(num_epochs // 4, 1)
        steps = np.diff(self.log_scales, axis=0)
        change = self._typical(steps[-last_epochs:].sum(axis=0))
        travel = self._typical(steps.sum(axis=0))
        path = self._typical(np.abs(steps).sum(axis=0))
        is_straight = num_epochs >= _FEWEST_EPOCHS_FOR_A_PACE and travel > 0.95 * path
        keeps_pace = change / last_epochs > _SHARE_OF_PACE * travel / num_epochs
        if change > _LARGE_CHANGE or (is_straight and keeps_pace):
            return math.expm1(change)
        return None

    def _typical(self, by_tensor: Array) -> float:
        """The mean absolute value, in which each tensor counts by its size."""
        return float(np.average(np.abs(by_tensor), weights=self.sizes))
