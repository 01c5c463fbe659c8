"""Several posteriors of one model as one, such as the members of an ensemble."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe.aliases import Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.networks.behaviour import made_up_inputs
from tfp_cpe.posteriors.archive import Arrays
from tfp_cpe.posteriors.base import NUM_DRAWS, Posterior
from tfp_cpe.posteriors.kinds import posterior_class


class Mixture(Posterior):
    """An equal mixture of posteriors, which `Posterior.merge` and the ensemble methods return.

    Every member gives the same number of draws, so `num_draws` is rounded up to a multiple of their number. A single
    network gives one draw.

    Args:
        members: Posteriors of one kind, model and likelihood.

    Attributes:
        members: Those posteriors.
    """

    kind = "mixture"

    def __init__(self, members: Sequence[Posterior]) -> None:
        first = members[0]
        super().__init__(first._model, first.likelihood)
        self.members = list(members)
        self.weights = first.weights
        self.preprocessing = first.preprocessing

    @classmethod
    def of(cls, posteriors: Sequence[Any]) -> Self:
        """Return the mixture of some `posteriors`, or of their members, after checking that they can be mixed."""
        members = [one for own in posteriors for one in (own.members if isinstance(own, Mixture) else [own])]
        for other in members[1:]:
            difference = _difference(members[0], other)
            if difference:
                raise InputError(f"These posteriors differ in their {difference}. Merge those of one model and method.")
        draws = {hash(b"".join(np.asarray(part).tobytes() for part in own.sample(0, seed=0))) for own in members}
        if len(draws) < len(members):
            raise InputError("Two of these posteriors are the same. Merge each once, and give each its own seed.")
        return cls(members)

    def sample(self, index: int, seed: int) -> list[Tensor]:
        return self.members[index % len(self.members)].sample(self._members_index(index), seed)

    def _draw(self, index: int, seed: int) -> list[Tensor]:
        return self.members[index % len(self.members)]._draw(self._members_index(index), seed)

    def _members_index(self, index: int) -> int:
        """No two members share a draw's noise, or those in one mode would repeat each other."""
        # A loaded member has BatchNorm statistics for its default draws alone, so the few beyond them wrap around.
        is_overhang = NUM_DRAWS <= index < NUM_DRAWS + -NUM_DRAWS % len(self.members)
        return index - NUM_DRAWS * is_overhang

    def _indices(self, num_draws: int | None) -> Sequence[int]:
        """Member by member, so that the errors see the differences between members as correlated draws."""
        count = len(self.members)
        each = len(self.members[0]._indices(math.ceil(len(super()._indices(num_draws)) / count)))
        return [own * count + member for member in range(count) for own in range(each)]

    def _outputs(self, weights: Sequence[Tensor], x: Tensor) -> Tensor:
        return self.members[0]._outputs(weights, x)

    def _with_training_noise(self) -> Self:
        return type(self)([self.members[0]._with_training_noise(), *self.members[1:]])

    def arrays(self) -> Arrays:
        arrays: dict[str, Any] = {"kinds": lambda: np.array([own.kind for own in self.members])}
        for number, member in enumerate(self.members):
            weights = enumerate(member.weights)
            arrays |= {f"weights{number}_{index}": functools.partial(np.asarray, own) for index, own in weights}
            arrays |= {f"member{number}_{name}": fetch for name, fetch in member.arrays().items()}
        return arrays

    @classmethod
    def from_arrays(cls, model: keras.Model, likelihood: Likelihood, arrays: Arrays) -> Self:
        members = []
        for number, kind in enumerate(arrays["kinds"]().tolist()):
            model.set_weights([arrays[f"weights{number}_{index}"]() for index in range(len(model.weights))])
            prefix = f"member{number}_"
            own = {name.removeprefix(prefix): fetch for name, fetch in arrays.items() if name.startswith(prefix)}
            members.append(posterior_class(kind).from_arrays(model, likelihood, own))
        return cls(members)

    @property
    def preprocessing(self) -> Any:
        return self._preprocessing

    @preprocessing.setter
    def preprocessing(self, value: Any) -> None:
        self._preprocessing = value
        for member in vars(self).get("members", ()):
            member.preprocessing = value


def _difference(first: Posterior, other: Any) -> str | None:
    """What keeps the first posterior's network from standing in for the other's."""
    if type(other) is not type(first):
        return "kind"
    if repr(other.likelihood) != repr(first.likelihood):
        return "likelihood"
    if other.preprocessing != first.preprocessing:
        return "preprocessing"
    draws = [own._draw(0, seed=0) for own in (first, other)]
    layers = [[type(layer).__name__ for layer in all_layers(own._model) if layer.weights] for own in (first, other)]
    if layers[0][1:] != layers[1][1:] or [own.shape for own in draws[0]] != [own.shape for own in draws[1]]:
        return "model"
    x = made_up_inputs(first._model)
    if x is None:
        return None
    borrowed, true = (np.asarray(own._outputs(draws[1], x), np.float64) for own in (first, other))
    return None if np.allclose(borrowed, true, rtol=1e-4, atol=1e-6, equal_nan=True) else "model"
