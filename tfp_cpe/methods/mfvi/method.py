"""MFVI as a method of `sweep`, trained through the same pieces that users have."""

import math
from collections.abc import Callable

import keras

from tfp_cpe.core.batches import endless_batches
from tfp_cpe.core.copying import inputs_of
from tfp_cpe.core.likelihoods import Likelihood
from tfp_cpe.core.method import Fit, Method, Target, Training
from tfp_cpe.core.priors import Prior
from tfp_cpe.core.tempering import penalty_weight
from tfp_cpe.layers.conversion import convert, unconverted_notices
from tfp_cpe.layers.weight import gaussian_weights, kl_divergence
from tfp_cpe.methods.mfvi.callback import TemperedELBO
from tfp_cpe.methods.mfvi.optimizer import LEARNING_RATE, ScaledAdam
from tfp_cpe.methods.mfvi.posterior import MeanField
from tfp_cpe.methods.mfvi.schedule import HoldThenAnneal

_BATCH_SIZE = 100


class MFVI(Method):
    """The factorised Gaussian q that minimises F = E_q[mean NLL] + KL(q ‖ prior)/(λN)."""

    def check(self, model: keras.Model, prior: Prior, likelihood: Likelihood) -> list[str]:
        convert(model, prior=prior)
        return unconverted_notices(model)

    def fit(
        self, model: keras.Model, target: Target, training: Training, seed: int, report: Callable[[float], None]
    ) -> Fit:
        model = convert(model, prior=target.prior, initial_scale=min(0.01, target.prior.scale / 3))
        num_data = len(target.train)
        batch_size = min(training.batch_size or _BATCH_SIZE, num_data)
        rate = training.learning_rate or LEARNING_RATE
        schedule = HoldThenAnneal(
            rate=rate if isinstance(rate, float) else None,
            epochs=training.epochs,
            steps_per_epoch=math.ceil(num_data / batch_size),
            kl_weight=penalty_weight(target.lam, num_data),
            report=report,
        )
        # A second handle on the same layers keeps the optimizer's state out of the saved posterior.
        trainer = keras.Model(inputs_of(model), model.outputs[0])
        trainer.compile(
            optimizer=training.build_optimizer() or ScaledAdam(rate),
            loss=target.likelihood,
            steps_per_execution=schedule.block_steps,
        )
        trainer.fit(
            endless_batches(target.train, batch_size, seed),
            epochs=schedule.max_blocks,
            steps_per_epoch=schedule.block_steps,
            callbacks=[TemperedELBO(num_data, target.lam), schedule],
            shuffle=False,
            verbose=0,
        )
        return Fit(
            posterior=MeanField(model, target.likelihood, train=target.train.x),
            kl=float(kl_divergence(model)),
            num_weights=sum(math.prod(gaussian.mean.shape) for gaussian in gaussian_weights(model)),
            steps=schedule.steps_taken,
            trouble=schedule.trouble,
        )
