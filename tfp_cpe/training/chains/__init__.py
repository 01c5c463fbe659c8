"""What the samplers share: their tuning to a posterior's shape, and the running and judging of their chains."""
