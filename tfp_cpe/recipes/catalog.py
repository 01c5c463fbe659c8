"""The recipes, as plain data. Reading them needs no TensorFlow.

Settings are dicts here, since users override them by name, and they are printed and stored in this order. Each runner
takes them as a typed record.
"""

from dataclasses import dataclass

from tfp_cpe.aliases import Json

SCALES = ("quick", "paper")


@dataclass(frozen=True)
class Recipe:
    """An experiment's settings.

    Attributes:
        runner: A module of this package. It has the record `Settings`, a function `run(settings, workspace)`, and
            `seconds(settings)`, which estimates how long that takes.
        stated: What the paper states.
        ours: What it leaves open, as we chose it.
        quick: What the quick scale changes.
    """

    title: str
    runner: str
    stated: Json
    ours: Json
    quick: Json

    @property
    def paper(self) -> Json:
        """All the settings at the paper's scale."""
        return self.stated | self.ours


_ALL_DATA: Json = {"train_size": None, "validation_size": 0, "test_size": None}
_DEMO_SIZE: Json = {"train_size": 4000, "test_size": 2000}

# The CPE paper gives variances here: of the likelihood's noise, and of the prior.
_LINEAR: Json = {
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
_LINEAR_OURS: Json = {"lams": [0.125, 0.25, 0.5, 1, 2, 4, 8], "seed": 0}

_PANELS = ["narrow-prior", "tempered-softmax", "standard-prior", "standard-augmentation", "fabricated-augmentation"]
_PANELS_OURS: Json = {"lams": [0.5, 1, 2, 4, 8], "narrow_prior_scale": 0.1, "gamma": 3.0, **_ALL_DATA}
_PANELS_QUICK: Json = {"lams": [0.5, 1, 2], "seeds": 1, "num_draws": 16, **_DEMO_SIZE}

_ACCURACY_METHODS = ["sgd", "sgd-empirical", "swa", "swag-diagonal", "swag-low-rank"]
_UNCERTAINTY_METHODS = ["swa", "swag-diagonal", "swag-low-rank", "swag-hessian", "laplace"]


def _sgld_panels(figure: str, data: str, model: str) -> Recipe:
    quick = {**_PANELS_QUICK, "options": {}, "epochs": 100, "batch_size": 100}
    if data == "fashion-mnist":
        quick |= {"data": "demo"}
    if model.startswith("resnet"):
        quick |= {"model": "resnet20", "epochs": 30}
    return Recipe(
        title=f"CPE paper, {figure}: {model} on {data} by cyclical SGLD",
        runner="panels",
        stated={
            "data": data,
            "model": model,
            "panels": _PANELS,
            "method": "cyclical-sgld",
            # The paper's momentum of 0.99 is a friction, and its rate is on the summed loss.
            "options": {"summed_rate": 1e-6, "momentum": 0.01},
            "prior_scale": 1.0,
            "epochs": 1000,
            "seeds": 3,
            "num_draws": 10,
        },
        ours={**_PANELS_OURS, "batch_size": 128, "optimizer": None, "learning_rate": None},
        quick=quick,
    )


def _mfvi_panels(title: str, panels: list[str]) -> Recipe:
    return Recipe(
        title=f"CPE paper, {title}, by MFVI",
        runner="panels",
        stated={
            "data": "mnist",
            "model": "large-cnn",
            "panels": panels,
            "method": "mfvi",
            "prior_scale": 1.0,
            "optimizer": "adam",
            "learning_rate": 0.001,
            "batch_size": 100,
            "epochs": 100,
            "seeds": [15],
            "num_draws": 10,
        },
        ours={**_PANELS_OURS, "options": {}},
        quick={**_PANELS_QUICK, "model": "small-cnn", "optimizer": None, "learning_rate": None, "epochs": None},
    )


def _swag_table(
    title: str,
    data: str,
    methods: list[str],
    *,
    seeds: int = 5,
    validation_size: int = 0,
    shifted_data: str | None = None,
    ood_classes: tuple[int, ...] = (),
) -> Recipe:
    return Recipe(
        title=f"SWAG paper, {title}",
        runner="tables",
        stated={
            "data": data,
            "model": "vgg16",
            "methods": methods,
            "epochs": 300,
            "start": 160 / 300,
            "rank": 20,
            "learning_rate": 0.01,
            "swa_rate": 0.01,
            "seeds": seeds,
            "num_draws": 30,
            "shifted_data": shifted_data,
            "ood_classes": list(ood_classes),
        },
        ours={
            **_ALL_DATA,
            "validation_size": validation_size,  # Laplace's scale is tuned on it.
            # The weight decay and the batch size are those of the authors' later code.
            "weight_decay": 5e-4,
            "batch_size": 128,
            "augment": "standard",
        },
        quick={"model": "small-cnn", "epochs": 60, "seeds": 2, **_DEMO_SIZE},
    )


RECIPES = {
    "cpe-fig1": Recipe(
        title="CPE paper, figure 1: fits and losses of exact linear regression",
        runner="linear_fits",
        stated=_LINEAR,
        ours=_LINEAR_OURS,
        quick={},
    ),
    "cpe-fig4": Recipe(
        title="CPE paper, figure 4: its slopes, sampled beside closed-form",
        runner="linear_slopes",
        stated={**_LINEAR, "num_draws": 10_000},
        ours={**_LINEAR_OURS, "training_sets": 2000},
        quick={"num_draws": 2000, "test_size": 2000},
    ),
    "cpe-mnist-small": _sgld_panels("main text", "mnist", "small-cnn"),
    "cpe-mnist-large": _sgld_panels("main text", "mnist", "large-cnn"),
    "cpe-fig5": _sgld_panels("figure 5", "fashion-mnist", "small-cnn"),
    "cpe-fig5-converged": Recipe(
        title="CPE paper, figure 5, with fan-in priors and by a sampler that converges",
        runner="panels",
        stated={"data": "fashion-mnist", "model": "small-cnn", "panels": _PANELS, "seeds": 3},
        ours={
            **_PANELS_OURS,
            "narrow_prior_scale": 0.5,
            "validation_size": 1000,
            "method": "sgld",
            "options": {},
            "prior": "fan-in",
            "num_draws": 32,
            "prior_scale": 1.0,
            "max_steps": 128_000,
            "epochs": None,
            "batch_size": None,
            "optimizer": None,
            "learning_rate": None,
        },
        quick={"data": "demo", "lams": [0.5, 1, 2], "seeds": 1, **_DEMO_SIZE},
    ),
    "cpe-fig6": _sgld_panels("figure 6", "fashion-mnist", "large-cnn"),
    "cpe-fig7": _sgld_panels("figure 7", "cifar10", "resnet18"),
    "cpe-fig8": _sgld_panels("figure 8", "cifar10", "resnet50"),
    "cpe-fig9": _sgld_panels("figure 9", "cifar100", "resnet18"),
    "cpe-fig10": _sgld_panels("figure 10", "cifar100", "resnet50"),
    "cpe-fig11": _mfvi_panels("figure 11: the prior and the likelihood on mnist", _PANELS[:3]),
    "cpe-fig12": _mfvi_panels("figure 12: augmentation on mnist", _PANELS[2:]),
    "swag-fig1": Recipe(
        title="SWAG paper, figure 1: a mixture of two Gaussians",
        runner="mixture",
        stated={
            "means": [0, 1],
            "scales": [0.1, 0.15],
            "steps": 100,
            "kept_steps": 80,
            "starts": 10,
            "start_scale": 3.0,
        },
        ours={"power": 1 / 200, "rates": [0.1, 0.3, 1, 3, 6, 8, 8.6, 8.8, 9, 9.2], "seed": 0},
        quick={},
    ),
    "swag-fig2": Recipe(
        title="SWAG paper, figure 2: cubic regression",
        runner="cubic",
        stated={
            "train_size": 20,
            "noise_scale": 3.0,
            "hidden": [7, 7],
            "weight_decay": 1e-4,
            "learning_rate": 0.001,
            "swa_rate": 0.01,
            "rank": 20,
            "num_draws": 50,
        },
        ours={"epochs": 1000, "start": 160 / 300, "batch_size": 10, "seed": 0},
        quick={},
    ),
    "swag-cifar10": _swag_table(
        "table A.1 and figure A.2: accuracy on cifar10 and cifar10.1",
        "cifar10",
        _ACCURACY_METHODS,
        shifted_data="cifar10.1",
    ),
    "swag-cifar100": _swag_table("table A.1: accuracy on cifar100", "cifar100", _ACCURACY_METHODS),
    "swag-calibration": _swag_table(
        "figures 3 and A.4, and table A.3: calibration on cifar100",
        "cifar100",
        _UNCERTAINTY_METHODS,
        seeds=1,
        validation_size=1000,
    ),
    "swag-ood": _swag_table(
        "figures A.1 and A.3, and table A.2: five classes of cifar10 left out",
        "cifar10",
        _UNCERTAINTY_METHODS,
        seeds=1,
        validation_size=1000,
        ood_classes=(5, 6, 7, 8, 9),
    ),
}
