"""One fit on two logical CPUs. It needs a process of its own, since devices are fixed at TensorFlow's start."""

import json

import numpy as np
import pytest

from tests.problems import run_python

CODE = """
    import json, tensorflow as tf
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    from tests.problems import BLOBS, cpe, keras, np

    def fit(method, strategy, **compiling):
        keras.utils.set_random_seed(0)
        likelihood = cpe.likelihoods.Categorical()
        with strategy.scope():
            layers = [keras.layers.Dense(6000, "tanh", use_bias=False), keras.layers.Dense(3, use_bias=False)]
            model = keras.Sequential([keras.Input((2,)), *layers])
            if method in ("ScaledAdam", "NaturalGradient"):
                model, optimizer, callback = cpe.to_variational(model), getattr(cpe, method)(), cpe.TemperedELBO(60)
            elif method == "sgld":
                optimizer, callback = cpe.SGLD(1e-3, num_data=60, momentum=0.5), cpe.CollectDraws()
            else:
                optimizer, callback = keras.optimizers.SGD(0.1), cpe.SWAG(start=0)
            model.compile(optimizer, likelihood, **compiling)
        # The last batch holds one example, which leaves a replica with nothing.
        x, y = (part[:59] for part in BLOBS)
        logs = model.fit(x, y, batch_size=58, epochs=2, shuffle=False, callbacks=[callback], verbose=0).history
        for weight in model.trainable_weights:
            copies = strategy.experimental_local_results(weight.value)
            assert np.array_equal(copies[0], copies[-1]), weight.path
        posterior = callback.posterior() if method in ("sgld", "swag") else cpe.MeanField(model, likelihood)
        return [*posterior.log_likelihoods(BLOBS, num_draws=2).ravel(), *logs.get("nll", [])]

    def refusal(call):
        try:
            call()
        except ValueError as error:
            return str(error)

    one, two = tf.distribute.get_strategy(), tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    results = {name: [fit(name, one), fit(name, two)] for name in ("ScaledAdam", "NaturalGradient", "sgld", "swag")}
    results["refusals"] = [refusal(lambda: fit(name, two, steps_per_execution=2)) for name in results]
    with two.scope():
        results["sweep"] = refusal(lambda: cpe.sweep(cpe.models.linear, BLOBS, BLOBS))
    print(json.dumps(results))
"""


@pytest.mark.slow
def test_two_replicas_give_the_posterior_of_one():
    results = json.loads(run_python(CODE))
    assert all("`steps_per_execution`" in message for message in results.pop("refusals"))
    assert "outside of the strategy's scope" in results.pop("sweep")
    for name, (one, two) in results.items():
        np.testing.assert_allclose(two, one, rtol=1e-3, atol=1e-3, err_msg=name)
