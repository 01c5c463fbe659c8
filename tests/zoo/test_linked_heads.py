"""Models whose head has applied the likelihood's link already."""

import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from keras import layers, ops
from scipy import stats

import tfp_cpe as cpe
from tfp_cpe._backend.heads import head_of
from tfp_cpe.likelihoods import (
    Bernoulli,
    Categorical,
    FromDistribution,
    Gaussian,
    Heteroscedastic,
    HeteroscedasticStudentT,
    NegativeBinomial,
    Poisson,
    StudentT,
)
from tfp_cpe.posteriors.point import Point

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X = np.random.default_rng(0).normal(size=(12, 1)).astype("float32")
Y = np.arange(12.0) % 9
PRIOR = cpe.priors.Normal(1.0)
STILL = {"warm_start": True, "centre_prior": True, "prior": cpe.priors.Normal(1e-6), "learning_rate": 1e-14}
QUICK = {"lams": [1], "method": "sgd", "epochs": 1, "workers": 1, "point_fit": False, "verbose": False}


def dense(bias, activation=None):
    """A layer whose outputs before the activation are `bias`, for any inputs."""
    constant = keras.initializers.Constant(bias)
    return layers.Dense(np.size(bias), activation, kernel_initializer="zeros", bias_initializer=constant)


def network(head):
    inputs = keras.Input((1,))
    return keras.Model(inputs, head(inputs))


def before_softplus(value):
    return float(np.log(np.expm1(value)))


class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.head = dense(np.log(4))

    def call(self, x):
        return tf.exp(self.head(x))


def subclassed():
    model = Subclassed()
    model(X)
    return model


# Each gives 4.
RATES = {
    "exponential": lambda: network(dense(np.log(4), "exponential")),
    "softplus": lambda: network(dense(before_softplus(4), "softplus")),
    "relu": lambda: network(dense(4.0, "relu")),
    "squareplus": lambda: network(dense(3.75, "squareplus")),
    "activation": lambda: keras.Sequential([keras.Input((1,)), dense(np.log(4)), layers.Activation("exponential")]),
    "operation": lambda: network(lambda x: ops.exp(dense(np.log(4))(x))),
    "lambda": lambda: network(lambda x: layers.Lambda(lambda z: tf.square(z))(dense(-2.0)(x))),
    "elu-plus-one": lambda: network(lambda x: dense(3.0, "elu")(x) + 1),
    "floor": lambda: network(lambda x: ops.relu(dense(2.0)(x)) + 2),
    "flat": lambda: network(lambda x: ops.squeeze(dense(np.log(4), "exponential")(x), -1)),
    "subclassed": subclassed,
}
COUNTS = [(Poisson(), stats.poisson(4)), (NegativeBinomial(0.5), stats.nbinom(2, 1 / 3))]


def mean_and_scale(x):
    """The mean 3 and the scale 2."""
    return layers.Concatenate()([dense(3.0)(x), dense(before_softplus(2), "softplus")(x)])


def sliced_mean_and_scale(x):
    both = dense([3.0, np.log(2)])(x)
    return ops.stack([both[:, 0], ops.exp(both[:, 1])], axis=-1)


CASES = [pytest.param(make, *COUNTS[0], id=name) for name, make in RATES.items()] + [
    pytest.param(RATES["softplus"], *COUNTS[1], id="negative-binomial"),
    pytest.param(lambda: network(mean_and_scale), Heteroscedastic(), stats.norm(3, 2), id="heteroscedastic"),
    pytest.param(lambda: network(sliced_mean_and_scale), HeteroscedasticStudentT(), stats.t(4, 3, 2), id="with-t"),
    pytest.param(lambda: network(dense([3.0, 2.0], "relu")), Heteroscedastic(), stats.norm(3, 2), id="both-positive"),
    pytest.param(RATES["exponential"], Gaussian(2.0), stats.norm(4, 2), id="gaussian"),
    pytest.param(RATES["softplus"], StudentT(2.0), stats.t(4, 4, 2), id="student-t"),
    pytest.param(
        RATES["exponential"],
        FromDistribution(lambda outputs: tfp.distributions.Poisson(log_rate=outputs)),
        stats.poisson(4),
        id="users-log-rate",
    ),
    pytest.param(
        RATES["exponential"],
        FromDistribution(lambda outputs: tfp.distributions.Poisson(rate=outputs)),
        stats.poisson(4),
        id="users-rate",
    ),
]


def log_density(truth):
    return truth.logpmf(Y) if hasattr(truth.dist, "pmf") else truth.logpdf(Y)


def assert_predicts(posterior, truth):
    prediction = posterior.predict(X, num_draws=2)
    np.testing.assert_allclose(prediction.mean, truth.mean(), rtol=1e-4)
    np.testing.assert_allclose(prediction.aleatoric, truth.var(), rtol=1e-4)
    np.testing.assert_allclose(posterior.log_likelihoods((X, Y), num_draws=2)[0], log_density(truth), rtol=1e-4)
    np.testing.assert_allclose(posterior.interval(X, num_draws=2)[1], truth.ppf(0.975), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("make", "likelihood", "truth"), CASES)
def test_the_loss_and_a_posterior_take_a_positive_head_for_what_it_is(make, likelihood, truth):
    model = make()
    for options in ({"jit_compile": False}, {"run_eagerly": True}):
        model.compile(loss=likelihood, **options)
        assert model.evaluate(X, Y, verbose=0) == pytest.approx(-log_density(truth).mean(), rel=1e-5)
    assert_predicts(Point(model, likelihood), truth)


@pytest.mark.slow
@pytest.mark.parametrize(("make", "likelihood", "truth"), CASES)
def test_a_warm_start_predicts_what_the_given_model_does(make, likelihood, truth):
    study = cpe.sweep(make(), (X, Y), (X + 1, Y), validation=(X + 2, Y), likelihood=likelihood, **STILL, **QUICK)
    assert study.table["bayes_test"][0] == pytest.approx(-log_density(truth).mean(), rel=1e-5)
    assert study.table["gibbs_train"][0] == pytest.approx(-log_density(truth).mean(), rel=1e-5)
    assert_predicts(study.posterior(1), truth)


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["exponential", "softplus"])
def test_stock_fit_under_xla_finds_the_mean_count(activation):
    model = network(dense(0.0, activation))
    model.compile(keras.optimizers.SGD(0.1 if activation == "exponential" else 2.0), Poisson(), jit_compile=True)
    model.fit(np.zeros((12, 1)), Y, epochs=60, verbose=0)
    assert model(np.zeros((1, 1))).numpy().item() == pytest.approx(Y.mean(), rel=1e-3)


@pytest.mark.parametrize("activation", ["exponential", "softplus"])
def test_a_fresh_start_with_scaled_targets_finds_a_large_mean(activation):
    counts = 1000 + Y
    options = QUICK | {"epochs": 300, "learning_rate": 1e-4, "prior": PRIOR, "standardise": True}
    study = cpe.sweep(network(dense(0.0, activation)), (X, counts), (X + 1, counts), likelihood=Poisson(), **options)
    assert study.posterior(1).predict(X).mean.mean() == pytest.approx(counts.mean(), rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("make", "likelihood", "truth"), [CASES[0], CASES[len(RATES) + 1]])
def test_a_variational_posterior_its_file_and_its_export_agree(make, likelihood, truth, tmp_path):
    posterior = cpe.MeanField(cpe.to_variational(make(), prior=PRIOR, initial_scale=1e-7), likelihood)
    posterior.save(tmp_path / "posterior")
    posterior.export(tmp_path / "served", num_draws=2)
    assert_predicts(posterior, truth)
    assert_predicts(cpe.load_posterior(tmp_path / "posterior"), truth)
    exported = tf.saved_model.load(str(tmp_path / "served"))
    served = exported.serve(X)
    np.testing.assert_allclose(served["mean"], truth.mean(), rtol=1e-4)
    np.testing.assert_allclose(served["aleatoric"], truth.var(), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("structure", ["diagonal", "kfac"])
def test_laplace_is_that_of_the_model_without_the_exponential(structure):
    def log_likelihoods(activation):
        model = network(dense(np.log(4), activation))
        posterior = cpe.laplace(model, (X, Y), Poisson(), prior=PRIOR, structure=structure)
        return posterior.log_likelihoods((X, Y), num_draws=4)

    np.testing.assert_allclose(log_likelihoods("exponential"), log_likelihoods(None), rtol=1e-4)


@pytest.mark.slow
def test_swag_is_that_of_the_model_without_the_exponential():
    def means(activation):
        model = network(dense(1.0, activation))
        model.compile(keras.optimizers.SGD(0.02), Poisson())
        swag = cpe.SWAG(2)
        model.fit(X, Y, batch_size=4, epochs=8, shuffle=False, callbacks=[swag], verbose=0)
        return swag.posterior("swag-hessian", train=X, prior=PRIOR).predict_draws(X, num_draws=4)

    np.testing.assert_allclose(means("exponential"), means(None), rtol=1e-4)


def test_samples_and_their_likelihood_serve_another_model():
    linked = RATES["softplus"]()
    samples = cpe.Samples.from_weights(linked, Poisson(), [linked.get_weights()] * 2)
    assert_predicts(samples, stats.poisson(4))
    assert_predicts(Point(network(dense(np.log(4))), samples.likelihood), stats.poisson(4))


def test_a_file_that_does_not_say_that_its_head_was_read_predicts_what_it_did(tmp_path):
    Point(RATES["exponential"](), Poisson()).save(tmp_path / "new")
    with zipfile.ZipFile(tmp_path / "new") as new, zipfile.ZipFile(tmp_path / "old", "w") as old:
        header = json.loads(new.read("posterior.json"))
        del header["reads_head"]
        for name in new.namelist():
            old.writestr(name, json.dumps(header) if name == "posterior.json" else new.read(name))
    loaded = cpe.load_posterior(tmp_path / "old")
    loaded.save(tmp_path / "again")
    for posterior in (loaded, cpe.load_posterior(tmp_path / "again")):
        np.testing.assert_allclose(posterior.predict(X).mean, np.exp(4), rtol=1e-5)


def test_a_rate_times_an_exposure_is_a_mean():
    inputs = keras.Input((2,))
    model = keras.Model(inputs, dense(np.log(4), "exponential")(inputs) * inputs[:, 1:])
    x = np.array([[0.0, 0.5], [0.0, 3.0]])
    np.testing.assert_allclose(Point(model, Poisson()).predict(x).mean, [[2], [12]], rtol=1e-5)
    model.compile(loss=Poisson())
    assert model.evaluate(x, np.ones(2), verbose=0) == pytest.approx(-stats.poisson.logpmf(1, [2, 12]).mean())


def test_a_rate_for_each_token_keeps_its_mask():
    head = layers.TimeDistributed(dense(np.log(4), "exponential"))
    head.supports_masking = True
    model = keras.Sequential([keras.Input((3,), dtype="int32"), layers.Embedding(3, 2, mask_zero=True), head])
    log_p = Point(model, Poisson()).log_likelihoods((np.array([[1, 2, 0]]), np.array([[3, 5, -100]])))
    assert log_p.item() == pytest.approx(stats.poisson.logpmf([3, 5], 4).sum())


@pytest.mark.parametrize("activation", [None, "tanh", "elu", "gelu", "silu", "leaky_relu", "selu", "mish"])
def test_a_head_that_can_be_negative_is_no_link(activation):
    model = network(lambda x: dense(1.0, activation)(layers.Dense(2, "relu")(x)))
    assert not head_of(model).is_positive.any()


PROBABILITIES = [
    (Categorical(), lambda x: layers.Lambda(lambda z: tf.nn.softmax(z))(dense([0.0, 1.0])(x))),
    (Categorical(), lambda x: layers.Reshape((2,))(dense([0.0, 1.0], "softmax")(x))),
    (Categorical(), lambda x: layers.Lambda(lambda z: z / tf.reduce_sum(z, 1, True))(ops.exp(dense([0.0, 1.0])(x)))),
    (Bernoulli(), dense(1.0, "hard_sigmoid")),
    (Bernoulli(), dense(1.0, "log_sigmoid")),
    (Bernoulli(), dense(1.0, "relu")),
    (Bernoulli(), lambda x: 1 / (1 + ops.exp(-dense(1.0)(x)))),
    (FromDistribution(lambda outputs: tfp.distributions.Bernoulli(logits=outputs)), dense(1.0, "sigmoid")),
]


@pytest.mark.parametrize(("likelihood", "head"), PROBABILITIES)
def test_a_head_whose_logits_are_lost_is_refused_everywhere(likelihood, head, tmp_path):
    model = network(head)
    model.compile(loss=likelihood)
    for use in (
        lambda: model.fit(X, Y % 2, verbose=0),
        lambda: Point(model, likelihood).predict(X),
        lambda: Point(model, likelihood).export(tmp_path / "served"),
    ):
        with pytest.raises(ValueError, match=r"Remove th(at|e) (softmax|sigmoid|activation)"):
            use()


@pytest.mark.parametrize("ending", [ops.softmax, ops.log_softmax, layers.Softmax()])
def test_a_posterior_gives_the_probabilities_of_a_final_softmax(ending):
    model = network(lambda x: ending(dense(np.log([0.1, 0.9]).tolist())(x)))
    samples = cpe.Samples.from_weights(model, Categorical(), [model.get_weights()] * 2)
    np.testing.assert_allclose(samples.predict(X[:1]).mean, [[0.1, 0.9]], rtol=1e-5)
