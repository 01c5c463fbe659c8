"""Mean-field variational inference. `method.py` has its objective, and is the place to start reading."""
