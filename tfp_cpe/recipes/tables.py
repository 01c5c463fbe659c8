"""The SWAG paper's tables and plots on images: one comparison, and its accuracy on shifted test data."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd

import tfp_cpe as cpe
from tfp_cpe.checks import InputError, positive_number
from tfp_cpe.data.sources import augmentation_for
from tfp_cpe.data.splits import hold_out_classes
from tfp_cpe.methods.catalog import choose_method
from tfp_cpe.recipes import tasks
from tfp_cpe.report.terminal import Terminal
from tfp_cpe.storage.atomic import write_whole


def run(settings: SimpleNamespace, folder: Path, terminal: Terminal) -> None:
    if settings.shifted_data and settings.ood_classes:
        raise InputError("`shifted_data` holds the classes that `ood_classes` leaves out. Set one of them to none.")
    data = tasks.load_data(settings)
    ood = None
    shifted = tasks.load_data(settings, settings.shifted_data).test if settings.shifted_data else None
    if settings.ood_classes:
        data, ood = hold_out_classes(data, settings.ood_classes)
    shared = ("seeds", "num_draws", "epochs", "batch_size", "learning_rate", "workers", "executor")
    comparison = cpe.compare(
        tasks.network_for(settings.model, data),
        **data._asdict(),
        ood=ood,
        methods=labelled(settings, settings.methods, scale_prior=True),
        prior=prior_of(settings.weight_decay, len(data.train[1])),
        likelihood=cpe.likelihoods.Categorical(),
        augment=augmentation_for(settings.data, settings.augment),
        baselines=False,
        out=folder / "comparison",
        **{name: getattr(settings, name) for name in shared},
    )
    if shifted is not None:
        table = _shifted_accuracy(comparison, shifted)
        write_whole(folder / "shifted.csv", table.to_csv(index=False))
        means = table.groupby("method", sort=False)["accuracy"].agg(["mean", "std"])
        terminal.say(f"\nAccuracy on {settings.shifted_data}, over the seeds:\n{means.round(4).to_string()}")


def seconds(settings: SimpleNamespace) -> float:
    runs = len({method.training_key or name for name, method in map(choose_method, settings.methods)})
    share = 0.5 if settings.ood_classes else 1
    return share * tasks.estimate_seconds(settings, runs=runs, posteriors=len(settings.methods) / 3)


def prior_of(weight_decay: float, num_data: int) -> Any:
    """The prior whose penalty at λ = 1 is τ·‖θ‖²/2."""
    return cpe.priors.Normal((positive_number("weight_decay", weight_decay) * num_data) ** -0.5)


def labelled(settings: SimpleNamespace, names: list[str], scale_prior: bool) -> dict[str, Any]:
    """Each method with the paper's options."""
    stated = {"start": settings.start, "swa_rate": settings.swa_rate, "rank": settings.rank}
    stated |= {"linearised": False, "tune_scale": True, "scale_prior": scale_prior}
    return {
        name: (name, {key: own for key, own in stated.items() if key in choose_method(name)[1].options})
        for name in names
    }


def _shifted_accuracy(comparison: Any, data: Any) -> pd.DataFrame:
    rows = []
    for fit in comparison.table.dropna(subset="posterior").itertuples():
        posterior = comparison.posterior(fit.method, fit.seed)
        prediction = posterior.predict(data[0], num_draws=int(fit.num_draws), seed=fit.seed)
        accuracy = cpe.metrics.accuracy(prediction.mean, data[1])
        rows.append((fit.method, fit.seed, accuracy.value, accuracy.stderr))
    return pd.DataFrame(rows, columns=["method", "seed", "accuracy", "accuracy_se"])
