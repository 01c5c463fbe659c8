"""Tempered Bayesian neural networks and the cold posterior effect, for Keras 3.

Names are imported on first use, so that `tfp_cpe.metrics` and the command line's help need no TensorFlow.
"""

import os as _os
from typing import TYPE_CHECKING, Any

from tfp_cpe import _lazy

if TYPE_CHECKING:
    from tfp_cpe import data, layers, likelihoods, metrics, models, priors, schedules
    from tfp_cpe.core.posterior import Posterior
    from tfp_cpe.layers.conversion import to_plain, to_variational
    from tfp_cpe.layers.weight import kl_divergence
    from tfp_cpe.methods.catalog import load_posterior
    from tfp_cpe.methods.hmc.method import hmc
    from tfp_cpe.methods.laplace.approximation import laplace
    from tfp_cpe.methods.mfvi.callback import TemperedELBO
    from tfp_cpe.methods.mfvi.natural_gradient import NaturalGradient
    from tfp_cpe.methods.mfvi.posterior import MeanField
    from tfp_cpe.methods.mfvi.scaled_adam import ScaledAdam
    from tfp_cpe.methods.sgld.collector import CollectDraws
    from tfp_cpe.methods.sgld.optimizer import SGLD
    from tfp_cpe.methods.swag.callback import SWAG
    from tfp_cpe.report.measures import plot
    from tfp_cpe.study.compare import compare
    from tfp_cpe.study.comparison import Comparison
    from tfp_cpe.study.recipes.reproduce import reproduce
    from tfp_cpe.study.study import Study, Tuning
    from tfp_cpe.study.sweep import sweep
    from tfp_cpe.study.tune import tune

__version__ = "0.2.0"

__all__ = [
    "SGLD",
    "SWAG",
    "CollectDraws",
    "Comparison",
    "MeanField",
    "NaturalGradient",
    "Posterior",
    "ScaledAdam",
    "Study",
    "TemperedELBO",
    "Tuning",
    "compare",
    "data",
    "hmc",
    "kl_divergence",
    "laplace",
    "layers",
    "likelihoods",
    "load_posterior",
    "metrics",
    "models",
    "plot",
    "priors",
    "reproduce",
    "schedules",
    "sweep",
    "to_plain",
    "to_variational",
    "tune",
]

_HOMES = {
    "CollectDraws": "methods.sgld.collector",
    "Comparison": "study.comparison",
    "MeanField": "methods.mfvi.posterior",
    "NaturalGradient": "methods.mfvi.natural_gradient",
    "Posterior": "core.posterior",
    "SGLD": "methods.sgld.optimizer",
    "SWAG": "methods.swag.callback",
    "ScaledAdam": "methods.mfvi.scaled_adam",
    "Study": "study.study",
    "TemperedELBO": "methods.mfvi.callback",
    "Tuning": "study.study",
    "tune": "study.tune",
    "compare": "study.compare",
    "hmc": "methods.hmc.method",
    "kl_divergence": "layers.weight",
    "laplace": "methods.laplace.approximation",
    "load_posterior": "methods.catalog",
    "plot": "report.measures",
    "reproduce": "study.recipes.reproduce",
    "sweep": "study.sweep",
    "to_plain": "layers.conversion",
    "to_variational": "layers.conversion",
}

# Some processors default to off, where convolutions train three times slower. TensorFlow reads it on import.
_os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# Otherwise the first process takes all of a GPU's memory, and leaves none for a worker.
_os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
_lazy.register_with_keras()


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        value = getattr(_lazy.import_quietly(f"tfp_cpe.{_HOMES[name]}"), name)
    elif name in __all__:
        value = _lazy.import_quietly(f"tfp_cpe.{name}")
    else:
        raise AttributeError(f"module 'tfp_cpe' has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
