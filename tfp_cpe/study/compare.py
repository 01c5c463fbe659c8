"""`compare`: several methods on one task, scored on accuracy, calibration and out-of-distribution data."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING

import keras
import numpy as np
from numpy.typing import ArrayLike

from tfp_cpe.aliases import Data, FilePath, Inputs, Json
from tfp_cpe.checks import InputError, boolean, positive_number
from tfp_cpe.data.folds import Splitter
from tfp_cpe.data.own_augmentation import AugmentChoice
from tfp_cpe.data.row_keys import KeyChoice
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.methods.catalog import MethodChoice
from tfp_cpe.priors import Prior
from tfp_cpe.report.frontend import Frontend
from tfp_cpe.study.analysis.outliers import outlier_warning, outliers_among
from tfp_cpe.study.analysis.reliability import doubtful_estimates
from tfp_cpe.study.analysis.residuals import Evidence, likelihood_warnings
from tfp_cpe.study.baselines.best_fit import narrowed
from tfp_cpe.study.baselines.fits import fit_baselines
from tfp_cpe.study.experiment import run_experiment
from tfp_cpe.study.fitting.dispatch import Dispatcher
from tfp_cpe.study.fitting.grid import fit_panels
from tfp_cpe.study.planning.callbacks import Callbacks
from tfp_cpe.study.planning.plan import Plan
from tfp_cpe.study.planning.request import Model, Request, refuse_lists
from tfp_cpe.study.results import Comparison
from tfp_cpe.study.summaries import comparison_summary
from tfp_cpe.study.summaries.scores import score_entries

if TYPE_CHECKING:
    from distributed import Client

DEFAULT_METHODS = "sgd", "swa", "swag", "laplace-kfac", "mfvi"


def compare(
    model: Model,
    train: Data,
    test: Data | None = None,
    *,
    validation: Data | None = None,
    ood: Inputs | None = None,
    folds: int | Splitter | None = None,
    group: KeyChoice = None,
    time: KeyChoice = None,
    standardise: bool | tuple[ArrayLike, ArrayLike] | None = None,
    missing: str = "refuse",
    methods: Sequence[MethodChoice] | Mapping[str, MethodChoice] = DEFAULT_METHODS,
    lam: float = 1.0,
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
    baselines: bool = True,
    workers: int | None = None,
    executor: "Executor | Client | None" = None,
    out: FilePath | None = None,
    verbose: bool = True,
) -> Comparison:
    """Find out which method predicts best, and best knows what it doesn't know, at one λ and prior.

    Each method's model average is scored by its negative log-likelihood, its accuracy or error, and its calibration.
    SWA and the SWAG variants share one training run for each seed, and so do the Laplace variants. A missing noise
    scale is estimated with the first method, and shared.

    >>> import numpy as np
    >>> import tfp_cpe as cpe
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(240, 3))
    >>> y = x @ [1.0, -2.0, 0.5] + rng.normal(size=240)
    >>> data = (x[:40], y[:40]), (x[40:], y[40:])
    >>> options = dict(prior=cpe.priors.Normal(0.2), likelihood=cpe.likelihoods.Gaussian(1.0), verbose=False)
    >>> cpe.compare(cpe.models.linear, *data, methods=["exact"], **options).table["method"].tolist()
    ['exact']

    Args:
        model: A Keras model, which is left as it is. Or a function of the input shape and the number of outputs
            that makes one, such as `tfp_cpe.models.mlp`.
        train: The data to fit: a pair `(x, y)` of arrays or of a DataFrame and its targets; a batched
            `tf.data.Dataset`, which is read once; or a function that makes one, which is streamed. A third part,
            `(x, y, weights)`, gives each position of the targets a weight, such as 0 for padding.
        test: Held-out data to score on.
        validation: Other held-out data, on which the best method is chosen. Temperature scaling and `warm_start`
            need it.
        ood: Inputs from outside the training distribution, in the form of the training inputs. Each method is
            scored on telling them from the test inputs by its uncertainty.
        methods: Each a name, a pair of a name and its options, or a `Method` of your own. The keys of a dict
            become their labels. The names are `mfvi`, `sgld`, `cyclical-sgld`, `mclmc`, `hmc`, `exact`,
            `laplace`, `laplace-kfac`, `mfvi-ensemble`, `ensemble`, `mc-dropout`, `temperature-scaling`, `sgd`,
            `sgd-empirical`, `swa`, `swag`, `swag-diagonal`, `swag-low-rank` and `swag-hessian`.
        lam: The power of the likelihood, for every method.
        folds: Cross-validate `train` in this many folds, in place of `test`. Each fit trains on all but one.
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
            and score the best method beside them.
        workers: How many processes fit at once. By default one for each core, or one for each GPU.
        executor: Fit on a `concurrent.futures` executor or a Dask client, whose workers need no shared files.
        out: The folder for the results. The same call goes on where it stopped there, and computes only what is
            new. By default a temporary one, which lasts until Python exits.
        verbose: Show progress and results. Without it, notices and warnings come as Python warnings.

    Returns:
        The table of scores, the figures and the posteriors.
    """
    return run_compare(locals(), Frontend(verbose))


def run_compare(given: Json, frontend: Frontend) -> Comparison:
    """`compare`, from its arguments by name."""
    refuse_lists("`compare`", given)
    methods = given["methods"]
    if isinstance(methods, str) or not isinstance(methods, Sequence | Mapping) or not methods:
        raise InputError(f"`methods` must list at least one method, such as ['sgd', 'swag']. Received: {methods!r}.")
    has_baselines = boolean("baselines", given["baselines"])
    lam = positive_number("lam", given["lam"])
    plan = Plan.of("comparison", Request.of(given))
    if len(plan.data.splits[-1].data.get("test", ())) < 2:
        raise InputError("`test` must hold at least 2 examples, for the standard errors. Add more, or pass `folds`.")

    def analyse(plan: Plan, dispatcher: Dispatcher) -> tuple[list[Json], Json]:
        by_method = list(zip(plan.settings, (own.outcomes for own in fit_panels(plan, dispatcher, [lam])), strict=True))
        first = plan.settings[0]
        rows = []
        warnings = doubtful_estimates(first.likelihood, first.noise_source)
        for setting, fits in by_method:
            rows += [setting.describe() | {"lam": lam, "seed": f.seed} | comparison_summary.table_row(f) for f in fits]
            warnings += comparison_summary.method_warnings(setting.label, setting.method, fits)
        is_regression = not first.likelihood.is_classification
        # The median over the fits, since one poor method says nothing of the data.
        losses = [fit.statistics["bayes_test"].by_example for _, fits in by_method for fit in fits if fit.answers]
        if losses and (found := outliers_among(np.median(losses, axis=0), plan.data.rows["test"], is_regression)):
            warnings.append(outlier_warning(found, is_regression))
        evidence = Evidence.of(first.likelihood.assumptions, plan.data.splits[0].data, plan.data.num_folds)
        warnings += likelihood_warnings((fit for _, fits in by_method for fit in fits), evidence)
        entries = [comparison_summary.summary_entry(setting.label, fits) for setting, fits in by_method]
        settings = {"methods": [setting.label for setting in plan.settings], "lam": lam}
        described = {key: value for key, value in first.describe().items() if key != "method"}
        winner = comparison_summary.winner([fits for _, fits in by_method])
        scores = []
        if has_baselines and winner is not None:
            rivals = fit_baselines(narrowed(plan, first), dispatcher, "baseline")
            scores = score_entries({"chosen": by_method[winner.position][1], **rivals})
        return rows, {
            "settings": settings,
            "setting": described,
            "warnings": warnings,
            "methods": entries,
            "winner": winner and {"method": plan.settings[winner.position].label, "chosen_on": winner.part},
            "baselines": scores,
        }

    return Comparison(run_experiment(plan, analyse, frontend, 1, lam=lam), custom_objects=plan.custom_objects)
