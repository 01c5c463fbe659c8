"""Inference methods. Each turns a model and data into a `Posterior`, and none imports another."""
