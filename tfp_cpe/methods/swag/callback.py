"""The callback that turns a run of stock `model.fit` into SWA and SWAG."""

import math
import warnings
from os import PathLike
from pathlib import Path

import keras
import numpy as np

from tfp_cpe._backend.replicas import check_strategy
from tfp_cpe._backend.vectors import flatten, widest_dtype
from tfp_cpe.aliases import Inputs, Logs
from tfp_cpe.checks import InputError, known_name, positive_number, whole_number
from tfp_cpe.inputs.gathering import as_inputs
from tfp_cpe.layers.weight import refuse_variational
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.methods.swag.moments import Moments
from tfp_cpe.methods.swag.variants import GAUSSIANS, VARIANTS, Variants
from tfp_cpe.networks.batch_statistics import moving_statistics
from tfp_cpe.networks.behaviour import refuse_stateful
from tfp_cpe.posteriors.base import Posterior
from tfp_cpe.priors import Prior
from tfp_cpe.training.method import DIVERGED


class SWAG(keras.callbacks.Callback):
    """Collects the trainable weights at the ends of epochs, for SWA and SWAG (Maddox et al.).

    It holds `rank` + 4 times the weights' memory. Train with SGD, and with weight decay as the prior.

    Args:
        start: The number of epochs before the first one that is collected.
        swa_rate: The learning rate to collect at. The optimizer's own rate is held for half of `start`, and falls
            linearly to this one at nine tenths of it. None leaves the rate alone.
        rank: K, how many of the last deviations to keep. 0 is enough for `swa` and `swag-diagonal`.
        every: The epochs from one iterate to the next.
        keep_iterates: Keep them all, for `sgd-empirical`. They go to `directory` if there is one.
        directory: A folder that gets the state after each iterate. A new callback with the same one goes on
            from there: resume `fit` with `initial_epoch`, or with Keras's `BackupAndRestore`.
    """

    _checkpointed = ("_diverged", *(f"_moments.{name}" for name in Moments.STATE))

    def __init__(
        self,
        start: int,
        swa_rate: float | None = None,
        *,
        rank: int = 20,
        every: int = 1,
        keep_iterates: bool = False,
        directory: str | PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        self.start = whole_number("start", start, minimum=0)
        self.every = whole_number("every", every)
        self.swa_rate = None if swa_rate is None else positive_number("swa_rate", swa_rate)
        if whole_number("rank", rank, minimum=0) == 1:
            raise InputError("`rank` must be at least 2, or 0 for none: the low-rank part divides by `rank` − 1.")
        folder = None if directory is None else Path(directory).expanduser().absolute()
        self._moments = Moments(int(rank), bool(keep_iterates), folder)
        self._diverged = False
        if folder is not None:
            try:
                folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"Can't make the folder {str(folder)!r}: {error.strerror}. Choose another.") from None

    @property
    def num_iterates(self) -> int:
        """How many iterates have been averaged so far."""
        return self._moments.count

    def posterior(
        self,
        variant: str = "swag",
        *,
        likelihood: Likelihood | None = None,
        train: Inputs | None = None,
        covariance_scale: float = 1.0,
        prior: Prior | None = None,
        lam: float = 1.0,
    ) -> Posterior:
        """A `Posterior` from the iterates so far. The Gaussians also have `distribution()`, from TFP.

        With v the iterates' variance, and X their last K deviations from the running mean over √(K − 1):

            sgd-empirical   the iterates themselves
            swa             their mean, which is that of the four Gaussians
            swag-diagonal   covariance diag(v)
            swag-low-rank   X·Xᵀ
            swag-hessian    H⁻¹·X·Xᵀ·H⁻¹, with H the diagonal curvature of the training loss
            swag            (diag(v) + X·Xᵀ)/2

        Args:
            variant: One of those names.
            likelihood: One of `tfp_cpe.likelihoods`. By default the loss that the model was compiled with.
            train: The training inputs. BatchNorm's statistics are measured on them for each draw, and
                `swag-hessian` takes its curvature from them.
            covariance_scale: Multiplies a Gaussian's covariance.
            prior, lam: For `swag-hessian`: the Normal prior and the λ that the weight decay stands for.
        """
        variant = known_name("variant", variant, VARIANTS)
        if positive_number("covariance_scale", covariance_scale) != 1 and variant not in GAUSSIANS:
            raise InputError(f"{variant!r} has no covariance to scale. Leave `covariance_scale` out.")
        self._require_iterates()
        if train is None and moving_statistics(self.model):
            raise InputError("BatchNorm's statistics fit no averaged weights. Pass the training inputs: `train=x`.")
        likelihood = likelihood or getattr(self.model, "loss", None)
        if not isinstance(likelihood, Likelihood):
            raise InputError("Pass one of `tfp_cpe.likelihoods` as `likelihood`, or compile the model with one.")
        inputs = None if train is None else as_inputs("train", train, self.model)
        variants = Variants(self.model, likelihood, self._moments, inputs)
        if variant in GAUSSIANS:
            return variants.gaussian(variant, covariance_scale, prior, lam)
        if variant == "swa":
            return variants.average()
        return variants.empirical()

    def on_train_begin(self, logs: Logs = None) -> None:
        refuse_variational(self.model.weights)
        check_strategy(self.model)
        refuse_stateful(self.model)
        self._is_first_epoch = True
        if self.swa_rate is not None:
            self._refuse_schedule()

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        if self._is_first_epoch and self.num_iterates:
            self._check_resumption(epoch)
        self._is_first_epoch = False
        if self.swa_rate is not None:
            self._move_rate_towards(self.swa_rate, epoch)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if not self._is_due(epoch):
            return
        self._check_weights()
        weights = self.model.trainable_weights
        iterate = flatten(weights, widest_dtype(weights)).numpy()
        if np.isfinite(iterate).all():
            self._moments.add(iterate, epoch)
        else:
            self._diverged = True
            self.model.stop_training = True
            warnings.warn(f"Stopped after epoch {epoch + 1}. {DIVERGED}", stacklevel=2)

    def _is_due(self, epoch: int) -> bool:
        """Whether the weights after this epoch are an iterate, and one that has not been collected before."""
        if epoch < self.start or epoch <= self._moments.epoch:
            return False
        return (epoch - self.start) % self.every == 0

    def _require_iterates(self) -> None:
        """Refuse to make a posterior without sound iterates, and the model that they are of."""
        if self._diverged:
            raise InputError(f"There is no posterior. {DIVERGED}")
        if not self.num_iterates:
            raise InputError(
                "No iterate has been collected. Pass this callback to `fit`, and train for more than `start`, which "
                f"is {self.start} epochs."
            )
        if self.model is None:
            raise InputError("This callback has iterates, but no model. Give it yours: `swag.set_model(model)`.")
        self._check_weights()

    def _optimizer(self) -> keras.Optimizer:
        """The model's optimizer, without any wrapper for loss scaling."""
        return getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)

    def _refuse_schedule(self) -> None:
        optimizer = self._optimizer()
        try:
            optimizer.learning_rate = float(optimizer.learning_rate)  # Keras lets nobody set a schedule's rate.
        except TypeError:
            raise InputError("The optimizer has a schedule. Give it a number, or leave `swa_rate` out.") from None

    def _move_rate_towards(self, swa_rate: float, epoch: int) -> None:
        """Set this epoch's rate from the last one's, so that a saved optimizer is all that resuming needs."""
        optimizer = self._optimizer()
        share = self._share_of_initial_rate(epoch)
        if share == 0:
            optimizer.learning_rate = swa_rate
            return
        excess = float(optimizer.learning_rate) - swa_rate
        optimizer.learning_rate = swa_rate + excess * share / self._share_of_initial_rate(epoch - 1)

    def _share_of_initial_rate(self, epoch: int) -> float:
        """How much is left of the initial rate's excess over `swa_rate`: all to half of `start`, none from 0.9 on."""
        if self.start == 0:
            return 0
        share = (0.9 - epoch / self.start) / 0.4
        return min(max(share, 0), 1)

    def _check_resumption(self, epoch: int) -> None:
        done = self._moments.epoch + 1
        if epoch < max(self.start, 1):
            raise InputError(
                f"This callback holds iterates up to epoch {done}, but training starts at epoch {epoch + 1}, and two "
                f"runs can't be averaged. Resume with `initial_epoch={done}`, or use a new callback and `directory`."
            )
        if epoch < done - 1:
            warnings.warn(f"The epochs up to {done} were collected before, and won't be again.", stacklevel=2)

    def _check_weights(self) -> None:
        """Note which of the model's weights are collected, and refuse others than those of the iterates so far."""
        trainable = self.model.trainable_weights
        size = sum(math.prod(weight.shape) for weight in trainable)
        position_of = {id(weight): position for position, weight in enumerate(self.model.weights)}
        positions = [position_of[id(weight)] for weight in trainable]
        are_the_same = size == len(self._moments.mean) and positions == self._moments.positions
        if self.num_iterates and not are_the_same:
            raise InputError(
                "The iterates so far are of other weights than the model's trainable ones. Use a new callback and "
                "`directory` for another model, or after freezing layers."
            )
        self._moments.positions = positions
