"""Pretrained image networks from KerasHub, rebuilt as ordinary Keras graphs with a fresh head."""

import re
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import keras
import numpy as np
from keras import layers

from tfp_cpe._backend.small_maps import with_small_maps_padded
from tfp_cpe.checks import InputError, whole_number

_EXAMPLE = "hf://timm/resnet18.a1_in1k"
_INSTALL = 'Run `pip install ".[hub]"` in the folder of tfp_cpe, which picks versions that work together.'
_NUM_COLOURS = 3


def pretrained(preset: str, input_shape: Sequence[int], num_outputs: int) -> keras.Model:
    """A pretrained convolutional backbone from KerasHub, with global average pooling and a fresh head of logits.

    The model takes pixels from 0 to 255, and normalises them as the preset was trained. Its nested network is named
    `backbone`, and its last layer `head`. The head starts at 0, since the backbone would unlearn its features to suit
    a random one. A ResNet holds only Keras's own layers, so its files open without KerasHub.

    The commands treat it as a trained model: pass `warm_start=True` to keep its weights. It needs the extra `hub`.

    Args:
        preset: What KerasHub's `from_preset` takes, such as `hf://timm/resnet18.a1_in1k`, or a preset's folder. The
            weights are downloaded once, and then cached.
        input_shape: (height, width, channels), with 3 channels, or 1 for grey images. Images are not resized.
        num_outputs: How many classes or targets there are.

    Returns:
        A Keras model with the preset's weights, all trainable, and no activation at its end.
    """
    height, width, channels = _image_shape(input_shape)
    num_outputs = whole_number("num_outputs", num_outputs)
    hub = _keras_hub()
    normalisation = _normalisation(hub, preset)
    backbone = _backbone(hub, preset, (height, width, _NUM_COLOURS))

    pixels = keras.Input((height, width, channels), name="pixels")
    x = pixels
    if channels == 1:
        x = layers.Concatenate(name="grey_as_colour")([x] * _NUM_COLOURS)
    x = backbone(normalisation(x))
    x = layers.GlobalAveragePooling2D(name="pooling")(x)
    logits = layers.Dense(num_outputs, kernel_initializer="zeros", name="head")(x)
    return keras.Model(pixels, logits, name=model_name(preset))


def takes_pixels(model: keras.Model) -> bool:
    """Whether `pretrained` made this model, or one that it was saved or converted from."""
    names = {layer.name for layer in model.layers}
    return {"pixels", "normalisation", "backbone"} <= names


def _image_shape(input_shape: Sequence[int]) -> tuple[int, int, int]:
    if len(input_shape) != 3 or input_shape[-1] not in (1, _NUM_COLOURS):
        raise InputError(
            "A pretrained network needs images of shape (height, width, 3), or (height, width, 1) if they are grey, "
            f"but the inputs have the shape {tuple(input_shape)}. Give such images, or use another model."
        )
    height, width, channels = input_shape
    return height, width, channels


def _keras_hub() -> ModuleType:
    try:
        import keras_hub
    except ImportError as error:
        if error.name == "keras_hub":
            raise InputError(f"A pretrained network needs KerasHub. {_INSTALL}") from None
        raise InputError(f"KerasHub can't be imported under Keras {keras.__version__} ({error}). {_INSTALL}") from None
    hub: ModuleType = keras_hub
    return hub


def _normalisation(hub: ModuleType, preset: str) -> keras.Layer:
    """The layer that takes pixels to what the preset was trained on."""
    converter = _from_preset(hub.layers.ImageConverter, preset)
    if converter is None:
        raise InputError(
            f"KerasHub doesn't know how {preset!r} normalises images. Choose a convolutional network such as "
            f"{_EXAMPLE!r}, or build the model yourself and pass that."
        )
    scale = 1.0 if converter.scale is None else np.asarray(converter.scale).tolist()
    offset = 0.0 if converter.offset is None else np.asarray(converter.offset).tolist()
    return layers.Rescaling(scale, offset, name="normalisation")


def _backbone(hub: ModuleType, preset: str, image_shape: tuple[int, int, int]) -> keras.Model:
    """The preset's layers in a functional model. KerasHub's own class would be needed to open every saved file."""
    loaded = _from_preset(hub.models.Backbone, preset, image_shape=image_shape)
    is_convolutional = len(loaded.inputs) == 1 and len(loaded.outputs) == 1 and loaded.outputs[0].ndim == 4
    if not is_convolutional:
        raise InputError(
            f"{preset!r} doesn't turn an image into one map of features, which could be pooled. Choose a "
            f"convolutional network such as {_EXAMPLE!r}, or build the model yourself and pass that."
        )
    return with_small_maps_padded(keras.Model(loaded.inputs[0], loaded.outputs[0], name="backbone"))


def _from_preset(kind: Any, preset: str, **options: Any) -> Any:
    try:
        return kind.from_preset(preset, **options)
    except ImportError as error:
        raise InputError(f"A package is missing to load {preset!r} ({error}). {_INSTALL}") from None
    except (OSError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())[:300]
        raise InputError(
            f"KerasHub can't load {preset!r} as an image network ({reason}). Check the connection, and the name, "
            f"which looks like {_EXAMPLE!r}."
        ) from error


def model_name(preset: str) -> str:
    """Return what the network of a `preset` is called, in the letters that Keras allows."""
    last_part = re.split(r"[/\\]", preset.rstrip("/\\"))[-1]
    return re.sub(r"\W", "_", last_part, flags=re.ASCII).strip("_") or "pretrained"
