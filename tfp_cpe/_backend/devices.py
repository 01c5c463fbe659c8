"""The one place that decides on the device, XLA and precision, for training, evaluation and chains."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from tfp_cpe._backend.error_text import is_from_full_gpu
from tfp_cpe._backend.keras_internals import all_layers, is_deterministic
from tfp_cpe._backend.tracing import is_known_to_compile, traced
from tfp_cpe.checks import InputError, boolean, known_name


@dataclass(frozen=True)
class Choices:
    """The arguments of `configure`, which travel to the workers with each fit."""

    device: str = "auto"
    xla: bool | None = None
    tf32: bool | None = None


_choices = Choices()
_hidden_gpus: list[tf.config.PhysicalDevice] = []
_largest_batch = ContextVar[int | None]("largest_batch", default=None)


def configure(*, device: str = "auto", xla: bool | None = None, tf32: bool | None = None) -> None:
    """Override where and how this package computes, in this process and in the workers that it sends fits to.

    Each call replaces all three choices. A model that you compile yourself follows its own `jit_compile`, and mixed
    precision follows the dtype policy that a model was built with.

    Args:
        device: With `auto`, a GPU is used if TensorFlow sees one, except that the fits of a small table run side by
            side on the CPU's cores. `cpu` hides the GPUs from TensorFlow, which is only possible before its first
            computation. With `gpu`, every fit runs on a GPU, and a run is refused if there is none.
        xla: Whether to compile with XLA. By default a GPU does, and a CPU only for small dense networks. A model that
            XLA can't compile always runs without it.
        tf32: Whether a GPU such as the A100 may round float32 products to 10 bits. By default training may, while
            samplers, curvatures and predictions use all the bits.
    """
    known_name("`device`", device, ("auto", "cpu", "gpu"))
    if xla is not None:
        boolean("xla", xla)
    if tf32 is not None:
        boolean("tf32", tf32)
    adopt(Choices(device=device, xla=xla, tf32=tf32))


def choices() -> Choices:
    """What `configure` last chose in this process."""
    return _choices


def adopt(new: Choices) -> None:
    """Put the choices into effect in this process."""
    global _choices, _hidden_gpus
    if new.device == "cpu" and has_gpu():
        _hidden_gpus = _show_only([])
    elif new.device != "cpu" and _hidden_gpus:
        _hidden_gpus = _show_only(_hidden_gpus)
    if new.tf32 != _choices.tf32:
        tf.config.experimental.enable_tensor_float_32_execution(new.tf32 is not False)
    _choices = new


def _show_only(gpus: list[tf.config.PhysicalDevice]) -> list[tf.config.PhysicalDevice]:
    """Let TensorFlow use those GPUs, and return the ones that it could use before."""
    before = tf.config.get_visible_devices("GPU")
    try:
        tf.config.set_visible_devices(gpus, "GPU")
    except RuntimeError as error:
        raise InputError(
            f"TensorFlow has already started {'without' if gpus else 'on'} the GPU, and can't change that. Restart "
            "this process or worker, and choose the `device` before building a model."
        ) from error
    return before


def visible_gpus() -> list[int]:
    """The numbers of the GPUs that TensorFlow may use, among those that it found."""
    visible = tf.config.get_visible_devices("GPU")
    return [index for index, gpu in enumerate(tf.config.list_physical_devices("GPU")) if gpu in visible]


def has_gpu() -> bool:
    return bool(visible_gpus())


def cap_gpu_memory(megabytes: int) -> None:
    """Let this process take no more than that of its GPU. That is only possible before its first computation."""
    capped = tf.config.LogicalDeviceConfiguration(memory_limit=megabytes)
    for gpu in tf.config.get_visible_devices("GPU"):
        tf.config.set_logical_device_configuration(gpu, [capped])


def device_name() -> str:
    if not has_gpu():
        return "CPU, beside an unused GPU" if has_unused_gpu() else "CPU"
    details = tf.config.experimental.get_device_details(tf.config.get_visible_devices("GPU")[0])
    return f"GPU ({details['device_name']})" if "device_name" in details else "GPU"


def require_chosen_device() -> None:
    if _choices.device == "gpu" and not has_gpu():
        raise InputError(
            "TensorFlow finds no GPU here. Install this package with its extra [gpu], which brings CUDA's libraries, "
            "or leave `device` out."
        )


def has_unused_gpu() -> bool:
    """Whether NVIDIA's driver lists a GPU that TensorFlow did not find, and that the user did not hide."""
    is_hidden = _choices.device == "cpu" or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or tf.config.list_physical_devices("GPU"):
        return False
    program = shutil.which("nvidia-smi")
    if program is None:
        return False
    listing = subprocess.run([program, "--list-gpus"], capture_output=True)
    return listing.stdout.startswith(b"GPU")


def is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, MemoryError | tf.errors.ResourceExhaustedError):
        return True
    return isinstance(error, tf.errors.OpError) and is_from_full_gpu(error)


def allows_xla() -> bool:
    """Whether XLA may be used at all."""
    if _choices.xla is False:
        return False
    if sys.platform == "darwin" and has_gpu():  # Apple's GPU plug-in lacks it.
        return False
    return not is_deterministic()  # Some of its operations have no deterministic form.


def uses_xla(
    model: keras.Model,
    x: Any,
    *,
    pays_on_cpu: bool = False,
    training: bool = False,
    loss: Callable[[Any], Any] | None = None,
) -> bool:
    """Whether to compile work on a model, given a batch of its inputs and the mode that it is called in.

    Args:
        pays_on_cpu: There XLA takes seconds to compile and bypasses oneDNN, so only many tiny operations gain from it.
        loss: A function of the outputs that must compile too.
    """
    if not allows_xla():
        return False
    if not (_choices.xla or pays_on_cpu or has_gpu()):
        return False
    if not all(layer.supports_jit for layer in all_layers(model)):
        return False
    if loss is None and is_known_to_compile(model):
        return True

    def with_gradients(inputs: Any) -> Any:
        with tf.GradientTape() as tape, keras.StatelessScope():
            outputs = model(inputs, training=training)
            if loss is not None:
                outputs = loss(outputs)
        gradients = tape.gradient(outputs, [weight.value for weight in model.trainable_weights])
        return outputs, [tf.convert_to_tensor(gradient) for gradient in gradients if gradient is not None]

    # Keras's `supports_jit` is true of some layers that XLA can't compile, such as bicubic resizing.
    return can_compile(with_gradients, x)


def can_compile(function: Callable[..., Any], *arguments: Any) -> bool:
    """Whether XLA compiles a function for those arguments. It is not run."""
    tensors = tf.nest.map_structure(_as_optional_tensor, arguments)
    try:
        traced(function, jit_compile=True).experimental_get_compiler_ir(*tensors)("hlo")
    except (LookupError, ValueError, tf.errors.OpError):
        return False
    return True


def _as_optional_tensor(value: Any) -> tf.Tensor | None:
    return None if value is None else tf.convert_to_tensor(value)


def turn_off_tf32() -> None:
    """Turn TF32 off, unless the user chose it. Its rounding distorts a sharp posterior, and no diagnostic shows it."""
    tf.config.experimental.enable_tensor_float_32_execution(bool(_choices.tf32))


@contextlib.contextmanager
def full_float32() -> Iterator[None]:
    """`turn_off_tf32` for a while."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    turn_off_tf32()
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


def with_loss_scaling(optimizer: keras.Optimizer, model: keras.Model) -> keras.Optimizer:
    """Wrap the optimizer of a model in float16. Keras goes by the global policy, which a worker doesn't share."""
    is_half = any(layer.compute_dtype == "float16" for layer in all_layers(model))
    return keras.optimizers.LossScaleOptimizer(optimizer) if is_half else optimizer


@contextlib.contextmanager
def without_cudnn(model: keras.Model) -> Iterator[None]:
    """Trace recurrent layers in plain operations. cuDNN's have no second gradient, and can't be served on a CPU."""
    before = {layer: layer.use_cudnn for layer in all_layers(model) if hasattr(layer, "use_cudnn")}
    try:
        for layer in before:
            layer.use_cudnn = False
        yield
    finally:
        for layer, use_cudnn in before.items():
            layer.use_cudnn = use_cudnn


@contextlib.contextmanager
def batches_within(batch_size: int | None) -> Iterator[None]:
    """On a GPU, keep every pass over the data within the user's batch size, so that lowering it saves memory."""
    token = _largest_batch.set(batch_size if has_gpu() else None)
    try:
        yield
    finally:
        _largest_batch.reset(token)


def bounded(batch_size: int) -> int:
    """That size, or less within `batches_within`."""
    largest = _largest_batch.get()
    return min(batch_size, largest) if largest else batch_size
