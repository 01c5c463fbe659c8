"""A prior from any scalar TFP distribution."""

import functools
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.probability import bijectors, distributions, is_discrete
from tfp_cpe.aliases import Distribution, Json
from tfp_cpe.checks import InputError
from tfp_cpe.priors.base import Prior, WeightInfo
from tfp_cpe.priors.normal import Normal
from tfp_cpe.random_streams import RandomStream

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
        self._described = distribution if isinstance(distribution, dict) else _described(_scalar(distribution))
        try:
            reach = 1.5 * np.abs(self._draws).max()
            log_p = _built(self._described, "float64", validate_args=True).log_prob(reach * np.array([-1.0, 0, 1]))
        except (ValueError, tf.errors.InvalidArgumentError):
            log_p = np.nan
        if not np.isfinite(log_p).all():
            raise InputError(
                f"A weight can take any value, so its prior needs a finite density everywhere, which {self!r} lacks. "
                "Use one such as a Cauchy or a Logistic."
            )

    def distribution(self, dtype: str = "float32") -> Distribution:
        return _built(self._described, dtype)

    def for_weight(self, weight: WeightInfo) -> Prior:
        parameters = self._described["parameters"]
        is_centred_normal = self._described["class"] == "Normal" and parameters["loc"] == 0
        return Normal(parameters["scale"]) if is_centred_normal else self

    @property
    def narrowest_scale(self) -> float:
        """Half the distance between its quartiles, which every distribution has."""
        return float(np.ptp(np.quantile(self._draws, [0.25, 0.75]))) / 2

    @functools.cached_property
    def _draws(self) -> Any:
        with tf.init_scope():
            return self.distribution("float64").sample(1000, seed=[RandomStream.PRIOR_DRAWS.key() % 2**31, 0]).numpy()

    def get_config(self) -> Json:
        return {"distribution": self._described}

    @classmethod
    def from_config(cls, config: Json) -> Self:
        return cls(config["distribution"])

    def __repr__(self) -> str:
        return f"FromDistribution({_written(self._described)})"


def _scalar(distribution: Any) -> Distribution:
    is_one = isinstance(distribution, distributions().Distribution) and not is_discrete(distribution)
    if not is_one or distribution.batch_shape.rank or distribution.event_shape.rank:
        raise InputError(
            "`distribution` must be a TFP distribution of one real number, such as `tfd.Cauchy(0.0, 0.1)`. "
            f"Received: {distribution!s:.200}."
        )
    return distribution


def _class_named(name: str, is_bijector: bool) -> Any:
    module = bijectors() if is_bijector else distributions()
    found = getattr(module, name, None)
    is_sound = isinstance(found, type) and issubclass(found, module.Bijector if is_bijector else module.Distribution)
    return found if is_sound else None


def _described(value: Any) -> Any:
    """A distribution, or a parameter of one, as plain data."""
    if isinstance(value, distributions().Distribution | bijectors().Bijector):
        name = type(value).__name__.lstrip("_")
        is_bijector = isinstance(value, bijectors().Bijector)
        if type(value).__module__.startswith("tensorflow_probability") and _class_named(name, is_bijector):
            given = {key: own for key, own in value.parameters.items() if key not in _INCIDENTAL and own is not None}
            parameters = {key: _described(own) for key, own in given.items()}
            return {"class": name, "is_bijector": is_bijector, "parameters": parameters}
    elif isinstance(value, list | tuple):
        return list(map(_described, value))
    elif isinstance(value, bool | str):
        return value
    elif not callable(value):
        return np.asarray(value).astype(str).astype(float).tolist()  # By way of text, 0.1 in float32 stays 0.1.
    raise InputError(f"{value!s:.100} can't be saved by its parameters. Subclass `Prior`, and define `distribution`.")


def _built(value: Any, dtype: str, **options: Any) -> Any:
    if isinstance(value, dict):
        kind = _class_named(value["class"], value["is_bijector"])
        if kind is None:
            raise InputError(f"TFP has no distribution or bijector {value['class']!r}. Upgrade it.")
        return kind(**{key: _built(own, dtype, **options) for key, own in value["parameters"].items()}, **options)
    if isinstance(value, list) and any(isinstance(part, dict) for part in value):
        return [_built(part, dtype, **options) for part in value]
    return value if isinstance(value, bool | str) else tf.constant(value, dtype)


def _written(value: Any) -> str:
    if isinstance(value, dict):
        own = (f"{key}={_written(part)}" for key, part in value["parameters"].items() if part is not False)
        return f"{value['class']}({', '.join(own)})"
    if isinstance(value, list):
        return f"[{', '.join(map(_written, value))}]"
    return f"{value:.9g}" if isinstance(value, float) else repr(value)
