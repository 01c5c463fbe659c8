import keras
import numpy as np
import pytest
import tensorflow as tf

import tfp_cpe as cpe
from tests.problems import DATA_B, assert_mean, linear_model, model_a, run_python
from tfp_cpe.likelihoods import Categorical, Gaussian
from tfp_cpe.schedules import Cyclical, Polynomial

CHAINS = 20_000


def run_problem_b(optimizer, steps):
    """The last states of many independent chains on problem B, as one tensor of weights."""
    weights = keras.Variable(np.full(CHAINS, 0.8, "float32"))
    optimizer.build([weights])

    @tf.function
    def run(count):
        for _ in tf.range(count):
            optimizer.apply([2.5 * (weights - 1)], [weights])

    run(tf.constant(steps // 2))
    optimizer.read_thermometers()
    run(tf.constant(steps // 2))
    return weights.numpy()


def first_step(optimizer):
    weights = keras.Variable(np.zeros(CHAINS, "float32"))
    optimizer.apply([tf.zeros(CHAINS)], [weights])
    return weights.numpy()


@pytest.mark.parametrize(("options", "sd"), [({}, 0.014142), ({"lam": 4}, 0.007071), ({"temperature": 0.25}, 0.007071)])
def test_the_noise_has_the_langevin_scale(options, sd):
    assert_mean(first_step(cpe.SGLD(0.01, num_data=100, **options)) ** 2, sd**2)


@pytest.mark.parametrize(
    ("options", "mean", "variance"),
    [
        ({}, 0.8333, 0.16667),
        ({"lam": 4}, 0.9524, 0.04762),
        ({"temperature": 0.25}, 0.8333, 0.04167),
        ({"momentum": 0.9}, 0.8333, 0.16667),
        ({"momentum": 0.5, "preconditioner": True}, 0.8333, 0.16667),
    ],
)
def test_chains_reach_problem_bs_posterior(options, mean, variance):
    # The preconditioner must have become nearly constant over the time in which a chain forgets.
    rate, steps = (0.01, 8000) if "preconditioner" in options else (0.003, 1000)
    optimizer = cpe.SGLD(rate, num_data=2, prior=cpe.priors.Normal(), **options)
    weights = run_problem_b(optimizer, steps)
    assert_mean(weights, mean)
    assert_mean((weights - mean) ** 2, variance)
    kinetic, configurational, expected = optimizer.read_thermometers()[:, 0]
    assert (kinetic / expected, configurational / expected) == pytest.approx((1, 1), abs=4.5 * np.sqrt(2 / CHAINS))


def test_the_kinetic_temperature_is_the_inflation_of_the_variance():
    optimizer = cpe.SGLD(0.5, num_data=2, momentum=0.5, prior=cpe.priors.Normal())
    inflation = 1 / (1 - 0.5 * 3 / (2 * 1.5))
    assert_mean((run_problem_b(optimizer, 200) - 5 / 6) ** 2, inflation / 6)
    kinetic, _, expected = optimizer.read_thermometers()[:, 0]
    assert kinetic / expected == pytest.approx(inflation, rel=4.5 * np.sqrt(2 / CHAINS))


@pytest.mark.slow
@pytest.mark.parametrize("prior", [cpe.priors.Normal(0.5), cpe.priors.Laplace(0.5), cpe.priors.StudentT(0.5, 9)])
def test_without_data_the_chains_sample_the_prior_and_a_gain_centres_on_one(prior):
    (norm := keras.layers.LayerNormalization(gamma_initializer="zeros")).build((1, 5000))
    variables = [keras.Variable(np.zeros(5000, "float32")), norm.gamma]
    optimizer = cpe.SGLD(0.002, num_data=1, prior=prior, momentum=0.9)
    step = tf.function(lambda: optimizer.apply([tf.zeros(5000)] * 2, variables))
    for _ in range(500):
        step()
    kernel, gain = (variable.numpy() for variable in variables)
    assert_mean(kernel**2, 0.25)
    assert_mean(gain, 1)
    assert_mean(kernel * (gain - 1), 0)


def test_schedules_follow_their_formulas():
    assert float(Polynomial(0.1, 10, power=0.5)(30)) == pytest.approx(0.05)
    rates = [float(Cyclical(0.2, 8)(step)) for step in range(10)]
    assert rates == pytest.approx(0.1 * (1 + np.cos(np.pi * (np.arange(10) % 8) / 8)), abs=1e-7)


def test_a_cycle_has_no_noise_while_it_explores():
    optimizer, weights = cpe.SGLD(Cyclical(0.1, 8), num_data=1, prior=cpe.priors.Normal(1e9)), keras.Variable([0.0])
    moved = []
    for _ in range(11):
        weights.assign([0.0])
        optimizer.apply([tf.zeros(1)], [weights])
        moved.append(bool(weights.numpy()[0]))
    assert moved == [False] * 2 + [True] * 6 + [False] * 2 + [True]


@pytest.mark.slow
def test_a_resumed_chain_equals_an_unbroken_one(tmp_path):
    model = linear_model(1)
    options = {"momentum": 0.9, "preconditioner": True, "prior": cpe.priors.Laplace(2), "lam": 3, "temperature": 0.5}
    model.compile(cpe.SGLD(Cyclical(0.01, 7), num_data=2, **options), Gaussian(1.0))
    model.fit(*DATA_B, epochs=10, shuffle=False, verbose=0)
    model.save(tmp_path / "half.keras")
    model.fit(*DATA_B, epochs=10, shuffle=False, verbose=0)
    code = """
        import sys, keras, numpy as np, tfp_cpe
        model = keras.saving.load_model(sys.argv[1])
        model.fit(np.array([[1.0], [2.0]]), np.array([1.0, 2.0]), epochs=10, shuffle=False, verbose=0)
        print(model.get_weights()[0].item())
    """
    assert float(run_python(code, tmp_path / "half.keras")) == model.get_weights()[0].item()


@pytest.mark.slow
@pytest.mark.parametrize(("policy", "xla"), [("float32", False), ("mixed_bfloat16", True), ("mixed_float16", False)])
def test_sparse_gradients_xla_and_mixed_precision(policy, xla):
    stack = [keras.layers.Embedding(1002, 4, dtype=policy), keras.layers.Flatten(), keras.layers.Dense(2, dtype=policy)]
    model, x = keras.Sequential([keras.Input((1,), dtype="int32"), *stack]), np.arange(20) % 2
    optimizer = cpe.SGLD(0.03, num_data=20, momentum=0.9, prior=cpe.priors.Normal())
    if policy == "mixed_float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=128.0)
    model.compile(optimizer, Categorical(), jit_compile=xla, steps_per_execution=100)
    collector = cpe.CollectDraws(burn_in=300, thinning=100)
    model.fit(
        tf.data.Dataset.from_tensors((x[:, None], x)).repeat(800), callbacks=[collector], shuffle=False, verbose=0
    )
    assert cpe.metrics.accuracy(collector.posterior().predict(x[:, None]).mean, x).value == 1
    assert_mean(model.get_weights()[0][2:].ravel() ** 2, 1)  # Rows that no example uses follow the prior.


def test_a_regularizer_is_refused_as_a_second_prior_but_its_model_still_opens(tmp_path):
    model = linear_model(1, kernel_regularizer="l2")
    model.compile(cpe.SGLD(0.1, num_data=2), Gaussian(1.0))
    model.optimizer.build(model.trainable_weights)
    model.save(tmp_path / "model.keras")
    opened = keras.saving.load_model(tmp_path / "model.keras")
    with pytest.raises(cpe.InputError, match="kernel would act as a second prior"):
        opened.fit(np.ones((2, 1)), np.ones(2), verbose=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cpe.SGLD(0, num_data=2), "`learning_rate`"),
        (lambda: cpe.SGLD(0.1, num_data=0), "`num_data`"),
        (lambda: cpe.SGLD(0.1, num_data=2, momentum=1), "below 1"),
        (lambda: cpe.SGLD(0.1, num_data=2, temperature=0), "`temperature`"),
        (lambda: cpe.SGLD(0.1, num_data=2, weight_decay=0.1), "second prior"),
        (lambda: cpe.SGLD(0.1, num_data=2).build(model_a().trainable_weights), "plain model"),
        (lambda: cpe.SGLD(0.1, num_data=2, clipnorm=1.0), "no clipping"),
        (lambda: Cyclical(0.1, 10, exploration=1), "`exploration`"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
