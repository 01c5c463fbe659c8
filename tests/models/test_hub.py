"""A stand-in for KerasHub serves a tiny backbone. The long tests download real ones."""

import functools
import subprocess
import sys
import types

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression

import tfp_cpe as cpe
from tfp_cpe.checks import InputError
from tfp_cpe.cli.main import main
from tfp_cpe.models.origin import is_ours
from tfp_cpe.networks.random_layers import at_means
from tfp_cpe.networks.trained import trained_layers
from tfp_cpe.study.search.networks import first_network

PRESET = "hf://tiny/net.a1"
RESNET = "hf://timm/resnet18.a1_in1k"
SCALE = [0.01, 0.02, 0.03]
OFFSET = [-1.0, -2.0, -3.0]
PIXELS = np.random.default_rng(0).integers(256, size=(40, 8, 8, 3), dtype="uint8")
LABELS = np.arange(40) % 2
QUICK = {"lams": [1], "epochs": 1, "num_draws": 3, "workers": 1, "point_fit": False, "verbose": False}


class HubsBackbone(keras.Model):
    """Like KerasHub's, it is a functional model of a class of its own."""

    def __init__(self, image_shape, is_transformer=False):
        images = keras.Input(image_shape)
        convolution = keras.layers.Conv2D(4, 3, name="convolution")
        features = convolution(images)
        if is_transformer:
            features = keras.layers.Reshape((-1, 4))(features)
        super().__init__(images, features)
        rng = np.random.default_rng(0)
        convolution.set_weights([rng.normal(size=weight.shape) for weight in convolution.weights])


def load_converter(preset):
    if preset.endswith("missing"):
        raise FileNotFoundError("no config.json")
    if preset.endswith("unscaled"):
        return None
    return types.SimpleNamespace(scale=SCALE, offset=OFFSET)


def load_backbone(preset, image_shape):
    return HubsBackbone(image_shape, is_transformer=preset.endswith("vit"))


@pytest.fixture
def _stand_in(monkeypatch):
    hub = types.ModuleType("keras_hub")
    hub.layers = types.SimpleNamespace(ImageConverter=types.SimpleNamespace(from_preset=load_converter))
    hub.models = types.SimpleNamespace(Backbone=types.SimpleNamespace(from_preset=load_backbone))
    monkeypatch.setitem(sys.modules, "keras_hub", hub)


def with_random_head(model):
    kernel = model.get_layer("head").kernel
    kernel.assign(np.random.default_rng(0).normal(size=kernel.shape))
    return model


@pytest.mark.usefixtures("_stand_in")
class TestWithAStandIn:
    def test_it_is_the_head_on_pooled_features_of_normalised_pixels(self, tmp_path):
        model = cpe.models.pretrained(PRESET, (8, 8, 3), 2)
        assert (model.name, model.layers[-1].name) == ("net_a1", "head")
        assert not model.get_layer("head").kernel.numpy().any()
        with_random_head(model)
        features = np.mean(HubsBackbone((8, 8, 3))(PIXELS * SCALE + OFFSET), axis=(1, 2))
        expected = features @ model.get_layer("head").kernel.numpy()
        model.save(tmp_path / "model.keras")
        reloaded = keras.saving.load_model(tmp_path / "model.keras")  # It could not find `HubsBackbone`.
        np.testing.assert_allclose(reloaded(PIXELS), expected, atol=1e-4)
        with at_means():
            np.testing.assert_allclose(cpe.to_variational(model)(PIXELS), expected, atol=1e-4)

    def test_grey_is_three_equal_channels_under_the_same_head(self):
        grey = PIXELS[..., :1]
        of_grey = with_random_head(cpe.models.pretrained(PRESET, (8, 8, 1), 2))(grey)
        of_colour = with_random_head(cpe.models.pretrained(PRESET, (8, 8, 3), 2))(np.repeat(grey, 3, axis=-1))
        np.testing.assert_allclose(of_grey, of_colour, atol=1e-6)

    def test_only_the_backbone_is_trained_and_it_is_the_users(self):
        model = cpe.models.pretrained(PRESET, (8, 8, 3), 20)
        assert trained_layers(model) == ["convolution"]
        assert not is_ours(model)
        assert not is_ours(functools.partial(cpe.models.pretrained, PRESET))

    @pytest.mark.parametrize(
        ("preset", "shape", "message"),
        [
            (PRESET, (8,), "needs images of shape"),
            (PRESET, (8, 8, 4), "needs images of shape"),
            ("hf://tiny/missing", (8, 8, 3), r"can't load 'hf://tiny/missing'.*no config.json"),
            ("hf://tiny/unscaled", (8, 8, 3), "doesn't know how .* normalises"),
            ("hf://tiny/vit", (8, 8, 3), "one map of features"),
        ],
    )
    def test_refusals(self, preset, shape, message):
        with pytest.raises(InputError, match=message):
            cpe.models.pretrained(preset, shape, 2)

    def test_a_command_asks_whether_to_keep_the_weights(self):
        make = functools.partial(cpe.models.pretrained, PRESET)
        with pytest.raises(InputError, match="holds trained weights"):
            cpe.sweep(make, (PIXELS[:30], LABELS[:30]), (PIXELS[30:], LABELS[30:]), **QUICK)

    def test_a_search_calls_the_network_by_its_preset(self):
        make = functools.partial(cpe.models.pretrained, PRESET)
        assert first_network(make, PIXELS, len(PIXELS)).name == make((8, 8, 3), 2).name == "net_a1"

    def test_a_command_refuses_scaled_images(self):
        model = cpe.models.pretrained(PRESET, (8, 8, 3), 2)
        train, test, validation = zip(np.split(PIXELS / 255, [20, 30]), np.split(LABELS, [20, 30]), strict=True)
        with pytest.raises(InputError, match="scaled already"):
            cpe.sweep(model, train, test, validation=validation, warm_start=True, **QUICK)

    @pytest.mark.slow
    @pytest.mark.parametrize("start", ["--warm-start", "--no-warm-start"])
    def test_from_photographs_to_predictions_on_the_command_line(self, tmp_path, monkeypatch, start):
        monkeypatch.chdir(tmp_path)
        for index, pixels in enumerate(PIXELS):
            folder = tmp_path / "photos" / ("cat", "dog")[LABELS[index]]
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).resize((10 + index, 30)).save(folder / f"{index}.png")
        flags = f"--model {PRESET} {start} --image-size 8 --lambda 1 --epochs 1 --draws 3 --no-point-fit --workers 1"
        assert main(["sweep", "--data", "photos", "--out", "run", *flags.split()]) == 0
        preprocessing = cpe.Study("run").posterior(1).preprocessing
        assert not preprocessing.mean
        assert list(preprocessing.image_shape) == [8, 8, 3]
        assert main(["predict", "run", "--lambda", "1", "--data", "photos", "--out", "all.csv"]) == 0
        assert len(pd.read_csv("all.csv")) == 40


def test_without_keras_hub_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    with pytest.raises(InputError, match=r'needs KerasHub. Run `pip install ".\[hub\]"`'):
        cpe.models.pretrained(PRESET, (8, 8, 3), 2)


def test_a_keras_hub_that_does_not_suit_keras_is_named(tmp_path, monkeypatch):
    (tmp_path / "keras_hub.py").write_text("from keras import moved_away")
    monkeypatch.delitem(sys.modules, "keras_hub", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"can't be imported under Keras .*moved_away.*\[hub\]"):
        cpe.models.pretrained(PRESET, (8, 8, 3), 2)


@pytest.mark.long
def test_timms_resnet_has_its_constants_and_good_features():
    pytest.importorskip("keras_hub", exc_type=ImportError)
    model = cpe.models.pretrained(RESNET, (32, 32, 1), 10)
    norms = [layer for layer in model.get_layer("backbone").layers if "_bn" in layer.name]
    assert {(layer.momentum, layer.epsilon) for layer in norms} == {(0.9, 1e-5)}  # PyTorch's 0.1, from the other side.
    imagenet_mean = 255 * np.array([0.485, 0.456, 0.406])
    np.testing.assert_allclose(model.get_layer("normalisation")(imagenet_mean), 0, atol=1e-5)

    data = cpe.data.load("demo", scale=False, image_size=32, train_size=500, test_size=500)
    features = keras.Model(model.input, model.get_layer("pooling").output)
    classifier = LogisticRegression(C=0.1, max_iter=500).fit(features.predict(data.train[0], verbose=0), data.train[1])
    assert classifier.score(features.predict(data.test[0], verbose=0), data.test[1]) > 0.65


@pytest.mark.long
def test_the_posterior_of_timms_resnet_opens_without_keras_hub(tmp_path):
    pytest.importorskip("keras_hub", exc_type=ImportError)
    data = cpe.data.load("demo", scale=False, image_size=32, train_size=50, test_size=20, validation_size=20)
    model = cpe.models.pretrained(RESNET, (32, 32, 1), 10)
    study = cpe.sweep(model, data.train, data.test, validation=data.validation, warm_start=True, **QUICK)
    posterior = study.posterior(1)
    posterior.save(tmp_path / "saved.posterior")
    np.save(tmp_path / "x.npy", data.test[0])
    code = (
        "import sys; sys.modules['keras_hub'] = None; import numpy as np, tfp_cpe as cpe; "
        "np.save('mean.npy', cpe.load_posterior('saved.posterior').predict(np.load('x.npy')).mean)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "mean.npy"), posterior.predict(data.test[0]).mean, atol=1e-5)
