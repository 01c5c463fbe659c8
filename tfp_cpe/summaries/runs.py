"""The summary of each kind of run."""

from typing import Annotated, Any, Literal

import pydantic

from tfp_cpe.aliases import Json
from tfp_cpe.summaries.base import Measured, Notices, Prose, Record, WithWarnings, codes_of
from tfp_cpe.summaries.panels import Described, JudgedCurves, TunedCurves
from tfp_cpe.summaries.scores import (
    ColumnImportance,
    MethodScores,
    Predictions,
    ScoredOn,
    Scores,
    SizeBand,
    StoredCurve,
)


class RunSettings(Record, frozen=True):
    """How a run was made, by the names of its command's arguments. Those of other commands are None.

    Attributes:
        examples: How many each part of the data has.
    """

    method: str | list[str] | None = None
    methods: list[str] | None = None
    lam: float | None = None
    lams: list[float] | None = None
    temperatures: list[float] | None = None
    extend: bool | None = None
    bounds: tuple[float, float] | None = None
    tolerance: float | None = None
    minutes: float | None = None
    seeds: list[int] = []
    num_draws: int | None = None
    folds: int | None = None
    warm_start: bool = False
    centre_prior: bool = False
    freeze_batchnorm: bool = False
    examples: dict[str, int] = {}
    epochs: int | None = None
    batch_size: int | None = None
    optimizer: Json | None = None
    learning_rate: float | str | None = None
    workers: int | None = None


class Summary(Record, frozen=True):
    """What every run records of how it was made.

    Attributes:
        command: What was typed, if the run came from a shell.
        data, targets: The names of the data's file and of its targets, where those are known.
        notices: What was changed or decided on the user's behalf.
    """

    kind: str
    command: str | None = None
    data: str | None = None
    targets: list[str] = []
    settings: RunSettings = RunSettings()
    versions: dict[str, str] = {}
    devices: list[str] = []
    classes: list[Any] | None = None
    notices: Notices = []

    @pydantic.computed_field
    def notice_codes(self) -> list[Json]:
        return codes_of(self.notices)


class Contrast(Record, frozen=True):
    """What one change of setting, from one of two `panels` to the other, does to the effect and to the loss."""

    panels: tuple[int, int]
    factor: str
    change: str = ""
    effect: str = ""
    slope_change: Measured | None = None
    loss_change: Measured | None = None
    text: str


class NextStep(Record, frozen=True):
    """A command to run next."""

    code: str = "other"
    purpose: str
    command: str


class SweepSummary(Summary, frozen=True):
    """Of `sweep`, and of `diagnose`. Its `baselines` are None where it could have none."""

    kind: Literal["sweep"] = "sweep"
    panels: list[JudgedCurves]
    contrasts: list[Contrast] = []
    next: list[NextStep] = []
    baselines: list[Scores] | None = None


class TuningSummary(Summary, frozen=True):
    """Of `tune`. It has one panel."""

    kind: Literal["tuning"] = "tuning"
    panels: list[TunedCurves]
    baselines: list[Scores] | None = None


class Winner(Record, frozen=True):
    """The best method, and the part of the data that chose it."""

    method: str
    chosen_on: str


class ComparisonSummary(Summary, WithWarnings, frozen=True):
    """Of `compare`."""

    kind: Literal["comparison"] = "comparison"
    setting: Described = Described(model="")
    methods: list[MethodScores]
    winner: Winner | None = None
    baselines: list[Scores] | None = None


class DescribedVariant(Record, frozen=True):
    """A variant of a model that `fit` or `explain` tried, at one λ.

    Attributes:
        title: Its network, likelihood and prior in words.
    """

    method: str
    model: str
    prior: str
    likelihood: str
    gamma: float | None
    has_noise_scale: bool
    is_augmented: bool
    title: str
    lam: float

    def columns(self) -> Json:
        """Return its columns of the results table."""
        return self.model_dump(include=DescribedVariant.model_fields.keys() - {"title"})


class Chosen(DescribedVariant, frozen=True):
    """The variant to use, the file of its posterior unless its fit failed, and in an explanation its panel."""

    posterior: str | None
    panel: int | None = None


class SearchSummary(Summary, WithWarnings, frozen=True):
    """What `fit` and `explain` share: the posterior to use, and how it scores beside the baselines."""

    chosen: Chosen
    scored_on: ScoredOn
    scores: list[Scores]
    calibration: StoredCurve | None = None
    predictions: Predictions | None = None
    by_size: list[SizeBand] = []


class ScoredCandidate(DescribedVariant, frozen=True):
    """A candidate of `fit`, with its validation loss, and how far that is `behind` the best one's."""

    round: int
    is_best: bool
    loss: Measured | None
    behind: Measured | None
    faults: list[str] = []


class SelectionSummary(SearchSummary, frozen=True):
    """Of `fit`."""

    kind: Literal["selection"] = "selection"
    candidates: list[ScoredCandidate]
    columns: list[ColumnImportance] = []


class MeasuredChange(Record, frozen=True):
    """A change that `explain` tried, with the index of its panel, and how far it lowers the loss at λ = 1."""

    factor: str
    change: str
    panel: int
    slope_change: Measured | None
    gain: Measured | None
    removes_effect: bool
    converged: bool


class AgainstTempering(Record, frozen=True):
    """The `lead` of the best change at λ = 1 over the best λ."""

    lam: float
    change: str
    lead: Measured | None
    is_as_good: bool


class ExplanationSummary(SearchSummary, frozen=True):
    """Of `explain`. Its panels are MFVI's, the sampler's, and then one for each change.

    Attributes:
        also: Other causes that the changes can't tell from `cause`.
        share: MFVI's slope less the sampler's.
    """

    kind: Literal["explanation"] = "explanation"
    verdict: str
    cause: str
    also: list[str] = []
    reason: str
    explanation: Prose
    diagnosis: Prose
    share: Measured | None
    tempering: AgainstTempering | None
    changes: list[MeasuredChange]
    panels: list[JudgedCurves]


CurvesSummary = SweepSummary | TuningSummary
AnySummary = SweepSummary | TuningSummary | ComparisonSummary | SelectionSummary | ExplanationSummary

_READER = pydantic.TypeAdapter[AnySummary](
    Annotated[AnySummary, pydantic.Field(discriminator="kind")], config=pydantic.ConfigDict(defer_build=True)
)


def summary_from_json(stored: Json) -> AnySummary:
    """Return the summary of whichever kind `stored` holds. Raises `ValueError` if it holds none."""
    return _READER.validate_python(stored)
