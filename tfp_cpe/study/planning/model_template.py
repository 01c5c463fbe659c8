"""A prepared model in a form that travels to workers, from which each fit builds its own."""

import math
import uuid
from dataclasses import dataclass, field, replace
from typing import Any

import keras

from tfp_cpe._backend.initializers import ignoring_initializer_seeds
from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.checks import InputError, boolean
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.layers.base import VariationalLayer
from tfp_cpe.networks import copying, penalties
from tfp_cpe.networks.behaviour import check_copy, learned_in_passing
from tfp_cpe.networks.layer_state import State, unsaved_state
from tfp_cpe.networks.model_files import model_from_bytes, model_to_bytes
from tfp_cpe.networks.trained import fresh_head
from tfp_cpe.training.reuse import mark_origin

_SMALL_BACKBONE = 10_000  # In trainable weights.
_RANDOM_INITIALIZERS = (
    keras.initializers.RandomNormal,
    keras.initializers.RandomUniform,
    keras.initializers.TruncatedNormal,
    keras.initializers.VarianceScaling,
)


@dataclass(frozen=True)
class Start:
    """What each fit takes over from the given model. The options of these names say more."""

    warm_start: bool = False
    centre_prior: bool = False
    freeze_batchnorm: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if boolean(name, value) and not self.warm_start:
                raise InputError(f"`{name}` refers to the model's trained weights. Set `warm_start` too.")


@dataclass(frozen=True)
class ModelTemplate:
    """What `build` makes each fit's model from.

    Attributes:
        saved: The bytes of a `.keras` file.
        state: What that file loses.
        learned: The positions of the weights that training changes, which a fit starts anew.
        fresh_kernel: Under a warm start, the position of any kernel that starts at 0.
        token: By which a worker knows it again.
    """

    saved: bytes
    state: State
    custom_objects: dict[str, Any]
    learned: list[int]
    start: Start
    keeps_dropout: bool
    fresh_kernel: int | None = None
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, model: keras.Model, train: Examples, start: Start, keeps_dropout: bool) -> "ModelTemplate":
        """Make it from a built model, after checking that the model comes back from a file as it was."""
        x = train.at_hand[:8].x
        learned = _learned_positions(model, x)
        try:
            saved = model_to_bytes(model)
            template = cls(saved, unsaved_state(model), copying.custom_objects(model), learned, start, keeps_dropout)
            loaded = template._load()
            template._started(loaded)
        except InputError:
            raise
        except (NotImplementedError, TypeError, ValueError) as error:
            raise InputError(
                f"Keras can't save and reload the model {model.name!r}, which a sweep needs. Give each custom "
                f"layer a `get_config`, and register it with Keras. The error was: {str(error)[:300]}"
            ) from error
        check_copy(model, loaded, x)
        return replace(template, fresh_kernel=_kernel_to_clear(model)) if start.warm_start else template

    def build(self) -> keras.Model:
        """A new model. Unless the start is warm, all that training changes is fresh, from Keras's seeds."""
        model = self._started(self._load())
        if self.fresh_kernel is not None:  # A trained backbone would unlearn its features to suit a random head.
            kernel = model.weights[self.fresh_kernel]
            kernel.assign(keras.ops.zeros_like(kernel))
        if not self.custom_objects:  # Those may have state outside their variables.
            mark_origin(model, self.token)
        return model

    @random_state_kept()
    def specimen(self) -> keras.Model:
        """A model to check data against."""
        return self._started(self._load())

    def _load(self) -> keras.Model:
        return model_from_bytes(self.saved, self.custom_objects, self.state, safe_mode=False)

    def _started(self, model: keras.Model) -> keras.Model:
        if not self.start.warm_start:
            weights = model.weights
            with ignoring_initializer_seeds():
                model = copying.plain_copy(model, fresh=[weights[position] for position in self.learned])
        penalties.remove_from_built(model, self.keeps_dropout)
        return model


def _kernel_to_clear(model: keras.Model) -> int | None:
    """The position of a fresh head's kernel, if it is random and a large backbone would be trained to suit it."""
    head = fresh_head(model)
    if head is None or not isinstance(head.kernel_initializer, _RANDOM_INITIALIZERS):
        return None
    num_trainable = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    if num_trainable - head.count_params() <= _SMALL_BACKBONE:
        return None
    return [weight is head.kernel for weight in model.weights].index(True)


def _learned_positions(model: keras.Model, x: Any) -> list[int]:
    """The positions among the model's weights of all that training on inputs like `x` changes."""
    learned = [*model.trainable_weights, *learned_in_passing(model, x)]
    for layer in all_layers(model):
        if isinstance(layer, VariationalLayer) and layer.trainable:
            learned += layer._bookkeeping
    identities = set(map(id, learned))
    return [position for position, weight in enumerate(model.weights) if id(weight) in identities]
