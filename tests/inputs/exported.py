"""Fitting a linear model to a table in closed form, and asking its SavedModel."""

import numpy as np
import tensorflow as tf

import tfp_cpe as cpe


def exact_study(x, y, noise=0.1, **options):
    """A sweep whose last fifth of the rows is its test data."""
    cut = len(y) * 4 // 5
    options = {"likelihood": cpe.likelihoods.Gaussian(noise), "missing": "impute"} | options
    parts = (x[:cut], y[:cut]), (x[cut:], y[cut:])
    return cpe.sweep(cpe.models.linear, *parts, method="exact", lams=[1], point_fit=False, verbose=False, **options)


def exported(posterior, folder):
    posterior.export(folder / "served")
    return tf.saved_model.load(str(folder / "served"))


def served(model, **columns):
    """The results of a SavedModel for lists of texts or of numbers."""
    tensors = {
        name: tf.constant(list(values), tf.string if isinstance(values[0], str) else tf.float64)
        for name, values in columns.items()
    }
    return {name: result.numpy() for name, result in model.serve(tensors).items()}


def assert_same(results, prediction):
    for name in ("mean", "aleatoric", "epistemic", "total"):
        np.testing.assert_allclose(results[name], getattr(prediction, name), rtol=1e-4, atol=1e-5)
