"""The priors, likelihoods, augmentations and methods that the flags name."""

import argparse
from collections.abc import Iterable
from typing import Any

import keras

import tfp_cpe as cpe
from tfp_cpe.checks import InputError, known_name
from tfp_cpe.cli.models import custom_objects
from tfp_cpe.cli.shared_flags import LIKELIHOODS, PRIORS
from tfp_cpe.data.sources import augmentation_for
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.likelihoods.inference import likelihood_of_task
from tfp_cpe.methods.catalog import METHODS, MethodChoice
from tfp_cpe.study.planning.variant import Model


def priors(arguments: argparse.Namespace, default_kind: str) -> list[cpe.priors.Prior] | None:
    """Return each prior at each scale, or None to leave it to the command. A scale alone is of the `default_kind`."""
    if arguments.prior is None and arguments.prior_scale is None:
        return None
    kinds = [getattr(cpe.priors, PRIORS[name]) for name in arguments.prior or [default_kind]]
    if arguments.prior_scale is None:
        return [kind() for kind in kinds]
    return [kind(scale=scale) for kind in kinds for scale in arguments.prior_scale]


def augmentations(arguments: argparse.Namespace) -> list[str]:
    return [augmentation_for(arguments.data, name) for name in arguments.augment]


def methods(named: Iterable[tuple[str, dict[str, Any]]], imports: list[str]) -> list[MethodChoice]:
    """Return our methods by their names, and the user's as instances of the classes that `--import` finds."""
    imported = {}
    for found in custom_objects(imports).values():
        if isinstance(found, type) and issubclass(found, cpe.Method):
            imported[found.__name__] = found
    chosen: list[MethodChoice] = []
    for name, options in named:
        if known_name("method", name, [*METHODS, *imported]) in imported:
            chosen.append((imported[name](), options))
        else:
            chosen.append((name, options))
    return chosen


def likelihoods(arguments: argparse.Namespace, model: Model) -> list[Likelihood] | list[None]:
    """Return a likelihood for each panel. None leaves it to the targets."""
    if arguments.likelihood or arguments.dispersion:
        return _named_likelihoods(arguments)
    task = _task(arguments)
    if task is None:
        return [None]
    width = None
    if len(arguments.target or ()) > 1:
        width = 1  # Several targets are independent labels.
    elif isinstance(model, keras.Model):
        width = getattr(model, "output_shape", (None,))[-1]
    parameters = arguments.gamma or arguments.noise_scale or [None]
    return [likelihood_of_task(task, parameter, width) for parameter in parameters]


def _task(arguments: argparse.Namespace) -> str | None:
    """The task that is named, or that a likelihood's parameter implies."""
    if arguments.gamma:
        if arguments.task == "regression":
            raise InputError("--gamma is for classification. Leave it out.")
        return "classification"
    if arguments.noise_scale:
        if arguments.task == "classification":
            raise InputError("--noise-scale is for regression. Leave it out.")
        return "regression"
    return arguments.task


def _named_likelihoods(arguments: argparse.Namespace) -> list[Likelihood]:
    """The likelihoods of `--likelihood`, each with every value that a flag gives its free parameter."""
    if arguments.gamma or arguments.task == "classification":
        raise InputError("--likelihood and --dispersion are for regression. Leave them out, or --gamma and --task.")
    kinds = [getattr(cpe.likelihoods, LIKELIHOODS[name]) for name in arguments.likelihood or ["negative-binomial"]]
    by_parameter = {"dispersion": arguments.dispersion, "noise_scale": arguments.noise_scale}
    for parameter, values in by_parameter.items():
        if values and all(kind.free_parameter != parameter for kind in kinds):
            raise InputError(f"None of these likelihoods has a `{parameter}`. Leave it out.")
    named = []
    for kind in kinds:
        values = by_parameter.get(kind.free_parameter)
        if values:
            named += [kind(value) for value in values]
        else:
            named.append(kind())
    return named
