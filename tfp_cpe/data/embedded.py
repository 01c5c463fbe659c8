"""The data set that ships with the package."""

from importlib import resources

import numpy as np

from tfp_cpe.data.images import Images, Scaling
from tfp_cpe.data.splits import Splits

DEMO_SCALING = Scaling(0.286 * 255, 0.353 * 255)  # Over all 60,000 training images of Fashion-MNIST.


def demo() -> Splits:
    """4,000 training, 1,000 validation and 2,000 test images of Fashion-MNIST (Zalando SE, MIT licence).

    They are the first 5,000 of its training set and the first 2,000 of its test set. Images are standardised
    float32 of shape (28, 28, 1), and labels run from 0 to 9.
    """
    parts = {part: (DEMO_SCALING(x), y) for part, (x, y) in read_demo().parts.items()}
    return Splits(**parts)


def read_demo() -> Images:
    """Return the images of `demo` as pixels from 0 to 255."""
    parts = {}
    with (resources.files(__package__) / "fashion_mnist_demo.npz").open("rb") as file, np.load(file) as arrays:
        for part in Splits._fields:
            parts[part] = arrays[f"x_{part}"], arrays[f"y_{part}"].astype(np.int64)
    return Images(parts)
