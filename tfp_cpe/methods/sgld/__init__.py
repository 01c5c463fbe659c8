"""Stochastic gradient Langevin dynamics."""
