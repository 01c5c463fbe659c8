"""Stochastic weight averaging, and the Gaussians that SWAG fits to its iterates."""
