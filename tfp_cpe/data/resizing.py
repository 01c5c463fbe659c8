"""Bringing images to one size, in the same way for training and for prediction."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.storage.limits import MAX_PIXELS, TooLargeError

_MOST_CHANNELS = 4
_BRIGHTNESS_OF_COLOURS = np.array([0.299, 0.587, 0.114], np.float32)  # Of red, green and blue, by ITU-R 601.


class Size(NamedTuple):
    height: int
    width: int


def square(image_size: int | None) -> Size | None:
    """Return the size that the argument `image_size` asks for."""
    if image_size is None:
        return None
    side = whole_number("image_size", image_size)
    return Size(side, side)


def fitted(image: Image.Image, size: Size) -> Image.Image:
    """Crop the middle of an `image` to the proportions of that `size`, and resample it bicubically."""
    return ImageOps.fit(image, (size.width, size.height), Image.Resampling.BICUBIC)


def resized_image(pixels: NDArray[Any], size: Size | None) -> NDArray[Any]:
    """Return one image [height, width, channels] at that `size`. Any type but uint8 becomes float32."""
    if size is None or pixels.shape[:2] == size:
        return pixels
    if pixels.dtype != np.uint8:
        pixels = pixels.astype(np.float32)
    # Pillow has no mode for floats in colour.
    channels = [np.asarray(fitted(Image.fromarray(channel), size)) for channel in np.moveaxis(pixels, -1, 0)]
    resized = np.stack(channels, axis=-1)
    if pixels.dtype == np.uint8:
        return resized
    return np.clip(resized, pixels.min(), pixels.max())  # A cubic overshoots at edges.


def resized_images(x: NDArray[Any], size: Size | None) -> NDArray[Any]:
    """Return an array of images at that `size`. Grey ones without a channel axis get one."""
    if size is None:
        return x
    images = x[..., None] if x.ndim == 3 else x
    if images.ndim != 4 or images.shape[-1] > _MOST_CHANNELS or images.dtype.kind not in "biuf" or images.size == 0:
        raise InputError(
            f"Inputs of shape {x.shape} can't be resized to {size.height} by {size.width}. Give images as "
            f"[examples, height, width, channels], with up to {_MOST_CHANNELS} channels."
        )
    if images.shape[1:3] == size:
        return images
    refuse_too_many_pixels(len(images), size)
    return np.stack([resized_image(image, size) for image in images])


def with_channels(x: NDArray[Any], channels: int) -> NDArray[Any]:
    """Return grey images with that many `channels`, or colour ones as grey. Other inputs stay as they are."""
    if x.ndim != 4 or x.shape[-1] == channels:
        return x
    if x.shape[-1] == 1:
        return np.repeat(x, channels, axis=-1)
    if x.shape[-1] == len(_BRIGHTNESS_OF_COLOURS) and channels == 1:
        return x @ _BRIGHTNESS_OF_COLOURS[:, None]
    return x


def refuse_too_many_pixels(num_images: int, size: Size) -> None:
    """Refuse a size at which the images would not fit in memory, before any is resized."""
    count = num_images * size.height * size.width
    if count > MAX_PIXELS:
        raise TooLargeError(
            f"{num_images:,} images of {size.height} by {size.width} have {count:,} pixels, and the limit is "
            f"{MAX_PIXELS:,}. Choose a smaller `image_size`, or take a part of them."
        )
