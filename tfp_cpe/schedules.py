"""Step sizes for `SGLD`. A constant one is just a number."""

from tfp_cpe.methods.sgld.schedules import Cyclical, Polynomial

__all__ = ["Cyclical", "Polynomial"]
