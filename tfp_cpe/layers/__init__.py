"""Keras layers whose kernels and biases have a mean-field Normal posterior."""

from tfp_cpe.layers.convolution import VariationalConv1D, VariationalConv2D, VariationalConv3D
from tfp_cpe.layers.dense import VariationalDense

__all__ = ["VariationalConv1D", "VariationalConv2D", "VariationalConv3D", "VariationalDense"]
