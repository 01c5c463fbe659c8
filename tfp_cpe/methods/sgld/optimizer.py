"""The Langevin update as a Keras optimizer, and the copying of a draw out of a model that it trains.

With g the gradient of mean NLL − ln p(θ)/(λN), a step is

    v ← β·v − η·G·g + √(2(1 − β)·η·G·T/(λN)) · ξ,    θ ← θ + v,    ξ ~ N(0, I).

In the code η is `rate`, G is `gain`, ξ is `kick`, and η·T/(λN) is `heat`.
"""

import functools
import math
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from numpy.typing import NDArray

from tfp_cpe._backend import devices, noise
from tfp_cpe._backend.callers import models_of_callers
from tfp_cpe._backend.fusion import fused
from tfp_cpe._backend.keras_internals import variable_index
from tfp_cpe._backend.vectors import flatten, unflatten, widest_dtype
from tfp_cpe.aliases import Tensor
from tfp_cpe.checks import InputError, fraction, positive_number, whole_number
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.layers.weight import refuse_variational
from tfp_cpe.methods.sgld.schedules import Cyclical
from tfp_cpe.networks.batch_statistics import BatchStatistics, moving_statistics
from tfp_cpe.networks.roles import use_by_shape
from tfp_cpe.posteriors.samples import changing_weights
from tfp_cpe.priors import Prior, WeightInfo
from tfp_cpe.priors.base import weight_infos
from tfp_cpe.priors.term import PriorTerm, as_prior
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.training.tempering import penalty_weight


class Dials(NamedTuple):
    """The settings of one step, for one tensor.

    Attributes:
        beta, gain: β and G.
        is_sampling: 1 if the noise is on, and otherwise 0.
        key: The key of that noise.
    """

    beta: Tensor
    gain: Tensor
    is_sampling: Tensor
    key: Tensor | int


@keras.saving.register_keras_serializable("tfp_cpe")
class SGLD(keras.optimizers.Optimizer):
    """Makes stock `model.fit` sample a plain model's tempered posterior. `CollectDraws` keeps the draws.

    Compile with one of `tfp_cpe.likelihoods`. With g the gradient of mean NLL − ln p(θ)/(λN), a step is

        v ← β·v − η·G·g + √(2(1 − β)·η·G·T/(λN)) · ξ,    θ ← θ + v,    ξ ~ N(0, I).

    That is SGLD (Welling and Teh, 2011) for β = 0, and SGHMC (Chen et al., 2014) otherwise.

    A finite step spreads θ too widely: at the curvature H, its variance by the factor 1/(1 − η·G·H/(2 + 2β)). The
    batches' noise heats it too, so use batches of one size, since a short last one is noisier. The logged `loss` is
    the NLL alone. A saved `.keras` model resumes its chain exactly, given the same batches.

    It computes without TF32, unless `configure` allows that. `CollectDraws` keeps this to the chain's own steps.
    Without that callback, TF32 stays off from the first step on, since Keras tells no optimizer when a `fit` begins.

    Args:
        learning_rate: η, on the scale of Keras's SGD: a number, or a schedule such as those of `tfp_cpe.schedules`.
        num_data: N, the number of training examples before any augmentation.
        lam: λ, the power of the likelihood.
        prior: One of `tfp_cpe.priors`, for every trainable weight. `FanIn()` by default. The optimizer adds its
            gradient, so weight regularizers would be a second prior. `CollectDraws` leaves them out of the chain, and
            without it they are refused.
        temperature: T, which tempers prior and likelihood together. It is not 1/λ.
        momentum: β, the share of the velocity that is kept, as in Keras's SGD.
        preconditioner: Set G to one over each gradient's root mean square, as RMSprop does. Otherwise G = 1.
        seed: Fixes the noise. By default it follows `keras.utils.set_random_seed`.
        kwargs: As for any Keras optimizer, except for weight decay, clipping and `use_ema`.
    """

    def __init__(
        self,
        learning_rate: float | keras.optimizers.schedules.LearningRateSchedule,
        *,
        num_data: int,
        lam: float = 1.0,
        prior: Prior | None = None,
        temperature: float = 1.0,
        momentum: float = 0.0,
        preconditioner: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("weight_decay"):
            raise InputError("SGLD takes no `weight_decay`: it would act as a second prior. Use `prior` instead.")
        if any(kwargs.get(name) for name in ("clipnorm", "clipvalue", "global_clipnorm", "use_ema")):
            raise InputError("SGLD takes no clipping or `use_ema`: they would change what it samples. Leave them out.")
        if not callable(learning_rate):
            learning_rate = positive_number("learning_rate", learning_rate)
        super().__init__(learning_rate, **kwargs)
        self.cycle = learning_rate if isinstance(learning_rate, Cyclical) else None
        self.num_data = whole_number("num_data", num_data)
        self.lam = positive_number("lam", lam)
        self.prior = as_prior(prior)
        self.temperature = positive_number("temperature", temperature)
        self.momentum = fraction("momentum", momentum)
        self.preconditioner = bool(preconditioner)
        self.seed = random.getrandbits(32) if seed is None else whole_number("seed", seed, minimum=0)

    def build(self, variables: list[keras.Variable]) -> None:
        """Create the state. Saved models rely on its order."""
        if self.built:
            return
        refuse_variational(variables)
        super().build(variables)
        self._infos = _weight_infos(variables)
        self._velocities = [self.add_variable_from_reference(variable, "velocity") for variable in variables]
        self._thermometers = [
            self.add_variable((3,), name="thermometer", dtype=variable.dtype) for variable in variables
        ]
        if self.preconditioner:
            self._squares = [self.add_variable_from_reference(variable, "mean_square") for variable in variables]

    @functools.cached_property
    def _terms(self) -> list[PriorTerm]:
        """Not made in `build`, so that a saved model opens even if its prior must be tied to a model again."""
        factor = penalty_weight(self.lam, self.num_data)
        return [PriorTerm(self.prior, weight, factor) for weight in self._infos]

    def apply(self, grads: Sequence[Tensor], trainable_variables: Sequence[keras.Variable] | None = None) -> None:
        """Take one step, given the mean NLL's `grads` for the `trainable_variables`."""
        # Checked here and not in `build`, which also runs when a saved model is only opened.
        _refuse_regularizers(trainable_variables or ())
        devices.turn_off_tf32()
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        index = variable_index(self, variable)
        dtype = variable.dtype
        step = tf.cast(self.iterations, tf.int64)
        rate = tf.cast(learning_rate, dtype)
        offset = self._terms[index].offset(variable)
        # Prior and noise move every weight, so a sparse gradient is made dense.
        gradient = self._terms[index].gradient(variable) + tf.cast(tf.convert_to_tensor(gradient), dtype)
        beta, gain, is_sampling, key = self._dials(index, gradient, step)

        heat = rate * (self.temperature * penalty_weight(self.lam, self.num_data))
        kick = noise.quick_normal(variable.shape, key, step, dtype)
        old_velocity = self._velocities[index].value if self.momentum else tf.zeros((), dtype)
        velocity = _next_velocity(gradient, kick, old_velocity, gain, rate, is_sampling * heat, beta)
        if self.momentum:
            self.assign(self._velocities[index], velocity)

        if self.preconditioner:
            kinetic_energy = tf.nn.l2_loss(velocity * ops.rsqrt(gain))
        else:
            kinetic_energy = tf.nn.l2_loss(velocity) / gain
        kinetic = (1 + beta) * kinetic_energy
        configurational = rate * tf.reduce_sum(offset * gradient)
        expected = heat * math.prod(variable.shape)
        self.assign_add(self._thermometers[index], is_sampling * tf.stack([kinetic, configurational, expected]))
        self.assign_add(variable, velocity)

    def read_thermometers(self) -> NDArray[np.float64]:
        """Return three sums for each tensor, [3, tensors], over the steps with noise since the last reading.

        The first two, divided by the third, are the kinetic and the configurational temperature over T.
        """
        sums = np.array([thermometer.numpy() for thermometer in self._thermometers], np.float64).T
        for thermometer in self._thermometers:
            thermometer.assign(np.zeros(3))
        return sums

    def _midpoint(self, variable: keras.Variable) -> Tensor:
        """Return θ − v/2. Its variance is exact at any curvature H, where θ's is 1/(1 − ηGH/(2 + 2β)) times that."""
        return variable.value - self._velocities[variable_index(self, variable)].value / 2

    def _dials(self, index: int, gradient: Tensor, step: Tensor) -> Dials:
        """Return the settings for the tensor of that `index`. A subclass may take them from variables."""
        dtype = gradient.dtype
        gain = self._update_gain(index, gradient, step) if self.preconditioner else tf.ones((), dtype)
        is_sampling = True if self.cycle is None else self.cycle.is_sampling(step)
        return Dials(
            beta=tf.constant(self.momentum, dtype),
            gain=gain,
            is_sampling=tf.cast(is_sampling, dtype),
            key=RandomStream.WEIGHT_NOISE.key(self.seed, index),
        )

    def _update_gain(self, index: int, gradient: Tensor, step: Tensor) -> Tensor:
        """Add a gradient to its tensor's mean square, and return the preconditioner G."""
        # The memory grows with the chain. A fixed one would tie G to θ, and bias the draws for good.
        forgetting = 10 / (tf.cast(step, gradient.dtype) + 10)
        square = self._squares[index].value
        square = square + forgetting * (tf.square(gradient) - square)
        self.assign(self._squares[index], square)
        # The prior's typical gradient bounds the step of a weight that the data doesn't reach.
        prior_gradient = penalty_weight(self.lam, self.num_data) / self._terms[index].scale
        return ops.rsqrt(square + prior_gradient**2)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_data": self.num_data,
            "lam": self.lam,
            "temperature": self.temperature,
            "momentum": self.momentum,
            "preconditioner": self.preconditioner,
            "seed": self.seed,
            "prior": keras.saving.serialize_keras_object(self.prior),
        }


class Snapshot:
    """Called, it returns the values of `variables`, end to end: all the weights of a built model that training changes.

    Args:
        model, optimizer: The model, and the `SGLD` that trains it.
        train: The inputs on which to measure BatchNorm's statistics anew, or None to take the moving ones.
        midpoints: Take the middle of the last step, not its end.
    """

    def __init__(self, model: keras.Model, optimizer: SGLD, train: Examples | None, *, midpoints: bool) -> None:
        self._model = model
        self._optimizer = optimizer
        self._at_midpoints = model.trainable_weights if midpoints else []
        self._statistics = moving_statistics(model)
        self._measure = None
        if train is not None and self._statistics:
            self._measure = BatchStatistics(model, train)
        self.variables = changing_weights(model)

    def __call__(self) -> NDArray[Any]:
        overrides = [(weight, self._optimizer._midpoint(weight)) for weight in self._at_midpoints]
        if self._measure is not None:
            with keras.StatelessScope(overrides):
                weights = [ops.convert_to_tensor(weight.value) for weight in self._model.weights]
            measured = unflatten(self._measure(weights), self._statistics)
            overrides += zip(self._statistics, measured, strict=True)
        with keras.StatelessScope(overrides):
            return flatten(self.variables, widest_dtype(self.variables)).numpy()


@fused
def _next_velocity(
    gradient: Tensor, kick: Tensor, velocity: Tensor, gain: Tensor, rate: Tensor, heat: Tensor, beta: Tensor
) -> Tensor:
    return beta * velocity - rate * gain * gradient + tf.sqrt(2 * (1 - beta) * heat * gain) * kick


def _weight_infos(variables: Sequence[keras.Variable]) -> list[WeightInfo]:
    """Describe each variable as the layer that holds it does, since Keras gives an optimizer no layers."""
    missing = {id(variable): variable for variable in variables}
    infos: dict[int, WeightInfo] = {}
    for model in models_of_callers(variables):
        held = []
        for weight in model.weights:
            if id(weight) in missing:
                held.append(missing.pop(id(weight)))
        for variable, info in zip(held, weight_infos(model, held), strict=True):
            infos[id(variable)] = info
        if not missing:
            break
    for variable in missing.values():
        if variable.path != variable.name:  # It belongs to a layer.
            raise InputError(
                f"The prior of {variable.path} depends on its layer, which SGLD can't find. Before your loop, call "
                "`optimizer.build(model.trainable_variables)` where `model` is a local or a global name."
            )
        infos[id(variable)] = WeightInfo(tuple(variable.shape), use_by_shape(variable).role)
    return [infos[id(variable)] for variable in variables]


def _refuse_regularizers(variables: Sequence[keras.Variable]) -> None:
    penalised = [variable for variable in variables if getattr(variable, "regularizer", None) is not None]
    if penalised:
        refuse_variational(penalised)  # Their KL is a regularizer too.
        raise InputError(
            f"The regularizers of {', '.join(variable.path for variable in penalised)} would act as a second prior "
            "beside SGLD's `prior`. Build the model and pass `CollectDraws` to `fit`, which leaves them out, or set "
            "each weight's `regularizer` to None."
        )
