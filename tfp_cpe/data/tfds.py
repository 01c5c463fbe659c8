"""Image classification sets from tensorflow-datasets."""

import contextlib
import os
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from tfp_cpe._lazy import import_quietly
from tfp_cpe.checks import InputError, known_name
from tfp_cpe.data.images import Images, of_one_size
from tfp_cpe.data.resizing import Size, resized_image
from tfp_cpe.data.splits import Pair

_SECONDS_TO_ANSWER = 4
_SECONDS_TO_STALL = 60
_ALIASES = {"cifar_10": "cifar10", "cifar_100": "cifar100", "cifar_10_1": "cifar10_1"}
_PARTS = ("train", "validation", "test")


def read_tfds(name: str, size: Size | None = None) -> Images:
    """Download a data set, unless `TFDS_DATA_DIR` or `~/tensorflow_datasets` has it, and read its parts.

    Args:
        size: To which images are resized, if the set has no size of its own.
    """
    tfds = import_quietly("tensorflow_datasets")
    if not hasattr(tfds, "builder"):  # It only logs the failures of its own imports.
        raise InputError(
            f"{name!r} is no file, and tensorflow-datasets failed to import. With protobuf 5, as TensorFlow 2.18 has, "
            "run `pip install 'tensorflow-metadata<1.18'`."
        )
    builder = _builder(tfds, name)
    image_key, label_key = _feature_keys(tfds, builder, name)
    _download(tfds, builder, name)
    if None not in builder.info.features[image_key].shape:
        size = None  # Resizing can wait until the examples have been chosen.
    parts = {}
    for part in _PARTS:
        if part in builder.info.splits:
            pair = _labelled_examples(name, builder.as_dataset(split=part), image_key, label_key, size)
            if pair is not None:
                parts[part] = pair
    if not parts:
        raise InputError(f"{name!r} has no labelled split called train or test. Convert it to an .npz file.")
    return Images(parts)


def _builder(tfds: ModuleType, name: str) -> Any:
    base, slash, config = name.partition("/")
    base = base.lower().replace("-", "_").replace(".", "_")
    base = _ALIASES.get(base, base)
    names = tfds.list_builders(with_community_datasets=False)
    if base not in names:
        _refuse_name(name, names)
    data_dir = os.environ.get("TFDS_DATA_DIR")  # It may have changed since the import.
    try:
        return tfds.builder(base + slash + config, data_dir=data_dir)
    except ValueError as error:
        raise InputError(f"tensorflow-datasets has no {name!r}: {str(error).splitlines()[0]}") from None


def _feature_keys(tfds: ModuleType, builder: Any, name: str) -> tuple[str, str]:
    """The keys of an example's image and of its class."""
    features = builder.info.features
    image_key, label_key, *_ = builder.info.supervised_keys or ("image", "label")
    for key, kind in [(image_key, tfds.features.Image), (label_key, tfds.features.ClassLabel)]:
        if key not in features or not isinstance(features[key], kind):
            raise InputError(f"{name!r} is not a set of images with one class each. Convert it to an .npz file.")
    return image_key, label_key


def _download(tfds: ModuleType, builder: Any, name: str) -> None:
    try:
        with _failing_fast():
            builder.download_and_prepare()
    except (OSError, AssertionError, tfds.download.DownloadError) as error:
        reason = " ".join(str(error).split())[:200].rstrip(".")
        raise InputError(
            f"{name!r} can't be downloaded: {reason}. To use local files, "
            "give the path of a folder in place of the name: one of IDX files, of CIFAR's binary batches, or of a "
            "folder of images for each class. Or set TFDS_DATA_DIR to a folder that tensorflow-datasets prepared."
        ) from None


def _labelled_examples(name: str, dataset: Any, image_key: str, label_key: str, size: Size | None) -> Pair | None:
    """A split's images and classes, or None if it hides its labels, as some test splits do."""
    images = []
    labels = []
    for example in dataset.as_numpy_iterator():
        if example[label_key] >= 0:
            images.append(resized_image(example[image_key], size))
            labels.append(example[label_key])
    if not images:
        return None
    return of_one_size(name, images), np.array(labels, np.int64)


def _refuse_name(name: str, names: list[str]) -> None:
    try:
        known_name("data set", name, ["demo", "mnist", "fashion-mnist", "cifar10", "cifar100", "cifar10.1"])
    except InputError as error:
        raise InputError(
            f"{str(error).rstrip('.')}, or any image set among the {len(names):,} of tensorflow-datasets. There is "
            "no file or folder of that name either."
        ) from None


@contextlib.contextmanager
def _failing_fast() -> Iterator[None]:
    """Limit the waits of tensorflow-datasets, which has no time-out, and retries for minutes without a network."""
    downloader: Any = import_quietly("tensorflow_datasets.core.download.downloader")
    open_url = downloader._open_url

    def open_if_answering(url: str, **options: Any) -> Any:
        if url.startswith("http") and not _answers(url):
            raise ConnectionError(f"there is no answer from {url}")
        options.setdefault("timeout", _SECONDS_TO_STALL)
        return open_url(url, **options)

    downloader._open_url = open_if_answering
    try:
        yield
    finally:
        downloader._open_url = open_url


def _answers(url: str) -> bool:
    """Whether a server answers soon. A thread asks, since a time-out covers neither DNS nor trying every address."""
    requests = import_quietly("requests")
    answered = threading.Event()

    def ask() -> None:
        with contextlib.suppress(OSError):
            requests.head(url, timeout=_SECONDS_TO_ANSWER)
            answered.set()

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(_SECONDS_TO_ANSWER)
    return answered.is_set()
