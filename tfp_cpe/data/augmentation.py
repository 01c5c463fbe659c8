"""Random changes to batches of training images."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfp_cpe._backend import noise
from tfp_cpe._backend.tracing import traced
from tfp_cpe.aliases import Tensor
from tfp_cpe.checks import InputError, known_name
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.random_streams import FixedSeed, RandomStream

AUGMENTATIONS = ("none", "standard", "crop", "shuffle")
_PADDING = 4
_BATCH_SIZE = 1000


@dataclass(frozen=True)
class Augmentation(ABC):
    """A function of a batch of inputs, a key and a count, and of nothing else."""

    name: str

    @property
    def is_stateless(self) -> bool:
        """Whether its noise comes from the key and the count alone, so that batches may be changed in any order."""
        return True

    @abstractmethod
    def __call__(self, images: Tensor, key: int, count: Tensor) -> Tensor:
        """Return the changed batch. It is called in a graph."""

    def compiled(self, like: Any, key: int) -> Callable[[Any, int], Tensor]:
        """Return it as a function of a count and of batches of any size that are otherwise `like` the given one."""
        signature = [tf.TensorSpec((None, *like.shape[1:]), like.dtype), tf.TensorSpec((), tf.int64)]
        return traced(lambda images, count: self(images, key, count), input_signature=signature)

    def once(self, train: Examples) -> Examples:
        """Return one augmented copy of each example, the same for every fit."""
        augment = self.compiled(train.x, RandomStream.AUGMENTED_COPY.key())
        augmented = [augment(batch.x, index) for index, batch in enumerate(train.batches(_BATCH_SIZE))]
        return replace(train, x=np.concatenate(augmented))


@dataclass(frozen=True)
class NamedAugmentation(Augmentation):
    """One of ours, for images [batch, height, width, channels].

    Attributes:
        name: `standard` pads by 4, crops at random and flips half the images. `crop` doesn't flip, for digits.
            `shuffle` is the CPE paper's fabricated one: one fixed permutation of the pixels.
        black: Each channel's value for the padding.
    """

    black: tuple[float, ...]

    @classmethod
    def named(cls, name: object, train: Examples) -> Self | None:
        """Return the augmentation of that `name`, if it suits the training data. None for `none`."""
        name = known_name("augmentation", name, AUGMENTATIONS)
        if name == "none":
            return None
        if train.x is None:
            raise InputError("Streamed data can't be augmented. Pass arrays, or leave `augment` out.")
        if not isinstance(train.x, np.ndarray) or train.x.ndim != 4:
            raise InputError(
                f"The augmentation {name!r} needs one input of images, [examples, height, width, channels]. Reshape "
                "the inputs, or leave `augment` out."
            )
        if train.y.shape[1:3] == train.x.shape[1:3]:
            raise InputError(
                f"The augmentation {name!r} moves the pixels, and would leave a label for each pixel where it was. "
                "Leave `augment` out."
            )
        darkest = train.x.min(axis=(0, 1, 2))
        return cls(name, black=tuple(darkest.tolist()))

    def __call__(self, images: Tensor, key: int, count: Tensor) -> Tensor:
        if self.name == "shuffle":
            return _with_pixels_shuffled(images)
        _, height, width, _ = images.shape
        down, across, flip = tf.unstack(noise.uniform([3, tf.shape(images)[0], 1], key, count, "float32"))
        rows = _shifted_positions(height, down)
        columns = _shifted_positions(width, across)
        if self.name == "standard":
            columns = tf.where(flip < 0.5, columns[:, ::-1], columns)
        return self._pixels_at(images, rows, columns)

    def _pixels_at(self, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """Each image's pixels at its own `rows` and `columns`, and black where those lie outside it."""
        _, height, width, _ = images.shape
        kept_rows = tf.clip_by_value(rows, 0, height - 1)
        kept_columns = tf.clip_by_value(columns, 0, width - 1)
        moved = tf.gather(images, kept_rows, axis=1, batch_dims=1)
        moved = tf.gather(moved, kept_columns, axis=2, batch_dims=1)
        is_inside = (rows == kept_rows)[:, :, None, None] & (columns == kept_columns)[:, None, :, None]
        return tf.where(is_inside, moved, tf.cast(np.array(self.black), moved.dtype))


def _shifted_positions(size: int, uniform: Tensor) -> Tensor:
    """The positions [batch, size] along one axis, shifted by up to the padding in either direction."""
    return tf.range(size) + tf.cast(uniform * (2 * _PADDING + 1), tf.int32) - _PADDING


def _with_pixels_shuffled(images: Tensor) -> Tensor:
    _, height, width, channels = images.shape
    order = tf.argsort(noise.uniform([height * width], int(FixedSeed.PIXEL_SHUFFLE), 0, "float64"))
    pixels = tf.reshape(images, [-1, height * width, channels])
    return tf.reshape(tf.gather(pixels, order, axis=1), tf.shape(images))
