"""From a plain Keras model to a variational one."""

import warnings
from typing import Any

import keras

from tfp_cpe.checks import InputError
from tfp_cpe.core import copying
from tfp_cpe.core.priors import Prior, as_prior
from tfp_cpe.layers.base import VariationalLayer
from tfp_cpe.layers.convolution import VariationalConv1D, VariationalConv2D, VariationalConv3D
from tfp_cpe.layers.dense import VariationalDense

# By exact class: a subclass may compute anything.
_TWINS = {
    keras.layers.Dense: VariationalDense,
    keras.layers.Conv1D: VariationalConv1D,
    keras.layers.Conv2D: VariationalConv2D,
    keras.layers.Conv3D: VariationalConv3D,
}


def to_variational(
    model: keras.Model,
    *,
    prior: Prior | None = None,
    initial_scale: float = 0.01,
    estimator: str = "reparameterization",
) -> keras.Model:
    """Copy a Sequential or functional model, with variational layers in place of its Dense and Conv layers.

    The copy is not compiled, and its posterior means are the given weights. It has no weight regularizers,
    since the prior takes their place. Frozen layers, and layers with no variational twin, keep point weights.
    Warnings name them all. `model` itself is left as it is.

    Args:
        prior, initial_scale, estimator: As for each of `tfp_cpe.layers`.
    """
    converted = convert(model, prior=as_prior(prior), initial_scale=initial_scale, estimator=estimator)
    if names := copying.regularized_layers(model):
        warnings.warn(f"The prior replaces the weight regularizers of {', '.join(names)}.", stacklevel=2)
    for notice in unconverted_notices(model):
        warnings.warn(notice, stacklevel=2)
    return converted


def convert(model: keras.Model, *, prior: Prior, **options: Any) -> keras.Model:
    """`to_variational`, without its warnings. A layer that is variational already only gets the new prior."""
    pairs = []

    def copy_layer(layer: keras.Layer) -> keras.Layer:
        config = copying.without_regularizers(layer.get_config())
        if isinstance(layer, VariationalLayer):
            copy = copying.rebuild(layer, {**config, "prior": prior})
        elif _is_convertible(layer):
            config = {key: value for key, value in config.items() if not key.startswith("lora_")}
            copy = copying.rebuild(layer, {**config, "prior": prior, **options}, _TWINS[type(layer)])
        else:
            copy = copying.rebuild(layer, config)
        pairs.append((layer, copy))
        return copy

    converted = copying.copy_model(model, copy_layer)
    if not any(isinstance(copy, VariationalLayer) for _, copy in pairs):
        raise InputError("The model has nothing to make variational. It needs a trainable Dense or Conv layer.")
    for layer, copy in pairs:
        if not layer.weights:
            continue
        if not copy.built:
            copy.build_from_config(layer.get_build_config())
        if type(copy) is type(layer):
            copying.copy_weights(layer, copy)
        else:
            copy.kernel.mean.assign(layer.kernel)
            if layer.use_bias:
                copy.bias.mean.assign(layer.bias)
    return converted


def unconverted_notices(model: keras.Model) -> list[str]:
    """A notice that names the layers with weights that `convert` leaves as they are, if there are any."""
    names = [
        f"{layer.name} ({type(layer).__name__}{'' if layer.trainable else ', frozen'})"
        for layer in copying.leaf_layers(model)
        if (layer.weights or (not layer.built and _may_get_weights(layer)))
        and not (_is_convertible(layer) or isinstance(layer, VariationalLayer))
    ]
    notice = f"These layers keep point weights, with no prior and the same in every draw: {', '.join(names)}."
    return [notice] if names else []


def _is_convertible(layer: keras.Layer) -> bool:
    return type(layer) in _TWINS and layer.trainable and not getattr(layer, "quantization_mode", None)


def _may_get_weights(layer: keras.Layer) -> bool:
    return "_initializer" in str(layer.get_config())
