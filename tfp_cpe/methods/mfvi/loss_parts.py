"""The two terms of a variational model's loss, which Keras only reports as a sum."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
import wrapt

from tfp_cpe._backend.keras_internals import all_layers, compiled_loss
from tfp_cpe._backend.tracing import traced
from tfp_cpe.aliases import Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.layers.point_prior import with_point_priors
from tfp_cpe.layers.weight import NOT_TEMPERED, gaussian_weights, is_variational, kl_divergence
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.networks.copying import overridden_steps
from tfp_cpe.networks.lost_masks import weights_for_lost_mask
from tfp_cpe.training.loss_checks import check_mean_loss, refuse_averaging

_NO_FIT = object()


class LossParts:
    """Stands in for a model's `compute_loss`, keeps the mean of the data term, and leaves out any padding.

    A callback sees only the total, and a built model accepts no new metric. This stays on the model, so that
    a second `fit` needs no new trace. It is not saved with it.

    Attributes:
        has_seen_nll: Whether any step so far has computed a data term.
        drift: The relative change of the scales at the end of the last fit, or None if they had come to rest.
        kl: A traced function that gives the model's present KL.
    """

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._compute_loss = model.compute_loss
        self._pending_weight: float | None = None
        self._tempered_fit: object = _NO_FIT
        self.has_seen_nll = False
        self.drift: float | None = None
        self.kl = traced(functools.partial(kl_divergence, model))
        with model.distribute_strategy.scope():
            self._nll = keras.metrics.Mean(name="nll")
            self._num_trained = keras.metrics.Sum(name="num_trained", dtype="float64")

    @classmethod
    def of(cls, model: keras.Model) -> "LossParts":
        """Return the `LossParts` of a `model`, which the first call installs."""
        check_mean_loss(model)
        if not isinstance(model.compute_loss, cls):
            model.compute_loss = cls(model)
            model.make_train_function(force=True)
            model.make_test_function(force=True)
        return model.compute_loss

    def begin_fit(self) -> None:
        """Let the `fit` that has just begun train with the KL's weight, and no later one."""
        self._tempered_fit = self._present_fit()
        self.drift = None
        if not isinstance(self._model.train_function, _TemperedStep):
            self._model.train_function = _TemperedStep(self._model.train_function, self.is_tempered)

    def end_fit(self) -> None:
        """Refuse any further training step, until `begin_fit` is called again."""
        self._tempered_fit = _NO_FIT

    def is_tempered(self) -> bool:
        """Whether the fit that now runs is the one that `begin_fit` was called for."""
        return self._tempered_fit is self._present_fit()

    def set_kl_weight(self, weight: float) -> None:
        """Set 1/(λN) in every variational layer. Those that the first batch will build get it then."""
        is_built = all(layer.built for layer in all_layers(self._model))
        self._pending_weight = None if is_built else weight
        if is_built or is_variational(self._model):
            self._assign(weight)

    def watch_loss(self) -> None:
        """Until `release_loss`, see the calls of `self.loss` in a user's own `train_step` or `test_step`."""
        loss = self._model.loss
        if overridden_steps(self._model) and callable(loss) and type(loss) is not _WatchedLoss:
            self._model.loss = _WatchedLoss(loss, self._record)

    def release_loss(self) -> None:
        """Give the model its own loss back."""
        if type(self._model.loss) is _WatchedLoss:
            self._model.loss = self._model.loss.__wrapped__

    def has_used_kl(self) -> bool:
        """Whether any loss so far has held the KL."""
        return any(gaussian.is_in_loss for gaussian in gaussian_weights(self._model))

    def count_examples(self) -> int:
        """How many examples this fit has trained on. It is 0 if a step of the user's doesn't call `compute_loss`."""
        return round(float(self._num_trained.result()))

    def forget_count(self) -> None:
        """Count the examples from 0 again."""
        self._num_trained.reset_state()

    def take_nll(self) -> float:
        """The mean NLL of the examples since the last call. NaN if there were none."""
        mean = float(self._nll.result()) if self._nll.count.numpy() else math.nan
        self.forget_nll()
        return mean

    def forget_nll(self) -> None:
        """Start the mean NLL afresh."""
        self._nll.reset_state()

    def __call__(
        self, x: Tensor = None, y: Tensor = None, y_pred: Tensor = None, sample_weight: Any = None, **kwargs: Any
    ) -> Tensor:
        self._assign_pending()
        if kwargs.get("training", True):
            first_output = keras.tree.flatten(y_pred)[0]
            self._num_trained.update_state(tf.shape(first_output)[0])
        if sample_weight is None:
            sample_weight = weights_for_lost_mask(self._model, x, y_pred)
        data_term = compiled_loss(self._model)
        if data_term is not None:
            self._record(data_term(y, y_pred, sample_weight), y_pred)
        return self._compute_loss(x=x, y=y, y_pred=y_pred, sample_weight=sample_weight, **kwargs)

    def _present_fit(self) -> object:
        """A token for the running call of `fit`: its `History`, which is new even after an interrupted fit."""
        return getattr(self._model, "history", None)

    def _assign_pending(self) -> None:
        """Set the KL's weight in the layers that were not built when it was given."""
        if self._pending_weight is not None:
            with tf.init_scope():
                self._assign(self._pending_weight)
            self._pending_weight = None

    def _assign(self, weight: float) -> None:
        gaussians = gaussian_weights(self._model)
        for gaussian in gaussians:
            gaussian.kl_weight.assign(weight)  # A traced step would not see a change to a Python attribute.
            gaussian.is_tempered = self.is_tempered
        for point_weight in with_point_priors(self._model):
            point_weight.regularizer.kl_weight = gaussians[0].kl_weight

    def _record(self, nll: Tensor, outputs: Tensor) -> None:
        """Take in a batch's data term. One that is seen twice leaves the mean as it is."""
        self._assign_pending()
        self.has_seen_nll = True
        outputs = keras.tree.flatten(outputs)[0]
        refuse_averaging(self._model.loss, tuple(outputs.shape))
        count = tf.cast(tf.shape(outputs)[0], tf.float32)
        if tf.distribute.has_strategy() and isinstance(self._model.loss, Likelihood):
            # A likelihood has weighted each replica's loss by its share of the batch already.
            count = tf.distribute.get_replica_context().all_reduce("mean", count)
        # Keras divides each replica's loss by their number.
        nll = tf.reduce_mean(nll) * tf.distribute.get_strategy().num_replicas_in_sync
        self._nll.update_state(nll, sample_weight=count)


class _TemperedStep(wrapt.CallableObjectProxy):
    """A model's `train_function`. Its trace outlives a fit, so the check that was made in tracing is made again."""

    def __init__(self, step: Callable[..., Any], is_tempered: Callable[[], bool]) -> None:
        super().__init__(step)
        self._self_is_tempered = is_tempered

    def __call__(self, *arguments: Any) -> Any:
        if not self._self_is_tempered():
            raise InputError(NOT_TEMPERED)
        return self.__wrapped__(*arguments)


class _WatchedLoss(wrapt.ObjectProxy):
    """A proxy for a model's `loss`, which reports the value and the outputs of each call."""

    def __init__(self, loss: Any, record: Callable[[Any, Any], None]) -> None:
        super().__init__(loss)
        self._self_record = record

    def __call__(self, y_true: Any, y_pred: Tensor, *arguments: Any, **options: Any) -> Tensor:
        value = self.__wrapped__(y_true, y_pred, *arguments, **options)
        self._self_record(value, y_pred)
        return value

    def __reduce_ex__(self, protocol: Any) -> Any:
        return copy.copy, (self.__wrapped__,)  # A copy or a pickle is of the loss itself.
