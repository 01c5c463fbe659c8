"""How well a model can fit its training data with no prior: the yardstick for underfitting."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import keras

from tfp_cpe.checks import InputError
from tfp_cpe.layers.conversion import to_plain
from tfp_cpe.layers.weight import is_variational
from tfp_cpe.methods.sgd import SGDPoint
from tfp_cpe.metrics.axis import LAMBDA
from tfp_cpe.priors.learned import start_of
from tfp_cpe.study.fitting.job import Job
from tfp_cpe.training.batches import BATCH_SIZE
from tfp_cpe.training.method import Fit, Training

_NO_PRIOR = 1e12  # As λ.
_STEPS = 1000
_EPOCHS = 10


def point_job(job: Job) -> Job:
    """A fit of the job's model to its training data. Any point's loss is an upper bound on the lowest one."""
    train = job.data["train"]
    data = {"train": train, "test": train.at_hand[:2]}
    return as_point_fit(job.alone(f"point-{job.key}", job.setting, "the point fit", data))


def as_point_fit(job: Job) -> Job:
    """The job with no prior to speak of, and by Adam unless its method has a closed form."""
    train = job.data["train"]
    key = job.key
    setting = replace(job.setting, prior=start_of(job.setting.prior), axis=LAMBDA)
    job = replace(job, fits={key: setting}, lam=_NO_PRIOR, callbacks=())
    if setting.method.closed_form:
        return job
    batches = math.ceil(len(train) / (job.training.batch_size or BATCH_SIZE))
    epochs = min(job.training.epochs or math.inf, max(math.ceil(_STEPS / batches), _EPOCHS))
    rate = min(max(job.setting.num_weights**-0.5, 0.001), 0.03)  # A small model's weights have far to go.
    training = Training(int(epochs), job.training.batch_size, (keras.optimizers.Adam, {}), rate)
    return replace(job, fits={key: replace(setting, method=_PlainPoint())}, training=training)


class _PlainPoint(SGDPoint):
    def fit_together(self, methods: Sequence[Any], model: keras.Model, *problem: Any) -> Iterator[Fit]:
        try:
            plain = to_plain(model) if is_variational(model) else model
        except InputError:
            return iter([Fit(None)])
        return super().fit_together(methods, plain, *problem)
