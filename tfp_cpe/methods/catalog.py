"""Every method and every kind of posterior, by name."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import keras

from tfp_cpe._lazy import random_state_kept
from tfp_cpe.checks import known_name
from tfp_cpe.core.archive import Archive
from tfp_cpe.core.method import Method
from tfp_cpe.core.model_files import model_from_bytes
from tfp_cpe.core.point import Point
from tfp_cpe.core.posterior import Posterior
from tfp_cpe.core.preprocessing import Preprocessing
from tfp_cpe.core.samples import Samples
from tfp_cpe.methods.exact.method import Exact, LinearGaussian
from tfp_cpe.methods.hmc.method import HMC
from tfp_cpe.methods.laplace.method import Laplace
from tfp_cpe.methods.laplace.posterior import LaplaceGaussian
from tfp_cpe.methods.mfvi.method import MFVI
from tfp_cpe.methods.mfvi.posterior import MeanField
from tfp_cpe.methods.sgd import SGDPoint
from tfp_cpe.methods.sgld.method import Langevin
from tfp_cpe.methods.swag.method import Averaging
from tfp_cpe.methods.swag.posterior import LowRankGaussian
from tfp_cpe.methods.swag.variants import VARIANTS

METHODS: dict[str, Method] = {
    "mfvi": MFVI(),
    "exact": Exact(),
    "sgld": Langevin(cyclical=False),
    "cyclical-sgld": Langevin(cyclical=True),
    "hmc": HMC(),
    "sgd": SGDPoint(),
    **{variant: Averaging(variant) for variant in VARIANTS},
    "laplace": Laplace(is_kfac=False),
    "laplace-kfac": Laplace(is_kfac=True),
}

_POSTERIORS: dict[str, type[Posterior]] = {
    cls.kind: cls for cls in (MeanField, LinearGaussian, Samples, Point, LowRankGaussian, LaplaceGaussian)
}

MethodChoice = str | tuple[str, Mapping[str, Any]]


def choose_method(choice: Any) -> tuple[str, Method]:
    """A label and the method, from its name or from a pair of its name and its options."""
    is_pair = isinstance(choice, tuple | list) and len(choice) == 2 and isinstance(choice[1], Mapping)
    name, options = choice if is_pair else (choice, {})
    method = METHODS[known_name("method", name, METHODS)].with_options(name, options)
    listed = ",".join(f"{option}={str(value).lower()}" for option, value in options.items())
    return f"{name}:{listed}" if options else name, method


def load_posterior(path: str | PathLike[str], *, custom_objects: dict[str, Any] | None = None) -> Posterior:
    """Open a file that `Posterior.save` wrote. It gives the same draws, and needs no training data.

    Args:
        custom_objects: Your own layers or functions in the model, by name, unless they are registered with Keras.
    """
    archive = Archive.read(Path(path).expanduser())
    posterior_class = _POSTERIORS[known_name("kind of posterior", archive.kind, _POSTERIORS)]
    with random_state_kept():
        model = model_from_bytes(archive.model, custom_objects, archive.layer_state)
    likelihood = keras.saving.deserialize_keras_object(archive.likelihood, custom_objects)
    posterior = posterior_class._restore(model, likelihood, archive.arrays)
    posterior._preprocessing = Preprocessing.from_json(archive.preprocessing)
    return posterior
