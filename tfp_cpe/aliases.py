"""Names for the types that Keras and TensorFlow leave open, so that a signature says what it takes."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import ArrayLike
from typing_extensions import TypeAliasType

if TYPE_CHECKING:
    import pandas as pd
    import tensorflow as tf
    import tensorflow_probability as tfp

Tensor = TypeAliasType("Tensor", "tf.Tensor")
Distribution = TypeAliasType("Distribution", "tfp.distributions.Distribution")
Shape: TypeAlias = tuple[int, ...]
FilePath: TypeAlias = str | PathLike[str]
Logs: TypeAlias = dict[str, Any] | None
# One array or table, or a tuple or dict of arrays for a model with several inputs.
Inputs = TypeAliasType("Inputs", "ArrayLike | pd.DataFrame | Sequence[ArrayLike] | Mapping[str, ArrayLike] | tf.Tensor")
# (x, y) or (x, y, weights), a batched Dataset of those, or a function that makes such a Dataset.
Data = TypeAliasType("Data", "Sequence[Any] | tf.data.Dataset | Callable[[], tf.data.Dataset]")
Json: TypeAlias = dict[str, Any]
