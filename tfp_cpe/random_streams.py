"""Every source of randomness in the package, by name, so that no two purposes share their numbers.

Released values must stay. Saved posteriors owe their draws to them, saved models their noise, and run folders their
splits of the data.
"""

from enum import Enum, IntEnum, unique

import numpy as np


@unique
class RandomStream(Enum):
    """The streams of a seed. Each value starts a spawn key of NumPy's `SeedSequence`, and any indices end it.

    `WEIGHT_NOISE` takes at most one index, so a new stream needs a value of two numbers that no other has.
    """

    # A posterior's draws, or else the kicks of SGLD, whose posterior draws nothing.
    WEIGHT_NOISE = ()
    BATCH_ORDER = (1, 0)
    AUGMENTATION = (2, 0)
    AUGMENTED_COPY = (3, 0)
    PYTHON = (4, 0)
    CHAIN = (5, 0)
    GEOMETRY = (6, 0)
    TRANSITIONS = (7, 0)
    NOISE_TABLES = (8, 0)
    STRATIFIED_KL = (9, 0)
    BATCH_STATISTICS = (10, 0)
    CURVATURE = (11, 0)
    PROBES = (12, 0)
    FISHER = (13, 0)
    OTHER_START = (14, 0)
    PRIOR_DRAWS = (15, 0)
    MEMBERS = (16, 0)
    DROPOUT_MASKS = (17, 0)
    SELF_CHECK = (18, 0)
    SHUFFLED_COLUMNS = (19, 0)
    HELD_OUT = (30, 0)

    def key(self, seed: int = 0, *indices: int) -> int:
        """A Philox key that is unrelated to that of any other stream, seed or indices."""
        sequence = np.random.SeedSequence(seed, spawn_key=(*self.value, *indices))
        return int(sequence.generate_state(1, np.uint64)[0]) >> 2

    def generator(self, seed: int = 0, *indices: int) -> np.random.Generator:
        """NumPy's generator for that key."""
        return np.random.default_rng(self.key(seed, *indices))


@unique
class LayerStream(IntEnum):
    """Offsets to the random key that each Dense or convolutional variational layer has."""

    KERNEL = 0
    BIAS = 1
    KERNEL_KL = 2
    BIAS_KL = 3
    INPUTS = 4
    OUTPUTS = 5


def wrapper_streams(position: int) -> tuple[int, int]:
    """Offsets to a `Variational` layer's key, for the draws and for the sampled KL of the weight at `position`."""
    return 2 * position, 2 * position + 1


class FixedSeed(IntEnum):
    """Seeds of what must be the same in every run and release. They act on different things, so some are equal."""

    # For NumPy's `default_rng`.
    TIES_BETWEEN_TARGETS = 0
    ORDER_OF_PARTS = 1
    HELD_OUT_ROWS = 2
    ORDER_OF_FILES = 0
    SAMPLE_OF_A_STREAM = 0
    FOLDS_OF_THE_NOISE = 0
    # As Philox keys.
    PIXEL_SHUFFLE = 0
    WEIGHTS_OF_THE_IDENTITY = 0
