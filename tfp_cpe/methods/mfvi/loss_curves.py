"""The callback that follows the Gibbs and Bayes losses through stock `model.fit`."""

import keras
import pandas as pd
from matplotlib.axes import Axes

from tfp_cpe.aliases import Data, Logs
from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.inputs.gathering import as_examples
from tfp_cpe.layers.weight import is_variational
from tfp_cpe.likelihoods.base import Likelihood, as_likelihood
from tfp_cpe.methods.mfvi.posterior import MeanField
from tfp_cpe.metrics.losses import bayes_statistic, gibbs_statistic
from tfp_cpe.posteriors.base import Posterior
from tfp_cpe.posteriors.point import Point
from tfp_cpe.report.figures.fits import draw_losses_by_epoch


class LossCurves(keras.callbacks.Callback):
    """Adds `gibbs_train`, `gibbs_test` and `bayes_test` to each epoch's logs, and plots them.

    The Gibbs loss is that of a single draw from the posterior, and the Bayes loss that of the average over draws.
    Every epoch uses the same noise for its draws, so only training moves the curves, and it is not affected. A model
    with no variational layers is a single draw, whose two test losses are equal. List this callback before those
    that read its logs, such as `EarlyStopping("bayes_test", mode="min")`.

    >>> import numpy as np
    >>> import tfp_cpe as cpe
    >>> data = np.eye(4), np.arange(4)
    >>> model = cpe.to_variational(cpe.models.linear((4,), 4))
    >>> model.compile("adam", cpe.likelihoods.Categorical())
    >>> curves = LossCurves(data, data)
    >>> _ = model.fit(*data, epochs=2, callbacks=[cpe.TemperedELBO(4), curves], verbose=0)
    >>> curves.table["epoch"].tolist()
    [1, 2]

    Args:
        train, test: Each a pair `(x, y)`, or a batched `tf.data.Dataset`. Every draw passes over both in every epoch,
            so a sample of a large training set saves time.
        num_draws: How many draws measure the losses.
        likelihood: By default the loss that the model was compiled with.
    """

    def __init__(self, train: Data, test: Data, *, num_draws: int = 16, likelihood: Likelihood | None = None) -> None:
        super().__init__()
        self._given_train = train
        self._given_test = test
        self._num_draws = whole_number("num_draws", num_draws)
        self._likelihood = as_likelihood(likelihood) if likelihood else None
        self._rows: dict[int, dict[str, float]] = {}
        self._posterior: Posterior | None = None

    @property
    def table(self) -> pd.DataFrame:
        """A row for each `epoch`, counted from 1, with the three losses and their standard errors."""
        return pd.DataFrame([{"epoch": epoch + 1, **row} for epoch, row in sorted(self._rows.items())])

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draw the three losses against the epoch, with 95% intervals, on `axes` or in a new pyplot figure."""
        if not self._rows:
            raise InputError("There is nothing to plot yet. Pass this callback to `model.fit` first.")
        if axes is None:
            from matplotlib import pyplot  # Only here, since it picks a display backend.

            axes = pyplot.figure(layout="constrained").add_subplot()
        draw_losses_by_epoch(self.table, axes)
        return axes

    def on_train_begin(self, logs: Logs = None) -> None:
        if not isinstance(self._likelihood or self.model.loss, Likelihood):
            raise InputError(
                "`LossCurves` needs a likelihood. Compile with one of `tfp_cpe.likelihoods`, or pass `likelihood`."
            )
        self._train = as_examples("train", self._given_train, self.model)
        self._test = as_examples("test", self._given_test, self.model)
        self._posterior = None

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        posterior = self._present_posterior()
        train, test = posterior.log_likelihoods(self._train, self._test, num_draws=self._num_draws)
        losses = {
            "gibbs_train": gibbs_statistic(train).estimate(),
            "gibbs_test": gibbs_statistic(test).estimate(),
            "bayes_test": bayes_statistic(test).estimate(),
        }
        values = {name: loss.value for name, loss in losses.items()}
        errors = {f"{name}_se": loss.stderr for name, loss in losses.items()}
        # A new fit replaces the rows from its first epoch on.
        self._rows = {earlier: row for earlier, row in self._rows.items() if earlier < epoch}
        self._rows[epoch] = values | errors
        if logs is not None:
            logs.update(values)

    def _present_posterior(self) -> Posterior:
        likelihood = self._likelihood or self.model.loss
        if self._posterior is not None:
            self._posterior._take_weights()  # A new posterior would be traced anew.
        elif is_variational(self.model):
            self._posterior = MeanField(self.model, likelihood, train=self._train)
        else:
            self._posterior = Point(self.model, likelihood)
        return self._posterior
