"""Bayesian linear regression in closed form: the oracle for every other method."""
