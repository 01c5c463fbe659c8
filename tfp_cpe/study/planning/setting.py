"""`Setting`: one variant on the data, from which come the specs of its fits at any λ and seed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from tfp_cpe.notices import Notice, distinct, notice
from tfp_cpe.study.planning.dataset import Dataset
from tfp_cpe.study.planning.procedure import Procedure
from tfp_cpe.study.planning.spec import FitSpec
from tfp_cpe.study.planning.variant import Variant
from tfp_cpe.summaries.panels import Described

_IN_MODEL = "in-model"


@dataclass(frozen=True)
class Setting:
    """A panel of a sweep's figure, a row of a comparison, or a candidate of a search.

    Attributes:
        by_split: A spec at λ = 1 for each of the dataset's splits.
        notices: What was changed in its model, left out of it, or learned for it.
        name: Starts the keys of its fits.
        title: Starts their titles. It is empty where λ and the seed say enough.
    """

    variant: Variant
    dataset: Dataset
    procedure: Procedure
    by_split: Sequence[FitSpec]
    notices: Sequence[Notice]
    name: str
    title: str = ""

    @property
    def whole(self) -> FitSpec:
        """The spec for the whole data, as opposed to a fold."""
        return self.by_split[0]

    @property
    def measured_splits(self) -> range:
        """The indices of the splits whose fits give the losses: the folds, or else the whole."""
        return range(1, len(self.by_split)) if self.dataset.folds else range(1)

    @property
    def fitted_splits(self) -> range:
        """The same, and also the whole if its posterior is kept."""
        return range(len(self.by_split)) if self.procedure.keeps_posteriors else self.measured_splits

    @property
    def general_notices(self) -> list[Notice]:
        """Those that hold for every setting of the run."""
        notices = list(self.dataset.notices)
        if self.procedure.start.warm_start:
            notices.append(notice("warm-start"))
        if self.whole.prior.is_centred:
            notices.append(notice("data-used-twice"))
        return notices

    @property
    def augment(self) -> str:
        """The name of the augmentation that the user asked for, beside any in the model."""
        return self.whole.augmentation.name if self.whole.augmentation else "none"

    def spec(self, lam: float = 1.0, seed: int | None = None, split: int = 0) -> FitSpec:
        """Return the spec of one fit, by default for the first seed."""
        if seed is None:
            seed = self.procedure.seeds[0]
        axis = self.procedure.axis
        keys = [self.name]
        titles = [self.title] if self.title else []
        if not self.procedure.is_comparison:
            keys.append(f"temperature{axis.value(lam)!r}" if axis.tempers_prior else f"lambda{lam!r}")
            titles.append(axis.name(lam))
        keys.append(f"seed{seed}")
        titles.append(f"seed {seed}")
        if split > 0:
            keys.append(f"fold{split}")
            titles.append(f"fold {split}")
        base = self.by_split[split]
        shared_run = None if base.shared_run is None else (base.shared_run, lam, seed, split)
        return replace(base, key="-".join(keys), title=", ".join(titles), lam=lam, seed=seed, shared_run=shared_run)

    def with_specs(self, by_split: Iterable[FitSpec], notices: Iterable[Notice]) -> Self:
        """Return the setting with specs in which something is learned, and with `notices` of that."""
        return replace(self, by_split=list(by_split), notices=[*self.notices, *notices])

    def within(self, seconds: float) -> Self:
        """Return the setting whose training runs are cut short after that long."""
        return replace(self, by_split=[replace(spec, max_seconds=seconds) for spec in self.by_split])

    def describe(self) -> Described:
        spec = self.whole
        noise_scale = spec.likelihood.noise_scale
        augment = self.augment
        if spec.has_training_noise:
            augment = _IN_MODEL if spec.augmentation is None else f"{augment}+{_IN_MODEL}"
        prior = repr(spec.prior)
        prior_title = spec.prior.in_words
        if self.variant.prior.is_centred:
            centre = f" around the weights {spec.prior.digest_of_centres}"
            prior += centre
            prior_title += centre
        return Described(
            method=self.variant.method.label,
            model=self.variant.network.name,
            prior=prior,
            prior_title=prior_title,
            prior_scale=spec.prior.standard_deviation,
            likelihood=spec.likelihood.label,
            gamma=spec.likelihood.gamma,
            noise_scale=None if isinstance(noise_scale, list) else noise_scale,
            augment=augment,
            num_weights=spec.num_weights,
        )


def notices_of(settings: Sequence[Setting]) -> list[Notice]:
    """Return each notice of a run's settings once. One that holds for only some of its methods names those."""
    labels = list(dict.fromkeys(setting.variant.method.label for setting in settings))
    notices = settings[0].general_notices
    for said in distinct(said for setting in settings for said in setting.notices):
        holders = {setting.variant.method.label for setting in settings if said in setting.notices}
        if len(holders) < len(labels):
            notices.append(said.about(methods=[label for label in labels if label in holders]))
        else:
            notices.append(said)
    return notices


def custom_objects_of(settings: Iterable[Setting]) -> dict[str, Any]:
    """Return the user's own classes and functions, which loading the settings' posteriors needs."""
    found: dict[str, Any] = {}
    for setting in settings:
        found.update(setting.whole.custom_objects)
    return found


def draws_asked_for(settings: Sequence[Setting]) -> int | None:
    """Return the user's number of draws, unless no method takes draws."""
    if all(setting.whole.method.closed_form for setting in settings):
        return None
    return settings[0].procedure.num_draws
