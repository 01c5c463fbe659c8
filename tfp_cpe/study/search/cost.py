"""How long a fit will take. The constants are seconds on one core, and a measured `Speed` scales them."""

import math
from typing import NamedTuple, Self

import keras

from tfp_cpe.methods.baselines.learners import Boosting, Linear
from tfp_cpe.methods.baselines.network import AsGiven, EarlyStopped
from tfp_cpe.methods.baselines.scikit_learn import ScikitLearn
from tfp_cpe.methods.mfvi.method import MFVI
from tfp_cpe.networks.copying import leaf_layers
from tfp_cpe.networks.roles import is_normalisation
from tfp_cpe.posteriors.base import NUM_DRAWS
from tfp_cpe.training.batches import BATCH_SIZE
from tfp_cpe.training.method import Method

_PER_EXAMPLE = 1.1e-7
_PER_DENSE_PRODUCT = 1e-10
_PER_OTHER_PRODUCT = 3e-10
_PER_WIDE_PRODUCT = 5e-11
_WIDE_KERNEL = 30_000  # In weights. From there on a convolution keeps the processor busy.
_FORWARD_SHARE = 1 / 3  # Of a gradient.

_PER_TRACE = 0.05
_PER_TRACED_LAYER = 0.02
_TRACES_PER_FIT = 12
_PER_FIT = 0.5
_PER_BATCH = 3e-4
_PER_UPDATED_WEIGHT = 8e-9
_PER_SCORED_OUTPUT = 3e-8
_PER_TREE = 1.5e-3
_PER_TREE_AND_COLUMN = 2e-5
_PER_TREE_AND_CELL = 4e-9

_TRAINING_EPOCHS = 20
_TRAINING_STEPS = 2000
_FEWEST_TRAINING_STEPS = 500
_FINE_TUNING_STEPS = 205  # They are 320, of smaller batches.
_CHAIN_STEPS_ON_ALL_DATA = 40_000
_CHAIN_STEPS_ON_BATCHES = 12_000
_FEWEST_CHAIN_STEPS = 1500
_TREES = 400
_FEWEST_TREES = 3
_LINEAR_PASSES = 400
_FEWEST_LINEAR_PASSES = 30


class Speed(NamedTuple):
    """How many times as long as these constants say this machine takes to compute, and to trace a network."""

    arithmetic: float = 1.0
    tracing: float = 1.0


class Size(NamedTuple):
    """What a network's cost depends on.

    Attributes:
        gradient: The seconds for one gradient on one example, in the layers that train.
        frozen_pass: The seconds for one example in the others.
        tracing: The seconds to trace a gradient.
        num_weights, num_outputs: Its trainable weights, and the outputs for one example.
    """

    gradient: float
    frozen_pass: float
    tracing: float
    num_weights: int
    num_outputs: int

    @classmethod
    def of(cls, model: keras.Model) -> Self:
        gradient = _PER_EXAMPLE
        frozen_pass = 0.0
        layers = leaf_layers(model)
        for layer in layers:
            gradient += _seconds_for(layer, layer.trainable_weights)
            if not layer.trainable:
                frozen_pass += _FORWARD_SHARE * _seconds_for(layer, layer.weights)
        num_weights = sum(math.prod(weight.shape) for weight in model.trainable_weights)
        num_outputs = math.prod(length or 1 for length in model.outputs[0].shape[1:])
        return cls(gradient, frozen_pass, _PER_TRACE + _PER_TRACED_LAYER * len(layers), num_weights, num_outputs)


class Data(NamedTuple):
    """How many examples a fit trains on and is scored on, and how many numbers the inputs of one example hold."""

    num_train: int
    num_scored: int
    num_inputs: int


class Cost(NamedTuple):
    """The seconds of one training run: if a deadline cuts it as far as it can, at its usual length, and to score it."""

    shortest: float
    usual: float
    scoring: float = 0.0

    def within(self, limit: float) -> float:
        """Return the seconds in all, if the training is cut at that `limit` as far as it can be."""
        return max(self.shortest, min(self.usual, limit)) + self.scoring

    def times(self, factor: float) -> "Cost":
        return Cost(factor * self.shortest, factor * self.usual, factor * self.scoring)


def cost_of(method: Method, size: Size, data: Data, speed: Speed, *, is_fine_tuning: bool = False) -> Cost:
    """Return the cost of a fit by the method, or of one member of its ensemble."""
    method = next(iter(method.member_methods), method)
    if isinstance(method, ScikitLearn):
        training = _of_scikit_learn(method, size, data)
        return Cost(_PER_FIT + training.shortest, _PER_FIT + training.usual)
    gradient = speed.arithmetic * size.gradient
    forward = _FORWARD_SHARE * gradient
    fixed = _PER_FIT + speed.arithmetic * size.frozen_pass * (data.num_train + data.num_scored)
    if method.closed_form or isinstance(method, AsGiven):
        seconds = fixed + forward * (data.num_train + data.num_scored)
        return Cost(seconds, seconds)

    fixed += _TRACES_PER_FIT * speed.tracing * size.tracing
    step = _PER_BATCH + _PER_UPDATED_WEIGHT * size.num_weights + min(BATCH_SIZE, data.num_train) * gradient
    if method.is_full_batch:
        step = data.num_train * gradient
    if isinstance(method, MFVI) and method.last_layer:  # The layers before it run once on each example.
        fixed += forward * (data.num_train + data.num_scored)
        step = _PER_BATCH
        forward = 0.0
        is_fine_tuning = False
    fewest_steps, steps = _steps(method, data.num_train, is_fine_tuning)

    num_draws = NUM_DRAWS * getattr(method, "chains", 1) if method.is_bayesian else 1
    num_scored = data.num_scored + data.num_train if method.checks_draws else data.num_scored
    scoring = num_draws * num_scored * (forward + _PER_SCORED_OUTPUT * size.num_outputs)
    return Cost(fixed + fewest_steps * step, fixed + steps * step, scoring)


def _steps(method: Method, num_train: int, is_fine_tuning: bool) -> tuple[float, float]:
    """The fewest steps that a deadline leaves, and the usual ones."""
    if method.is_chain:
        chains = getattr(method, "chains", 1)
        usual = _CHAIN_STEPS_ON_ALL_DATA if method.is_full_batch else _CHAIN_STEPS_ON_BATCHES
        steps = getattr(method, "max_steps", None) or usual
        return chains * min(steps, _FEWEST_CHAIN_STEPS), chains * steps
    of_epochs = _TRAINING_EPOCHS * num_train / BATCH_SIZE
    if not isinstance(method, MFVI | EarlyStopped):
        return max(_TRAINING_STEPS, of_epochs), max(_TRAINING_STEPS, of_epochs)
    if is_fine_tuning:
        return _FINE_TUNING_STEPS, max(_FINE_TUNING_STEPS, of_epochs)
    return _FEWEST_TRAINING_STEPS, max(_TRAINING_STEPS, of_epochs)


def _of_scikit_learn(method: ScikitLearn, size: Size, data: Data) -> Cost:
    num_cells = data.num_train * data.num_inputs
    num_estimators = size.num_outputs if size.num_outputs > 2 else 1
    if isinstance(method.learner, Boosting):
        per_tree = _PER_TREE + _PER_TREE_AND_COLUMN * data.num_inputs + _PER_TREE_AND_CELL * num_cells
        return Cost(_FEWEST_TREES, _TREES).times(num_estimators * per_tree)
    if isinstance(method.learner, Linear):
        per_pass = _PER_DENSE_PRODUCT * num_cells + _PER_SCORED_OUTPUT * data.num_train
        return Cost(_FEWEST_LINEAR_PASSES, _LINEAR_PASSES).times(num_estimators * per_pass)
    return Cost(0, 0)


def _seconds_for(layer: keras.Layer, weights: list[keras.Variable]) -> float:
    """The seconds for the gradient of those weights of a layer on one example, by the products in its kernels."""
    num_weights = sum(math.prod(weight.shape) for weight in weights)
    has_kernel = num_weights > 0 and not is_normalisation(layer)
    shape = keras.tree.flatten(layer.output)[0].shape if has_kernel else ()
    uses = math.prod(length or 1 for length in shape[1:-1])
    if uses == 1:
        return num_weights * _PER_DENSE_PRODUCT
    return num_weights * uses * (_PER_WIDE_PRODUCT if num_weights >= _WIDE_KERNEL else _PER_OTHER_PRODUCT)
