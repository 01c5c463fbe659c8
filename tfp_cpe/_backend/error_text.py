"""What only the text of an error tells, since Keras and TensorFlow raise the same types for many causes.

If they reword a message, their own error reaches the user in place of ours.
"""

import re

import tensorflow as tf

# A full card fails with these in errors of several types, where its libraries ask for memory of their own.
_SIGNS_OF_A_FULL_GPU = re.compile(
    "alloc_failed|out.of.memory|resource_exhausted|oom when allocating|dst tensor is not initialized", re.IGNORECASE
)


def is_from_full_gpu(error: tf.errors.OpError) -> bool:
    """Whether an operation failed for lack of a GPU's memory."""
    return _SIGNS_OF_A_FULL_GPU.search(error.message) is not None


def is_from_empty_lookup(error: tf.errors.FailedPreconditionError) -> bool:
    """Whether a lookup layer was called before it had a vocabulary."""
    return "Table not initialized" in str(error)


def is_from_safe_mode(error: Exception) -> bool:
    """Whether Keras refused to load a file because it holds Python code."""
    return "safe_mode" in str(error)


def unknown_object_name(error: Exception) -> str | None:
    """The name of the class or function that Keras could not find while loading, if that is the cause."""
    match = re.search(r"Could not locate \w+ '([^']+)'", str(error))
    return None if match is None else match[1]
