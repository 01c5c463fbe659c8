"""How long a fit will take, roughly, on one core."""

import math

import keras

from tfp_cpe.methods.baselines.network import EarlyStopped
from tfp_cpe.methods.baselines.scikit_learn import ScikitLearn
from tfp_cpe.methods.mfvi.method import MFVI
from tfp_cpe.networks.copying import leaf_layers
from tfp_cpe.networks.roles import is_normalisation
from tfp_cpe.training.batches import BATCH_SIZE
from tfp_cpe.training.method import Method

# In seconds.
_PER_FIT = 4.0
_PER_CLOSED_FORM = 0.3
_PER_BATCH = 6e-4
_PER_EXAMPLE = 1.1e-7
_PER_DENSE_PRODUCT = 1e-10
_PER_OTHER_PRODUCT = 3e-10
_PER_WIDE_PRODUCT = 5e-11

_WIDE_KERNEL = 30_000  # In weights. From there on a convolution keeps the processor busy.
_TRAINING_STEPS = 2000
_FINE_TUNING_STEPS = 205  # They are 320, of smaller batches.
_TRAINING_EPOCHS = 20
_PASSES_TO_MEASURE = 24  # In gradients on all the training data, for the draws on all the parts.
_CHAIN_STEPS_ON_ALL_DATA = 40_000
_CHAIN_STEPS_ON_BATCHES = 12_000


def seconds_per_example(model: keras.Model) -> float:
    """Return the seconds for one gradient on one example, from the products in the model's kernels."""
    seconds = _PER_EXAMPLE
    for layer in leaf_layers(model):
        weights = sum(math.prod(weight.shape) for weight in layer.trainable_weights)
        has_kernel = weights > 0 and not is_normalisation(layer)
        shape = keras.tree.flatten(layer.output)[0].shape if has_kernel else ()
        uses = math.prod(length or 1 for length in shape[1:-1])
        seconds += weights * uses * _seconds_per_product(weights, uses)
    return seconds


def _seconds_per_product(num_weights: int, uses: int) -> float:
    if uses == 1:
        return _PER_DENSE_PRODUCT
    return _PER_WIDE_PRODUCT if num_weights >= _WIDE_KERNEL else _PER_OTHER_PRODUCT


def seconds_per_fit(method: Method, num_data: int, per_example: float, *, is_fine_tuning: bool = False) -> float:
    """Return the seconds for a fit by the method, or for one member of its ensemble."""
    method = next(iter(method.member_methods), method)
    if method.closed_form or isinstance(method, ScikitLearn):
        return _PER_CLOSED_FORM
    if isinstance(method, MFVI) and method.last_layer:  # The layers before it run once on each example.
        return _PER_FIT + _TRAINING_STEPS * _PER_BATCH + num_data * per_example
    if method.is_full_batch:
        step = num_data * per_example
    else:
        step = _PER_BATCH + min(BATCH_SIZE, num_data) * per_example
    if not method.is_chain:
        is_short = is_fine_tuning and isinstance(method, MFVI | EarlyStopped)
        fewest_steps = _FINE_TUNING_STEPS if is_short else _TRAINING_STEPS
        training = step * max(fewest_steps, _TRAINING_EPOCHS * num_data / BATCH_SIZE)
        return _PER_FIT + training + _PASSES_TO_MEASURE * num_data * per_example
    usual = _CHAIN_STEPS_ON_ALL_DATA if method.is_full_batch else _CHAIN_STEPS_ON_BATCHES
    return _PER_FIT + step * getattr(method, "chains", 1) * (getattr(method, "max_steps", None) or usual)
