"""What all variational layers share: Gaussian weights, their prior, and the state of their noise."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.keras_internals import is_first_call_of_pass, seed_source
from tfp_cpe.aliases import Json, Shape, Tensor
from tfp_cpe.checks import boolean, known_name, positive_number
from tfp_cpe.layers.weight import GaussianWeight, find_gaussians
from tfp_cpe.networks.random_layers import is_sampling
from tfp_cpe.priors import Normal, Prior, WeightInfo
from tfp_cpe.priors.in_order import prior_at
from tfp_cpe.priors.term import as_prior

SCALES = ("free", "tied")

# An entry beside a layer's variables in a file. Files without it are from when the default prior was N(0, 1).
_FAN_IN_BY_DEFAULT = "fan_in_by_default"


class NoiseState(NamedTuple):
    """What fixes a layer's noise in one forward pass: its key, and the number of passes before this one."""

    key: Tensor
    calls: Tensor


class VariationalLayer(keras.layers.Layer):
    """A layer that draws its weights anew for every forward pass. The calls of a shared layer share that draw.

    It samples whether training or not. `tfp_cpe.MeanField` gives draws that stay fixed across batches.

    Args:
        prior: One of `tfp_cpe.priors`, for every weight. `FanIn()` by default.
        initial_scale: The posterior's standard deviation before training.
        centre_prior: Centre the prior on the initial means, and not on 0.
        scales: `free` gives each weight a posterior scale of its own, and `tied` gives each tensor one.
    """

    def __init__(
        self,
        *,
        prior: Prior | None = None,
        initial_scale: float = 0.01,
        centre_prior: bool = False,
        scales: str = "free",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.prior = as_prior(prior)
        self._has_default_prior = prior is None
        self.initial_scale = positive_number("initial_scale", initial_scale)
        self.centre_prior = boolean("centre_prior", centre_prior)
        self.scales = known_name("`scales`", scales, SCALES)

    def get_config(self) -> Json:
        return {
            **super().get_config(),
            "prior": keras.saving.serialize_keras_object(self.prior),
            "initial_scale": self.initial_scale,
            "centre_prior": self.centre_prior,
            "scales": self.scales,
        }

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store[_FAN_IN_BY_DEFAULT] = np.ones((), "int8")

    def load_own_variables(self, store: Any) -> None:
        names = list(store.keys())
        super().load_own_variables({name: store[name] for name in names if name != _FAN_IN_BY_DEFAULT})
        # A layer that the user's own class creates is rebuilt by that code, so its file names no prior.
        if self._has_default_prior and _FAN_IN_BY_DEFAULT not in names:
            self.set_prior(Normal())

    def set_prior(self, prior: Prior) -> None:
        """Give the layer, built or not, another `prior`. A model must be compiled again to train with it."""
        self.prior = prior
        self._has_default_prior = False
        for position, gaussian in enumerate(find_gaussians(self)):
            gaussian.prior = prior_at(prior, position)

    @property
    def _bookkeeping(self) -> list[keras.Variable]:
        """A built layer's weights that are no part of the posterior: those of its KL, its noise and its prior."""
        centres = [gaussian.centre for gaussian in find_gaussians(self) if gaussian.centre is not None]
        return [self.kl_weight, self.noise_state, *centres]

    def _add_state(self) -> None:
        """Create the KL's weight and the state of the noise. Saved models rely on this order."""
        self.kl_weight = self.add_weight(
            name="kl_weight", shape=(), initializer="zeros", trainable=False, autocast=False
        )
        # A weight, since Keras doesn't save a SeedGenerator's state. `keras.utils.set_random_seed` fixes the key.
        key = seed_source().getrandbits(62)
        self.noise_state = self.add_weight(
            name="noise_state",
            shape=(2,),
            dtype="int64",
            initializer=lambda shape, dtype: tf.constant([key, 0], dtype),
            trainable=False,
        )

    def _make_gaussian(self, name: str, mean: keras.Variable, stream: int, info: WeightInfo) -> GaussianWeight:
        """Give `mean` a log-scale and any centre, and make their Gaussian its regularizer."""

        def add_part(part: str, shape: Shape, initializer: Any, *, trainable: bool) -> keras.Variable:
            return self.add_weight(
                name=f"{name}_{part}",
                shape=shape,
                initializer=initializer,
                dtype=mean.dtype,
                trainable=trainable,
                autocast=False,
            )

        initial_log_scale = keras.initializers.Constant(math.log(self.initial_scale))
        shape_of_scales = () if self.scales == "tied" else mean.shape
        log_scale = add_part("log_scale", shape_of_scales, initial_log_scale, trainable=True)
        centre = None
        if self.centre_prior:
            centre = add_part("centre", mean.shape, lambda shape, dtype: tf.identity(mean.value), trainable=False)
        prior = prior_at(self.prior, len(find_gaussians(self)))
        gaussian = GaussianWeight(mean, log_scale, centre, prior, self.kl_weight, self.noise_state, stream, info)
        mean.regularizer = gaussian
        return gaussian

    def _next_noise(self) -> NoiseState | None:
        """Advance the noise, once for each forward pass. None if the layer is to use its means."""
        if not is_sampling():
            return None
        key, calls = tf.unstack(self.noise_state.value)
        if not is_first_call_of_pass(self):
            return NoiseState(key, calls - 1)
        self.noise_state.assign(tf.stack([key, calls + 1]))
        return NoiseState(key, calls)
