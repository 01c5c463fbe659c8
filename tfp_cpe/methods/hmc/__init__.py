"""Full-batch Hamiltonian Monte Carlo from `tfp.mcmc`: the reference for small non-linear models."""
