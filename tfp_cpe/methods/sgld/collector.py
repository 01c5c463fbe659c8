"""Sampling by stock `model.fit`: the callback that keeps a chain's draws, and the step that it has the model take."""

import contextlib
import math
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from tfp_cpe._backend.devices import full_float32
from tfp_cpe._backend.replicas import check_strategy
from tfp_cpe.aliases import FilePath, Inputs, Logs
from tfp_cpe.checks import InputError, boolean, whole_number
from tfp_cpe.inputs.gathering import as_inputs
from tfp_cpe.layers.weight import refuse_variational
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.methods.sgld.optimizer import SGLD, Snapshot
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.networks.batch_statistics import moving_statistics
from tfp_cpe.networks.behaviour import refuse_stateful
from tfp_cpe.networks.penalties import dropout_rates, dropout_suspended
from tfp_cpe.notices import notice
from tfp_cpe.posteriors.draw_store import Draw, DrawStore
from tfp_cpe.posteriors.samples import Samples, Thermometers, changing_weights, describe_target

DIVERGED = notice("chain-diverged")


class CollectDraws(keras.callbacks.Callback):
    """Keeps copies of the weights while `SGLD` trains, each with its BatchNorm statistics.

    Steps are the optimizer's own count, so a resumed chain keeps its rhythm. A chain that diverges is stopped.

    Dropout and weight regularizers would change what is sampled, so the model trains without them until it is
    compiled again. Its layers keep their settings.

    Args:
        burn_in: Take no draw in this many steps.
        thinning: The steps from one draw to the next. One epoch by default.
        draws_per_cycle: With a `Cyclical` schedule, in place of `thinning`. They are spread evenly over the part of
            each cycle that has noise, with the last at its end. 1 by default.
        directory: Keep the draws on disk, in a new folder under this one, and not in memory. Delete it when you
            are done with the posterior, or have saved it.
        train: The training inputs, on which each draw's BatchNorm statistics are measured. A model whose BatchNorm
            trains needs them, since its moving statistics lag behind the weights.
        midpoints: Keep the middle of the last step, not its end. The ends are spread too widely, by as much as the
            step is large, and on a Gaussian posterior the middles are not. It needs `momentum` above 0.

    Attributes:
        diverged: Whether the chain was stopped.
        step: The optimizer's count at the last batch.
    """

    def __init__(
        self,
        burn_in: int = 0,
        thinning: int | None = None,
        *,
        draws_per_cycle: int | None = None,
        directory: FilePath | None = None,
        train: Inputs | None = None,
        midpoints: bool = False,
    ) -> None:
        super().__init__()
        self.burn_in = whole_number("burn_in", burn_in, minimum=0)
        self.thinning = None if thinning is None else whole_number("thinning", thinning)
        self.draws_per_cycle = None if draws_per_cycle is None else whole_number("draws_per_cycle", draws_per_cycle)
        self.diverged = False
        self.step = 0
        self._train = train
        self._takes_midpoints = boolean("midpoints", midpoints)
        self._store = DrawStore(directory)
        self._draws: list[Draw] = []
        self._readings: list[Array] = []
        self._target = ""

    def posterior(self) -> Samples:
        """Return the draws so far."""
        if self.diverged:
            raise InputError(f"There is no posterior. {DIVERGED}")
        if not self._draws:
            raise InputError(
                "No draw has been taken. Pass this callback to `fit`, and train past `burn_in` and one `thinning`, "
                "both of which count steps."
            )
        thermometers = Thermometers(self._tensors, np.array(self._readings))
        return Samples(self.model, self._likelihood, self._variables, [self._draws], self._target, thermometers)

    def set_model(self, model: keras.Model) -> None:
        if self._draws and model is not self.model:
            raise InputError("This callback holds another model's draws. Make one for each chain, and `merge` them.")
        super().set_model(model)

    def on_train_begin(self, logs: Logs = None) -> None:
        check_strategy(self.model)
        refuse_stateful(self.model)
        if not isinstance(self.model.loss, Likelihood):
            raise InputError(
                f"The loss is the likelihood that is sampled, so compile with one of `tfp_cpe.likelihoods`. "
                f"Received: {self.model.loss!r}."
            )
        # Under mixed precision, Keras wraps the optimizer in one that scales the loss.
        self._optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        if not isinstance(self._optimizer, SGLD):
            raise InputError(f"CollectDraws needs the optimizer `tfp_cpe.SGLD`, not {type(self._optimizer).__name__}.")
        self._check_rhythm()
        self.step = int(self._optimizer.iterations.numpy())
        self._snapshot: Snapshot | None = None
        self._inputs = None if self._train is None else as_inputs("train", self._train, self.model)

        optimizer = self._optimizer
        target = describe_target(optimizer.lam, optimizer.num_data, optimizer.prior, optimizer.temperature)
        if self._draws and (target != self._target or not self._has_same_model()):
            raise InputError("The target or the frozen layers have changed since the last draw. Make a new callback.")
        self._target = target
        self._likelihood = self.model.loss
        self._prepare_model()

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        assert logs is not None
        if not self._was_built:  # Its first step has made its weights, and perhaps further layers.
            self._prepare_model()
        before = self.step
        self.step = int(self._optimizer.iterations.numpy())
        num_due = self._draws_due(self.step) - self._draws_due(max(before, self.burn_in))
        if not math.isfinite(logs["loss"]):
            self._stop()
        elif self.step > self.burn_in and num_due > 0:
            self._refuse_a_missed_draw(num_due)
            self._take_draw()
        elif before < self.burn_in <= self.step:
            self._optimizer.read_thermometers()  # Forget those of the burn-in.

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        draws_by_epoch = self.thinning is None and self._optimizer.cycle is None
        if draws_by_epoch and self.step > self.burn_in and not self.diverged:
            self._take_draw()

    def _check_rhythm(self) -> None:
        """Refuse settings for the draws that the optimizer or the model can't follow."""
        if self._optimizer.cycle is None and self.draws_per_cycle:
            raise InputError("`draws_per_cycle` needs a `tfp_cpe.schedules.Cyclical` rate. Otherwise use `thinning`.")
        if self._optimizer.cycle is not None and self.thinning:
            raise InputError("With a Cyclical rate, use `draws_per_cycle`: `thinning` would draw while noise is off.")
        if self._takes_midpoints and not self._optimizer.momentum:
            raise InputError("SGLD remembers its last step only with `momentum` above 0. Set that, or no `midpoints`.")
        if self.thinning and self.model.steps_per_execution > self.thinning:
            raise InputError("`steps_per_execution` exceeds `thinning`, so draws would be skipped. Lower it.")

    def _draws_due(self, step: int) -> int:
        """Count the draws that `thinning` or `draws_per_cycle` asks for, up to this step."""
        cycle = self._optimizer.cycle
        if cycle is None:
            return (step - self.burn_in) // self.thinning if self.thinning else 0
        whole_cycles, steps_into_cycle = divmod(step, cycle.cycle_steps)
        per_cycle = self.draws_per_cycle or 1
        noisy_steps_taken = max(steps_into_cycle - cycle.exploration_steps, 0)
        noisy_steps_per_cycle = cycle.cycle_steps - cycle.exploration_steps
        return whole_cycles * per_cycle + noisy_steps_taken * per_cycle // noisy_steps_per_cycle

    def _refuse_a_missed_draw(self, num_due: int) -> None:
        """Several steps in one call may have passed the point of a draw, and run on into the next cycle."""
        cycle = self._optimizer.cycle
        if cycle is None or self.model.steps_per_execution == 1:
            return
        has_noise = bool(cycle.is_sampling(self.step - 1))
        if num_due > 1 or not has_noise:
            raise InputError(
                f"With `steps_per_execution`, the chain ran past a draw of its cycle before step {self.step}. Set that "
                "to 1, or to a number that divides both the steps of an epoch and those at which draws are due."
            )

    def _take_draw(self) -> None:
        if self._snapshot is None:
            self._snapshot = Snapshot(self.model, self._optimizer, self._inputs, midpoints=self._takes_midpoints)
        with full_float32(), dropout_suspended(self.model):  # BatchNorm is measured as the chain sees it.
            vector = self._snapshot()
        if np.isfinite(vector).all():
            self._draws.append(self._store.add(vector))
            self._readings.append(self._optimizer.read_thermometers())
        else:
            self._stop()

    def _prepare_model(self) -> None:
        self._variables = changing_weights(self.model)
        self._tensors = self.model.trainable_weights
        self._was_built = self.model.built
        refuse_variational(self.model.weights)
        if self.model.built and self._inputs is None and moving_statistics(self.model):
            raise InputError(
                "BatchNorm's moving statistics lag behind the weights, so each draw needs its own. Pass the training "
                "inputs, as in `CollectDraws(train=x)`, or freeze those layers."
            )
        _ChainStep.install(self.model)

    def _has_same_model(self) -> bool:
        same_weights = list(map(id, changing_weights(self.model))) == list(map(id, self._variables))
        return same_weights and repr(self.model.loss) == repr(self._likelihood)

    def _stop(self) -> None:
        self.diverged = True
        self.model.stop_training = True
        warnings.warn(f"Stopped at step {self.step}. {DIVERGED}", stacklevel=2)


class _ChainStep:
    """A model's `train_function`, run without TF32, Dropout and weight regularizers.

    All three are back after each call, so a `fit` that is interrupted leaves nothing changed.
    """

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._was_built = model.built
        self._has_dropout = bool(dropout_rates(model))
        self._penalised = [weight for weight in model.weights if weight.regularizer is not None]
        # A trace from an earlier `fit` would hold what is now left out.
        model.make_train_function(force=True)
        self._train_function = model.train_function

    @classmethod
    def install(cls, model: keras.Model) -> None:
        """Make a compiled `model` take such steps, until it is compiled again."""
        present = model.train_function
        if not isinstance(present, cls) or not present._was_built:
            model.train_function = cls(model)

    def __call__(self, batches: Any) -> Any:
        dropout = dropout_suspended(self._model) if self._has_dropout else contextlib.nullcontext()
        with full_float32(), dropout, self._regularizers_suspended():
            return self._train_function(batches)

    @contextlib.contextmanager
    def _regularizers_suspended(self) -> Iterator[None]:
        regularizers = [weight.regularizer for weight in self._penalised]
        for weight in self._penalised:
            weight.regularizer = None
        try:
            yield
        finally:
            for weight, regularizer in zip(self._penalised, regularizers, strict=True):
                weight.regularizer = regularizer
