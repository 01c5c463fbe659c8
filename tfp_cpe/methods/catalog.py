"""Every method and every kind of posterior, by name."""

from os import PathLike
from pathlib import Path
from typing import Any

import keras

from tfp_cpe._lazy import random_state_kept
from tfp_cpe.checks import known_name
from tfp_cpe.core.archive import Archive, model_from_bytes
from tfp_cpe.core.method import Method
from tfp_cpe.core.posterior import Posterior
from tfp_cpe.core.samples import Samples
from tfp_cpe.methods.exact import Exact, LinearGaussian
from tfp_cpe.methods.hmc import HMC
from tfp_cpe.methods.mfvi.method import MFVI
from tfp_cpe.methods.mfvi.posterior import MeanField
from tfp_cpe.methods.sgld.method import Langevin

METHODS: dict[str, Method] = {
    "mfvi": MFVI(),
    "exact": Exact(),
    "sgld": Langevin(cyclical=False),
    "cyclical-sgld": Langevin(cyclical=True),
    "hmc": HMC(),
}

_POSTERIORS: dict[str, type[Posterior]] = {cls.kind: cls for cls in (MeanField, LinearGaussian, Samples)}


def load_posterior(path: str | PathLike[str], *, custom_objects: dict[str, Any] | None = None) -> Posterior:
    """Open a file that `Posterior.save` wrote. It gives the same draws, and needs no training data.

    Args:
        custom_objects: Your own layers or functions in the model, by name, unless they are registered with Keras.
    """
    archive = Archive.read(Path(path))
    posterior_class = _POSTERIORS[known_name("kind of posterior", archive.kind, _POSTERIORS)]
    with random_state_kept():
        model = model_from_bytes(archive.model, custom_objects)
    likelihood = keras.saving.deserialize_keras_object(archive.likelihood, custom_objects)
    return posterior_class._restore(model, likelihood, archive.arrays)
