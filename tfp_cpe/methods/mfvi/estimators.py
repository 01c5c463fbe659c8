"""Which gradient estimator a sweep gives each variational layer."""

import keras

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe._backend.tracing import traced
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.layers.dense import VariationalDense
from tfp_cpe.networks.layer_calls import has_row_per_example, probe_batch, recording_calls


def use_local_noise(model: keras.Model, train: Examples) -> None:
    """Switch Dense layers to local reparameterization wherever that leaves F as it is.

    Its gradients are far steadier, so a fit needs several times fewer steps. It is exact for a layer that each
    example passes once, as one vector, with no BatchNorm after it to mix the examples' noise.
    """
    norms = [layer for layer in all_layers(model) if isinstance(layer, keras.layers.BatchNormalization)]
    dense = [layer for layer in all_layers(model) if isinstance(layer, VariationalDense)]

    def inspect() -> None:
        with recording_calls(dense + [norm for norm in norms if norm.trainable]) as calls, keras.StatelessScope():
            model(probe_batch(train), training=False)
        for call in reversed(calls):
            if not isinstance(call.layer, VariationalDense):
                return
            is_only_call = sum(other.layer is call.layer for other in calls) == 1
            is_exact = is_only_call and has_row_per_example(call) and call.inputs.shape.rank == 2
            if is_exact and call.layer.estimator == "reparameterization":
                call.layer.estimator = "local_reparameterization"

    traced(inspect).get_concrete_function()
