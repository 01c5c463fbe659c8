"""Images as they are stored, and their scaling for a network."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.checks import InputError
from tfp_cpe.data.splits import Pair


@dataclass(frozen=True)
class Images:
    """Pixels from 0 to 255, [examples, height, width, channels], and class indices, for the parts that a source has.

    Attributes:
        classes: Their names, where the indices are only their order.
    """

    parts: dict[str, Pair]
    classes: Sequence[str] = ()


@dataclass(frozen=True)
class Scaling:
    """Takes pixels to a mean of 0 and a standard deviation of 1 in each channel of the training images."""

    mean: float | NDArray[np.float64]
    sd: float | NDArray[np.float64]

    @classmethod
    def of(cls, images: NDArray[Any]) -> Self:
        """Return the scaling of these training `images`."""
        channels = [images[..., channel] for channel in range(images.shape[-1])]
        mean = np.array([channel.mean() for channel in channels])
        sd = np.array([channel.std() for channel in channels])
        return cls(mean, np.where(sd > 0, sd, 1))

    def __call__(self, images: NDArray[Any]) -> NDArray[np.float32]:
        return (images.astype(np.float32) - np.float32(self.mean)) / np.float32(self.sd)


def of_one_size(source: str, images: Sequence[NDArray[Any]], names: Sequence[object] = ()) -> NDArray[Any]:
    """Stack images, and refuse any of an unusual size. Grey ones join colour ones as three equal channels."""
    sizes = collections.Counter(image.shape[:2] for image in images)
    height, width = max(sizes, key=lambda size: sizes[size])
    for index, image in enumerate(images):
        if image.shape[:2] != (height, width):
            name = names[index] if names else f"image {index}"
            raise InputError(
                f"The images of {source!r} differ in size: most are {height} by {width}, but {name} is "
                f"{image.shape[0]} by {image.shape[1]}. Pass `image_size` to resize them all, such as to 64."
            )
    channels = max(image.shape[-1] for image in images)
    return np.stack([np.broadcast_to(image, (height, width, channels)) for image in images])


def renumbered(source: str, y: NDArray[Any], classes: Sequence[str], training_classes: Sequence[str]) -> NDArray[Any]:
    """Return the class indices `y` of another `source` as those of the training data.

    Args:
        classes, training_classes: The names of each one's classes. Data without names goes by its numbers.
    """
    if classes and training_classes:
        return _indices_among(source, np.array(classes)[y], training_classes)
    if classes:
        words = [name for name in classes if not name.isdecimal()]
        if words:
            raise InputError(
                f"{source!r} has a class {words[0]!r}, but the training data's classes are numbers. Name each "
                "folder by its class's number."
            )
        return np.array(classes).astype(np.int64)[y]
    if training_classes and all(name.isdecimal() for name in training_classes):
        return _indices_among(source, y, [int(name) for name in training_classes])
    return y


def _indices_among(source: str, labels: NDArray[Any], known: Sequence[object]) -> NDArray[Any]:
    present, codes = np.unique(labels, return_inverse=True)
    indices = []
    for label in present.tolist():
        if label not in known:
            raise InputError(f"{source!r} has a class {label!r} that the training data lacks. Rename it.")
        indices.append(known.index(label))
    return np.array(indices)[codes]
