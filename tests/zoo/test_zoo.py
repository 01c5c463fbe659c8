"""At a vanishing posterior scale, every model must be the plain one at each stage, or be refused before training."""

import functools
import inspect

import keras
import loky
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import tfp_cpe as cpe
from tests.zoo import animals
from tests.zoo.animals import ANIMALS, REFUSED, ROWS
from tfp_cpe._backend.keras_internals import all_layers, mask_of
from tfp_cpe.inputs.gathering import as_examples
from tfp_cpe.layers.weight import gaussian_weights
from tfp_cpe.networks.copying import custom_objects
from tfp_cpe.networks.model_files import load_model
from tfp_cpe.networks.roles import is_normalisation
from tfp_cpe.study.planning.model_template import ModelTemplate, Start
from tfp_cpe.study.planning.preparation import built_copy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LIKELIHOOD, TINY = cpe.likelihoods.Categorical(), 1e-9
RANDOM_IN_TRAINING = ("noise_and_dropout", "augmentation")


class Specimen:
    """A model of the zoo, and what Keras itself computes with it."""

    def __init__(self, name):
        self.name, (self.model, self.x) = name, ANIMALS[name]()
        self.tensors = keras.tree.map_structure(tf.constant, self.x)
        self.outputs = self.model(self.tensors, training=False)
        self.is_softmax, self.mask = name == "softmax", mask_of(self.outputs)
        self.y = np.arange(np.prod(self.outputs.shape[:-1])).reshape(self.outputs.shape[:-1]) % 3
        self.losses, self.own = self.losses_of(self.outputs), custom_objects(self.model)
        self.probabilities = np.asarray(self.outputs) if self.is_softmax else special.softmax(self.outputs, axis=-1)
        self.tolerance = 3e-3 if name == "mixed_precision" else 1e-4

    def losses_of(self, outputs):
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=not self.is_softmax, reduction=None)
        return np.reshape(loss(self.y, outputs), (ROWS, -1)).sum(axis=1)

    def assert_close(self, found, expected):
        np.testing.assert_allclose(found, expected, rtol=self.tolerance, atol=self.tolerance)

    def assert_same_network(self, model):
        self.assert_close(outputs := model(self.tensors, training=False), self.outputs)
        np.testing.assert_array_equal(mask_of(outputs), self.mask)

    def assert_same_posterior(self, posterior):
        self.assert_close(-posterior.log_likelihoods((self.x, self.y), num_draws=2), [self.losses] * 2)
        prediction = posterior.predict(self.x, num_draws=2)
        self.assert_close(prediction.mean, self.probabilities)
        np.testing.assert_array_equal(prediction.mask, self.mask)
        self.assert_close(prediction.total, self.entropies)

    @property
    def entropies(self):
        by_position = special.entr(self.probabilities).sum(axis=-1) * (1 if self.mask is None else np.array(self.mask))
        return by_position.reshape(ROWS, -1).sum(axis=1)


@pytest.fixture(scope="module")
def worker():
    with loky.ProcessPoolExecutor(1) as executor:
        yield executor


def size(weights):
    return sum(int(np.prod(weight.shape)) for weight in weights)


@pytest.mark.slow
@pytest.mark.parametrize("name", ANIMALS)
def test_a_conversion_is_the_same_network_with_its_trainable_weights_uncertain(name, tmp_path):
    plain = Specimen(name)
    model = cpe.to_variational(plain.model, initial_scale=TINY)
    plain.assert_same_network(model)
    fixed = [layer for layer in all_layers(plain.model) if is_normalisation(layer) or layer.quantization_mode]
    points = [weight for layer in fixed for weight in layer.trainable_weights]
    assert size(own.mean for own in gaussian_weights(model)) == size(plain.model.trainable_weights) - size(points)

    model.save(tmp_path / "model.keras")
    loaded = load_model(tmp_path / "model.keras", plain.own)
    assert [weight.trainable for weight in loaded.weights] == [weight.trainable for weight in model.weights]
    for own, other in zip(gaussian_weights(model), gaussian_weights(loaded), strict=True):
        np.testing.assert_array_equal(own.mean, other.mean)
    if name not in ("own_layers", "tagger"):  # Keras's own files drop plain attributes, from any model.
        plain.assert_same_network(loaded)
    plain.assert_same_network(cpe.to_plain(model))


@pytest.mark.slow
@pytest.mark.parametrize("name", ANIMALS)
def test_fit_and_the_posterior_have_kerass_own_loss_through_saving_and_export(name, tmp_path):
    plain = Specimen(name)
    model = cpe.to_variational(plain.model, initial_scale=TINY)
    cpe.MeanField(model, LIKELIHOOD).save(tmp_path / "posterior")
    posterior = cpe.load_posterior(tmp_path / "posterior", custom_objects=plain.own)
    plain.assert_same_posterior(posterior)

    posterior.export(tmp_path / "served", num_draws=2)
    serve = (served := tf.saved_model.load(tmp_path / "served")).serve
    (specs,) = serve.input_signature
    results = served.serve(tf.nest.map_structure(lambda spec, x: tf.cast(x, spec.dtype), specs, plain.tensors))
    plain.assert_close(results["mean"], plain.probabilities)
    plain.assert_close(results["total"], plain.entropies)

    model.compile(keras.optimizers.SGD(0.0), "sparse_categorical_crossentropy" if plain.is_softmax else LIKELIHOOD)
    data = tf.data.Dataset.from_tensors((plain.tensors, plain.y))
    (nll,) = model.fit(data, callbacks=[cpe.TemperedELBO(ROWS)], shuffle=False, verbose=0).history["nll"]
    if name in RANDOM_IN_TRAINING:
        assert nll != pytest.approx(plain.losses.mean(), rel=1e-4)
    else:
        plain.assert_close(nll, plain.losses_of(plain.model(plain.tensors, training=True)).mean())


@pytest.mark.slow
@pytest.mark.parametrize("name", ANIMALS)
def test_a_sweep_in_a_worker_process_has_kerass_own_loss(name, worker):
    plain = Specimen(name)
    data = plain.x, plain.y
    start = {"warm_start": True, "centre_prior": True, "freeze_batchnorm": True, "prior": cpe.priors.Normal(1e-6)}
    still = {"optimizer": "adam", "learning_rate": 1e-12, "epochs": 1, "num_draws": 3, "point_fit": False}
    study = cpe.sweep(plain.model, data, data, validation=data, lams=[1], executor=worker, **start, **still)
    (row,) = study.table.itertuples()
    plain.assert_close([row.gibbs_test, row.bayes_test], plain.losses.mean())
    assert (row.augment == "in-model") == (name in RANDOM_IN_TRAINING)
    assert (row.gibbs_train == pytest.approx(row.gibbs_test)) == (name not in RANDOM_IN_TRAINING)
    counted = np.ones(plain.y.shape, bool) if plain.mask is None else np.array(plain.mask)
    assert row.accuracy == pytest.approx((plain.probabilities.argmax(axis=-1) == plain.y)[counted].mean())
    plain.assert_same_posterior(study.posterior(1))


@pytest.mark.slow
@pytest.mark.parametrize("name", ANIMALS)
def test_a_fresh_start_renews_what_training_changes_and_nothing_else(name):
    plain = Specimen(name)
    train = as_examples("train", (plain.x, plain.y), plain.model)
    copy = built_copy(plain.model, train)[0]
    fresh = ModelTemplate.of(copy, train, Start(), keeps_dropout=False).build()
    assert not np.allclose(fresh(plain.tensors, training=False), plain.outputs, atol=1e-3)
    assert size(fresh.trainable_weights) == size(plain.model.trainable_weights)
    norms = [
        layer for layer in all_layers(copy) if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
    ]
    learned = set(map(id, copy.trainable_weights + [weight for layer in norms for weight in layer.weights]))
    for weight, own in zip(copy.weights, fresh.weights, strict=True):
        if id(weight) in learned:
            own.assign(weight)
    plain.assert_same_network(fresh)


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_work_is_refused_before_training(name, monkeypatch):
    make, cause = REFUSED[name]
    (model, x), y = make(), np.arange(ROWS) % 3
    monkeypatch.setattr(keras.Model, "fit", lambda *_, **__: pytest.fail("It began to train."))
    with pytest.raises(ValueError, match=cause):
        cpe.to_variational(model)
    with pytest.raises(ValueError, match=cause):
        cpe.sweep(model, (x, y), (x, y), workers=1)


def test_the_zoo_has_every_keras_layer_with_weights_or_state():
    source_of = functools.cache(inspect.getsource)

    def holds_something(kind):
        bases = [base for base in kind.__mro__ if issubclass(base, keras.Layer) and base is not keras.Layer]
        signs = "add_weight(", "def adapt(", "Variable(", "EinsumDense(", "(Wrapper)", "Cell(", "self.cell"
        return any(sign in source_of(base) for base in bases for sign in signs)

    kinds = {kind for kind in vars(keras.layers).values() if inspect.isclass(kind) and issubclass(kind, keras.Layer)}
    makers = [*ANIMALS.values(), *(make for make, _ in REFUSED.values())]
    present = {type(layer) for make in makers for layer in all_layers(make()[0])}
    foreign = {"FlaxLayer", "JaxLayer", "TFSMLayer", "TorchModuleWrapper"}  # They wrap another framework's model.
    assert {kind.__name__ for kind in filter(holds_something, kinds - present)} <= foreign
    assert holds_something(keras.layers.PReLU)
    assert animals.WithBuild in present
