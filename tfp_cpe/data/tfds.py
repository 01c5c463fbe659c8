"""Image classification sets from tensorflow-datasets."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfp_cpe._lazy import import_quietly
from tfp_cpe.checks import InputError, known_name
from tfp_cpe.data.images import Images, of_one_size

_SECONDS_TO_ANSWER = 4
_SECONDS_TO_STALL = 60
_ALIASES = {"cifar_10": "cifar10", "cifar_100": "cifar100", "cifar_10_1": "cifar10_1"}
_PARTS = ("train", "validation", "test")


def read_tfds(name: str) -> Images:
    """Download a data set, unless `TFDS_DATA_DIR` or `~/tensorflow_datasets` has it, and read its parts."""
    tfds = import_quietly("tensorflow_datasets")
    if not hasattr(tfds, "builder"):  # It only logs the failures of its own imports.
        raise InputError(
            f"{name!r} is no file, and tensorflow-datasets failed to import. With protobuf 5, as TensorFlow 2.18 has, "
            "run `pip install 'tensorflow-metadata<1.18'`."
        )
    base, slash, config = name.partition("/")
    base = base.lower().replace("-", "_").replace(".", "_")
    base = _ALIASES.get(base, base)
    names = tfds.list_builders(with_community_datasets=False)
    if base not in names:
        _refuse_name(name, names)
    try:
        builder = tfds.builder(base + slash + config, data_dir=os.environ.get("TFDS_DATA_DIR"))  # As it is now.
    except ValueError as error:
        raise InputError(f"tensorflow-datasets has no {name!r}: {str(error).splitlines()[0]}") from None
    features = builder.info.features
    keys = builder.info.supervised_keys or ("image", "label")
    kinds = tfds.features.Image, tfds.features.ClassLabel
    if not all(key in features and isinstance(features[key], kind) for key, kind in zip(keys, kinds, strict=False)):
        raise InputError(f"{name!r} is not a set of images with one class each. Convert it to an .npz file.")

    try:
        with _failing_fast():
            builder.download_and_prepare()
    except (OSError, AssertionError, tfds.download.DownloadError) as error:
        raise InputError(
            f"{name!r} can't be downloaded: {' '.join(str(error).split())[:200].rstrip('.')}. To use local files, "
            "give the path of a folder in place of the name: one of IDX files, of CIFAR's binary batches, or of a "
            "folder of images for each class. Or set TFDS_DATA_DIR to a folder that tensorflow-datasets prepared."
        ) from None

    parts = {}
    for part in (part for part in _PARTS if part in builder.info.splits):
        rows = [(row[keys[0]], row[keys[1]]) for row in builder.as_dataset(split=part).as_numpy_iterator()]
        labelled = [(image, label) for image, label in rows if label >= 0]
        if labelled:  # Some hide their test labels.
            images, labels = zip(*labelled, strict=True)
            parts[part] = of_one_size(name, images), np.array(labels, np.int64)
    if not parts:
        raise InputError(f"{name!r} has no labelled split called train or test. Convert it to an .npz file.")
    return Images(parts)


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
        return open_url(url, **{"timeout": _SECONDS_TO_STALL, **options})

    downloader._open_url = open_if_answering
    try:
        yield
    finally:
        downloader._open_url = open_url


def _answers(url: str) -> bool:
    """Asks in a thread, since a time-out covers neither the name's look-up nor all of its addresses."""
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
