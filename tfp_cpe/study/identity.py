"""What makes two runs the same, by content: all but their values of λ, their seeds and where they run."""

import hashlib
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from tfp_cpe._lazy import random_state_kept
from tfp_cpe.core import noise
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.keras_internals import all_layers
from tfp_cpe.core.method import Training
from tfp_cpe.core.stream import fingerprints_of
from tfp_cpe.layers.base import at_means
from tfp_cpe.study.plan import Setting

# These differ between two processes that build the same model.
_INCIDENTAL = ("name", "module", "shared_object_id", "code", "build_config", "compile_config")
_SET_BY_THE_SWEEP = ("name", "seed", "lam", "num_data", "prior")
_PROBE_SIZE = 64


def identify(
    settings: Sequence[Setting], data: Mapping[str, Examples | None], training: Training, first_seed: int
) -> dict[str, Any]:
    optimizer, rate = training.optimizer, training.learning_rate
    blueprints = {id(setting.blueprint): setting for setting in settings}
    models = {key: _model(setting, data["train"]) for key, setting in blueprints.items()}
    return {
        "epochs": training.epochs,
        "batch_size": training.batch_size,
        "optimizer": optimizer and {"class": optimizer[0].__name__, **_without(optimizer[1], _SET_BY_THE_SWEEP)},
        "learning_rate": rate if isinstance(rate, float | None) else _described(rate),
        **vars(settings[0].blueprint.start),
        "data": {name: None if data.get(name) is None else _data(data[name]) for name in data},
        "preprocessing": settings[0].preprocessing.to_json(),
        "seed_of_the_noise_estimate": first_seed if any(setting.lacks_noise_scale for setting in settings) else None,
        "panels": [
            {
                "prior": _described(setting.prior),
                "likelihood": repr(setting.likelihood),
                "augment": setting.describe()["augment"],
                "model": models[id(setting.blueprint)],
            }
            for setting in settings
        ],
    }


def _data(examples: Any) -> dict[str, Any]:
    """The order matters too: it pairs the terms of an old fit with those of a new one."""
    prints = fingerprints_of(examples)
    return {
        "examples": len(prints),
        "content": _digest([np.sort(prints)]),
        "order": _digest([np.argsort(prints, kind="stable")]),
    }


@random_state_kept()
def _model(setting: Setting, train: Any) -> dict[str, Any]:
    random.seed(0)
    model = setting.blueprint.build()
    kept = model.weights if setting.blueprint.start.warm_start else model.non_trainable_weights
    names = {layer.name: f"layer {index}" for index, layer in enumerate(all_layers(model))}
    return {
        "num_weights": setting.num_weights,
        **_without_incidentals(keras.saving.serialize_keras_object(model)["config"], names),
        "kept_weights": _digest(weight.numpy() for weight in kept if weight.name != "noise_state"),
        "probe_outputs": _probe(model, train.at_hand[:1]),
    }


def _probe(model: keras.Model, like: Examples) -> list[float]:
    """Outputs for fixed weights and inputs, which show a change to a custom layer's code."""

    def filled(shape: Any, stream: int) -> Any:
        return noise.normal_array(np.array(shape, np.int32), 0, stream)

    def stand_in(part: Any) -> Any:
        return keras.ops.convert_to_tensor(filled(part.shape, 0).clip(0, 0.9).astype(part.dtype))  # Also a valid index.

    weights = enumerate(model.trainable_weights, 1)
    state = [(weight, filled(weight.shape, i) / np.sqrt(np.prod(weight.shape[:-1]))) for i, weight in weights]
    with keras.StatelessScope(state), at_means():
        outputs = model(keras.tree.map_structure(stand_in, like.x), training=False)
    return np.nan_to_num(np.asarray(outputs, np.float64)).ravel()[:_PROBE_SIZE].tolist()


def _without_incidentals(config: Any, names: dict[str, str], is_reference: bool = False) -> Any:
    """Keras numbers its layers' names through a whole process, so they are replaced by positions."""
    if isinstance(config, dict):
        references = ("keras_history", "input_layers", "output_layers")
        own = _without(config, _INCIDENTAL).items()
        return {key: _without_incidentals(item, names, is_reference or key in references) for key, item in own}
    if isinstance(config, list | tuple):
        return [_without_incidentals(item, names, is_reference) for item in config]
    return names.get(config, "operation") if is_reference and isinstance(config, str) else config


def _described(item: Any) -> dict[str, Any]:
    config = keras.saving.serialize_keras_object(item.get_config())
    return {"class": type(item).__name__, **_without(config, ["name"])}


def _without(config: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in keys}


def _digest(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).tobytes())
    return digest.hexdigest()
