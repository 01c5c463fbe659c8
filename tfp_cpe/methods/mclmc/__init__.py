"""Microcanonical Langevin Monte Carlo on the full batch: the sampler for tables and other small problems."""
