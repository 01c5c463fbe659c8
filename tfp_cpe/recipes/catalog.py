"""The recipes, as plain data. Reading them needs no TensorFlow."""

from dataclasses import dataclass
from typing import Any

SCALES = ("quick", "paper")


@dataclass(frozen=True)
class Recipe:
    """An experiment's settings.

    Attributes:
        runner: The module of this package whose `run` takes them.
        stated: What the paper states.
        ours: What it leaves open, as we chose it.
        quick: What the quick scale changes.
    """

    title: str
    runner: str
    stated: dict[str, Any]
    ours: dict[str, Any]
    quick: dict[str, Any]


_ALL_DATA: dict[str, Any] = {"train_size": None, "validation_size": 0, "test_size": None}
_DEMO_SIZE = {"train_size": 4000, "test_size": 2000}

# The CPE paper gives variances here: of the likelihood's noise, and of the prior.
_LINEAR = {
    "models": {
        "no misspecification": {"features": 10, "noise_variance": 1.0, "prior_variance": 2.0},
        "misspecified likelihood I": {"features": 20, "noise_variance": 0.15, "prior_variance": 2.0},
        "misspecified likelihood II": {"features": 10, "noise_variance": 3.0, "prior_variance": 2.0},
        "misspecified prior": {"features": 10, "noise_variance": 1.0, "prior_variance": 0.5},
    },
    "true_features": 10,
    "train_size": 5,
    "test_size": 10_000,
}
_LINEAR_OURS = {"lams": [0.125, 0.25, 0.5, 1, 2, 4, 8], "seed": 0}

_PANELS = ["narrow-prior", "tempered-softmax", "standard-prior", "standard-augmentation", "fabricated-augmentation"]
_PANELS_OURS = {"lams": [0.5, 1, 2, 4, 8], "narrow_prior_scale": 0.1, "gamma": 3.0, **_ALL_DATA}
_PANELS_QUICK = {"lams": [0.5, 1, 2], "seeds": 1, "num_draws": 16, **_DEMO_SIZE}


def _sgld(figure: str, data: str, model: str) -> Recipe:
    # The paper's momentum of 0.99 is a friction, and its rate is on the summed loss.
    options = {"summed_rate": 1e-6, "momentum": 0.01}
    stated: dict[str, Any] = {
        "data": data,
        "model": model,
        "panels": _PANELS,
        "method": "cyclical-sgld",
        "options": options,
    }
    stated |= {"prior_scale": 1.0, "epochs": 1000, "seeds": 3, "num_draws": 10}
    quick = _PANELS_QUICK | {"options": {}, "epochs": 100, "batch_size": 100}
    if data == "fashion-mnist":
        quick["data"] = "demo"
    if model.startswith("resnet"):
        quick |= {"model": "resnet20", "epochs": 30}
    ours = _PANELS_OURS | {"batch_size": 128, "optimizer": None, "learning_rate": None}
    return Recipe(f"CPE paper, {figure}: {model} on {data} by cyclical SGLD", "panels", stated, ours, quick)


def _converged() -> Recipe:
    stated: dict[str, Any] = {"data": "fashion-mnist", "model": "small-cnn", "panels": _PANELS, "seeds": 3}
    ours = _PANELS_OURS | {"method": "sgld", "options": {}, "prior": "fan-in", "num_draws": 32}
    ours |= {"narrow_prior_scale": 0.5, "prior_scale": 1.0, "validation_size": 1000, "max_steps": 128_000}
    ours |= dict.fromkeys(["epochs", "batch_size", "optimizer", "learning_rate"])
    quick = {"data": "demo", "lams": [0.5, 1, 2], "seeds": 1, **_DEMO_SIZE}
    return Recipe(
        "CPE paper, figure 5, with fan-in priors and by a sampler that converges", "panels", stated, ours, quick
    )


def _mfvi(title: str, panels: list[str]) -> Recipe:
    stated: dict[str, Any] = {
        "data": "mnist",
        "model": "large-cnn",
        "panels": panels,
        "method": "mfvi",
        "prior_scale": 1.0,
    }
    stated |= {"optimizer": "adam", "learning_rate": 0.001, "batch_size": 100, "epochs": 100}
    stated |= {"seeds": [15], "num_draws": 10}
    quick = _PANELS_QUICK | {"model": "small-cnn", "optimizer": None, "learning_rate": None, "epochs": None}
    return Recipe(f"CPE paper, {title}, by MFVI", "panels", stated, _PANELS_OURS | {"options": {}}, quick)


def _swag(title: str, data: str, methods: list[str], validation_size: int = 0, **own: Any) -> Recipe:
    stated = {"data": data, "model": "vgg16", "methods": methods, "epochs": 300, "start": 160 / 300, "rank": 20}
    stated |= {"learning_rate": 0.01, "swa_rate": 0.01, "seeds": 5, "num_draws": 30}
    stated |= {"shifted_data": None, "ood_classes": [], **own}
    # Laplace's scale needs validation data. The weight decay and the batch size are those of the authors' later code.
    ours = _ALL_DATA | {"validation_size": validation_size}
    ours |= {"weight_decay": 5e-4, "batch_size": 128, "augment": "standard"}
    quick = {"model": "small-cnn", "epochs": 60, "seeds": 2, "train_size": 4000, "test_size": 2000}
    return Recipe(f"SWAG paper, {title}", "tables", stated, ours, quick)


_TABLE = ["sgd", "sgd-empirical", "swa", "swag-diagonal", "swag-low-rank"]
_UNCERTAINTY = ["swa", "swag-diagonal", "swag-low-rank", "swag-hessian", "laplace"]

RECIPES = {
    "cpe-fig1": Recipe(
        "CPE paper, figure 1: fits and losses of exact linear regression", "linear_fits", _LINEAR, _LINEAR_OURS, {}
    ),
    "cpe-fig4": Recipe(
        "CPE paper, figure 4: its slopes, sampled beside closed-form",
        "linear_slopes",
        _LINEAR | {"num_draws": 10_000},
        _LINEAR_OURS | {"training_sets": 2000},
        {"num_draws": 2000, "test_size": 2000},
    ),
    "cpe-mnist-small": _sgld("main text", "mnist", "small-cnn"),
    "cpe-mnist-large": _sgld("main text", "mnist", "large-cnn"),
    "cpe-fig5": _sgld("figure 5", "fashion-mnist", "small-cnn"),
    "cpe-fig5-converged": _converged(),
    "cpe-fig6": _sgld("figure 6", "fashion-mnist", "large-cnn"),
    "cpe-fig7": _sgld("figure 7", "cifar10", "resnet18"),
    "cpe-fig8": _sgld("figure 8", "cifar10", "resnet50"),
    "cpe-fig9": _sgld("figure 9", "cifar100", "resnet18"),
    "cpe-fig10": _sgld("figure 10", "cifar100", "resnet50"),
    "cpe-fig11": _mfvi("figure 11: the prior and the likelihood on mnist", _PANELS[:3]),
    "cpe-fig12": _mfvi("figure 12: augmentation on mnist", _PANELS[2:]),
    "swag-fig1": Recipe(
        "SWAG paper, figure 1: a mixture of two Gaussians",
        "mixture",
        {"means": [0, 1], "scales": [0.1, 0.15], "steps": 100, "kept_steps": 80, "starts": 10, "start_scale": 3.0},
        {"power": 1 / 200, "rates": [0.1, 0.3, 1, 3, 6, 8, 8.6, 8.8, 9, 9.2], "seed": 0},
        {},
    ),
    "swag-fig2": Recipe(
        "SWAG paper, figure 2: cubic regression",
        "cubic",
        {"train_size": 20, "noise_scale": 3.0, "hidden": [7, 7], "weight_decay": 1e-4, "learning_rate": 0.001}
        | {"swa_rate": 0.01, "rank": 20, "num_draws": 50},
        {"epochs": 1000, "start": 160 / 300, "batch_size": 10, "seed": 0},
        {},
    ),
    "swag-cifar10": _swag(
        "table A.1 and figure A.2: accuracy on cifar10 and cifar10.1", "cifar10", _TABLE, shifted_data="cifar10.1"
    ),
    "swag-cifar100": _swag("table A.1: accuracy on cifar100", "cifar100", _TABLE),
    "swag-calibration": _swag(
        "figures 3 and A.4, and table A.3: calibration on cifar100",
        "cifar100",
        _UNCERTAINTY,
        validation_size=1000,
        seeds=1,
    ),
    "swag-ood": _swag(
        "figures A.1 and A.3, and table A.2: five classes of cifar10 left out",
        "cifar10",
        _UNCERTAINTY,
        validation_size=1000,
        seeds=1,
        ood_classes=[5, 6, 7, 8, 9],
    ),
}
