"""The callback that turns stock `model.fit` into tempered variational inference."""

import warnings
from collections.abc import Callable
from typing import Any

import keras

from tfp_cpe._backend.replicas import check_strategy
from tfp_cpe.checks import InputError, boolean, positive_number, whole_number
from tfp_cpe.layers.weight import gaussian_weights, is_variational
from tfp_cpe.methods.mfvi.drift import ScaleHistory
from tfp_cpe.methods.mfvi.loss_parts import LossParts
from tfp_cpe.methods.mfvi.step_sizes import suit_steps
from tfp_cpe.networks.behaviour import refuse_stateful
from tfp_cpe.notices import notice
from tfp_cpe.training.tempering import penalty_weight

Logs = dict[str, Any] | None

_NO_KL = (
    "The training loss lacks the KL, so this is no variational inference. Add `sum(self.losses)` to the loss in your "
    "`train_step` or `compute_loss`."
)
_NO_NLL = "`nll` is NaN, since training calls neither `self.compute_loss` nor `self.loss`. Use one of them to log it."
_TOLERATED_FACTOR = 1.1  # Between N and the examples of an epoch, which may drop its last batch.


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
        self._tempered: Any = None
        self._logs: dict[str, float] = {}
        self._is_count_due = False
        self._scales = ScaleHistory()

    def on_train_begin(self, logs: Logs = None) -> None:
        self._tempered = None
        self._is_count_due = self.epoch_is_one_pass
        self._scales = ScaleHistory()
        check_strategy(self.model)
        try:
            refuse_stateful(self.model)
        except InputError as error:
            warnings.warn(str(notice("no-posterior-later", cause=str(error))), stacklevel=2)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        parts = LossParts.of(self.model)
        if self._tempered is None:  # Not sooner, since another callback may restore the weights as the fit begins.
            self._record_scales()
            parts.forget_count()
            suit_steps(self.model, self.adapt_steps)
        parts.begin_fit()
        is_due = callable(self.lam) or self._tempered != (self.lam, self.num_data)
        self._epoch = epoch
        self._logs = {}
        self._tempered = (self.lam, self.num_data)
        if is_due:  # Setting every layer's weight takes as long as several small steps.
            self._temper()
        parts.watch_loss()
        parts.forget_nll()

    def on_test_begin(self, logs: Logs = None) -> None:
        self._temper()
        self._logs.setdefault("nll", LossParts.of(self.model).take_nll())

    def on_test_end(self, logs: Logs = None) -> None:
        self._logs["val_nll"] = LossParts.of(self.model).take_nll()
        LossParts.of(self.model).release_loss()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        parts = LossParts.of(self.model)
        parts.release_loss()
        if not parts.has_used_kl() and self.model.trainable:
            raise InputError(_NO_KL)
        self._check_count()
        self._record_scales()
        measured = {"nll": parts.take_nll(), "kl": float(parts.kl()), "lam": self._current_lam()} | self._logs
        if not parts.has_seen_nll:
            warnings.warn(_NO_NLL, stacklevel=2)
        if logs is not None:
            logs.update(measured)

    def on_train_end(self, logs: Logs = None) -> None:
        parts = LossParts.of(self.model)
        parts.end_fit()
        parts.drift = self._scales.drift()

    def _record_scales(self) -> None:
        if is_variational(self.model):
            self._scales.record(gaussian_weights(self.model))

    def _check_count(self) -> None:
        """Compare N with the examples that the first epoch trained on."""
        if not self._is_count_due:
            return
        self._is_count_due = False
        seen = LossParts.of(self.model).count_examples()
        if not seen or self.model.stop_training or 1 / _TOLERATED_FACTOR <= seen / self.num_data <= _TOLERATED_FACTOR:
            return
        lam = self._current_lam()
        in_effect = lam * self.num_data / seen
        words = notice("wrong-num-data", num_data=self.num_data, seen=seen, lam=lam, in_effect=in_effect)
        warnings.warn(str(words), stacklevel=2)

    def _current_lam(self) -> float:
        if callable(self.lam):
            return positive_number(f"lam({self._epoch})", self.lam(self._epoch))
        return self.lam

    def _temper(self) -> None:
        LossParts.of(self.model).set_kl_weight(penalty_weight(self._current_lam(), self.num_data))
        LossParts.of(self.model).watch_loss()
