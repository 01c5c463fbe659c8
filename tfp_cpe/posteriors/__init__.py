"""`Posterior`, the kinds that several methods share, and prediction, saving and serving.

`base.Posterior` is what a user sees. It is built on four private classes, each of which adds one job to the one before:

    network.FrozenNetwork        a model, called at weights that are not its variables' values
    compiling.CompiledNetwork    traces that call
    checking.CheckedNetwork      encodes and checks the data that a user passes
    drawing.DrawnNetwork         runs over draws, and averages them as `average` defines

Where a network has a frozen prefix, `shortcut` runs that once for all the draws.
"""
