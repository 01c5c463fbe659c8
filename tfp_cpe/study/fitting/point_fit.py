"""How well a model can fit its training data with no prior: the yardstick for underfitting."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

import keras

from tfp_cpe.checks import InputError
from tfp_cpe.layers.conversion import to_plain
from tfp_cpe.layers.weight import is_variational
from tfp_cpe.methods.sgd import SGDPoint
from tfp_cpe.metrics.axis import LAMBDA
from tfp_cpe.priors.learned import start_of
from tfp_cpe.study.planning.parts import Parts
from tfp_cpe.study.planning.spec import FitSpec
from tfp_cpe.training.batches import BATCH_SIZE
from tfp_cpe.training.method import Fit, Run, Target, Training

_NO_PRIOR = 1e12  # As λ.
_LEAST_STEPS = 1000
_LEAST_EPOCHS = 10


def point_spec(spec: FitSpec) -> FitSpec:
    """Return a fit of the spec's model to its training data. Any point's loss is an upper bound on the lowest one."""
    train = spec.parts.train
    return as_point_fit(spec.auxiliary(f"point-{spec.key}", "the point fit", Parts(train, test=train.at_hand[:2])))


def as_point_fit(spec: FitSpec) -> FitSpec:
    """Return the spec with no prior to speak of, and by Adam unless its method has a closed form."""
    spec = replace(spec, prior=start_of(spec.prior), axis=LAMBDA, lam=_NO_PRIOR, callbacks=())
    if spec.method.closed_form:
        return spec
    batches = math.ceil(len(spec.parts.train) / (spec.training.batch_size or BATCH_SIZE))
    epochs = max(math.ceil(_LEAST_STEPS / batches), _LEAST_EPOCHS)
    training = Training(
        epochs=min(spec.training.epochs or epochs, epochs),
        batch_size=spec.training.batch_size,
        optimizer=(keras.optimizers.Adam, {}),
        learning_rate=min(max(spec.num_weights**-0.5, 0.001), 0.03),  # A small model's weights have far to go.
    )
    return replace(spec, method=_PlainPoint(), training=training)


class _PlainPoint(SGDPoint):
    """Trains the means alone of a model that has variational layers."""

    def fit_together(
        self, methods: Sequence[Self], model: keras.Model, target: Target, training: Training, run: Run
    ) -> Iterator[Fit]:
        try:
            plain = to_plain(model) if is_variational(model) else model
        except InputError:
            return iter([Fit(None)])
        return super().fit_together(methods, plain, target, training, run)
