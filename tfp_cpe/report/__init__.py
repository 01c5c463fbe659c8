"""Figures and terminal output, drawn from a run folder alone. Needs no TensorFlow."""
