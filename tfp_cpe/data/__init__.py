"""Data sets as NumPy arrays."""

from tfp_cpe.data.embedded import demo
from tfp_cpe.data.sources import load
from tfp_cpe.data.splits import Splits

__all__ = ["Splits", "demo", "load"]
