"""Testing a likelihood's assumptions on the held-out residuals, to say which likelihood to try instead."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import optimize, stats

from tfp_cpe.metrics.estimate import Array, Statistic
from tfp_cpe.notices import Notice, notice
from tfp_cpe.study.fitting.result import FitResult

if TYPE_CHECKING:
    from tfp_cpe.study.planning.setting import Setting

_LEAST_TARGETS = 30
_LEAST_ROWS_FOR_AN_INPUT = 3
_FALSE_ALARMS = 0.001
# With enough data every assumption fails, so a failure must also be of this size.
_SHARE_BELOW_ZERO = 0.05
_EXPLAINED = 0.03
_NATS = 0.02
_FACTOR = 1.5


@dataclass(frozen=True)
class Evidence:
    """What the tests need beside a fit.

    Attributes:
        assumptions: From `Likelihood.assumptions`.
        targets: Those of the training data.
        inputs: Those of the test data, if they are rows of numbers.
    """

    assumptions: Collection[str] = ()
    targets: Any = None
    inputs: Array | None = None

    @classmethod
    def of(cls, setting: "Setting") -> Self:
        dataset = setting.dataset
        # In folds every training example is tested too.
        scored = dataset.train if dataset.folds else dataset.whole.parts.scored
        x = None if scored is None else scored.x
        is_table = isinstance(x, np.ndarray) and x.ndim == 2 and x.dtype.kind in "biuf"
        return cls(setting.whole.likelihood.assumptions, dataset.train.y, x if is_table else None)


def likelihood_warnings(fits: Iterable[FitResult], evidence: Evidence) -> list[Notice]:
    """Return the first assumption that the best fit's residuals reject. Noise that varies has heavy tails too."""
    scored = [fit for fit in fits if fit.answers and fit.answers.variances is not None]
    assumed = evidence.assumptions
    if not scored or not assumed:
        return []
    answers: Any = min(scored, key=lambda fit: fit.bayes_test.value).answers
    standardised = answers.squares / answers.variances
    squares = answers.positions.select(standardised)
    means = answers.positions.select(answers.means)
    variances = answers.positions.select(answers.variances)
    if len(squares) < _LEAST_TARGETS or not np.isfinite(squares).all() or not np.ptp(squares):
        return []

    share_below_zero = float(np.mean(means - 2 * np.sqrt(variances) < 0))
    if "real targets" in assumed and _are_counts(evidence.targets) and share_below_zero > _SHARE_BELOW_ZERO:
        return [notice("try-counts", share=share_below_zero)]
    mean_square = Statistic(squares).estimate()
    if "variance equals mean" in assumed and mean_square.value > _FACTOR and mean_square.interval(0.99)[0] > 1:
        return [notice("try-dispersion", factor=mean_square.value)]
    if "one scale" in assumed and answers.weights is None and np.ndim(evidence.targets) == 2:
        ratio = _unevenness(standardised)
        if ratio is not None:
            return [notice("try-per-output", factor=ratio)]
    inputs = evidence.inputs if evidence.inputs is not None and len(evidence.inputs) == len(squares) else None
    # From few rows the weights are far off, and their error grows with the inputs even where the noise doesn't.
    has_rows = inputs is None or len(evidence.targets) >= _LEAST_ROWS_FOR_AN_INPUT * inputs.shape[1]
    if "constant noise" in assumed and has_rows and _varies(squares, means, inputs):
        return [notice("try-heteroscedastic")]
    gain = _gain_of_heavy_tails(squares) if "light tails" in assumed else None
    return [] if gain is None else [notice("try-student-t", gain=gain)]


def _are_counts(targets: Any) -> bool:
    return bool((targets >= 0).all() and (targets == np.round(targets)).all())


def _unevenness(squares: Array) -> float | None:
    """The ratio of the largest error of an output to the smallest, if it is large and no accident."""
    sizes = np.sqrt(squares.mean(axis=0))
    is_large = sizes.max() > _FACTOR * sizes.min()
    return float(sizes.max() / sizes.min()) if is_large and stats.kruskal(*squares.T).pvalue < _FALSE_ALARMS else None


def _varies(squares: Array, means: Array, inputs: Array | None) -> bool:
    """Breusch and Pagan's test on ranks: whether the predictions or the inputs tell the size of the residuals."""
    count = len(squares)
    columns = means[:, None]
    if inputs is not None and 10 * inputs.shape[1] <= count:
        columns = np.hstack([columns, inputs])
    ranks = stats.rankdata(columns, axis=0) / count - 0.5
    design = np.hstack([np.ones((count, 1)), ranks, ranks**2])
    sizes = stats.rankdata(squares)
    weights, _, rank, _ = np.linalg.lstsq(design, sizes)
    left = np.var(sizes - design @ weights) / np.var(sizes)
    if rank < 2 or 1 - left * (count - 1) / (count - rank) < _EXPLAINED:
        return False
    return bool(stats.f.sf((1 - left) / (rank - 1) / (left / (count - rank)), rank - 1, count - rank) < _FALSE_ALARMS)


def _gain_of_heavy_tails(squares: Array) -> float | None:
    """The nats for each target that Student's t gains over a Gaussian, each at its best scale, if that is clear."""
    sizes = np.sqrt(squares / squares.mean())
    loss = optimize.minimize_scalar(lambda scale: -stats.t.logpdf(sizes, 4, scale=scale).mean(), bounds=(1e-3, 2)).fun
    gain = -stats.norm.logpdf(sizes).mean() - loss
    # If the Gaussian is right, no other density is a thousand times as likely but once in a thousand times.
    return float(gain) if gain > max(_NATS, -np.log(_FALSE_ALARMS) / len(sizes)) else None
