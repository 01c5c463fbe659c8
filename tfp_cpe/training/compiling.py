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
    x, y, weights = target.train.at_hand[:2].parts

    def energy(outputs: Tensor) -> Tensor:
        log_likelihood = tf.reduce_sum(target.likelihood.log_prob_of_model(y, outputs, weights))
        return sum(tf.cast(own, log_likelihood.dtype) for own in _penalties(model, target.prior)) - log_likelihood

    loss = energy if has_users_code(target.likelihood) or has_users_code(target.given_prior) else None
    return devices.uses_xla(model, x, pays_on_cpu=pays_on_cpu, training=training, loss=loss)


def _penalties(model: keras.Model, prior: Prior) -> list[Tensor]:
    if is_variational(model):
        return [own.kl() for own in gaussian_weights(model)]
    pairs = zip(prior_terms(prior, model), model.trainable_weights, strict=True)
    return [term.penalty(weight.value) for term, weight in pairs]
