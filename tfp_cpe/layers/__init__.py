"""Keras layers whose weights have a mean-field Normal posterior."""

from tfp_cpe.layers.convolution import VariationalConv1D, VariationalConv2D, VariationalConv3D
from tfp_cpe.layers.dense import VariationalDense
from tfp_cpe.layers.wrapper import Variational

__all__ = ["Variational", "VariationalConv1D", "VariationalConv2D", "VariationalConv3D", "VariationalDense"]
