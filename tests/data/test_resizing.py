"""Images of any size come out the same from files and from arrays, in training and in prediction."""

import io
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

import tfp_cpe as cpe
from tfp_cpe.checks import InputError
from tfp_cpe.cli.main import main
from tfp_cpe.data.resizing import Size, with_channels
from tfp_cpe.data.sources import load, load_inputs
from tfp_cpe.inputs.preprocessing import Preprocessing

PIXELS = np.random.default_rng(0).integers(256, size=(20, 12, 18, 3), dtype="uint8")
LABELS = np.arange(20) % 2


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def photos(tmp_path):
    for index, pixels in enumerate(PIXELS):
        folder = tmp_path / "photos" / str(LABELS[index])
        folder.mkdir(parents=True, exist_ok=True)
        mode = ("RGB", "L", "RGBA", "P", "CMYK")[index % 5]
        suffix = "jpg" if mode == "CMYK" else "png"
        Image.fromarray(pixels).resize((10 + index, 20)).convert(mode).save(folder / f"{index}.{suffix}")
    return tmp_path / "photos"


def test_mixed_sizes_and_modes(photos):
    data = load(photos, image_size=6, scale=False)
    assert {(x.shape[1:], x.dtype.name) for x, _ in data} == {((6, 6, 3), "uint8")}
    assert sum(len(y) for _, y in data) == 20


def test_mixed_sizes_name_the_flag(photos, capsys):
    assert main(["sweep", "--data", str(photos)]) != 0
    assert "Pass `--image-size`" in capsys.readouterr().err


def test_the_central_square_is_kept_of_the_upright_photograph():
    upright = np.zeros((40, 100), "uint8")
    upright[:20, 20:80] = 200
    upright[:, :20] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(upright)).save("turned.png", exif=exif)
    (image,), _ = load_inputs("turned.png", Size(20, 20))
    assert (image[:8] == 200).all()
    assert (image[12:] == 0).all()


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
@pytest.mark.parametrize("size", [Size(5, 5), Size(30, 24)])
def test_a_file_and_an_array_agree(mode, size):
    Image.fromarray(PIXELS[0]).convert(mode).save("image.png")
    np.savez("images.npz", x=PIXELS[:1])
    from_file, _ = load_inputs("image.png", size)
    assert from_file.shape == (1, *size, 3)
    np.testing.assert_array_equal(from_file, load_inputs("images.npz", size)[0])


def test_floats_keep_their_range_and_grey_arrays_get_a_channel():
    np.savez("floats.npz", x=PIXELS[..., 0] / 255, y=LABELS)
    x, _ = load("floats.npz", image_size=24).train
    assert (x.shape[1:], x.dtype.name) == ((24, 24, 1), "float32")
    assert 0 <= x.min() < x.max() <= 1


def test_other_sources_get_the_same_size(photos):
    np.savez("images.npz", x=PIXELS, y=LABELS)
    assert load(photos, "images.npz", image_size=6).test[0].shape == (20, 6, 6, 3)
    Path("grey", "test", "0").mkdir(parents=True)
    Image.new("L", (9, 7)).save("grey/test/0/black.png")
    assert load("demo", "grey", image_size=6, train_size=5, validation_size=0).test[0].shape == (1, 6, 6, 1)


@pytest.mark.parametrize(
    ("x", "y", "image_size", "message"),
    [
        (PIXELS, LABELS, 0, "`image_size` must be an integer"),
        (PIXELS, LABELS, 10**6, "Choose a smaller `image_size`"),
        (PIXELS[:, 0, 0], LABELS, 6, "can't be resized"),
        (PIXELS.transpose(0, 3, 1, 2), LABELS, 6, "up to 4 channels"),
        (PIXELS, PIXELS[..., 0] % 2, 6, "no longer match"),
    ],
)
def test_refusals(x, y, image_size, message):
    np.savez("data.npz", x=x, y=y)
    with pytest.raises(InputError, match=message):
        load("data.npz", image_size=image_size)


def test_a_table_is_refused():
    with pytest.raises(InputError, match="this data is a table"):
        load(pd.DataFrame({"x": range(20), "y": LABELS}), target="y", image_size=6)


@pytest.mark.slow
@pytest.mark.parametrize(("image_shape", "flags"), [((6, 6, 3), []), ((), ["--image-size", "6"])])
def test_predict_resizes_as_training_did(photos, capsys, image_shape, flags):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), cpe.layers.VariationalDense(2)]
    posterior = cpe.MeanField(keras.Sequential([keras.Input((6, 6, 3)), *layers]), cpe.likelihoods.Categorical())
    posterior.preprocessing = Preprocessing(image_shape=image_shape)
    posterior.save("saved.posterior")

    def predicted(source):
        assert main(["predict", "saved.posterior", "--data", str(source), "--draws", "2", *flags]) == 0
        return pd.read_csv(io.StringIO(capsys.readouterr().out), index_col="example")

    of_folder = predicted(photos)
    np.savez("resized.npz", x=load_inputs(photos, Size(6, 6))[0])
    np.testing.assert_allclose(of_folder, predicted("resized.npz"), atol=1e-5)
    if image_shape:
        np.testing.assert_allclose(predicted(photos / "1" / "1.png"), of_folder.loc[["1/1.png"]], atol=1e-5)


def test_colour_becomes_the_grey_that_pillow_gives_and_grey_three_equal_channels():
    expected = np.stack([np.asarray(Image.fromarray(pixels).convert("L")) for pixels in PIXELS])[..., None]
    np.testing.assert_allclose(with_channels(PIXELS, 1), expected, atol=0.51)  # Pillow rounds.
    np.testing.assert_array_equal(with_channels(expected, 3), np.concatenate([expected] * 3, axis=-1))


def test_the_preprocessing_of_an_older_file_still_matches():
    assert Preprocessing.from_json({"classes": [0, 1]}) == Preprocessing(classes=[0, 1], image_shape=(6, 6, 3))
