"""What makes two runs the same, by content: all but their values of λ, their seeds and where they run."""

import hashlib
import inspect
import math
import random
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from tfp_cpe._backend import noise
from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.stream import fingerprints_of
from tfp_cpe.layers.base import VariationalLayer
from tfp_cpe.networks.random_layers import at_means
from tfp_cpe.priors.learned import is_unlearned
from tfp_cpe.random_streams import FixedSeed
from tfp_cpe.study.planning.callbacks import callbacks_for
from tfp_cpe.study.planning.plan import Plan
from tfp_cpe.study.planning.settings import Setting

# These differ between two processes that build the same model.
_INCIDENTAL = ("module", "shared_object_id", "code", "build_config", "compile_config", "seed")
_SET_BY_THE_SWEEP = ("name", "seed", "lam", "num_data", "prior")
_SPECIAL = ("dtype", "keras_history", "input_layers", "output_layers")
_OF_OUTPUT = re.compile("path|file|dir|folder|verbose")
_PROBE_EXAMPLES = 16
_PROBE_VALUES = 200
_STEPS = (1, 10, 100, 1000, 10_000, 100_000)


def identify(plan: Plan) -> dict[str, Any]:
    request = plan.request
    settings = plan.settings
    whole, *folds = plan.data.splits
    training = request.training
    data = whole.data
    names = [own.name for own in request.methods]
    optimizer = training.optimizer
    rate = training.learning_rate
    learns = any(setting.likelihood.is_incomplete or is_unlearned(setting.prior) for setting in settings)
    parts = {name: data.get(name) for name in request.parts}
    parts |= {f"ood{index}": own.data["ood"] for index, own in enumerate(folds) if "ood" in own.data}
    templates = {id(setting.template): setting for setting in settings}
    models = {key: _model(setting, data["train"]) for key, setting in templates.items()}
    return {
        "kind": plan.kind + " in T" * request.axis.tempers_prior,
        **({"methods": names} if plan.kind == "comparison" else {"method": " ".join(names)}),
        "num_draws": request.num_draws,
        "folds": _folds(plan),
        "epochs": training.epochs,
        "batch_size": training.batch_size,
        "callbacks": [_callback(own) for own in callbacks_for(request.callbacks, "check")],
        "optimizer": optimizer and {"class": optimizer[0].__name__, **_without(optimizer[1], _SET_BY_THE_SWEEP)},
        "learning_rate": rate if isinstance(rate, float | None) else _rates(rate),
        **vars(settings[0].template.start),
        "data": {name: None if part is None else digest_of_examples(part) for name, part in parts.items()},
        "preprocessing": settings[0].preprocessing.to_json(),
        "seed_of_the_noise_estimate": request.seeds[0] if learns else None,
        "panels": [
            {
                "prior": {
                    "class": type(setting.prior).__name__,
                    **keras.saving.serialize_keras_object(setting.prior.get_config()),
                },
                "likelihood": repr(setting.likelihood),
                "augment": setting.augment,
                **_augmentation(setting, data["train"]),
                "model": models[id(setting.template)],
            }
            for setting in settings
        ],
    }


def _folds(plan: Plan) -> int | str:
    """Their number, and any choice of rows of the user's own. A new key would not count against an older folder."""
    whole, *folds = plan.data.splits
    if whole.clusters is None and not hasattr(plan.request.folds, "split"):
        return len(folds)
    arrays = [rows for fold in folds for rows in fold.rows.values()] or [np.asarray(whole.clusters)]
    return f"{len(folds)} by a group, a time or a splitter ({_digest(arrays)[:8]})"


def _callback(callback: keras.callbacks.Callback) -> dict[str, Any]:
    """Its class, and the arguments that it keeps as attributes, but for those that only say where it writes."""
    names = (name for name in inspect.signature(type(callback)).parameters if not _OF_OUTPUT.search(name))
    kept = {name: getattr(callback, name, None) for name in names}
    return {
        "class": type(callback).__name__,
        **{name: repr(value) for name, value in kept.items() if isinstance(value, bool | int | float | str)},
        **{name: _constants(value) for name, value in kept.items() if inspect.isfunction(value)},
    }


def _augmentation(setting: Setting, train: Examples) -> dict[str, Any]:
    """A sample of its results, which shows a change to the user's own layers or function."""
    if setting.augmentation is None:
        return {}
    return {"augmentation": {"probe_outputs": _some_of(setting.augmentation.once(train[:_PROBE_EXAMPLES]).x)}}


def digest_of_examples(examples: Any) -> dict[str, Any]:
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
    model = setting.template.build()
    kept = model.weights if setting.template.start.warm_start else model.non_trainable_weights
    noise_states = {id(layer.noise_state) for layer in all_layers(model) if isinstance(layer, VariationalLayer)}
    names = {layer.name: f"layer {index}" for index, layer in enumerate(all_layers(model))}
    return {
        "num_weights": setting.num_weights,
        **_without_incidentals(keras.saving.serialize_keras_object(model)["config"], names),
        "constants": sorted(
            _constants(own) for own in setting.template.custom_objects.values() if inspect.isfunction(own)
        ),
        "kept_weights": _digest(weight.numpy() for weight in kept if id(weight) not in noise_states),
        "probe_outputs": _probe(model, train.at_hand[:_PROBE_EXAMPLES]),
    }


def _probe(model: keras.Model, sample: Examples) -> list[float]:
    """Outputs at fixed weights, which show a change to a custom layer's code."""

    def fixed(shape: Any, stream: int) -> Any:
        standard = noise.normal_array(np.array(shape, np.int32), FixedSeed.WEIGHTS_OF_THE_IDENTITY, stream)
        return standard / np.sqrt(np.prod(shape[:-1]))

    state = [(weight, fixed(weight.shape, index)) for index, weight in enumerate(model.trainable_weights)]
    with keras.StatelessScope(state), at_means():
        outputs = model(keras.tree.map_structure(keras.ops.convert_to_tensor, sample.x), training=False)
    return _some_of(outputs)


def _some_of(outputs: Any) -> list[float]:
    values = np.nan_to_num(np.asarray(outputs, np.float64)).ravel()
    return values[:: math.ceil(len(values) / _PROBE_VALUES)].tolist()


def _constants(function: Any) -> list[str]:
    """The numbers in a function's code and closure. Its bytecode would differ between Pythons."""
    held = [*function.__code__.co_consts, *(cell.cell_contents for cell in function.__closure__ or ())]
    return sorted(repr(value) for value in held if isinstance(value, float))


def _without_incidentals(config: Any, names: dict[str, str], within: str = "") -> Any:
    """Keras numbers its layers' names through a whole process, so they are replaced by positions."""
    if isinstance(config, dict):
        kept = _without(config, _INCIDENTAL if within == "dtype" else ("name", *_INCIDENTAL))
        return {
            key: _without_incidentals(item, names, key if key in _SPECIAL else within) for key, item in kept.items()
        }
    if isinstance(config, list | tuple):
        return [_without_incidentals(item, names, within) for item in config]
    if isinstance(config, str) and within != "dtype":
        if within:
            return names.get(config, "operation")
        return names.get(config.removesuffix("_function"), config) if config.endswith("_function") else config
    return config


def _rates(schedule: Any) -> list[str]:
    return [f"{float(schedule(keras.ops.convert_to_tensor(step))):.4g}" for step in _STEPS]


def _without(config: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in keys}


def _digest(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).tobytes())
    return digest.hexdigest()
