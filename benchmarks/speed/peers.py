"""The reference task, and the same network in each TensorFlow peer's layers."""

from typing import Any

import keras
import tensorflow as tf

import tfp_cpe as cpe
from tfp_cpe.inputs.gathering import as_examples
from tfp_cpe.training.method import Target

BATCH_SIZE, NUM_DATA, PRIOR_SCALE = 100, 4000, 0.1


def target(lam: float) -> Target:
    train = as_examples("train", cpe.data.demo().train)
    return Target(train, cpe.priors.Normal(PRIOR_SCALE), cpe.likelihoods.Categorical(), lam)


def batches(data: Any, batch_size: int, steps: int) -> tf.data.Dataset:
    options = tf.data.Options()
    options.autotune.enabled = False
    rows = tf.data.Dataset.from_tensor_slices(data).batch(batch_size, drop_remainder=True)
    return rows.cache().repeat().take(steps).with_options(options)


def tfp_layers(plain: keras.Model, estimator: str = "Reparameterization", rate: Any = 1e-3) -> Any:
    """`tfp.layers` run on Keras 2 only. Their biases are Gaussian too, as ours are."""
    import tensorflow_probability as tfp
    import tf_keras

    def prior(dtype: Any, shape: Any, *_: Any) -> Any:
        return tfp.distributions.Independent(tfp.distributions.Normal(tf.zeros(shape, dtype), PRIOR_SCALE), len(shape))

    def divergence(posterior: Any, prior: Any, _: Any) -> Any:
        return posterior.kl_divergence(prior) / NUM_DATA

    def twin(layer: Any) -> Any:
        if not layer.weights:
            return getattr(tf_keras.layers, type(layer).__name__)()
        options = _geometry(layer)
        for weight in ("kernel", "bias"):
            options[f"{weight}_posterior_fn"] = tfp.layers.default_mean_field_normal_fn()
            options |= {f"{weight}_prior_fn": prior, f"{weight}_divergence_fn": divergence}
        return getattr(tfp.layers, type(layer).__name__.replace("Conv", "Convolution") + estimator)(**options)

    model = tf_keras.Sequential([tf_keras.Input(plain.input_shape[1:]), *map(twin, plain.layers)])
    model.compile(tf_keras.optimizers.Adam(rate), tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def keras_proba(plain: keras.Model) -> keras.Model:
    """Its biases are points."""
    from keras_proba import layers

    def twin(layer: Any) -> Any:
        if not layer.weights:
            return type(layer)()
        kind = getattr(layers, f"{type(layer).__name__}Reparameterization")
        return kind(**_geometry(layer), kernel_prior_scale=PRIOR_SCALE, kl_weight=1 / NUM_DATA)

    model = keras.Sequential([keras.Input(plain.input_shape[1:]), *map(twin, plain.layers)])
    model.compile("adam", cpe.likelihoods.Categorical())
    return model


def _geometry(layer: keras.Layer) -> dict[str, Any]:
    config = layer.get_config()
    return {key: config[key] for key in ("units", "filters", "kernel_size", "padding", "activation") if key in config}
