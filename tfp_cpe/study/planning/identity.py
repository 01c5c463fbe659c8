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
from tfp_cpe.aliases import Json
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.stream import fingerprints_of
from tfp_cpe.layers.base import VariationalLayer
from tfp_cpe.networks.random_layers import at_means
from tfp_cpe.priors.learned import is_unlearned
from tfp_cpe.random_streams import FixedSeed
from tfp_cpe.study.planning.callbacks import callbacks_for
from tfp_cpe.study.planning.dataset import Dataset
from tfp_cpe.study.planning.setting import Setting
from tfp_cpe.study.planning.spec import FitSpec
from tfp_cpe.training.method import Training

# These differ between two processes that build the same model.
_INCIDENTAL = ("module", "shared_object_id", "code", "build_config", "compile_config", "seed")
_SET_BY_THE_SWEEP = ("name", "seed", "lam", "num_data", "prior")
_SPECIAL = ("dtype", "keras_history", "input_layers", "output_layers")
_OF_OUTPUT = re.compile("path|file|dir|folder|verbose")
_PROBE_EXAMPLES = 16
_PROBE_VALUES = 200
_STEPS = (1, 10, 100, 1000, 10_000, 100_000)


def identify(kind: str, settings: Sequence[Setting]) -> Json:
    """Return what a run of that kind must share with one that it resumes, as plain data."""
    first = settings[0]
    dataset = first.dataset
    procedure = first.procedure
    training = procedure.training
    methods = list({setting.variant.method.label: setting.variant.method.name for setting in settings}.values())
    learns = any(setting.whole.likelihood.is_incomplete or is_unlearned(setting.whole.prior) for setting in settings)
    specs_by_template = {setting.whole.template.token: setting.whole for setting in settings}
    models = {token: _model(spec) for token, spec in specs_by_template.items()}
    identity = {
        "kind": f"{kind} in T" if procedure.axis.tempers_prior else kind,
        "num_draws": procedure.num_draws,
        "folds": _folds(dataset),
        "epochs": training.epochs,
        "batch_size": training.batch_size,
        "callbacks": [_callback(callback) for callback in callbacks_for(procedure.callbacks, "check")],
        "optimizer": _optimizer(training),
        "learning_rate": _learning_rate(training.learning_rate),
        **vars(procedure.start),
        "data": _data(dataset),
        "preprocessing": dataset.whole.preprocessing.to_json(),
        "seed_of_the_noise_estimate": procedure.seeds[0] if learns else None,
        "panels": [_panel(setting, models[setting.whole.template.token]) for setting in settings],
    }
    of_methods = {"methods": methods} if procedure.is_comparison else {"method": " ".join(methods)}
    return of_methods | identity


def _panel(setting: Setting, model: Json) -> Json:
    spec = setting.whole
    panel: Json = {
        "prior": {"class": type(spec.prior).__name__, **keras.saving.serialize_keras_object(spec.prior.get_config())},
        "likelihood": repr(spec.likelihood),
        "augment": setting.augment,
    }
    if setting.variant.prior.is_centred:  # A centre that we give it is among the model's kept weights.
        panel.update(centre_of_the_prior=spec.prior.digest_of_centres)
    if spec.augmentation is not None:  # A sample of its results shows a change to the user's own layers or function.
        sample = spec.augmentation.once(spec.parts.train[:_PROBE_EXAMPLES])
        panel.update(augmentation={"probe_outputs": _some_of(sample.x)})
    return panel | {"model": model}


def _data(dataset: Dataset) -> Json:
    parts = dict(vars(dataset.whole.parts))
    for index, fold in enumerate(dataset.folds):
        if fold.parts.ood is not None:
            parts[f"ood{index}"] = fold.parts.ood
    return {name: None if part is None else digest_of_examples(part) for name, part in parts.items()}


def _folds(dataset: Dataset) -> int | str:
    """Their number, and any choice of rows of the user's own. A new key would not count against an older folder."""
    clusters = dataset.train.clusters
    if clusters is None and not dataset.has_own_splitter:
        return len(dataset.folds)
    arrays = [rows for fold in dataset.folds for rows in fold.rows.values()] or [np.asarray(clusters)]
    return f"{len(dataset.folds)} by a group, a time or a splitter ({_digest(arrays)[:8]})"


def _optimizer(training: Training) -> Json | None:
    if training.optimizer is None:
        return None
    kind, config = training.optimizer
    return {"class": kind.__name__, **_without(config, _SET_BY_THE_SWEEP)}


def _learning_rate(rate: Any) -> float | list[str] | None:
    """A schedule is known by its values at some steps."""
    if rate is None or isinstance(rate, float):
        return rate
    return [f"{float(rate(keras.ops.convert_to_tensor(step))):.4g}" for step in _STEPS]


def _callback(callback: keras.callbacks.Callback) -> Json:
    """Its class, and the arguments that it keeps as attributes, but for those that only say where it writes."""
    names = (name for name in inspect.signature(type(callback)).parameters if not _OF_OUTPUT.search(name))
    kept = {name: getattr(callback, name, None) for name in names}
    return {
        "class": type(callback).__name__,
        **{name: repr(value) for name, value in kept.items() if isinstance(value, bool | int | float | str)},
        **{name: _constants(value) for name, value in kept.items() if inspect.isfunction(value)},
    }


def digest_of_examples(examples: Examples) -> Json:
    """The order matters too: it pairs the terms of an old fit with those of a new one."""
    prints = fingerprints_of(examples)
    return {
        "examples": len(prints),
        "content": _digest([np.sort(prints)]),
        "order": _digest([np.argsort(prints, kind="stable")]),
    }


@random_state_kept()
def _model(spec: FitSpec) -> Json:
    random.seed(0)
    model = spec.template.build()
    kept = model.weights if spec.template.start.warm_start else model.non_trainable_weights
    noise_states = {id(layer.noise_state) for layer in all_layers(model) if isinstance(layer, VariationalLayer)}
    names = {layer.name: f"layer {index}" for index, layer in enumerate(all_layers(model))}
    functions = filter(inspect.isfunction, spec.template.custom_objects.values())
    return {
        "num_weights": spec.num_weights,
        **_without_incidentals(keras.saving.serialize_keras_object(model)["config"], names),
        "constants": sorted(map(_constants, functions)),
        "kept_weights": _digest(weight.numpy() for weight in kept if id(weight) not in noise_states),
        "probe_outputs": _probe(model, spec.parts.train.at_hand[:_PROBE_EXAMPLES]),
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
            key: _without_incidentals(entry, names, key if key in _SPECIAL else within) for key, entry in kept.items()
        }
    if isinstance(config, list | tuple):
        return [_without_incidentals(entry, names, within) for entry in config]
    if isinstance(config, str) and within != "dtype":
        if within:
            return names.get(config, "operation")
        return names.get(config.removesuffix("_function"), config) if config.endswith("_function") else config
    return config


def _without(config: Mapping[str, Any], keys: Sequence[str]) -> Json:
    return {key: value for key, value in config.items() if key not in keys}


def _digest(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).tobytes())
    return digest.hexdigest()
