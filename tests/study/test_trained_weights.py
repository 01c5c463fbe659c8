"""A trained network is never reinitialised in silence, and `fit` never answers with something worse."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfp_cpe as cpe
from tests.zoo.animals import ANIMALS
from tfp_cpe.cli.main import main
from tfp_cpe.estimators import BayesianClassifier
from tfp_cpe.networks.batch_statistics import moving_statistics
from tfp_cpe.networks.copying import as_graph, plain_copy
from tfp_cpe.networks.trained import trained_layers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 6)).astype("float32")
Y = (np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * RNG.normal(size=3000) > 0).astype(int)
TRAIN, TEST = (X[:100], Y[:100]), (X[100:700], Y[100:700])


def fresh():
    return keras.Sequential([keras.Input((6,)), layers.Dense(32, "tanh", name="body"), layers.Dense(2, name="head")])


@pytest.fixture(scope="module")
def trained_file(tmp_path_factory):
    """Trained on other rows, and saved with no trace of an optimizer."""
    keras.utils.set_random_seed(0)
    model, path = fresh(), tmp_path_factory.mktemp("trained") / "net.keras"
    model.compile(keras.optimizers.Adam(0.02), cpe.likelihoods.Categorical())
    model.fit(X[700:2800], Y[700:2800], epochs=30, batch_size=100, verbose=0)
    copy = fresh()
    copy.set_weights(model.get_weights())
    copy.save(path)
    return path


@pytest.fixture
def trained(trained_file):
    return keras.saving.load_model(trained_file)


def under_a_fresh_head(model):
    return keras.Sequential([keras.Input((6,)), model.get_layer("body"), layers.Dense(2, name="new")])


@pytest.mark.slow
def test_trained_layers_are_found_by_what_they_hold(trained):
    assert trained_layers(trained) == ["body", "head"]
    assert trained_layers(cpe.to_variational(trained)) == ["body", "head"]
    model = under_a_fresh_head(trained)
    assert trained_layers(model) == ["body"]
    model.get_layer("body").trainable = False
    assert trained_layers(model) == []


def test_so_is_one_without_a_bias(trained):
    model = keras.Sequential([keras.Input((6,)), layers.Dense(32, use_bias=False, name="body"), layers.Dense(2)])
    model.get_layer("body").set_weights(trained.get_weights()[:1])
    assert trained_layers(model) == ["body"]


@pytest.mark.slow
@pytest.mark.parametrize("make", [cpe.models.resnet20, cpe.models.small_cnn, cpe.models.mlp])
def test_our_fresh_networks_raise_no_question(make):
    assert trained_layers(make((16, 16, 1), 3)) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ANIMALS)
def test_nor_does_any_kind_of_layer_until_its_weights_have_moved(name):
    moved = as_graph(ANIMALS[name]()[0])
    assert trained_layers(plain_copy(moved, fresh=[*moved.trainable_weights, *moving_statistics(moved)])) == []
    for weight in moved.trainable_weights:
        weight.assign_add(np.full(weight.shape, 0.01, weight.dtype))
    assert trained_layers(moved)


@pytest.mark.slow
@pytest.mark.parametrize("command", [cpe.sweep, cpe.tune, cpe.compare, cpe.fit, cpe.explain])
def test_every_command_asks_before_it_writes_anything(command, trained, tmp_path):
    with pytest.raises(cpe.InputError, match=r"in 'body', 'head'.*`warm_start=True`.*`warm_start=False`"):
        command(trained, TRAIN, TEST, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_so_do_a_function_an_estimator_and_the_command_line(trained, trained_file, tmp_path, capsys):
    with pytest.raises(cpe.InputError, match="trained weights, in 'body'"):
        cpe.sweep(lambda shape, outputs: under_a_fresh_head(trained), TRAIN, TEST)
    with pytest.raises(cpe.InputError, match="trained weights"):
        BayesianClassifier(trained).fit(*TRAIN)
    np.savez(tmp_path / "data.npz", x=TRAIN[0], y=TRAIN[1])
    assert main(["fit", "--data", str(tmp_path / "data.npz"), "--model", str(trained_file)]) == 2
    assert "--no-warm-start" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("warm_start", [True, False])
def test_the_answer_is_followed(warm_start, trained):
    options = {"method": "sgd", "epochs": 1, "learning_rate": 1e-9, "lams": [1], "workers": 1, "verbose": False}
    study = cpe.sweep(trained, TRAIN, TEST, validation=TEST, warm_start=warm_start, **options)
    assert np.allclose(study.posterior().draw(0)(TEST[0]), trained(TEST[0]), atol=1e-4) == warm_start


@pytest.mark.parametrize("command", [cpe.fit, cpe.explain])
def test_a_search_takes_no_test_data_from_what_the_model_may_have_seen(command, trained):
    with pytest.raises(cpe.InputError, match="Pass `test="):
        command(trained, TRAIN, warm_start=True)


@pytest.mark.slow
def test_fit_is_not_beaten_by_the_network_that_it_was_given(trained):
    selection = cpe.fit(
        trained, TRAIN, TEST, validation=(X[2800:], Y[2800:]), warm_start=True, minutes=1e-6, workers=1, verbose=False
    )
    given = float(cpe.likelihoods.Categorical()(TEST[1], trained(TEST[0])))
    scores = {entry["role"]: entry["bayes_test"]["value"] for entry in selection.summary["scores"]}
    assert scores["untouched"] == pytest.approx(given, abs=1e-5)
    assert cpe.metrics.bayes_loss(selection.posterior().log_likelihoods(TEST)).value <= given + 1e-5
    assert scores["chosen"] < scores["linear"] - 0.1


@pytest.mark.slow
def test_rows_that_the_network_knows_by_heart_choose_nothing_and_stop_no_baseline():
    model = fresh()
    model.compile(keras.optimizers.Adam(0.03), cpe.likelihoods.Categorical())
    model.fit(*TRAIN, epochs=150, batch_size=100, verbose=0)
    selection = cpe.fit(model, TRAIN, TEST, warm_start=True, minutes=1e-6, workers=1, verbose=False)
    scores = {entry["role"]: entry["bayes_test"] for entry in selection.summary["scores"]}
    assert scores["chosen"]["high"] < scores["untouched"]["low"]
    assert selection.summary["scored_on"]["examples"] == 300


class OneHot(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.head = layers.Dense(2)

    def call(self, x):
        return self.head(tf.one_hot(x[:, 0], 5))


def test_a_fresh_subclassed_model_on_whole_numbers_raises_no_question():
    model, tokens = OneHot(), np.arange(10)[:, None] % 5
    model(tokens)
    assert trained_layers(model, tokens) == []
