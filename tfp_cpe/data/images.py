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

    mean: Any
    sd: Any

    @classmethod
    def of(cls, images: NDArray[Any]) -> Self:
        channels = [images[..., channel] for channel in range(images.shape[-1])]
        sd = np.array([channel.std() for channel in channels])
        return cls(np.array([channel.mean() for channel in channels]), np.where(sd > 0, sd, 1))

    def __call__(self, images: NDArray[Any]) -> NDArray[np.float32]:
        return ((images.astype(np.float32) - np.float32(self.mean)) / np.float32(self.sd)).astype(np.float32)


def of_one_size(source: str, images: Sequence[NDArray[Any]], names: Sequence[Any] = ()) -> NDArray[Any]:
    """Stack images. Grey ones join colour ones as three equal channels."""
    sizes = [image.shape[:2] for image in images]
    ((usual, _),) = collections.Counter(sizes).most_common(1)
    odd = next((index for index, size in enumerate(sizes) if size != usual), None)
    if odd is not None:
        raise InputError(
            f"The images of {source!r} differ in size: most are {usual[0]} by {usual[1]}, but "
            f"{names[odd] if names else f'image {odd}'} is {sizes[odd][0]} by {sizes[odd][1]}. Resize them to one size."
        )
    shape = (*usual, max(image.shape[-1] for image in images))
    return np.stack([np.broadcast_to(image, shape) for image in images])
