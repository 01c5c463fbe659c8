"""Every method and every kind of posterior, by name."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from tfp_cpe._lazy import random_state_kept
from tfp_cpe.aliases import FilePath
from tfp_cpe.checks import known_name
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.methods.exact.method import Exact, LinearGaussian
from tfp_cpe.methods.hmc.method import HMC
from tfp_cpe.methods.laplace.method import Laplace
from tfp_cpe.methods.laplace.posterior import LaplaceGaussian
from tfp_cpe.methods.mclmc.method import MCLMC
from tfp_cpe.methods.mfvi.method import MFVI
from tfp_cpe.methods.mfvi.posterior import MeanField
from tfp_cpe.methods.sgd import SGDPoint
from tfp_cpe.methods.sgld.method import Langevin
from tfp_cpe.methods.swag.method import Averaging
from tfp_cpe.methods.swag.posterior import LowRankGaussian
from tfp_cpe.methods.swag.variants import VARIANTS
from tfp_cpe.networks.model_files import model_from_bytes, naming_unknown_objects
from tfp_cpe.posteriors.archive import Archive
from tfp_cpe.posteriors.base import Posterior
from tfp_cpe.posteriors.point import Point
from tfp_cpe.posteriors.samples import Samples
from tfp_cpe.training.method import Method

METHODS: dict[str, Method] = {
    "mfvi": MFVI(),
    "exact": Exact(),
    "sgld": Langevin(cyclical=False),
    "cyclical-sgld": Langevin(cyclical=True),
    "mclmc": MCLMC(),
    "hmc": HMC(),
    "sgd": SGDPoint(),
    **{variant: Averaging(variant) for variant in VARIANTS},
    "laplace": Laplace(is_kfac=False),
    "laplace-kfac": Laplace(is_kfac=True),
}

POSTERIORS: tuple[type[Posterior], ...] = MeanField, LinearGaussian, Samples, Point, LowRankGaussian, LaplaceGaussian

MethodChoice = str | Method | tuple[str | Method, Mapping[str, Any]]


def is_one_choice(choice: object) -> bool:
    """Whether this stands for one method, and is no list of them."""
    return not isinstance(choice, tuple | list) or (len(choice) == 2 and isinstance(choice[1], Mapping))


def choose_method(choice: Any) -> tuple[str, Method]:
    """A label and the method, from its name or an instance, or from a pair of that and its options."""
    name, options = choice if isinstance(choice, tuple | list) and is_one_choice(choice) else (choice, {})
    if isinstance(name, Method):
        return (method := name.with_options(type(name).__name__, options)).label, method
    method = METHODS[known_name("method", name, METHODS)].with_options(name, options)
    listed = ",".join(f"{option}={str(value).lower()}" for option, value in options.items())
    return f"{name}:{listed}" if options else name, method


def load_posterior(path: FilePath, *, custom_objects: dict[str, Any] | None = None) -> Posterior:
    """Open a file that `Posterior.save` wrote. It gives the same draws, and needs no training data.

    No code is run from the file. A subclass of `Posterior` that is your own must have been imported.

    Args:
        path: The file.
        custom_objects: Your own layers, functions, priors and likelihood by name, unless Keras has them registered.
    """
    archive = Archive.read(Path(path).expanduser())
    kinds = {kind.kind: kind for kind in (*_subclasses(Posterior), *POSTERIORS) if not inspect.isabstract(kind)}
    with random_state_kept():
        model = model_from_bytes(archive.model, custom_objects, archive.layer_state)
    with naming_unknown_objects():
        likelihood = keras.saving.deserialize_keras_object(archive.likelihood, custom_objects)
    posterior = kinds[known_name("kind of posterior", archive.kind, kinds)].from_arrays(
        model, likelihood, archive.arrays
    )
    posterior.preprocessing = Preprocessing.from_json(archive.preprocessing)
    return posterior


def _subclasses(kind: Any) -> list[type[Posterior]]:
    return [found for own in kind.__subclasses__() for found in (own, *_subclasses(own))]
