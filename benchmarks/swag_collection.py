"""Time what the SWAG callback adds to an epoch of stock `fit`.

    python benchmarks/swag_collection.py [--epochs N]

The callback's own hooks are timed against the rest of the same epoch, since the noise between two runs is far above
their cost. An epoch is only 40 steps of the demo data, so on a larger data set the share is smaller.
"""

import argparse
import tempfile
import time
from typing import Any

import numpy as np

import tfp_cpe as cpe
from tfp_cpe.study.pools.quiet_start import start_tensorflow


def shares_of_epochs(model: Any, epochs: int, directory: str | None) -> Any:
    import keras

    marks: list[float] = []

    def stopwatch() -> Any:
        def mark(*_: Any) -> None:
            marks.append(time.perf_counter())

        return keras.callbacks.LambdaCallback(on_epoch_begin=mark, on_epoch_end=mark)

    model.compile(keras.optimizers.SGD(0.01, momentum=0.9), cpe.likelihoods.Categorical())
    callbacks = [stopwatch(), cpe.SWAG(start=1, swa_rate=0.01, directory=directory), stopwatch()]
    model.fit(*cpe.data.demo().train, batch_size=100, epochs=epochs + 1, callbacks=callbacks, verbose=0)
    beginning, training, ending = np.diff(np.reshape(marks, (-1, 4))[1:]).T  # The first epoch traces.
    return (beginning + ending) / training


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=25)
    epochs = parser.parse_args().epochs
    start_tensorflow()
    for network in (cpe.models.small_cnn, cpe.models.large_cnn):
        with tempfile.TemporaryDirectory() as folder:
            for place, directory in (("in memory", None), ("with a directory", folder)):
                shares = shares_of_epochs(model := network((28, 28, 1), 10), epochs, directory)
                print(f"{model.name}, {place}: {np.median(shares):.2%} ({shares.min():.2%} to {shares.max():.2%})")


if __name__ == "__main__":
    main()
