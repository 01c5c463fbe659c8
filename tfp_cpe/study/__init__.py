"""Sweeps over λ: planning them, running their fits, and judging the results."""
