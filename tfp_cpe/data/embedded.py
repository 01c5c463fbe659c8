"""The data set that ships with the package."""

from importlib import resources

import numpy as np

from tfp_cpe.data.splits import Splits

# Over all 60,000 training images of Fashion-MNIST, on a scale from 0 to 1.
_PIXEL_MEAN, _PIXEL_SD = 0.286, 0.353


def demo() -> Splits:
    """4,000 training, 1,000 validation and 2,000 test images of Fashion-MNIST (Zalando SE, MIT licence).

    They are the first 5,000 of its training set and the first 2,000 of its test set. Images are standardised
    float32 of shape (28, 28, 1), and labels run from 0 to 9.
    """
    with (resources.files(__package__) / "fashion_mnist_demo.npz").open("rb") as file, np.load(file) as arrays:
        parts = [(arrays[f"x_{part}"], arrays[f"y_{part}"]) for part in Splits._fields]
    return Splits(*((((x / 255 - _PIXEL_MEAN) / _PIXEL_SD).astype(np.float32), y.astype(np.int64)) for x, y in parts))
