"""What every inference method builds on: tempering, priors, likelihoods, data and `Posterior`."""
