"""Every method by its name, and the posteriors that they save."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from tfp_cpe._lazy import random_state_kept
from tfp_cpe.aliases import FilePath
from tfp_cpe.checks import known_name, whole_number
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.methods.dropout.method import MCDropout
from tfp_cpe.methods.ensemble import Ensemble
from tfp_cpe.methods.exact.method import Exact
from tfp_cpe.methods.hmc.method import HMC
from tfp_cpe.methods.laplace.method import Laplace
from tfp_cpe.methods.mclmc.method import MCLMC
from tfp_cpe.methods.mfvi.method import MFVI
from tfp_cpe.methods.sgd import SGDPoint, TemperatureScaling
from tfp_cpe.methods.sgld.method import Langevin
from tfp_cpe.methods.swag.method import Averaging
from tfp_cpe.methods.swag.variants import VARIANTS
from tfp_cpe.networks.model_files import model_from_bytes, naming_unknown_objects
from tfp_cpe.networks.stored_models import take_as_stored
from tfp_cpe.posteriors.archive import Archive
from tfp_cpe.posteriors.base import Posterior, posterior_class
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
    "ensemble": Ensemble(SGDPoint()),
    "mfvi-ensemble": Ensemble(MFVI()),
    "mc-dropout": MCDropout(),
    "temperature-scaling": TemperatureScaling(),
}

MethodChoice = str | Method | tuple[str | Method, Mapping[str, Any]]


def is_one_choice(choice: object) -> bool:
    """Whether this stands for one method, and is no list of them."""
    if not isinstance(choice, tuple | list):
        return True
    return len(choice) == 2 and isinstance(choice[1], Mapping)


def choose_method(choice: Any) -> tuple[str, Method]:
    """A label and the method, from its name or an instance, or from a pair of that and its options."""
    options: Mapping[str, Any] = {}
    if isinstance(choice, tuple | list) and is_one_choice(choice):
        choice, options = choice
    if isinstance(choice, Method):
        method = choice.with_options(type(choice).__name__, options)
        return method.label, method
    name = known_name("method", choice, METHODS)
    method = METHODS[name].with_options(name, options)
    if not options:
        return name, method
    listed = ",".join(f"{option}={str(value).lower()}" for option, value in options.items())
    return f"{name}:{listed}", method


def load_posterior(path: FilePath, *, custom_objects: dict[str, Any] | None = None) -> Posterior:
    """Open a file that `Posterior.save` wrote. It gives the same draws, and needs no training data.

    No code is run from the file. A subclass of `Posterior` that is your own must have been imported.

    Args:
        path: The file.
        custom_objects: Your own layers, functions, priors and likelihood by name, unless Keras has them registered.
    """
    archive = Archive.read(Path(path).expanduser())
    with random_state_kept():
        model = model_from_bytes(archive.model, custom_objects, archive.layer_state)
    if not archive.reads_head:
        take_as_stored(model)
    with naming_unknown_objects():
        likelihood = keras.saving.deserialize_keras_object(archive.likelihood, custom_objects)
    posterior = posterior_class(archive.kind).from_arrays(model, likelihood, archive.arrays)
    posterior.preprocessing = Preprocessing.from_json(archive.preprocessing)
    if archive.num_draws is not None:
        posterior.num_draws = whole_number("num_draws", archive.num_draws)
    return posterior
