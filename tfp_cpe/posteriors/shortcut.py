"""Evaluating each draw on the head of a network alone, from features that all draws share."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from tfp_cpe.aliases import Tensor
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.networks.behaviour import random_in_training
from tfp_cpe.networks.features import Extractor
from tfp_cpe.networks.frozen_prefix import Cut
from tfp_cpe.networks.random_layers import outputs_at_means

if TYPE_CHECKING:
    from tfp_cpe.posteriors.drawing import DrawnNetwork


class Pass(NamedTuple):
    """What to run to evaluate one draw on one data set."""

    network: "DrawnNetwork"
    weights: Sequence[Tensor | None]
    examples: Examples


Route = Callable[[Sequence[Tensor]], Pass]  # From a draw.


@dataclass(frozen=True)
class Shortcut:
    """A posterior's network in two parts.

    Attributes:
        extract: Runs the frozen prefix.
        head: A copy of the posterior whose network takes features.
    """

    extract: Extractor
    head: "DrawnNetwork"

    @property
    def cut(self) -> Cut:
        """Where the parts meet."""
        return self.extract.cut

    def route(self, whole: "DrawnNetwork", examples: Examples, batch_size: int) -> Route:
        """Compute the features of the `examples`, and return how to evaluate draws of the posterior `whole` on them."""
        extract = self.extract
        head = self.head
        if examples.has_training_noise:
            if self._has_noise_in_head(examples):
                return direct_route(whole, examples)  # That noise follows from the inputs, which the head doesn't see.
            extract = Extractor(self.cut, has_training_noise=True)
            head = head._with_training_noise()
        features = extract(whole.weights, examples, batch_size)
        directly = direct_route(whole, examples)

        def pass_for(draw: Sequence[Tensor]) -> Pass:
            # The members of a mixture, or a user's draws, may differ in frozen weights too.
            if extract.has_same_prefix(draw, whole.weights):
                return Pass(head, extract.for_head(draw), features)
            return directly(draw)

        return pass_for

    def _has_noise_in_head(self, examples: Examples) -> bool:
        features = outputs_at_means(self.cut.prefix, examples.at_hand[:8].x)
        return bool(random_in_training(self.cut.head, features))


def direct_route(network: "DrawnNetwork", examples: Examples) -> Route:
    """Return the route on which each draw runs the whole `network` over the `examples`."""
    if examples.has_training_noise:
        network = network._with_training_noise()
    return functools.partial(Pass, network, examples=examples)
