"""A variational twin for any Keras layer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import keras
import tensorflow as tf

from tfp_cpe._backend.keras_internals import all_layers, take_calls_like
from tfp_cpe.aliases import Json, Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.layers.base import NoiseState, VariationalLayer
from tfp_cpe.layers.weight import GaussianWeight, is_variational
from tfp_cpe.networks.behaviour import refuse_stateful
from tfp_cpe.networks.penalties import drop_regularizers
from tfp_cpe.networks.roles import is_normalisation
from tfp_cpe.priors import Prior
from tfp_cpe.priors.base import weight_infos
from tfp_cpe.random_streams import wrapper_streams


@keras.saving.register_keras_serializable("tfp_cpe")
class Variational(VariationalLayer):
    """Gives a layer's trainable weights, at any depth, a mean-field Normal posterior.

    The layer's own weights become the means, and its regularizers are dropped. It is called as before, at one draw
    for the whole batch and every time step. Normalisation layers inside it keep point weights.

    >>> attention = Variational(keras.layers.MultiHeadAttention(num_heads=2, key_dim=4))
    >>> tokens = keras.Input((5, 8))
    >>> attention(tokens, tokens, use_causal_mask=True).shape
    (None, 5, 8)

    Args:
        layer: Such as an Embedding, attention, a depthwise convolution, an LSTM, or a layer of your own.
        positions: Which of `layer.weights` to make uncertain, if not all of those.
        prior, initial_scale, centre_prior, scales: As for `VariationalDense`.
        kwargs: As for any Keras layer.
    """

    _is_dense = True  # As far as its layer is, which is asked too.

    def __init__(
        self,
        layer: keras.Layer,
        *,
        positions: Sequence[int] | None = None,
        prior: Prior | None = None,
        initial_scale: float = 0.01,
        centre_prior: bool = False,
        scales: str = "free",
        **kwargs: Any,
    ) -> None:
        if not isinstance(layer, keras.Layer):
            raise InputError(f"`layer` must be a Keras layer, such as Embedding(100, 8). Received: {layer!r}.")
        refuse_stateful(layer)
        kwargs.setdefault("dtype", layer.variable_dtype)
        kwargs.setdefault("autocast", False)
        super().__init__(prior=prior, initial_scale=initial_scale, centre_prior=centre_prior, scales=scales, **kwargs)
        self.layer = layer
        self.positions = None if positions is None else list(positions)
        self.supports_masking = True
        self._frozen = frozenset[int]()
        take_calls_like(self, layer)
        if all(part.built for part in all_layers(layer)):
            self._add_gaussians()

    def build(self, input_shape: Any) -> None:
        if not self.built:
            self.layer.build(input_shape)
            self._add_gaussians()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self.built:  # Many layers create weights only when they are first called.
            symbolic_args, symbolic_kwargs = keras.tree.map_structure(_symbolic, (args, kwargs))
            self.layer(*symbolic_args, **symbolic_kwargs)
            self._add_gaussians()
        return super().__call__(*args, **kwargs)

    def call(self, *args: Any, **kwargs: Any) -> Any:
        state = self._next_noise()
        if state is None:
            return self.layer(*args, **kwargs)
        variables = self.layer.variables
        with keras.StatelessScope(self._drawn_values(variables, state), collect_losses=True) as scope:
            before = [scope.get_current_value(variable) for variable in variables]
            outputs = self.layer(*args, **kwargs)
        for variable, value in zip(variables, before, strict=True):
            updated = scope.get_current_value(variable)
            if updated is not value:  # Such as BatchNorm's statistics.
                if isinstance(variable.regularizer, GaussianWeight):
                    raise rewriting_error(self.layer)
                variable.assign(updated)
        for loss in scope.losses:
            self.add_loss(loss)
        return outputs

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        return self.layer(*args, **kwargs)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return self.layer.compute_output_shape(input_shape)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> None:
        """The wrapped layer has put its mask on the outputs."""

    def get_config(self) -> Json:
        config = super().get_config()
        config.pop("autocast", None)
        config.update(layer=keras.saving.serialize_keras_object(self.layer), positions=self.positions)
        # Keras's files forget which weights of a layer were frozen.
        frozen = [position for position, weight in enumerate(self.layer.weights) if not weight.trainable]
        if frozen and self.trainable:
            config.update(frozen=frozen)
        return config

    @classmethod
    def from_config(cls, config: Json) -> Self:
        config = dict(config)
        layer = keras.saving.deserialize_keras_object(config.pop("layer"))
        frozen = config.pop("frozen", ())
        wrapper = cls(layer=layer, **config)
        wrapper._frozen = frozenset(frozen)
        wrapper._freeze()
        return wrapper

    def _means(self) -> list[keras.Variable]:
        """The wrapped layer's weights that are posterior means."""
        if self.positions is None:
            return []
        weights = self.layer.weights
        return [weights[position] for position in self.positions]

    def _drawn_values(
        self, variables: Sequence[keras.Variable], state: NoiseState
    ) -> list[tuple[keras.Variable, Tensor]]:
        """Pair each variable with its value in this forward pass: a draw for a mean, and otherwise what it holds."""
        # A scope hides the one around it, so it needs every variable's present value.
        values = {id(variable): tf.convert_to_tensor(variable.value) for variable in variables}
        for position, mean in zip(self.positions or (), self._means(), strict=True):
            draw_stream, _ = wrapper_streams(position)
            values[id(mean)] += mean.regularizer.perturbation(state.key + draw_stream, state.calls)
        return [(variable, values[id(variable)]) for variable in variables]

    def _freeze(self) -> None:
        """Freeze again the weights that were frozen when the layer was saved."""
        if not self.built:
            return
        for position, weight in enumerate(self.layer.weights):
            if position in self._frozen:
                weight.trainable = False

    def _add_gaussians(self) -> None:
        if is_variational(self.layer):
            raise InputError(f"{self.layer.name!r} is variational already. Use it as it is, or share one wrapper.")
        if self.positions is None:
            self.positions = uncertain_positions(self.layer)
        self._add_state()
        drop_regularizers(self.layer)
        means = self._means()
        for position, mean, info in zip(self.positions, means, weight_infos(self.layer, means), strict=True):
            _, kl_stream = wrapper_streams(position)
            self._make_gaussian(f"weight{position}", mean, kl_stream, replace(info, index=None, position=None))
        for part in all_layers(self.layer):
            if getattr(part, "lora_enabled", False):
                _save_unmerged(part)
        self.built = True
        self._freeze()


def uncertain_positions(layer: keras.Layer) -> list[int]:
    """Which of a built layer's weights get a posterior: the trainable ones, outside normalisation layers."""
    normalising: set[int] = set()
    for part in all_layers(layer):
        if is_normalisation(part):
            normalising.update(id(weight) for weight in part.weights)
    positions = []
    for position, weight in enumerate(layer.weights):
        if weight.trainable and id(weight) not in normalising and "float" in weight.dtype:
            positions.append(position)
    return positions


def rewriting_error(layer: keras.Layer) -> InputError:
    """The refusal of a layer that assigns to its own trainable weights."""
    return InputError(
        f"{layer.name!r} rewrites its own weights, as spectral normalisation does, which would move their means by "
        "each draw. Leave it out of the conversion with `only`, or remove it."
    )


def _save_unmerged(layer: keras.Layer) -> None:
    """Have a layer save its LoRA factors as they are, since they are posterior means.

    Keras would merge them into the kernel and load them as 0, and it gives a wrapper no say in that.
    """

    def save(store: Any) -> None:
        for index, weight in enumerate(layer.weights):
            store[str(index)] = weight

    def load(store: Any) -> None:
        if len(store.keys()) < len(layer.weights):  # The files of version 0.1 hold them merged.
            type(layer).load_own_variables(layer, store)
            return
        for index, weight in enumerate(layer.weights):
            weight.assign(store[str(index)])

    vars(layer).update(save_own_variables=save, load_own_variables=load)


def _symbolic(value: Any) -> Any:
    """A placeholder for an array or a tensor. Any other argument stays as it is."""
    is_array = hasattr(value, "shape") and hasattr(value, "dtype")
    return keras.KerasTensor(tuple(value.shape), value.dtype) if is_array else value
