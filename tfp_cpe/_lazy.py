"""Importing on first use, without side effects on the user's program."""

import importlib
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import wrapt

# Saved models refer to these classes as "tfp_cpe>Name". A class may move, but its name must stay.
SERIALIZABLE = {
    "tfp_cpe.layers": [
        "Variational",
        "VariationalDense",
        "VariationalConv1D",
        "VariationalConv2D",
        "VariationalConv3D",
    ],
    "tfp_cpe.layers.columns": ["ColumnScales", "SoftClip"],
    "tfp_cpe.layers.logits": ["Logits", "Unlink"],
    "tfp_cpe.layers.noise_scale": ["NoiseScale"],
    "tfp_cpe.layers.point_prior": ["PointPrior"],
    "tfp_cpe.layers.trees": ["Trees"],
    "tfp_cpe.likelihoods": ["Bernoulli", "Categorical", "Gaussian", "NegativeBinomial", "Poisson"],
    "tfp_cpe.likelihoods.heteroscedastic": ["Heteroscedastic", "HeteroscedasticStudentT"],
    "tfp_cpe.likelihoods.log_normal": ["LogNormal"],
    "tfp_cpe.likelihoods.normal_mixture": ["NormalMixture"],
    "tfp_cpe.priors": ["FanIn", "FromDistribution", "Laplace", "Learned", "Normal", "ScaleMixture", "StudentT"],
    "tfp_cpe.priors.by_layer": ["ByLayer"],
    "tfp_cpe.priors.factored": ["AdaptingNormal"],
    "tfp_cpe.priors.in_order": ["InOrder"],
    "tfp_cpe.priors.pretrained": ["Pretrained"],
    "tfp_cpe.priors.tempered": ["Tempered"],
    "tfp_cpe.schedules": ["Cyclical", "Polynomial"],
    "tfp_cpe.methods.mfvi.natural_gradient": ["NaturalGradient"],
    "tfp_cpe.methods.mfvi.optimizer": ["ScaledAdam"],
    "tfp_cpe.methods.mfvi.paced_sgd": ["PacedSGD"],
    "tfp_cpe.methods.sgld.optimizer": ["SGLD"],
}
# These are saved as "tfp_cpe>NameLikelihood", since a prior has their name.
_NAMESAKES = "FromDistribution", "StudentT"


@contextmanager
def random_state_kept() -> Iterator[None]:
    """Restore Python's random state on exit. Keras seeds its initializers from it."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


def import_quietly(name: str) -> ModuleType:
    """Import a module, and undo what TensorFlow and TFP do to warning filters and the random state."""
    with warnings.catch_warnings(), random_state_kept():
        return importlib.import_module(name)


class _StandIn:
    """Holds a class's place in Keras's registry until a saved model asks for it."""

    def __init__(self, module: str, name: str) -> None:
        self._module = module
        self._name = name

    def from_config(self, config: dict[str, Any]) -> Any:
        real_class = getattr(import_quietly(self._module), self._name)
        return real_class.from_config(config)


def register_with_keras() -> None:
    """Let Keras load our classes, whether it is imported before or after this package."""

    # Importing the real classes here would be circular whenever one of their modules is what imports Keras.
    def add_stand_ins(keras: ModuleType) -> None:
        registry = keras.saving.get_custom_objects()
        for module, names in SERIALIZABLE.items():
            for name in names:
                registry.setdefault(f"tfp_cpe>{name}", _StandIn(module, name))
        for name in _NAMESAKES:
            registry.setdefault(f"tfp_cpe>{name}Likelihood", _StandIn("tfp_cpe.likelihoods", name))

    wrapt.register_post_import_hook(add_stand_ins, "keras")
