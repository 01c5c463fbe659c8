"""`Posterior`, the kinds that several methods share, and prediction, saving and serving."""
