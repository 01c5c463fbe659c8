"""How well a model can fit its training data with no prior: the yardstick for underfitting."""

import math
from dataclasses import replace

import keras

from tfp_cpe.checks import InputError
from tfp_cpe.core.batches import BATCH_SIZE
from tfp_cpe.core.method import Fit, Run, Target, Training
from tfp_cpe.layers.conversion import to_plain
from tfp_cpe.layers.weight import is_variational
from tfp_cpe.methods.sgd import SGDPoint
from tfp_cpe.study.job import Job

_NO_PRIOR = 1e12  # As λ.
_STEPS, _EPOCHS = 1000, 10


def point_job(job: Job) -> Job:
    """A fit of the job's model to its training data. Any point's loss is an upper bound on the lowest one."""
    train = job.data["train"]
    data = {"train": train, "test": train.at_hand[:2]}
    job = replace(job, lam=_NO_PRIOR, data=data, key=f"point-{job.key}", name="the point fit", saves_posterior=False)
    if job.method.closed_form:
        return job
    batches = math.ceil(len(train) / (job.training.batch_size or BATCH_SIZE))
    epochs = min(job.training.epochs or math.inf, max(math.ceil(_STEPS / batches), _EPOCHS))
    rate = min(max(job.setting.num_weights**-0.5, 0.001), 0.03)  # A small model's weights have far to go.
    training = Training(int(epochs), job.training.batch_size, (keras.optimizers.Adam, {}), rate)
    return replace(job, method=_PlainPoint(), training=training)


class _PlainPoint(SGDPoint):
    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        try:
            plain = to_plain(model) if is_variational(model) else model
        except InputError:
            return Fit(None)
        return super().fit(plain, target, training, run)
