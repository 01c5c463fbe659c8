"""`tune`: the λ that predicts best, without a grid."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import TYPE_CHECKING

import keras
from numpy.typing import ArrayLike

from tfp_cpe.aliases import Data, FilePath, Json
from tfp_cpe.checks import InputError, boolean, lambda_grid, positive_number
from tfp_cpe.data.folds import Splitter
from tfp_cpe.data.own_augmentation import AugmentChoice
from tfp_cpe.data.row_keys import KeyChoice
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.methods.catalog import MethodChoice
from tfp_cpe.notices import notice
from tfp_cpe.priors import Prior
from tfp_cpe.report.frontend import Frontend
from tfp_cpe.study.analysis import bracketing, reliability
from tfp_cpe.study.analysis.optimum import describe_optimum
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.baselines.best_fit import beside_baselines
from tfp_cpe.study.experiment import run_experiment
from tfp_cpe.study.fitting.dispatch import Dispatcher
from tfp_cpe.study.fitting.grid import fit_panels
from tfp_cpe.study.planning.callbacks import Callbacks
from tfp_cpe.study.planning.plan import Plan
from tfp_cpe.study.planning.request import Model, Request, refuse_lists
from tfp_cpe.study.results import Tuning
from tfp_cpe.study.summaries.sweep_summary import Subject, measurements, table_rows

if TYPE_CHECKING:
    from distributed import Client

_BOUNDS = (1 / 16, 256)
_WIDEST_BOUNDS = (1 / 4096, 65_536)
_WIDENING = 16


def tune(
    model: Model,
    train: Data,
    validation: Data | None = None,
    *,
    test: Data | None = None,
    folds: int | Splitter | None = None,
    group: KeyChoice = None,
    time: KeyChoice = None,
    standardise: bool | tuple[ArrayLike, ArrayLike] | None = None,
    missing: str = "refuse",
    bounds: tuple[float, float] | None = None,
    tolerance: float = 0.01,
    method: MethodChoice = "mfvi",
    prior: Prior | None = None,
    likelihood: Likelihood | None = None,
    augment: AugmentChoice = "none",
    seeds: int | Sequence[int] = 1,
    num_draws: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    optimizer: keras.optimizers.Optimizer | str | None = None,
    learning_rate: float | keras.optimizers.schedules.LearningRateSchedule | None = None,
    callbacks: Callbacks = (),
    warm_start: bool | None = None,
    centre_prior: bool = False,
    freeze_batchnorm: bool = False,
    baselines: bool = False,
    workers: int | None = None,
    executor: "Executor | Client | None" = None,
    out: FilePath | None = None,
    verbose: bool = True,
) -> Tuning:
    """Find the λ whose posterior p(θ|D) ∝ p(D|θ)^λ · p(θ) has the lowest Bayes loss on validation data.

    The search starts at λ = 1, steps by factors of 4 until the loss rises again, and then halves that bracket in ln λ.

    >>> import numpy as np
    >>> import tfp_cpe as cpe
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(240, 3))
    >>> y = x @ [1.0, -2.0, 0.5] + rng.normal(size=240)
    >>> data = (x[:40], y[:40]), (x[40:], y[40:])
    >>> options = dict(prior=cpe.priors.Normal(0.2), likelihood=cpe.likelihoods.Gaussian(1.0), verbose=False)
    >>> cpe.tune(cpe.models.linear, *data, method="exact", **options).best_lam > 1
    True

    Args:
        model: A Keras model, which is left as it is. Or a function of the input shape and the number of outputs
            that makes one, such as `tfp_cpe.models.mlp`.
        train: The data to fit: a pair `(x, y)` of arrays or of a DataFrame and its targets; a batched
            `tf.data.Dataset`, which is read once; or a function that makes one, which is streamed. A third part,
            `(x, y, weights)`, gives each position of the targets a weight, such as 0 for padding.
        validation: Held-out data to choose on.
        test: Other held-out data, which is only reported.
        bounds: The lowest and the highest λ to try. By default they are 1/16 and 256, and move out as far as 1/4,096
            and 65,536 while the loss is still falling there.
        tolerance: In nats. The search ends when another fit promises less than this.
        method: A name, a pair of a name and its options, such as `("swag", {"rank": 10})`, or a `Method` of
            your own. The names are `mfvi`, `sgld`, `cyclical-sgld`, `mclmc`, `hmc`, `exact`,
            `laplace`, `laplace-kfac`, `mfvi-ensemble`, `ensemble`, `mc-dropout`, `temperature-scaling`, `sgd`,
            `sgd-empirical`, `swa`, `swag`, `swag-diagonal`, `swag-low-rank` and `swag-hessian`.
        folds: Cross-validate `train` in this many folds, in place of `test` and `validation`.
            A scikit-learn splitter gives the folds itself.
        group, time: Which examples belong together, and when each was observed: a DataFrame's column, an array for
            `train`, or a dict with an array for each part. Folds then keep a group whole, or test on later examples,
            and the standard errors take a group, or a stretch of time, as their unit. By default they are the columns
            that `tfp_cpe.data.load` was given.
        standardise: Whether to standardise the inputs, and a regression's targets, by the training data. By default it
            does for a DataFrame and for raw pixels, and for other arrays if the network is one of `tfp_cpe.models` and
            no `prior` is given. Tokens, and the inputs of trained or frozen layers, stay as they are. A pair
            `(mean, sd)` gives an array's own. The posteriors then do so themselves.
        missing: `refuse` a DataFrame with missing inputs, or `impute` them from the training data. The posteriors
            then do so themselves.
        prior: One of `tfp_cpe.priors`. By default that of the model's variational layers, or else `FanIn()`.
        likelihood: One of `tfp_cpe.likelihoods`. By default it follows from the targets.
        augment: For images: `none`, `standard` (crop and flip), `crop` (for digits) or `shuffle` (one fixed
            permutation of the pixels). Or a Keras layer, such as a Sequential of several, or a function of a batch of
            inputs. The training loss is then measured on augmented data.
        seeds: How often to repeat each fit, or a list of seeds. With one, the errors leave out training noise.
        num_draws: How many draws measure each posterior, or each chain of a sampler. By default a fit takes at least
            32, and as many more as make the bias of its Bayes loss small beside its error.
        epochs: A fixed length of training. By default the method chooses.
        batch_size: The examples in a training step, 100 by default.
        optimizer: In place of the method's own. A Keras optimizer or its name, or for SGLD a `tfp_cpe.SGLD`,
            whose `num_data`, `lam`, `prior` and `seed` are set for each fit.
        learning_rate: The peak rate, or a schedule to follow. By default the method chooses.
        callbacks: Keras callbacks, of which each fit gets copies. Or a function that is given a fit's name and returns
            them, so that each can write files of its own. Their epochs are stretches of up to one pass over the data.
        warm_start: Needed for a model that holds trained weights. True starts every fit from them, and the model must
            then never have seen `validation` or `test`. False discards them. Frozen layers always keep theirs.
        centre_prior, freeze_batchnorm: With `warm_start`: centre the prior on those weights, and keep BatchNorm fixed.
        baselines: Also fit a constant, a linear model, boosted trees for a table, and the network in the ordinary way,
            and score the best posterior beside them.
        workers: How many processes fit at once. By default one for each core, or one for each GPU.
        executor: Fit on a `concurrent.futures` executor or a Dask client, whose workers need no shared files.
        out: The folder for the results. The same call goes on where it stopped there, and computes only what is
            new. By default a temporary one, which lasts until Python exits.
        verbose: Show progress and results. Without it, notices and warnings come as Python warnings.

    Returns:
        The best λ with its interval, the table of results, and the posteriors.
    """
    return run_tune(locals(), Frontend(verbose))


def run_tune(given: Json, frontend: Frontend) -> Tuning:
    """`tune`, from its arguments by name."""
    refuse_lists("`tune`", given)
    if given["validation"] is None and given["folds"] is None:
        raise InputError("λ is chosen on held-out data. Pass `validation`, or `folds` to cross-validate.")
    ends = lambda_grid(_BOUNDS if given["bounds"] is None else given["bounds"])
    if len(ends) != 2 or ends[0] > ends[1]:
        raise InputError(f"`bounds` must be the lowest and the highest λ, such as (0.1, 100). Received: {ends}.")
    first_bounds = (ends[0], ends[1])
    tolerance = positive_number("tolerance", given["tolerance"])
    has_test = given["test"] is not None or given["folds"] is not None
    baselines = boolean("baselines", given["baselines"])

    def analyse(plan: Plan, dispatcher: Dispatcher) -> tuple[list[Json], Json]:
        bounds = first_bounds
        panel = _search(plan, dispatcher, bounds, tolerance)
        while given["bounds"] is None and _widened(panel, bounds, tolerance) != bounds:
            bounds = _widened(panel, bounds, tolerance)
            panel = _search(plan, dispatcher, bounds, tolerance)
        subject = Subject.of(plan, [panel], 0)
        entry = measurements(subject, panel) | describe_optimum(panel, bounds, tolerance)
        rows = table_rows(0, subject, panel)
        for record in (*rows, *entry["curves"]):
            _drop_what_a_search_lacks(record, has_test)
        settings = {"method": entry["method"], "lams": panel.lams, "bounds": bounds, "tolerance": tolerance}
        scores = beside_baselines(plan, [panel], dispatcher) if baselines else []
        return rows, {"settings": settings, "panels": [entry], "baselines": scores}

    plan = Plan.of("tuning", Request.of(given))
    plan = replace(plan, notices=plan.notices + [notice("no-test-data")] * (not has_test))
    folder = run_experiment(plan, analyse, frontend, len(bracketing.first_lams(first_bounds)))
    tuning = Tuning(folder, custom_objects=plan.custom_objects)
    if frontend.terminal is None and tuning.optimum == "at a bound":
        frontend.announce([notice("falling-at-bound")])
    return tuning


def _search(plan: Plan, dispatcher: Dispatcher, bounds: tuple[float, float], tolerance: float) -> Panel:
    lams = bracketing.first_lams(bounds)
    while True:
        # The earlier fits are passed too, since a new one may show that they need another rate or length.
        (panel,) = fit_panels(plan, dispatcher, sorted(lams))
        losses = {lam: panel.mean("bayes_validation", lam).value for lam in panel.lams}
        losses = {lam: math.inf if math.isnan(loss) else loss for lam, loss in losses.items()}
        collapsed = [lam for lam in panel.lams if reliability.is_collapsed(panel, lam)]
        next_lam = bracketing.next_lam(losses, bounds, tolerance, collapsed)
        if next_lam is None:
            return reliability.with_cross_checks(panel)
        lams = [*lams, next_lam]


def _widened(panel: Panel, bounds: tuple[float, float], tolerance: float) -> tuple[float, float]:
    """The bounds, with one moved out if the loss is still falling there."""
    low, high = bounds
    if describe_optimum(panel, bounds, tolerance)["optimum"] != "at a bound":
        return bounds
    if panel.best_lam() == low:
        return max(low / _WIDENING, _WIDEST_BOUNDS[0]), high
    return low, min(high * _WIDENING, _WIDEST_BOUNDS[1])


def _drop_what_a_search_lacks(record: Json, has_test: bool) -> None:
    """Blank the slopes, which need close fits, and the test losses where validation data stood in for them."""
    for key in list(record):
        if key.startswith("d_") or (not has_test and ("_test" in key or key.startswith("loss_covariance"))):
            del record[key]
