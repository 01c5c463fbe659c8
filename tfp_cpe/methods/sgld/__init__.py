"""Stochastic gradient Langevin dynamics.

optimizer      the update, as a Keras optimizer, with its equation
schedules      its step sizes
collector      the callback that keeps draws during stock `model.fit`
sampler        the same update as a sweep's chain, and that chain at a given rate
self_tuning    the chain that finds its own masses, step and friction
method         chooses between those two
"""
