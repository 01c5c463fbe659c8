"""Tempered Bayesian neural networks and the cold posterior effect, for Keras 3.

Names are imported on first use, so that `tfp_cpe.metrics` and the command line's help need no TensorFlow.
"""

import os as _os
from typing import TYPE_CHECKING, Any

from tfp_cpe import _lazy

if TYPE_CHECKING:
    from tfp_cpe import data, estimators, layers, likelihoods, metrics, models, priors, schedules
    from tfp_cpe._backend.devices import configure
    from tfp_cpe.checks import InputError
    from tfp_cpe.layers.conversion import to_plain, to_variational
    from tfp_cpe.layers.weight import kl_divergence
    from tfp_cpe.methods.catalog import load_posterior
    from tfp_cpe.methods.exact.posterior import LinearGaussian
    from tfp_cpe.methods.hmc.method import hmc
    from tfp_cpe.methods.laplace.approximation import laplace
    from tfp_cpe.methods.laplace.posterior import LaplaceGaussian
    from tfp_cpe.methods.mfvi.callback import TemperedELBO
    from tfp_cpe.methods.mfvi.loss_curves import LossCurves
    from tfp_cpe.methods.mfvi.natural_gradient import NaturalGradient
    from tfp_cpe.methods.mfvi.optimizer import ScaledAdam
    from tfp_cpe.methods.mfvi.paced_sgd import PacedSGD
    from tfp_cpe.methods.mfvi.posterior import MeanField
    from tfp_cpe.methods.sgld.collector import CollectDraws
    from tfp_cpe.methods.sgld.optimizer import SGLD
    from tfp_cpe.methods.swag.callback import SWAG
    from tfp_cpe.methods.swag.posterior import LowRankGaussian
    from tfp_cpe.metrics.prediction import Prediction
    from tfp_cpe.notices import Notice
    from tfp_cpe.posteriors.base import Posterior
    from tfp_cpe.posteriors.mixing import Mixing
    from tfp_cpe.posteriors.samples import Samples
    from tfp_cpe.recipes.reproduce import reproduce
    from tfp_cpe.report.figures.measures import plot
    from tfp_cpe.study.compare import compare
    from tfp_cpe.study.explain import explain
    from tfp_cpe.study.fit import fit
    from tfp_cpe.study.results import Comparison, Explanation, Selection, Study, Tuning
    from tfp_cpe.study.sweep import sweep
    from tfp_cpe.study.tune import tune
    from tfp_cpe.training.method import Fit, Method, Run, Target, Training

__version__ = "0.3.0"

_PACKAGES = "data", "estimators", "layers", "likelihoods", "metrics", "models", "priors", "schedules"
_NAMES_BY_MODULE = {
    "_backend.devices": "configure",
    "checks": "InputError",
    "layers.conversion": "to_plain to_variational",
    "layers.weight": "kl_divergence",
    "methods.catalog": "load_posterior",
    "methods.exact.posterior": "LinearGaussian",
    "methods.hmc.method": "hmc",
    "methods.laplace.approximation": "laplace",
    "methods.laplace.posterior": "LaplaceGaussian",
    "methods.mfvi.callback": "TemperedELBO",
    "methods.mfvi.loss_curves": "LossCurves",
    "methods.mfvi.natural_gradient": "NaturalGradient",
    "methods.mfvi.posterior": "MeanField",
    "methods.mfvi.optimizer": "ScaledAdam",
    "methods.mfvi.paced_sgd": "PacedSGD",
    "methods.sgld.collector": "CollectDraws",
    "methods.sgld.optimizer": "SGLD",
    "methods.swag.callback": "SWAG",
    "methods.swag.posterior": "LowRankGaussian",
    "metrics.prediction": "Prediction",
    "posteriors.base": "Posterior",
    "posteriors.mixing": "Mixing",
    "posteriors.samples": "Samples",
    "recipes.reproduce": "reproduce",
    "report.figures.measures": "plot",
    "notices": "Notice",
    "study.compare": "compare",
    "study.explain": "explain",
    "study.fit": "fit",
    "study.results": "Comparison Explanation Selection Study Tuning",
    "study.sweep": "sweep",
    "study.tune": "tune",
    "training.method": "Fit Method Run Target Training",
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

__all__ = [*_HOMES, *_PACKAGES]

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
