"""The sweep's own copy of the user's model, on which the prior is the only penalty."""

import functools
import itertools
from typing import Any

import keras

from tfp_cpe._backend.heads import head_of
from tfp_cpe._backend.keras_internals import all_layers, is_squashed
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.layers.base import VariationalLayer
from tfp_cpe.layers.logits import Logits, Unlink
from tfp_cpe.likelihoods.base import Likelihood, Units
from tfp_cpe.networks import copying, penalties
from tfp_cpe.networks.behaviour import check_copy
from tfp_cpe.networks.layer_calls import recording_calls
from tfp_cpe.networks.layer_state import copy_state, is_users
from tfp_cpe.networks.probing import outputs_of_first, refuse_hidden_probabilities
from tfp_cpe.notices import Notice, notice
from tfp_cpe.study.planning.target_units import units_layer

_RESHAPES = (keras.layers.Flatten, keras.layers.Identity, keras.layers.Permute, keras.layers.Reshape)
_SQUASHES = ("softmax", "log_softmax", "sigmoid", "log_sigmoid")


def built_copy(model: keras.Model, train: Examples) -> tuple[keras.Model, tuple[int, ...]]:
    """A Sequential or functional copy that is built for the data, and the shape of its outputs for one example."""
    if isinstance(model, keras.Model) and model.built:
        outputs_of_first("train", model, train)
    copy = copying.plain_copy(copying.as_graph(model, train.at_hand.x))
    if not copy.built:
        copy.build((None, *keras.tree.flatten(train.at_hand.x)[0].shape[1:]))
    output_shape = tuple(outputs_of_first("train", copy, train).shape[1:])
    check_copy(model, copy, train.at_hand[:8].x)
    return copy, output_shape


def prepare(
    model: keras.Model,
    train: Examples,
    *,
    logits: bool,
    keep_dropout: bool = False,
    freeze_batchnorm: bool = False,
    units: Units | None = None,
    likelihood: Likelihood | None = None,
) -> tuple[keras.Model, list[Notice]]:
    """Copy a built model without weight regularizers and Dropout, and say what was changed.

    Args:
        logits: Also remove a final softmax or sigmoid.
        units: From `Likelihood.output_units`. The network then predicts the targets standardised, and a fixed layer
            after it restores their units.
        likelihood: Where it takes logarithms and the model's head gives positive outputs, the copy gives their
            logarithms.
    """
    x = train.at_hand[:8].x
    squash = final_squash(model) if logits else None
    linked = likelihood.linked_outputs(head_of(model, x)) if likelihood else ()
    exponential = _final_exponential(model, train) if linked and all(linked) else None

    copy = copying.copy_model(model, functools.partial(_copy_layer, squash, exponential), copy_state)
    penalties.remove_from_built(copy, keep_dropout)
    if freeze_batchnorm:
        _freeze_batchnorm(copy)
    unsquashed = [] if squash is None else [squash.name]
    if logits and is_squashed(outputs_of_first("train", copy, train)):
        unsquashed.append(copying.operations(copy)[-1].name)
        copy = followed_by(copy, Logits())

    rescaling = units_layer(copy, head_of(copy, x), train, units, likelihood) if units else None
    if linked and exponential is None:
        copy = followed_by(copy, Unlink(linked, dtype="float32"))
    if rescaling is not None:
        copy = followed_by(copy, rescaling)
    if likelihood and likelihood.linked_outputs(head_of(copy, x)):
        # These are logarithms by now, though a bound or an offset keeps them above 0.
        copy = followed_by(copy, Unlink(dtype="float32"))
    _refuse_other_penalties(copy, train)
    if logits:
        refuse_hidden_probabilities(copy, train)

    notices = _layer_notices(model, keep_dropout, unsquashed)
    if exponential is not None:
        notices.append(notice("link-removed", link="exponential", layers=[exponential.name]))
    elif linked:
        notices.append(notice("link-undone", layers=[copying.operations(model)[-1].name]))
    return copy, notices


def _copy_layer(squash: keras.Layer | None, exponential: keras.Layer | None, layer: keras.Layer) -> keras.Layer:
    """A copy of `layer` with no regularizers, and with no activation if it is one of the other two."""
    if layer is squash and isinstance(layer, keras.layers.Softmax):
        return keras.layers.Identity(name=layer.name, dtype=layer.dtype_policy)
    config = penalties.without_regularizers(layer.get_config())
    if layer is squash or layer is exponential:
        config.update(activation="linear")
    return copying.rebuild(layer, config)


def _freeze_batchnorm(model: keras.Model) -> None:
    for layer in all_layers(model):
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False


def _layer_notices(model: keras.Model, keeps_dropout: bool, unsquashed: list[str]) -> list[Notice]:
    layers = copying.leaf_layers(model)
    names_by_code = {
        "regularizers-dropped": penalties.regularized_layers(model),
        "dropout-off": [] if keeps_dropout else penalties.dropout_layers(model),
        "prior-replaced": [layer.name for layer in layers if isinstance(layer, VariationalLayer)],
        "constrained": [layer.name for layer in layers if _is_constrained(layer)],
        "squash-removed": unsquashed,
    }
    return [notice(code, layers=names) for code, names in names_by_code.items() if names]


def _is_constrained(layer: keras.Layer) -> bool:
    config = layer.get_config()
    has_constraint = bool(config.get("kernel_constraint") or config.get("bias_constraint"))
    return has_constraint or isinstance(layer, keras.layers.SpectralNormalization)


def final_squash(model: keras.Model) -> keras.Layer | None:
    """The layer that ends a built model in a softmax or sigmoid, if only reshaping follows it."""
    for step in reversed(copying.operations(model)):
        activation = getattr(getattr(step, "activation", None), "__name__", None)
        if isinstance(step, keras.layers.Softmax) or activation in _SQUASHES:
            return step
        is_idle = isinstance(step, keras.layers.Activation) and activation == "linear"
        only_reshapes = isinstance(step, _RESHAPES) or type(step).__name__ in ("Reshape", "Squeeze")
        if not (is_idle or only_reshapes or isinstance(step, penalties.DROPOUTS)):
            break
    return None


def scales_its_inputs(model: Any) -> bool:
    """Whether a model rescales or normalises before its first trainable layer, and so expects raw inputs."""
    if not isinstance(model, keras.Model):
        return False
    steps = copying.operations(model) if copying.is_graph(model) else [model]
    untrained = list(itertools.takewhile(lambda step: not getattr(step, "trainable_weights", None), steps))
    inside = [part for step in steps[len(untrained) :][:1] for part in all_layers(step)]
    return any(isinstance(step, keras.layers.Rescaling | keras.layers.Normalization) for step in untrained + inside)


def _final_exponential(model: keras.Model, train: Examples) -> keras.Layer | None:
    """The last layer, if its activation is the exponential and it acts nowhere else in the model."""
    last = copying.operations(model)[-1]
    if getattr(last, "activation", None) is not keras.activations.exponential or is_users(last):
        return None
    with recording_calls([last]) as calls:
        outputs_of_first("train", model, train)
    is_recurrent = isinstance(last, keras.layers.RNN)  # Its activation acts on its state too.
    return last if len(calls) == 1 and not is_recurrent else None


def followed_by(model: keras.Model, layer: keras.Layer) -> keras.Model:
    return keras.Model(copying.inputs_of(model), layer(model.outputs[0]), name=model.name)


def _refuse_other_penalties(model: keras.Model, train: Examples) -> None:
    """Find by running the model what its configs don't show."""
    with keras.StatelessScope(collect_losses=True) as scope:
        model(keras.tree.map_structure(keras.ops.convert_to_tensor, train.at_hand[:8].x), training=True)
    if scope.losses:
        raise InputError(
            "The prior must be the only penalty, but an `activity_regularizer` or `add_loss` adds to the loss of "
            f"{model.name!r}. Remove it."
        )
