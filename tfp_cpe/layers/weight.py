"""One tensor of weights under a factorised Gaussian, and its KL from the prior."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import keras
import tensorflow as tf
from keras import ops

from tfp_cpe._backend import noise
from tfp_cpe._backend.keras_internals import is_inferring_shapes
from tfp_cpe._backend.probability import bijectors, distributions
from tfp_cpe.aliases import Distribution, Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.priors import Learned, Prior, WeightInfo
from tfp_cpe.priors.factored import AdaptingNormal
from tfp_cpe.random_streams import RandomStream

NOT_TEMPERED = (
    "A variational layer weights its KL by 1/(λN), but this training has not been told N and λ. Pass "
    "`callbacks=[tfp_cpe.TemperedELBO(num_data=len(x))]` to every call of `fit`."
)


# A KL that must be sampled takes about this many draws for a tensor, within limits on those for each weight.
_DRAWS_PER_TENSOR = 2**17
_FEWEST_STRATA = 8
_MOST_STRATA = 4096


def _never() -> bool:
    return False


@dataclass(eq=False)
class GaussianWeight(keras.regularizers.Regularizer):
    """N(mean, exp(log_scale)²), elementwise.

    It is the Keras regularizer of its `mean`. Unlike a term from `add_loss`, a regularizer counts once however
    often the layer is called, and stays in float32 under mixed precision.

    Attributes:
        log_scale: One for each weight, or a scalar if the tensor's scales are tied.
        centre: The prior's centre, or None for 0.
        kl_weight: The layer's variable for 1/(λN). It is 0 until `TemperedELBO` sets it.
        noise_state: The layer's variable for its noise: a key, and the number of calls so far.
        stream: Added to that key for the noise of a sampled KL.
        info: What its prior may know of the tensor.
        is_in_loss: Whether its KL has been asked for, as a training step must.
        is_tempered: Tells whether the training that now runs has set `kl_weight`.
    """

    is_the_prior = True

    mean: keras.Variable
    log_scale: keras.Variable
    centre: keras.Variable | None
    prior: Prior
    kl_weight: keras.Variable
    noise_state: keras.Variable
    stream: int
    info: WeightInfo
    is_in_loss: bool = False
    is_tempered: Callable[[], bool] = _never

    @property
    def scale(self) -> Tensor:
        """The posterior's standard deviations, in the tensor's shape."""
        return ops.exp(self._log_scales())

    @property
    def weights_per_scale(self) -> int:
        """How many weights share a scale, which is 1 unless the scales are tied."""
        return math.prod(self.mean.shape) // math.prod(self.log_scale.shape)

    @property
    def _is_tied(self) -> bool:
        return self.log_scale.shape != self.mean.shape

    @property
    def own_prior(self) -> Prior:
        """The prior that the layer's prior gives this tensor."""
        return self.prior.for_weight(self.info)

    def perturbation(self, key: Tensor, count: Tensor) -> Tensor:
        """A draw, less the mean."""
        standard = noise.quick_normal(self.mean.shape, key, count, self.mean.dtype)
        if self._is_tied:
            return tf.exp(tf.convert_to_tensor(self.log_scale)) * standard

        @tf.custom_gradient
        def scaled(log_scale: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            value = tf.exp(log_scale) * standard
            return value, lambda slope: tf.convert_to_tensor(slope) * value  # It is its own derivative.

        return scaled(tf.convert_to_tensor(self.log_scale))

    def posterior_distribution(self) -> Distribution:
        """The present posterior, as a TFP distribution over the whole tensor."""
        tfd = distributions()
        elementwise = tfd.Normal(tf.identity(self.mean.value), self.scale)
        return tfd.Independent(elementwise, self.mean.ndim)

    def prior_distribution(self) -> Distribution:
        """The prior, at any scales that it has learned so far, as a TFP distribution over the whole tensor."""
        tfd = distributions()
        prior = self.own_prior
        learned = self.learned_scales()
        if learned:
            prior = Learned().holding({str(self.info.index): learned}).for_weight(self.info)
        elementwise = prior.distribution(self.mean.dtype)
        if elementwise.batch_shape.rank:
            around_zero = tfd.Independent(elementwise, self.mean.ndim)
        else:
            around_zero = tfd.Sample(elementwise, self.mean.shape)
        if self.centre is None:
            return around_zero
        shift = bijectors().Shift(tf.identity(self.centre.value))
        return shift(around_zero)

    def learned_scales(self) -> list[Array]:
        """The present scales of a prior that is being learned, as `Learned.holding` takes them. Otherwise none."""
        prior = self.own_prior
        if not isinstance(prior, AdaptingNormal):
            return []
        return prior.scales_for(self._offset(), self._log_scales())

    def kl(self) -> Tensor:
        """The KL for reports. Where it must be sampled, many stratified draws make its error negligible."""
        return self._kl(self._stratified_noise)

    def __call__(self, _mean: Tensor) -> Tensor:
        """This tensor's term in the training loss: KL/(λN)."""
        self._require_kl_weight()
        key, count = tf.unstack(self.noise_state.value)
        shape = (1, *self.mean.shape)
        kl = self._kl(lambda: noise.quick_normal(shape, key + self.stream, count, self.mean.dtype))
        return self._only_trained_when_tempered(ops.cast(self.kl_weight, kl.dtype) * kl)

    def _stratified_noise(self) -> Tensor:
        """Standard normal noise [strata, *shape], with one draw from each of equally likely intervals."""
        strata = _DRAWS_PER_TENSOR // math.prod(self.mean.shape)
        strata = min(max(strata, _FEWEST_STRATA), _MOST_STRATA)
        jitter = noise.uniform((*self.mean.shape, strata), RandomStream.STRATIFIED_KL.key(), self.stream, "float64")
        quantiles = (tf.range(strata, dtype="float64") + jitter) / strata
        standard = tf.cast(tf.math.ndtri(quantiles), self.mean.dtype)
        return ops.moveaxis(standard, -1, 0)

    def _only_trained_when_tempered(self, term: Tensor) -> Tensor:
        """Refuse to train with the weight of an earlier fit. `evaluate` takes no gradient, and may still use it."""

        def checked(slope: Tensor) -> Tensor:
            if not self.is_tempered():
                raise InputError(NOT_TEMPERED)
            return slope

        @tf.custom_gradient
        def guarded(value: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            return tf.identity(value), checked

        return guarded(term)

    def _kl(self, draw_noise: Callable[[], Tensor]) -> Tensor:
        if not is_inferring_shapes():
            self.is_in_loss = True
        kl_from = self.own_prior.kl_from_tied_gaussian if self._is_tied else self.own_prior.kl_from_gaussian
        kl = kl_from(self._offset(), ops.convert_to_tensor(self.log_scale), draw_noise)
        return ops.cast(kl, keras.config.floatx())

    def _log_scales(self) -> Tensor:
        """A log-scale for each weight."""
        log_scale = ops.convert_to_tensor(self.log_scale)
        return tf.broadcast_to(log_scale, self.mean.shape) if self._is_tied else log_scale

    def _offset(self) -> Tensor:
        """The mean, less the prior's centre."""
        mean = ops.convert_to_tensor(self.mean)
        return mean if self.centre is None else mean - self.centre

    def _require_kl_weight(self) -> None:
        if is_inferring_shapes():
            return
        with tf.init_scope():  # Checked while tracing, since XLA drops assertions.
            is_unset = tf.executing_eagerly() and self.kl_weight.numpy() == 0
        if is_unset:
            raise InputError(
                "A variational layer weights its KL by 1/(λN), but has not been told N. Pass "
                "`callbacks=[tfp_cpe.TemperedELBO(num_data=len(x))]` to `fit`, or to `evaluate`."
            )


def find_gaussians(layer: keras.Layer) -> list[GaussianWeight]:
    """Every variational tensor in a model or layer, at any depth, each once. A plain one has none."""
    return [weight.regularizer for weight in layer.weights if isinstance(weight.regularizer, GaussianWeight)]


def is_variational(layer: keras.Layer) -> bool:
    """Whether a model or layer has a variational tensor, at any depth."""
    return any(isinstance(weight.regularizer, GaussianWeight) for weight in layer.weights)


def gaussian_weights(model: keras.Layer) -> list[GaussianWeight]:
    """The variational tensors of a model or layer that must have some."""
    gaussians = find_gaussians(model) if hasattr(model, "weights") else []
    if not gaussians:
        raise InputError(
            "The model has no variational weights. Build it from `tfp_cpe.layers`, starting with a `keras.Input`, "
            "or convert a plain model with `tfp_cpe.to_variational`."
        )
    return gaussians


def refuse_variational(variables: Iterable[keras.Variable]) -> None:
    """Refuse variational weights, on behalf of a method that works on the weights of a plain model."""
    if any(isinstance(getattr(variable, "regularizer", None), GaussianWeight) for variable in variables):
        raise InputError("This method needs a plain model, but was given variational layers. Use Keras's own layers.")


def kl_divergence(model: keras.Layer) -> Tensor:
    """KL(posterior ‖ prior) in nats, summed over every variational weight of a `model` or layer.

    Returns:
        A differentiable scalar tensor, without the factor 1/(λN). For a prior other than `Normal` it is an
        estimate from stratified draws, which are the same at every call.
    """
    return tf.add_n([gaussian.kl() for gaussian in gaussian_weights(model)])
