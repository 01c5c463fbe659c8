"""What a layer holds beside its trainable weights, and the roles of those."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers, ops

import tfp_cpe as cpe
from tests.problems import assert_mean, run_python
from tests.zoo import animals
from tfp_cpe.layers.weight import gaussian_weights
from tfp_cpe.likelihoods import Categorical, Gaussian
from tfp_cpe.networks.layer_state import can_reload_tf_idf
from tfp_cpe.priors.term import prior_terms

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

Y = np.arange(animals.ROWS) % 3
QUICK = {"lams": [1], "epochs": 4, "num_draws": 3, "workers": 1, "point_fit": False, "verbose": False}


@pytest.mark.slow
def test_a_scripts_own_layers_give_the_same_in_two_workers_as_in_one():
    code = """
        import os
        os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")
        import tfp_cpe as cpe, keras, numpy as np
        from tests.problems import BLOBS, assert_same_results

        class Scaled(keras.Layer):
            def build(self, shape):
                self.factor = self.add_weight(shape=shape[-1:], initializer="ones")

            def call(self, x):
                return self.factor * x

        @keras.saving.register_keras_serializable("mine")
        class Shifted(Scaled):
            def call(self, x):
                return self.factor + x

        model = keras.Sequential([keras.Input((2,)), Scaled(), Shifted(), keras.layers.Dense(3)])
        options = {"lams": [1, 2], "epochs": 5, "num_draws": 3, "point_fit": False, "verbose": False}
        one, two = (cpe.sweep(model, BLOBS, BLOBS, workers=count, **options) for count in (1, 2))
        assert_same_results(one, two)
        print(np.array_equal(*(study.posterior(2).predict(BLOBS[0]).mean for study in (one, two))))
    """
    assert run_python(code) == "True"


def summing_rnn():
    ones = {"kernel_initializer": "ones", "recurrent_initializer": "ones", "use_bias": False}
    return layers.SimpleRNN(1, activation=None, stateful=True, **ones)


class RunningSum(layers.Layer):
    def build(self, shape):
        self.total = self.add_weight(shape=(), initializer="zeros", trainable=False)
        self.factor = self.add_weight(shape=(), initializer="ones")

    def call(self, x):
        self.total.assign_add(ops.sum(x))
        return self.factor * self.total * ops.ones_like(x)


def test_a_stateful_rnn_is_refused_by_every_method():
    model = keras.Sequential([keras.Input((1, 1), batch_size=1), summing_rnn()])
    data, likelihood = (np.ones((4, 1, 1)), np.ones(4)), Gaussian(1.0)
    model.compile(cpe.SGLD(0.1, num_data=4), likelihood)
    for call in (
        lambda: cpe.layers.Variational(summing_rnn()),
        lambda: cpe.laplace(model, data, likelihood),
        lambda: cpe.hmc(model, data, likelihood),
        lambda: cpe.compare(model, data, data, likelihood=likelihood),
        lambda: model.fit(*data, batch_size=1, callbacks=[cpe.CollectDraws()], verbose=0),
        lambda: model.fit(*data, batch_size=1, callbacks=[cpe.SWAG(0)], verbose=0),
    ):
        with pytest.raises(ValueError, match="`stateful`"):
            call()


def test_state_outside_the_converted_layers_goes_on_and_no_posterior_takes_it():
    head = layers.Dense(1, kernel_initializer="ones")
    plain, one = keras.Sequential([keras.Input((1, 1), batch_size=1), summing_rnn(), head]), np.ones((1, 1, 1))
    plain(one)
    model = cpe.to_variational(plain, only="last", initial_scale=1e-9)
    assert [model(one).numpy().item() for _ in range(3)] == pytest.approx([2, 3, 4])
    model.compile(loss=Gaussian(1.0))
    with pytest.warns(UserWarning, match="`MeanField` will refuse it"):
        model.fit(one, np.ones(1), batch_size=1, callbacks=[cpe.TemperedELBO(1)], verbose=0)


def test_a_users_layer_with_state_keeps_it_when_converted_and_is_refused_by_a_posterior():
    plain, data = keras.Sequential([keras.Input((1,)), RunningSum(name="running")]), (np.ones((4, 1)), np.ones(4))
    with pytest.warns(UserWarning, match="'running' is stateful"):
        model = cpe.to_variational(plain, initial_scale=1e-9)
    assert [model(np.ones((1, 1))).numpy().item() for _ in range(4)] == pytest.approx([1, 2, 3, 4])
    with pytest.raises(ValueError, match="'running' is stateful"):
        cpe.MeanField(model, Gaussian(1.0)).predict(data[0])
    with pytest.raises(ValueError, match="'running' is stateful"):
        cpe.sweep(plain, data, data, likelihood=Gaussian(1.0))


def test_an_adapted_vocabulary_is_the_same_after_conversion():
    plain, _ = animals.text()
    assert len(plain.layers[0].get_vocabulary()) > 5
    assert cpe.to_variational(plain).layers[0].get_vocabulary() == plain.layers[0].get_vocabulary()


def test_a_vocabulary_that_is_missing_or_cannot_be_saved_is_named():
    def model(words):
        return keras.Sequential([keras.Input((), dtype="string"), words, layers.Dense(3)])

    data = animals.TEXTS, Y
    with pytest.raises(ValueError, match="`adapt`"):
        cpe.sweep(model(layers.TextVectorization(output_sequence_length=2)), data, data)
    weighted = animals.adapted(layers.TextVectorization(output_mode="tf_idf"), ["a\x85b c"])
    with pytest.raises(
        ValueError, match="whose line break Keras can't save" if can_reload_tf_idf() else "Upgrade Keras"
    ):
        cpe.to_variational(model(weighted))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sgld", "hmc", "swag", "laplace-kfac"])
@pytest.mark.parametrize("make", [animals.text, animals.low_rank_adaptation, animals.own_layers])
def test_every_methods_saved_posterior_is_the_one_that_was_measured(method, make):
    model, x = make()
    study = cpe.sweep(
        model,
        (x, Y),
        (x, Y),
        method=method,
        warm_start=False,
        **QUICK | {"epochs": 9, "learning_rate": None if method == "hmc" else 0.01},
    )
    log_p = study.posterior(1).log_likelihoods((x, Y), num_draws=3)
    assert cpe.metrics.gibbs_loss(log_p).value == pytest.approx(study.table["gibbs_test"][0], rel=1e-5)


@pytest.mark.slow
def test_text_comes_in_any_container_and_a_run_with_another_vocabulary_is_another_run(tmp_path):
    (model, x), options = animals.text(), QUICK | {"method": "sgd", "out": tmp_path}
    dataset = tf.data.Dataset.from_tensor_slices((x, Y)).batch(3)
    first = cpe.sweep(model, (x.tolist(), Y), dataset, validation=lambda: dataset, **options)
    assert first.table["bayes_test"][0] == pytest.approx(first.table["bayes_validation"][0])
    assert (
        cpe.sweep(model, (x, Y), (x, Y), validation=(x, Y), **options).table["seconds"].equals(first.table["seconds"])
    )
    model.layers[0].adapt(x[1:])
    with pytest.raises(ValueError, match="different run"):
        cpe.sweep(model, (x, Y), (x, Y), validation=(x, Y), **options)
    with pytest.raises(ValueError, match="have None in example 1"):
        first.posterior(1).predict(["good", None])


def test_lora_leaves_its_sixteen_factors_uncertain_and_says_so():
    plain = keras.Sequential([keras.Input((8,)), layers.Dense(8, use_bias=False, name="adapted")])
    plain.layers[0].enable_lora(1)
    with pytest.warns(UserWarning, match=r"point weights.*adapted \(Dense, in part\)"):
        model = cpe.to_variational(plain)
    assert sum(np.prod(gaussian.mean.shape) for gaussian in gaussian_weights(model)) == 16


def test_saving_is_refused_when_a_users_layer_will_not_come_back(tmp_path):
    model, x = animals.incomplete_config()
    with pytest.raises(ValueError, match=r"won't load as the posterior.*forgetful"):
        cpe.laplace(model, (x, Y), Categorical()).save(tmp_path / "posterior")


class Steady(layers.LayerNormalization):
    pass


class OwnNorm(layers.Layer):
    def build(self, shape):
        self.scale = self.add_weight(shape=shape[-1:], initializer="ones", name="w")

    def call(self, x):
        return self.scale * x / ops.norm(x, axis=-1, keepdims=True)


class WeightNorm(layers.Layer):
    def build(self, shape):
        self.scale, self.kernel = (self.add_weight(shape=size, initializer="ones") for size in ((2,), (2, 2)))

    def call(self, x):
        return self.scale * (x @ self.kernel)


@pytest.mark.parametrize(
    ("make", "centres", "is_point"),
    [
        (layers.RMSNormalization, [1], True),
        (layers.BatchNormalization, [1, 0], True),
        (Steady, [1, 0], True),
        (OwnNorm, [1], True),
        (WeightNorm, [0, 0], False),
        (lambda: animals.WithBuild(2), [0], False),
    ],
)
def test_a_weights_role_comes_from_its_layer(make, centres, is_point):
    model = keras.Sequential([keras.Input((2,)), layer := make(), layers.Dense(1)])
    assert [-float(term.offset(tf.zeros(()))) for term in prior_terms(cpe.priors.Normal(), layer)] == centres
    assert isinstance(cpe.to_variational(model).layers[0], cpe.layers.Variational) != is_point


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sgld", "sgd"])
def test_where_the_data_says_nothing_a_gain_stays_near_1_and_a_weight_called_gamma_goes_to_0(method):
    stack = [layers.RMSNormalization(), animals.WithBuild(200), layers.Rescaling(0.0), layers.Dense(1)]
    model, data, prior = (
        keras.Sequential([keras.Input((200,)), *stack]),
        (np.ones((4, 200)), np.zeros(4)),
        cpe.priors.Normal(0.5),
    )
    if method == "sgld":
        model.compile(cpe.SGLD(0.1, num_data=4, prior=prior), Gaussian(1.0), steps_per_execution=50)
        model.fit(tf.data.Dataset.from_tensors(data).repeat(200), shuffle=False, verbose=0)
        assert_mean(np.column_stack([layer.trainable_weights[0] for layer in stack[:2]]), [1, 0])
    else:
        options = QUICK | {"method": "sgd", "epochs": 150, "prior": prior, "likelihood": Gaussian(1.0)}
        gain, gamma = cpe.sweep(model, data, data, **options).posterior(1)._model.trainable_weights[:2]
        np.testing.assert_allclose([gain, gamma], [np.ones(200), np.zeros(200)], atol=0.01)


def test_a_model_that_takes_text_gets_a_tables_columns_as_they_are():
    model, x = animals.text_beside_numbers()
    table = pd.DataFrame({name: values[:, 0] for name, values in x.items()})
    study = cpe.sweep(model, (table, Y), (table, Y), **QUICK | {"method": "sgd"})
    np.testing.assert_allclose(*(study.posterior(1).predict(own).mean for own in (table, x)), rtol=1e-6)
