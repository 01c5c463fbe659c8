"""Small stand-ins for the files, the variables and the cluster that the examples take for granted."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from PIL import Image

import tfp_cpe as cpe
from tfp_cpe.data import embedded, sources
from tfp_cpe.data.images import Images

NUM_ROWS = 60
NUM_TABLE_ROWS = 600  # On fewer, `fit` takes folds, and each fold traces its models anew.
# Some examples need more of the demo.
DEMO_SIZES = {
    "0.2.0/README-python-2": {"train": 4000},  # It states that number.
    "0.2.0/sampling-python-1": {"train": 601},  # Its fourth draw comes after 1,000 steps.
    "0.2.0/results-sh-2": {"validation": 1000},  # Its recipe asks for them.
    "0.3.0/README-python-1": {"train": 4000},
    "0.3.0/index-python-1": {"train": 4000},
}


def shrink_demo(monkeypatch, example):
    sizes = dict.fromkeys(("train", "validation", "test"), NUM_ROWS) | DEMO_SIZES.get(example.name, {})
    parts = embedded.read_demo().parts
    small = Images({name: (x[: sizes[name]], y[: sizes[name]]) for name, (x, y) in parts.items()})
    monkeypatch.setattr(embedded, "read_demo", lambda: small)
    monkeypatch.setattr(sources, "read_demo", lambda: small)


def install_cluster(monkeypatch):
    """A Slurm cluster whose client is a thread of this process."""
    monkeypatch.setitem(sys.modules, "dask_jobqueue", mock.Mock())
    monkeypatch.setitem(sys.modules, "distributed", SimpleNamespace(Client=lambda cluster: ThreadPoolExecutor(1)))


def install_hub(monkeypatch):
    """A KerasHub whose every preset is one small convolution."""

    def backbone(preset, image_shape):
        convolution = keras.layers.Conv2D(4, 3, strides=8, activation="relu")
        network = keras.Sequential([keras.Input(image_shape), convolution])
        convolution.bias.assign(np.full(4, 0.1))  # So it passes for trained.
        return network

    hub = mock.Mock()
    hub.layers.ImageConverter.from_preset.return_value = SimpleNamespace(scale=1 / 255, offset=None)
    hub.models.Backbone.from_preset = backbone
    monkeypatch.setitem(sys.modules, "keras_hub", hub)


def variables_for(example):
    """What an example finds defined, if it is a fragment that doesn't import the package itself."""
    if "import tfp_cpe" in example.blocks[0]:
        return {}
    modules = {"cpe": cpe, "keras": keras, "np": np, "tf": tf}
    if "TemperedELBO(num_data=4000" in example.blocks[0]:
        model = cpe.to_variational(_network())
        model.compile("adam", cpe.likelihoods.Categorical())
        return modules | {"model": model, "data": cpe.data.Splits(_points(4000, 0), _points(20, 1), _points(20, 2))}
    Path("logs").mkdir()
    x, y = cpe.data.demo().train
    on_train, on_test = _log_likelihoods(1.0)
    fitting = {"model": _network(), "train": _points(NUM_ROWS, 0), "test": _points(NUM_ROWS, 1)}
    if "study.plot" in example.blocks[0]:
        fitting["study"] = _homes_study()
    return modules | fitting | {"x": x, "y": y, "on_train": on_train, "on_test": on_test}


def write_files_for(example):
    """Write each file that an example names into the working folder."""
    text = "".join(example.blocks)
    if "import tfp_cpe" in text and '"photos"' not in text:  # A whole script makes its own, apart from photos.
        return
    for name, write in FILES.items():
        if name in text and f"--out {name}" not in text:
            write(Path(name))


def _points(count, seed):
    """Two inputs, and three classes that they tell apart."""
    labels = np.arange(count) % 3
    x = np.random.default_rng(seed).normal(size=(count, 2)) + labels[:, None]
    return x.astype("float32"), labels


def _network():
    return keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)])


def _log_likelihoods(lam):
    """Of 8 draws, on training and on test examples."""
    return -np.random.default_rng(0).exponential(1 / lam, size=(2, 8, NUM_ROWS))


def _homes():
    rng = np.random.default_rng(0)
    area = rng.normal(90, 9, NUM_TABLE_ROWS)
    price = 3 * area + rng.normal(0, 5, NUM_TABLE_ROWS)
    return pd.DataFrame({"area": area, "town": rng.choice(["Ayr", "Bath"], NUM_TABLE_ROWS), "price": price})


def _write_homes(path):
    _homes().to_csv(path, index=False)


def _write_new_homes(path):
    _homes().drop(columns="price").head().to_csv(path, index=False)


def _homes_study(out=None):
    homes = cpe.data.load(_homes(), target="price")
    options = {"lams": [1], "method": "exact", "likelihood": cpe.likelihoods.Gaussian(5.0), "point_fit": False}
    return cpe.sweep(cpe.models.linear, homes.train, homes.test, validation=homes.validation, out=out, **options)


def _write_served(path):
    _homes_study().posterior(1).export(path, num_draws=2)


def _write_wine(path):
    x, labels = _points(NUM_TABLE_ROWS, 0)
    pd.DataFrame({"alcohol": x[:, 0], "hue": x[:, 1], "target": labels}).to_csv(path, index=False)


def _write_visits(path):
    rng = np.random.default_rng(0)
    age = rng.normal(size=NUM_ROWS)
    pd.DataFrame({"age": age, "visits": rng.poisson(np.exp(1 + age / 2))}).to_csv(path, index=False)


def _write_penguins(path):
    x, labels = _points(NUM_ROWS, 0)
    x[::7, 0] = np.nan
    species = np.array(["Adelie", "Chinstrap", "Gentoo"])[labels]
    pd.DataFrame({"bill": x[:, 0], "flipper": x[:, 1], "species": species}).to_csv(path, index=False)


def _write_points(path):
    x, y = _points(NUM_ROWS, seed=list(path.name.encode()))
    np.savez(path, x=x, y=y)


def _write_digits(path):
    np.savez(path, x=np.random.default_rng(0).integers(256, size=(NUM_ROWS, 28, 28, 1), dtype="uint8"))


def _write_log_likelihoods(path):
    lam = float(path.stem.removeprefix("fit-"))
    train, test = _log_likelihoods(lam)
    np.savez(path, train=train, test=test, lam=lam)


def _write_class_folders(path):
    rng = np.random.default_rng(0)
    is_cifar = "cifar" in path.name
    shape = (32, 32, 3) if is_cifar else (28, 28)
    per_class = 180 if is_cifar else 10  # Its recipe holds out 1,000 images, and SWAG needs several batches.
    for label in range(10):
        (path / str(label)).mkdir(parents=True)
        for index in range(per_class):
            Image.fromarray(rng.integers(256, size=shape, dtype="uint8")).save(path / str(label) / f"{index}.png")


def _write_new_photos(path):
    path.mkdir()
    Image.new("RGB", (90, 70), "teal").save(path / "new.jpg")


FILES = {
    "homes.csv": _write_homes,
    "new.csv": _write_new_homes,
    "wine.csv": _write_wine,
    "visits.csv": _write_visits,
    "penguins.csv": _write_penguins,
    "mine.npz": _write_points,
    "new.npz": _write_points,
    "newer.npz": _write_points,
    "digits.npz": _write_digits,
    "net.keras": lambda path: _network().save(path),
    "fit-0.5.npz": _write_log_likelihoods,
    "fit-1.npz": _write_log_likelihoods,
    "fit-2.npz": _write_log_likelihoods,
    "runs/first": _homes_study,
    "runs/homes": _homes_study,
    "served": _write_served,
    "mnist-folder": _write_class_folders,
    "my/cifar10": _write_class_folders,
    "photos": _write_class_folders,
    "new-photos": _write_new_photos,
}
