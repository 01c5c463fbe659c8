"""`Variant`: one combination of network, prior, likelihood, method and augmentation, before it meets the data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import keras

from tfp_cpe.checks import InputError
from tfp_cpe.data.own_augmentation import AugmentChoice
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods import Likelihood
from tfp_cpe.priors import Prior
from tfp_cpe.training.method import Method

Model: TypeAlias = keras.Model | Callable[[Any, int], keras.Model]


class NamedMethod(NamedTuple):
    """A method, the `label` that results give it, and the `name` with its options by which a folder knows it."""

    label: str
    name: str
    method: Method


@dataclass(frozen=True)
class Network:
    """A model, or a function that makes one.

    Attributes:
        key: Tells it from the run's other networks. Keras renames a model each time that it is built.
        name: What results call it.
        is_users: False for those that a search brings itself, which have no trained weights to start from.
        width: That of both hidden layers, if it is a dense network of a search.
    """

    key: str
    name: str
    model: Model
    is_users: bool = True
    width: int | None = None

    @property
    def is_built(self) -> bool:
        """Whether it is a Keras model already, so that its outputs can't be chosen."""
        return isinstance(self.model, keras.Model)


@dataclass(frozen=True)
class Variant:
    """What the fits of one panel share.

    Attributes:
        augment_number: Tells its augmentation from others of the same name, if there are any.
        has_noise_scale: Whether the network gets a weight for the noise's scale, which a `Heteroscedastic` then reads.
    """

    network: Network
    prior: Prior
    likelihood: Likelihood
    method: NamedMethod
    augment: AugmentChoice = "none"
    augment_number: int | None = None
    has_noise_scale: bool = False

    @property
    def is_augmented(self) -> bool:
        return not (isinstance(self.augment, str) and self.augment == "none")


def made(model: Model, train: Examples, num_outputs: int) -> keras.Model:
    """Return the model itself, or what a function makes for those examples."""
    if not isinstance(model, keras.Model):
        model = model(keras.tree.map_structure(lambda part: part.shape[1:], train.at_hand.x), num_outputs)
    if not isinstance(model, keras.Model):
        raise InputError(f"`model` must be a Keras model, or a function that makes one. It made {model!r}.")
    return model
