"""What `--model` and `--import` name: our networks, a pretrained one, a `.keras` file, or the user's own code."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import keras

import tfp_cpe as cpe
from tfp_cpe.checks import InputError, known_name
from tfp_cpe.cli.shared_flags import MODELS
from tfp_cpe.networks.model_files import load_model


def is_preset(text: str | None) -> bool:
    """Whether `--model` names a pretrained network on a hub."""
    return text is not None and text.startswith(("hf://", "kaggle://"))


def find_model(text: str, imports: list[str]) -> Any:
    """A Keras model, or a function of the input shape and the number of outputs that makes one."""
    if is_preset(text):
        return functools.partial(cpe.models.pretrained, text)
    if text.lower().endswith((".keras", ".h5")):
        return _from_file(Path(text).expanduser(), imports)
    module, colon, name = text.rpartition(":")
    if not colon:
        return getattr(cpe.models, known_name("model", text, MODELS).replace("-", "_"))
    callables = {key: value for key, value in vars(_module(module)).items() if callable(value)}
    maker = callables[known_name(f"function of {module}", name, callables)]
    if isinstance(maker, keras.Model):
        return maker
    num_required = _count_required_arguments(maker)
    if num_required == 0:
        return maker()
    if num_required != 2:
        raise InputError(f"{text} must take no arguments, or two: the input shape and the number of outputs.")
    return maker


def custom_objects(imports: list[str]) -> dict[str, Any]:
    """The classes and functions in those modules, by the names under which Keras saves them."""
    found = {}
    for name in imports:
        for member in vars(_module(name)).values():
            is_code = inspect.isclass(member) or inspect.isfunction(member)
            if is_code and not member.__module__.startswith("keras."):
                found[keras.saving.get_registered_name(member)] = member
    return found


def _count_required_arguments(function: Callable[..., Any]) -> int:
    positional = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = inspect.signature(function).parameters.values()
    return sum(parameter.kind in positional and parameter.default is parameter.empty for parameter in parameters)


def _from_file(path: Path, imports: list[str]) -> keras.Model:
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}. Check the path.")
    try:
        return load_model(path, custom_objects(imports))
    except InputError:
        raise
    except (KeyError, OSError, TypeError, ValueError) as error:
        if "safe_mode" in str(error):
            raise InputError(
                f"{str(path)!r} holds Python code, as a Lambda layer does, which is never run from a file. Build or "
                "load the model in a function of your own, and pass `--model module:function`."
            ) from None
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{str(path)!r} is no model that Keras 3 can load ({reason}). Save it again.") from None


def _module(name: str) -> ModuleType:
    """Import a module by its name or its file's path. Workers inherit the search path."""
    path = Path(name).expanduser()
    folder = Path().resolve()
    module = name
    if path.suffix == ".py":
        folder = path.parent.resolve()
        module = path.stem
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        return importlib.import_module(module)
    except (ImportError, TypeError, ValueError) as error:
        raise InputError(f"{name!r} can't be imported ({error}). Give a module, or the path of a .py file.") from None
