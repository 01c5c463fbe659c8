"""Plain Keras networks that end in logits. Each is called as `f(input_shape, num_outputs)`."""

from tfp_cpe.models.cnn import large_cnn, small_cnn
from tfp_cpe.models.dense import linear, mlp

__all__ = ["large_cnn", "linear", "mlp", "small_cnn"]
