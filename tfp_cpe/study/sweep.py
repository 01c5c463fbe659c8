"""`sweep`: fit at each λ, and judge whether tempering helps."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING

import keras
from numpy.typing import ArrayLike

from tfp_cpe.aliases import Data, FilePath, Json
from tfp_cpe.checks import InputError, boolean, lambda_grid
from tfp_cpe.data.folds import Splitter
from tfp_cpe.data.own_augmentation import AugmentChoice
from tfp_cpe.data.row_keys import KeyChoice
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.methods.catalog import MethodChoice
from tfp_cpe.metrics.axis import TEMPERATURE
from tfp_cpe.metrics.decision import find_one
from tfp_cpe.priors import Prior
from tfp_cpe.report.frontend import Frontend
from tfp_cpe.study.analysis import contrasts, reliability
from tfp_cpe.study.baselines.best_fit import beside_baselines
from tfp_cpe.study.experiment import run_experiment
from tfp_cpe.study.fitting.dispatch import Dispatcher
from tfp_cpe.study.fitting.extension import fit_until_turned
from tfp_cpe.study.fitting.grid import fit_panels
from tfp_cpe.study.planning.callbacks import Callbacks
from tfp_cpe.study.planning.plan import Plan
from tfp_cpe.study.planning.request import Model, Request
from tfp_cpe.study.results import Study
from tfp_cpe.study.summaries.next_steps import next_steps
from tfp_cpe.study.summaries.sweep_summary import Subject, table_rows, with_verdict

if TYPE_CHECKING:
    from distributed import Client

_LAMS = 0.5, 1, 2, 4, 8, 16


def sweep(
    model: Model | Sequence[Model],
    train: Data,
    test: Data | None = None,
    *,
    validation: Data | None = None,
    folds: int | Splitter | None = None,
    group: KeyChoice = None,
    time: KeyChoice = None,
    standardise: bool | tuple[ArrayLike, ArrayLike] | None = None,
    missing: str = "refuse",
    lams: Sequence[float] | None = None,
    temperatures: Sequence[float] | None = None,
    extend: bool | None = None,
    method: MethodChoice | Sequence[MethodChoice] = "mfvi",
    prior: Prior | Sequence[Prior] | None = None,
    likelihood: Likelihood | Sequence[Likelihood] | None = None,
    augment: AugmentChoice | Sequence[AugmentChoice] = "none",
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
    point_fit: bool = True,
    baselines: bool = False,
    workers: int | None = None,
    executor: "Executor | Client | None" = None,
    out: FilePath | None = None,
    verbose: bool = True,
) -> Study:
    """Find out whether tempering helps a model, and at which λ.

    At each λ it fits the tempered posterior p(θ|D) ∝ p(D|θ)^λ · p(θ). It measures the Gibbs loss, which is that of a
    single draw, and the Bayes loss B, which is that of the model average. The verdict is `cold` if dB/dλ < 0 at λ = 1
    (Zhang, Wu, Ortega and Masegosa, "The Cold Posterior Effect Indicates Underfitting").

    Each fit works on a copy of the model, on which the prior is the only penalty. Lists for
    `method`, `model`, `prior`, `likelihood` and `augment` give a panel for each combination, and panels that differ in
    one of them are contrasted.

    >>> import numpy as np
    >>> import tfp_cpe as cpe
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(240, 3))
    >>> y = x @ [1.0, -2.0, 0.5] + rng.normal(size=240)
    >>> data = (x[:40], y[:40]), (x[40:], y[40:])
    >>> options = dict(prior=cpe.priors.Normal(0.2), likelihood=cpe.likelihoods.Gaussian(1.0), verbose=False)
    >>> cpe.sweep(cpe.models.linear, *data, lams=[0.5, 1, 2], method="exact", **options).verdict
    'cold'

    Args:
        model: A Keras model, which is left as it is. Or a function of the input shape and the number of outputs
            that makes one, such as `tfp_cpe.models.mlp`.
        train: The data to fit: a pair `(x, y)` of arrays or of a DataFrame and its targets; a batched
            `tf.data.Dataset`, which is read once; or a function that makes one, which is streamed. A third part,
            `(x, y, weights)`, gives each position of the targets a weight, such as 0 for padding.
        test: Held-out data for the losses and the verdict.
        validation: Other held-out data, on which the best λ is chosen.
        lams: The powers of the likelihood. By default they double from 0.5 to 16. A verdict needs 1, and a neighbour
            within a factor of 2 on each side.
        temperatures: Values of Wenzel's T, in place of `lams`. The posterior is then ∝ (p(D|θ) · p(θ))^(1/T), so T < 1
            is cold, and the slopes, the verdict and the figure are in T.
        extend: Add values at an end of the grid, until the Bayes loss on validation data has turned there. By
            default it does so for its own grid, and not for one that you give.
        method: A name, a pair of a name and its options, such as `("swag", {"rank": 10})`, or a `Method` of
            your own. The names are `mfvi`, `sgld`, `cyclical-sgld`, `mclmc`, `hmc`, `exact`,
            `laplace`, `laplace-kfac`, `mfvi-ensemble`, `ensemble`, `mc-dropout`, `temperature-scaling`, `sgd`,
            `sgd-empirical`, `swa`, `swag`, `swag-diagonal`, `swag-low-rank` and `swag-hessian`.
        point_fit: Also fit the model with no prior, to measure how far the posterior at λ = 1 underfits.
        baselines: Also fit a constant, a linear model, boosted trees for a table, and the network in the ordinary way,
            and score the best posterior beside them.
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
        workers: How many processes fit at once. By default one for each core, or one for each GPU.
        executor: Fit on a `concurrent.futures` executor or a Dask client, whose workers need no shared files.
        out: The folder for the results. The same call goes on where it stopped there, and computes only what is
            new. By default a temporary one, which lasts until Python exits.
        verbose: Show progress and results. Without it, notices and warnings come as Python warnings.

    Returns:
        The verdict, the table of results, the figure and the posteriors.
    """
    return run_sweep(locals(), Frontend(verbose))


def run_sweep(given: Json, frontend: Frontend) -> Study:
    """`sweep`, from its arguments by name."""
    lams = sorted(lambda_grid(_LAMS if given["lams"] is None else given["lams"]))
    is_own_grid = given["lams"] is None and given["temperatures"] is None
    if given["temperatures"] is not None:
        if given["lams"] is not None:
            raise InputError("A sweep varies either λ or T. Leave out `lams` or `temperatures`.")
        given = given | {"temperatures": lambda_grid(given["temperatures"], "temperatures", "T")}
        lams = sorted(TEMPERATURE.rounded(1 / temperature) for temperature in given["temperatures"])
    can_choose = given["validation"] is not None or given["folds"] is not None
    extend = is_own_grid and can_choose if given["extend"] is None else boolean("extend", given["extend"])
    if extend and (len(lams) < 2 or not can_choose):
        raise InputError(
            "`extend` follows the validation loss along a grid. Pass `validation`, and at least two values."
        )
    if given["test"] is None and given["folds"] is None:
        raise InputError("A verdict needs held-out data. Pass `test`, or `folds` to cross-validate.")
    baselines = boolean("baselines", given["baselines"])
    if baselines and not can_choose:
        raise InputError("`baselines` are scored beside the best λ, which validation data picks. Pass `validation`.")
    with_points = boolean("point_fit", given["point_fit"]) and find_one(lams) is not None

    def analyse(plan: Plan, dispatcher: Dispatcher) -> tuple[list[Json], Json]:
        fitted = (fit_until_turned if extend else fit_panels)(plan, dispatcher, lams, with_points=with_points)
        panels = list(map(reliability.with_cross_checks, fitted))
        axis = plan.request.axis
        grid = fitted[0].lams
        rows = []
        entries = []
        labels = [own.label for own in plan.request.methods]
        for index, panel in enumerate(panels):
            subject = Subject.of(plan, panels, index)
            rows += table_rows(index, subject, panel)
            entries.append((entry := with_verdict(subject, panel)) | contrasts.underfitting(panel, entry))
        settings = {"method": labels if labels[1:] else labels[0], "lams": grid, "extend": extend}
        settings |= {axis.argument: sorted(map(axis.value, grid))}
        known = settings | plan.provenance()["settings"]
        preprocessing = plan.settings[0].preprocessing
        is_scaled = plan.request.standardise is None and bool(preprocessing.mean) and not preprocessing.is_pixels
        steps = [] if entries[1:] else next_steps(entries[0], known, plan.settings[0].method, is_scaled, frontend)
        return rows, {
            "settings": settings,
            "panels": entries,
            "contrasts": contrasts.contrasts(entries, panels),
            "next": steps,
            "baselines": beside_baselines(plan, panels, dispatcher) if baselines else [],
        }

    plan = Plan.of("sweep", Request.of(given))
    return Study(run_experiment(plan, analyse, frontend, len(lams)), custom_objects=plan.custom_objects)
