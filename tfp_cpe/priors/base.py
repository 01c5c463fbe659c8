"""`Prior`: a density for each weight."""

import copy
import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, Self

import keras
import tensorflow as tf
from keras import ops
from numpy.typing import NDArray

from tfp_cpe.aliases import Distribution, Json, Shape, Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.networks.roles import Role, uses_of_weights

Centres = Sequence[NDArray[Any] | None]  # For each weight of a model. None leaves it the usual centre.


@dataclass(frozen=True)
class WeightInfo:
    """What a prior may know of one tensor of weights.

    Attributes:
        shape: The tensor's shape. For a Dense or convolutional kernel, the last axis is that of the outputs.
        role: `bias`; `gain`, for the factor of a normalisation layer; and otherwise `kernel` for a tensor with several
            axes, or `other`.
        fan_in: For a kernel, how many inputs are summed into one output. If it is not given, that is the size of all
            axes but the last.
        index: The tensor's position among its model's trainable weights. A layer that was built by itself has none.
        position: The same among all the model's weights, which freezing a layer doesn't change.
    """

    shape: Shape
    role: Role
    fan_in: float = 0
    index: int | None = field(default=None, compare=False)
    position: int | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if not self.fan_in:
            object.__setattr__(self, "fan_in", max(math.prod(self.shape[:-1]), 1))


def weight_infos(model: keras.Layer, variables: Sequence[keras.Variable] | None = None) -> list[WeightInfo]:
    """Describe some `variables` of a built `model`, which by default are all its trainable weights."""
    trainable = model.trainable_weights
    if variables is None:
        variables = trainable
    uses = uses_of_weights(model)
    indices = {id(weight): index for index, weight in enumerate(trainable)}
    positions = {id(weight): position for position, weight in enumerate(model.weights)}
    infos = []
    for variable in variables:
        use = uses[id(variable)]
        shape = tuple(variable.shape)
        infos.append(WeightInfo(shape, use.role, use.fan_in, indices.get(id(variable)), positions[id(variable)]))
    return infos


def to_four_digits(scale: float) -> float:
    """Round a scale, so that it reads well in titles and in suggested commands."""
    return float(f"{scale:.4g}")


class Prior:
    """A density that each weight follows independently, around 0, or around 1 for the gain of a normalisation layer.

    After `centred_on` it lies around a network's weights instead.

    A subclass defines `distribution`, or else `for_weight` to give each tensor a prior of its own. Its attributes are
    saved as the arguments of its `__init__`, so a dataclass suits it.

    >>> import tfp_cpe as cpe
    >>> class WideBiases(Prior):
    ...     def for_weight(self, weight):
    ...         return cpe.priors.Normal(10.0 if weight.role == "bias" else 0.1)
    >>> WideBiases().for_weight(WeightInfo((3,), "bias"))
    Normal(scale=10.0)
    """

    _centres: Centres | None = None

    def distribution(self, dtype: str = "float32") -> Distribution:
        """Return the prior of one weight, as a scalar TFP distribution of the type `dtype`."""
        raise NotImplementedError(f"{type(self).__name__} must define `distribution` or `for_weight`.")

    def for_weight(self, weight: WeightInfo) -> "Prior":
        """Return the prior of the tensor that `weight` describes. By default that is this one, for every tensor."""
        return self

    def centre_of(self, weight: WeightInfo) -> NDArray[Any] | float | None:
        """Return the value around which the tensor that `weight` describes lies, or None for 0."""
        centre = self._given_centre(weight)
        if centre is None and weight.role == "gain":
            return 1.0
        return centre

    def for_model(self, model: keras.Model) -> Self:
        """Return this prior for the built `model`, with its present weights. Only `Pretrained` and `ByLayer` change.

        Conversion and the commands call it by themselves.
        """
        return self

    @property
    def is_per_tensor(self) -> bool:
        """Whether it tells the tensors of one model apart by `WeightInfo.position`, and so needs `for_model`."""
        return False

    @property
    def is_scalable(self) -> bool:
        """Whether it can be `rescaled`. By default it can if it is a dataclass with `scale` among its arguments."""
        return is_dataclass(self) and any(member.name == "scale" and member.init for member in fields(self))

    def rescaled(self, factor: float) -> Self:
        """Return this prior around the same centre, `factor` times as wide for every weight, to four digits.

        `fit` and `explain` try a wider prior by it, if the prior `is_scalable`.
        """
        scale = to_four_digits(factor * self.scale)  # type: ignore[attr-defined]
        return replace(self, scale=scale).centred_like(self)  # type: ignore[type-var]

    def centred_on(self, model: keras.Model) -> Self:
        """Return this prior around the trainable weights that `model` has now. It then suits that network alone."""
        return self._with_centres([weight.numpy() if weight.trainable else None for weight in model.weights])

    def centred_like(self, other: "Prior") -> Self:
        """Return this prior around the centre of the `other` one."""
        return self._with_centres(other._centres) if other.is_centred else self

    @property
    def is_centred(self) -> bool:
        """Whether it lies around a network's weights."""
        return self._centres is not None

    @property
    def digest_of_centres(self) -> str:
        """Tells apart priors that differ only in the weights that they lie around."""
        digest = hashlib.sha256()
        for centre in self._centres or ():
            digest.update(b"" if centre is None else centre.tobytes())
        return digest.hexdigest()[:8]

    @property
    def in_words(self) -> str:
        """What the titles of a report call it."""
        return repr(self)

    @property
    def standard_deviation(self) -> float:
        """The attribute `scale`, or else that of `distribution`, or NaN. A sweep reports it as `prior_scale`."""
        try:
            with tf.init_scope():
                scale = getattr(self, "scale", None)
                if scale:
                    return float(scale)
                return float(self.distribution("float64").stddev())
        except NotImplementedError:
            return math.nan

    @property
    def narrowest_scale(self) -> float:
        """The shortest distance over which the density changes much, which limits a sampler's step."""
        scale = self.standard_deviation
        return scale if math.isfinite(scale) else 1.0

    def kl_from_gaussian(self, mean: Tensor, log_scale: Tensor, noise: Callable[[], Tensor]) -> Tensor:
        """Return KL(N(mean, scale²) ‖ prior), summed over the weights.

        The Gaussian's entropy is exact, and E[ln p(w)] is a mean over draws.

        Args:
            mean, log_scale: The Gaussian's parameters, for each weight of one tensor.
            noise: Gives standard normal noise in the shape [draws, *mean.shape].
        """
        weights = mean + ops.exp(log_scale) * noise()
        log_prior = ops.mean(self.distribution(weights.dtype.name).log_prob(weights), axis=0)
        entropy = log_scale + math.log(2 * math.pi * math.e) / 2
        return -ops.sum(entropy + log_prior)

    def kl_from_tied_gaussian(self, mean: Tensor, log_scale: Tensor, noise: Callable[[], Tensor]) -> Tensor:
        """Return `kl_from_gaussian` of that `mean` and `noise`, given one `log_scale` for all the weights."""
        return self.kl_from_gaussian(mean, tf.broadcast_to(log_scale, mean.shape), noise)

    def penalty(self, weights: Tensor) -> Tensor:
        """Return −ln p(`weights`), summed, less its value at 0."""
        distribution = self.distribution(weights.dtype.name)
        return tf.reduce_sum(distribution.log_prob(0) - distribution.log_prob(weights))

    def penalty_gradient(self, weights: Tensor, factor: float) -> Tensor:
        """Return the gradient of −`factor` · ln p(`weights`)."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(weights)
            log_prior = self.distribution(weights.dtype.name).log_prob(weights)
        return -factor * tape.gradient(log_prior, weights)

    def get_config(self) -> Json:
        # A variational layer saves its centre among its variables.
        return {name: value for name, value in vars(self).items() if name != "_centres"}

    @classmethod
    def from_config(cls, config: Json) -> Self:
        return cls(**config)

    def __repr__(self) -> str:
        return self._as_call(self.get_config())

    def _as_call(self, arguments: Json) -> str:
        """The text of a call of this class with these `arguments`."""
        listed = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
        return f"{type(self).__name__}({listed})"

    def _without_defaults(self) -> Json:
        """The arguments of a dataclass that differ from their defaults."""
        return {name: value for name, value in self.get_config().items() if value != getattr(type(self), name, None)}

    def _given_centre(self, weight: WeightInfo) -> NDArray[Any] | None:
        if self._centres is None or weight.position is None:
            return None
        centre = self._centres[weight.position] if weight.position < len(self._centres) else None
        if centre is not None and centre.shape != weight.shape:
            raise InputError(
                f"The prior lies around another network, with a tensor of shape {centre.shape} where this one has "
                f"{weight.shape}. Centre it on a network of the same architecture."
            )
        return centre

    def _with_centres(self, centres: Centres | None) -> Self:
        centred = copy.copy(self)
        object.__setattr__(centred, "_centres", centres)  # A subclass may be frozen.
        return centred
