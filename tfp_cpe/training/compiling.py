"""Whether XLA can compile a fit, whose likelihood and prior may be the user's own code."""

import keras
import tensorflow as tf

from tfp_cpe._backend import devices
from tfp_cpe.aliases import Tensor
from tfp_cpe.layers.weight import gaussian_weights, is_variational
from tfp_cpe.networks.layer_state import has_users_code
from tfp_cpe.priors import Prior
from tfp_cpe.priors.term import prior_terms
from tfp_cpe.training.method import Target


def uses_xla(model: keras.Model, target: Target, *, pays_on_cpu: bool, training: bool = False) -> bool:
    """Whether to compile the steps of a fit of `model` to `target` with XLA.

    Args:
        pays_on_cpu: Whether compiling would save time without a GPU too.
        training: The mode in which the steps call the model.
    """
    x, y, weights = target.train.at_hand[:2].parts

    def energy(outputs: Tensor) -> Tensor:
        log_likelihood = tf.reduce_sum(target.likelihood.log_prob_of_model(y, outputs, weights))
        penalties = [tf.cast(penalty, log_likelihood.dtype) for penalty in _penalties(model, target.prior)]
        return sum(penalties) - log_likelihood

    # Our own likelihoods and priors are known to compile, so only a user's are tried.
    is_users_loss = has_users_code(target.likelihood) or has_users_code(target.given_prior)
    loss = energy if is_users_loss else None
    return devices.uses_xla(model, x, pays_on_cpu=pays_on_cpu, training=training, loss=loss)


def _penalties(model: keras.Model, prior: Prior) -> list[Tensor]:
    """The prior's term for each tensor: a KL in a variational model, and −ln p(θ) in a plain one."""
    if is_variational(model):
        return [gaussian.kl() for gaussian in gaussian_weights(model)]
    terms = prior_terms(prior, model)
    return [term.penalty(weight.value) for term, weight in zip(terms, model.trainable_weights, strict=True)]
