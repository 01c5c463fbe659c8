"""The SWAG paper's tables and plots on images: one comparison, and its accuracy on shifted test data."""

from dataclasses import dataclass

import pandas as pd

import tfp_cpe as cpe
from tfp_cpe.aliases import FilePath
from tfp_cpe.checks import InputError
from tfp_cpe.data.sources import augmentation_for
from tfp_cpe.data.splits import Pair, hold_out_classes
from tfp_cpe.methods.catalog import choose_method
from tfp_cpe.recipes.images import ImageSettings, estimate_seconds, load_data, network_for
from tfp_cpe.recipes.swag_paper import SwagSettings
from tfp_cpe.recipes.workspace import Workspace
from tfp_cpe.storage.atomic import write_whole
from tfp_cpe.study.results import Comparison


@dataclass(frozen=True, kw_only=True)
class Settings(ImageSettings, SwagSettings):
    """The methods to compare, and what else to score them on.

    Attributes:
        shifted_data: Further test data, with the same classes.
        ood_classes: Classes to leave out of the training, which the methods should then detect.
    """

    methods: list[str]
    augment: str
    shifted_data: FilePath | None
    ood_classes: list[int]


def run(settings: Settings, workspace: Workspace) -> None:
    """Compare the methods, and write their accuracy on any shifted data to `shifted.csv`."""
    if settings.shifted_data and settings.ood_classes:
        raise InputError("`shifted_data` holds the classes that `ood_classes` leaves out. Set one of them to none.")
    data = load_data(settings)
    shifted = load_data(settings, settings.shifted_data).test if settings.shifted_data else None
    ood = None
    if settings.ood_classes:
        data, ood = hold_out_classes(data, settings.ood_classes)
    _, train_labels = data.train
    comparison = cpe.compare(
        network_for(settings.model, data),
        data.train,
        data.test,
        validation=data.validation,
        ood=ood,
        methods=settings.with_options(settings.methods, scale_prior=True),
        prior=settings.prior_for(len(train_labels)),
        likelihood=cpe.likelihoods.Categorical(),
        augment=augmentation_for(settings.data, settings.augment),
        seeds=settings.seeds,
        num_draws=settings.num_draws,
        epochs=settings.epochs,
        batch_size=settings.batch_size,
        learning_rate=settings.learning_rate,
        baselines=False,
        workers=workspace.workers,
        executor=workspace.executor,
        out=workspace.folder / "comparison",
    )
    if shifted is not None:
        table = _accuracy_on(shifted, comparison)
        write_whole(workspace.folder / "shifted.csv", table.to_csv(index=False))
        means = table.groupby("method", sort=False).accuracy.agg(["mean", "std"])
        workspace.terminal.say(f"\nAccuracy on {settings.shifted_data}, over the seeds:\n{means.round(4).to_string()}")


def seconds(settings: Settings) -> float:
    """Estimate how long `run` takes. Methods that share their training count as one run."""
    trainings = set()
    for choice in settings.methods:
        name, method = choose_method(choice)
        trainings.add(method.training_key or name)
    share_of_data = 0.5 if settings.ood_classes else 1
    return share_of_data * estimate_seconds(settings, runs=len(trainings), posteriors=len(settings.methods) / 3)


def _accuracy_on(data: Pair, comparison: Comparison) -> pd.DataFrame:
    """A row for each method and seed that left a posterior."""
    images, labels = data
    rows = []
    for fit in comparison.table.dropna(subset="posterior").itertuples():
        posterior = comparison.posterior(fit.method, fit.seed)
        prediction = posterior.predict(images, num_draws=int(fit.num_draws), seed=fit.seed)
        accuracy = cpe.metrics.accuracy(prediction.mean, labels)
        rows.append((fit.method, fit.seed, accuracy.value, accuracy.stderr))
    return pd.DataFrame(rows, columns=["method", "seed", "accuracy", "accuracy_se"])
