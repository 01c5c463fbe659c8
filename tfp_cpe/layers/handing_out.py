"""Handing a whole model's prior out to the layers of its variational copy."""

import math
from dataclasses import replace

import keras
import numpy as np

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe.layers.base import VariationalLayer
from tfp_cpe.layers.point_prior import give_point_priors, point_weights
from tfp_cpe.layers.weight import GaussianWeight, find_gaussians, is_variational
from tfp_cpe.layers.wrapper import uncertain_positions
from tfp_cpe.priors import Prior, WeightInfo
from tfp_cpe.priors.base import weight_infos
from tfp_cpe.priors.in_order import InOrder

INITIAL_SCALE = 0.01
_START_OVER_PRIOR = 1 / 3  # A posterior that starts wider than this hardly lets the data through.


class Handout:
    """A `prior` of a `model`. It may go by the positions of that model's weights, which a copy doesn't keep.

    Args:
        chooses_start: Whether a prior that differs by tensor also sets the scales that each starts with.
    """

    def __init__(self, prior: Prior, model: keras.Model, *, chooses_start: bool) -> None:
        self._prior = prior
        self._chooses_start = chooses_start and prior.is_per_tensor
        weights = model.weights
        self._infos = dict(zip(map(id, weights), weight_infos(model, weights), strict=True))

    def needs_centres(self, source: keras.Layer) -> bool:
        """Return whether the prior of a layer of the model lies around weights, which its copy must then hold."""
        return any(isinstance(self._prior.centre_of(info), np.ndarray) for info in self._uncertain(source))

    def give(self, source: keras.Layer, copy: keras.Layer) -> None:
        """Give the prior of a layer of the model to the variational weights and the point weights of its `copy`."""
        gaussians = find_gaussians(copy)
        infos = dict(zip(gaussians, self._uncertain(source), strict=True)) if gaussians and source.built else {}
        for gaussian, info in infos.items():
            gaussian.info = replace(gaussian.info, index=info.index)
        for layer in variational_layers(copy):
            if self._prior.is_per_tensor:
                layer.set_prior(InOrder([self._prior.for_weight(infos[tensor]) for tensor in find_gaussians(layer)]))
            else:
                layer.set_prior(self._prior)
        if not is_variational(source):
            for gaussian, info in infos.items():
                self._start(gaussian, info)
        if source.built:
            give_point_priors(copy, self._prior, [self._infos[id(weight)] for weight in point_weights(source)])

    def _start(self, gaussian: GaussianWeight, info: WeightInfo) -> None:
        """Set the centre of a tensor that has just become variational, and the scales that it starts with."""
        if gaussian.centre is not None and self._prior.is_centred:
            centre = self._prior.centre_of(info)
            gaussian.centre.assign(np.broadcast_to(0.0 if centre is None else centre, info.shape))
        scale = _START_OVER_PRIOR * gaussian.own_prior.standard_deviation
        if not self._chooses_start or not math.isfinite(scale):
            return
        if gaussian.centre is None:  # Fresh weights have yet to learn, and noise would hinder that.
            scale = min(scale, INITIAL_SCALE)
        gaussian.log_scale.assign(np.full(gaussian.log_scale.shape, math.log(scale)))

    def _uncertain(self, source: keras.Layer) -> list[WeightInfo]:
        """Describe those weights of a layer that have a posterior, or that conversion gives one."""
        if is_variational(source):
            return [in_model(gaussian, self._infos[id(gaussian.mean)]) for gaussian in find_gaussians(source)]
        weights = source.weights
        return [self._infos[id(weights[position])] for position in uncertain_positions(source)]


def in_model(gaussian: GaussianWeight, of_mean: WeightInfo) -> WeightInfo:
    """Describe a variational tensor with the role that its layer gives it, and the place of its mean in a model."""
    return replace(gaussian.info, index=of_mean.index, position=of_mean.position)


def variational_layers(layer: keras.Layer) -> list[VariationalLayer]:
    """Return the variational layers in a layer or a model, at any depth."""
    return [part for part in all_layers(layer) if isinstance(part, VariationalLayer)]
