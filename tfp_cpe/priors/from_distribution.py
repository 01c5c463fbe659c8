"""A prior from any scalar TFP distribution."""

import functools
from dataclasses import dataclass
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.probability import bijectors, distributions, is_discrete
from tfp_cpe.aliases import Distribution, Json
from tfp_cpe.checks import InputError
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.priors.base import Prior, WeightInfo
from tfp_cpe.priors.normal import Normal
from tfp_cpe.random_streams import RandomStream

# Entries of a TFP object's `parameters` that don't define it.
_INCIDENTAL = ("name", "validate_args", "allow_nan_stats", "dtype", "parameters", "__class__", "kwargs_split_fn")


@keras.saving.register_keras_serializable("tfp_cpe")
class FromDistribution(Prior):
    """Each weight follows a TFP distribution, which is saved by its class and its parameters.

    >>> import tensorflow_probability as tfp
    >>> FromDistribution(tfp.distributions.Cauchy(0.0, 0.1))
    FromDistribution(Cauchy(loc=0, scale=0.1))

    Args:
        distribution: One of TFP's own, over a single real number, with a finite density everywhere. It may be a
            mixture, or be transformed by TFP's bijectors.
    """

    def __init__(self, distribution: Distribution) -> None:
        self._description: _Description
        if isinstance(distribution, dict):
            self._description = _from_json(distribution)
        else:
            _require_scalar(distribution)
            self._description = _describe(distribution)
        if not self._has_finite_density():
            raise InputError(
                f"A weight can take any value, so its prior needs a finite density everywhere, which {self!r} lacks. "
                "Use one such as a Cauchy or a Logistic."
            )

    def distribution(self, dtype: str = "float32") -> Distribution:
        return _build(self._description, dtype)

    def for_weight(self, weight: WeightInfo) -> Prior:
        parameters = self._description.parameters
        if self._description.class_name == "Normal" and parameters["loc"] == 0:
            return Normal(parameters["scale"])
        return self

    @property
    def narrowest_scale(self) -> float:
        """Half the distance between its quartiles, which every distribution has."""
        quartiles = np.quantile(self._draws, [0.25, 0.75])
        return float(np.ptp(quartiles)) / 2

    @functools.cached_property
    def _draws(self) -> Array:
        seed = [RandomStream.PRIOR_DRAWS.key() % 2**31, 0]
        with tf.init_scope():
            return self.distribution("float64").sample(1000, seed=seed).numpy()

    def _has_finite_density(self) -> bool:
        """Whether the density is finite and positive at 0, and on both sides beyond the furthest draw."""
        try:
            reach = 1.5 * np.abs(self._draws).max()
            distribution = _build(self._description, "float64", validate_args=True)
            log_p = distribution.log_prob(reach * np.array([-1.0, 0, 1]))
        except InputError:  # It is a ValueError too, but names another cause.
            raise
        except (ValueError, tf.errors.InvalidArgumentError):
            return False
        return bool(np.isfinite(log_p).all())

    def get_config(self) -> Json:
        return {"distribution": _to_json(self._description)}

    @classmethod
    def from_config(cls, config: Json) -> Self:
        return cls(config["distribution"])

    def __repr__(self) -> str:
        return f"FromDistribution({_as_text(self._description)})"


@dataclass(frozen=True)
class _Description:
    """A TFP distribution or bijector, by its class and its arguments.

    Attributes:
        parameters: By name, each a number, a flag, a text, another description, or a list of those.
    """

    class_name: str
    is_bijector: bool
    parameters: dict[str, Any]


def _require_scalar(distribution: Any) -> None:
    is_continuous = isinstance(distribution, distributions().Distribution) and not is_discrete(distribution)
    if not is_continuous or distribution.batch_shape.rank or distribution.event_shape.rank:
        raise InputError(
            "`distribution` must be a TFP distribution of one real number, such as `tfd.Cauchy(0.0, 0.1)`. "
            f"Received: {distribution!s:.200}."
        )


def _class_named(name: str, is_bijector: bool) -> type | None:
    """TFP's distribution or bijector class of that name, if it has one. A file must be able to name nothing else."""
    module = bijectors() if is_bijector else distributions()
    base = module.Bijector if is_bijector else module.Distribution
    found = getattr(module, name, None)
    if isinstance(found, type) and issubclass(found, base):
        return found
    return None


def _describe(value: Any) -> Any:
    """A distribution, a bijector or a parameter of one, without TensorFlow's types."""
    if isinstance(value, distributions().Distribution | bijectors().Bijector):
        return _describe_object(value)
    if isinstance(value, list | tuple):
        return [_describe(part) for part in value]
    if isinstance(value, bool | str):
        return value
    if callable(value):
        raise _unsavable(value)
    return np.asarray(value).astype(str).astype(float).tolist()  # By way of text, 0.1 in float32 stays 0.1.


def _describe_object(value: Any) -> _Description:
    class_name = type(value).__name__.lstrip("_")
    is_bijector = isinstance(value, bijectors().Bijector)
    is_from_tfp = type(value).__module__.startswith("tensorflow_probability")
    if not is_from_tfp or _class_named(class_name, is_bijector) is None:
        raise _unsavable(value)
    parameters = {}
    for name, parameter in value.parameters.items():
        if name not in _INCIDENTAL and parameter is not None:
            parameters[name] = _describe(parameter)
    return _Description(class_name, is_bijector, parameters)


def _unsavable(value: Any) -> InputError:
    return InputError(f"{value!s:.100} can't be saved by its parameters. Subclass `Prior`, and define `distribution`.")


def _build(value: Any, dtype: str, validate_args: bool = False) -> Any:
    """Undo `_describe`, with numbers of the type `dtype`."""
    if isinstance(value, _Description):
        tfp_class = _class_named(value.class_name, value.is_bijector)
        if tfp_class is None:
            raise InputError(f"TFP has no distribution or bijector {value.class_name!r}. Upgrade it.")
        arguments = {name: _build(parameter, dtype, validate_args) for name, parameter in value.parameters.items()}
        if validate_args:
            return tfp_class(**arguments, validate_args=True)
        return tfp_class(**arguments)
    if isinstance(value, list) and any(isinstance(part, _Description) for part in value):
        return [_build(part, dtype, validate_args) for part in value]
    if isinstance(value, bool | str):
        return value
    return tf.constant(value, dtype)


def _as_text(value: Any) -> str:
    """A description or a parameter, as it would be written in Python. Flags that are off are left out."""
    if isinstance(value, _Description):
        shown = {name: parameter for name, parameter in value.parameters.items() if parameter is not False}
        listed = ", ".join(f"{name}={_as_text(parameter)}" for name, parameter in shown.items())
        return f"{value.class_name}({listed})"
    if isinstance(value, list):
        listed = ", ".join(_as_text(part) for part in value)
        return f"[{listed}]"
    if isinstance(value, float):
        return f"{value:.9g}"
    return repr(value)


def _to_json(value: Any) -> Any:
    if isinstance(value, _Description):
        parameters = {name: _to_json(parameter) for name, parameter in value.parameters.items()}
        return {"class": value.class_name, "is_bijector": value.is_bijector, "parameters": parameters}
    if isinstance(value, list):
        return [_to_json(part) for part in value]
    return value


def _from_json(value: Any) -> Any:
    if isinstance(value, dict):
        parameters = {name: _from_json(parameter) for name, parameter in value["parameters"].items()}
        return _Description(value["class"], value["is_bijector"], parameters)
    if isinstance(value, list):
        return [_from_json(part) for part in value]
    return value
