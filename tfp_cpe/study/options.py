"""The arguments of the five commands, each declared and documented once.

The public functions take their signatures and their help from here, and the command line its names and defaults. So
this module needs no TensorFlow.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from distributed import Client
    from keras.optimizers import Optimizer
    from keras.optimizers.schedules import LearningRateSchedule
    from numpy.typing import ArrayLike

    from tfp_cpe.aliases import Data, FilePath, Inputs
    from tfp_cpe.data.folds import Splitter
    from tfp_cpe.data.own_augmentation import AugmentChoice
    from tfp_cpe.data.row_keys import KeyChoice
    from tfp_cpe.likelihoods import Likelihood
    from tfp_cpe.methods.catalog import MethodChoice
    from tfp_cpe.priors.term import PriorChoice
    from tfp_cpe.report.frontend import Frontend
    from tfp_cpe.study.planning.callbacks import Callbacks
    from tfp_cpe.study.planning.variant import Model

DEFAULT_LAMS = (0.5, 1, 2, 4, 8, 16)
LAMS_FOR_LARGE_NETWORKS = (0.5, 1, 2, 8, 32, 128)
DEFAULT_BOUNDS = (1 / 16, 256)


@dataclass(frozen=True)
class Options:
    """What every command takes.

    A method is a name, a pair of a name and its options, such as `("swag", {"rank": 10})`, or a `Method` of your own.
    The names are `mfvi`, `sgld`, `cyclical-sgld`, `mclmc`, `hmc`, `exact`, `laplace`, `laplace-kfac`, `mfvi-ensemble`,
    `ensemble`, `mc-dropout`, `temperature-scaling`, `sgd`, `sgd-empirical`, `swa`, `swag`, `swag-diagonal`,
    `swag-low-rank` and `swag-hessian`.

    Args:
        model: A Keras model, which is left as it is. Or a function of the input shape and the number of outputs
            that makes one, such as `tfp_cpe.models.mlp`.
        train: The data to fit: a pair `(x, y)` of arrays or of a DataFrame and its targets, or a batched
            `tf.data.Dataset`, which is read once. A third part, `(x, y, weights)`, gives each position of the targets
            a weight, such as 0 for padding.
        test: Held-out data to report on.
        validation: Other held-out data, on which every choice is made, such as that of the best λ.
        prior: One of `tfp_cpe.priors`, or a dict with one for each named layer or nested model. By default it is that
            of the model's variational layers, under `warm_start` it is `Pretrained`, and otherwise `FanIn`.
        likelihood: One of `tfp_cpe.likelihoods`. By default it follows from the targets.
        augment: For images: `none`, `standard` (crop and flip), `crop` (for digits) or `shuffle` (one fixed
            permutation of the pixels). Or a Keras layer, such as a Sequential of several, or a function of a batch of
            inputs. The training loss is then measured on augmented data.
        group, time: Which examples belong together, and when each was observed: a DataFrame's column, an array for
            `train`, or a dict with an array for each part. Folds and held-out parts then hold whole groups, or later
            examples, and the standard errors take a group, or a stretch of time, as their unit. By default they are the
            columns that `tfp_cpe.data.load` was given.
        standardise: Whether to standardise the inputs, and a regression's targets, by the training data. By default it
            does for a DataFrame and for raw pixels, and for other arrays if the network is one of `tfp_cpe.models` and
            no `prior` is given. Tokens, and the inputs of trained or frozen layers, stay as they are. A pair
            `(mean, sd)` gives an array's own. The posteriors then do so themselves.
        warm_start: Needed for a model that holds trained weights. True starts every fit from them, and the model must
            then never have seen the held-out data. False discards them. Frozen layers always keep theirs.
        workers: How many processes fit at once. By default one for each core, or one for each GPU.
        executor: Fit on a `concurrent.futures` executor or a Dask client, whose workers need no shared files.
        out: The folder for the results. The same call goes on where it stopped there, and computes only what is
            new. By default a temporary one, which lasts until Python exits.
        verbose: Show progress and results. Without it, notices and warnings come as Python warnings. The command line
            passes a `Frontend`, which names flags in place of arguments.
    """

    model: Model | Sequence[Model] | None
    train: Data
    _: KW_ONLY
    test: Data | None = None
    validation: Data | None = None
    prior: PriorChoice | Sequence[PriorChoice] | None = None
    likelihood: Likelihood | Sequence[Likelihood] | None = None
    augment: AugmentChoice | Sequence[AugmentChoice] = "none"
    group: KeyChoice = None
    time: KeyChoice = None
    standardise: bool | tuple[ArrayLike, ArrayLike] | None = None
    warm_start: bool | None = None
    workers: int | None = None
    executor: Executor | Client | None = None
    out: FilePath | None = None
    verbose: bool | Frontend = True


@dataclass(frozen=True, kw_only=True)
class OneSettingOptions(Options):
    """The narrower types of a command that takes one value where `sweep` takes a list."""

    prior: PriorChoice | None = None
    likelihood: Likelihood | None = None
    augment: AugmentChoice = "none"


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Options):
    """What `sweep`, `tune` and `compare` take, and `fit` and `explain` choose by themselves.

    A part of the data may also be a function that makes a `tf.data.Dataset`, which is then streamed.

    Args:
        folds: Cross-validate `train` in this many folds, in place of `test` and `validation`. A scikit-learn splitter
            gives the folds itself.
        missing: `refuse` a DataFrame with missing inputs, or `impute` them from the training data. The posteriors
            then do so themselves.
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
        centre_prior, freeze_batchnorm: With `warm_start`: centre the prior on those weights, and keep BatchNorm fixed.
        baselines: Also fit a constant, a linear model, boosted trees for a table, and the network in the ordinary way,
            and score the best posterior beside them.
    """

    folds: int | Splitter | None = None
    missing: str = "refuse"
    seeds: int | Sequence[int] = 1
    num_draws: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    optimizer: Optimizer | str | None = None
    learning_rate: float | LearningRateSchedule | None = None
    callbacks: Callbacks = ()
    centre_prior: bool = False
    freeze_batchnorm: bool = False
    baselines: bool = False


@dataclass(frozen=True)
class SweepOptions(TrainingOptions):
    """Those of `sweep`.

    Args:
        method: The method that fits each posterior.
        lams: The powers of the likelihood. By default they double from 0.5 to 16, and for MFVI of over 200,000 weights
            they are 0.5, 1, 2, 8, 32 and 128. A verdict needs 1, and a neighbour within a factor of 2 on each side.
        temperatures: Values of Wenzel's T, in place of `lams`. The posterior is then ∝ (p(D|θ) · p(θ))^(1/T), so T < 1
            is cold, and the slopes, the verdict and the figure are in T.
        extend: Add values at an end of the grid, until the Bayes loss on validation data has turned there. By
            default it does so for its own grid, and not for one that you give.
        point_fit: Also fit the model with no prior, to measure how far the posterior at λ = 1 underfits.
    """

    model: Model | Sequence[Model]
    test: Data | None = None
    _: KW_ONLY
    method: MethodChoice | Sequence[MethodChoice] = "mfvi"
    lams: Sequence[float] | None = None
    temperatures: Sequence[float] | None = None
    extend: bool | None = None
    point_fit: bool = True


@dataclass(frozen=True)
class TuneOptions(OneSettingOptions, TrainingOptions):
    """Those of `tune`.

    Args:
        method: The method that fits each posterior.
        bounds: The lowest and the highest λ to try. By default they are 1/16 and 256, and move out as far as 1/4,096
            and 65,536 while the loss is still falling there.
        tolerance: In nats. The search ends when another fit promises less than this.
    """

    model: Model
    validation: Data | None = None
    _: KW_ONLY
    method: MethodChoice = "mfvi"
    bounds: tuple[float, float] | None = None
    tolerance: float = 0.01


@dataclass(frozen=True)
class CompareOptions(OneSettingOptions, TrainingOptions):
    """Those of `compare`.

    Args:
        methods: Those to compare. The keys of a dict become their labels. Temperature scaling needs `validation`.
        lam: The power of the likelihood, for every method.
        ood: Inputs from outside the training distribution, in the form of the training inputs. Each method is
            scored on telling them from the test inputs by its uncertainty.
    """

    model: Model
    test: Data | None = None
    _: KW_ONLY
    methods: Sequence[MethodChoice] | Mapping[str, MethodChoice] = ("sgd", "swa", "swag", "laplace-kfac", "mfvi")
    lam: float = 1.0
    ood: Inputs | None = None
    baselines: bool = True


@dataclass(frozen=True)
class SearchOptions(OneSettingOptions):
    """Those of `fit` and `explain`.

    With `model=None` it takes a dense network for tables and arrays, and a CNN for images. A table's missing values
    are imputed, and its ID columns are left out. Without `validation` it holds that part out of `train`, or under
    `warm_start` takes half of `test`.

    Args:
        method: A method to use in place of those that it would choose by the model's size.
        task: `classification` or `regression`, where the targets are whole numbers that could be either.
        minutes: The time budget, which further fits must fit into. A run goes on where it stopped when given more.
        seed: Fixes the fresh weights and all noise.
    """

    model: Model | None
    test: Data | None = None
    _: KW_ONLY
    method: MethodChoice | None = None
    task: str | None = None
    minutes: float = 15
    seed: int = 0
