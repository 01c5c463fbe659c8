"""What the stored files were made from. `python -m tests.formats.stored FOLDER` writes those of a new version."""

import json
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd

import tfp_cpe as cpe
from tfp_cpe.report.frontend import Frontend
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.study import diagnose as outside

ROWS = np.arange(24)
X = np.column_stack([ROWS % 5 - 2, ROWS % 7 - 3]) / 2
Y = X @ [1.0, -0.5] + (ROWS % 3 - 1) / 2
TABLE = pd.DataFrame({"area": 90 + 8 * X[:, 0], "town": np.where(X[:, 1] > 0, "Ayr", "Bath")})
LABELS = np.where(Y > 0, "dear", "cheap")
LIKELIHOOD = cpe.likelihoods.Gaussian(0.5)
# The defaults of the release that wrote the folders, which a run must name to resume them.
SETTINGS = {"prior": cpe.priors.Normal(1.0), "num_draws": 32, "standardise": False}
METHODS = ["mfvi", "sgld", "sgd", "swag", "laplace", "laplace-kfac"]


def network(shape, outputs):
    hidden = [keras.layers.Dense(2, "tanh"), keras.layers.BatchNormalization()]
    return keras.Sequential([keras.Input(shape), *hidden, keras.layers.Dense(outputs)], name="net")


def sweep(out, lams=(0.5, 1, 2)):
    train, test = (X[:12], Y[:12]), (X[12:], Y[12:])
    options = {"lams": lams, "method": "exact", "likelihood": LIKELIHOOD, **SETTINGS}
    return cpe.sweep(cpe.models.linear, train, test, out=out, **options)


def tune(out):
    train, validation = (X[:12], Y[:12]), (X[12:], Y[12:])
    return cpe.tune(cpe.models.linear, train, validation, bounds=(1, 2), method="exact", out=out, **SETTINGS)


def compare(out):
    train, test = (TABLE[:12], LABELS[:12]), (TABLE[12:], LABELS[12:])
    options = SETTINGS | {"num_draws": 3, "standardise": True}
    return cpe.compare(network, train, test, methods=METHODS, epochs=20, workers=1, out=out, **options)


def diagnose(out):
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{lam}.npz") for lam in (0.5, 1, 2)]
        for path in paths:
            log_p = -1 - np.outer([1, 2, 4], Y**2) / float(path.stem)
            np.savez(path, train=log_p[:, :12], test=log_p[:, 12:], lam=float(path.stem))
        outside.diagnose(paths, None, RunFolder(out), Frontend(verbose=False))


def predict(posterior, x):
    prediction = posterior.predict(x, num_draws=1 if posterior.kind == "point" else 3)
    return [prediction.mean.tolist(), prediction.total.tolist()]


def train_on(model):
    """The loss of one more epoch, which depends on the weights, the optimizer's state and the noise's."""
    callbacks = [] if isinstance(model.optimizer, cpe.SGLD) else [cpe.TemperedELBO(24, lam=2)]
    return model.fit(X, Y, batch_size=8, shuffle=False, callbacks=callbacks, verbose=0).history["loss"][0]


def _models():
    def layers():
        convolution = cpe.layers.VariationalConv1D(2, 2, estimator="flipout", prior=cpe.priors.StudentT(0.5))
        wrapped = cpe.layers.Variational(keras.layers.Dense(2), centre_prior=True)
        middle = [keras.layers.Reshape((2, 1)), convolution, keras.layers.Flatten(), wrapped]
        return keras.Sequential([keras.Input((2,)), *middle, cpe.layers.VariationalDense(1)])

    yield "scaled-adam", layers(), cpe.ScaledAdam()
    yield "natural-gradient", layers(), cpe.NaturalGradient()
    yield "sgld", cpe.models.linear((2,), 1), cpe.SGLD(cpe.schedules.Cyclical(0.01, 4), num_data=24, momentum=0.5)


def write(folder):
    keras.utils.set_random_seed(0)
    study, comparison = sweep(folder / "sweep"), compare(folder / "comparison")
    tune(folder / "tuning")
    diagnose(folder / "diagnosis")
    cpe.reproduce("swag-fig1", out=folder / "recipe")
    expected = {method: predict(comparison.posterior(method), TABLE[:3]) for method in METHODS}
    expected["exact"] = predict(study.posterior(2), X[:3])
    for name, model, optimizer in _models():
        model.compile(optimizer, LIKELIHOOD)
        train_on(model)
        model.save(folder / f"{name}.keras")
        expected[f"{name}.keras"] = train_on(model)
    model, swag = cpe.models.linear((2,), 1), cpe.SWAG(start=0, rank=2, directory=folder / "swag")
    model.compile("sgd", LIKELIHOOD)
    model.fit(X, Y, epochs=3, callbacks=[swag], verbose=0)
    expected["swag directory"] = predict(swag.posterior(), X[:3])
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    for drawn in [*folder.rglob("*.png"), *folder.rglob("*.html")]:
        drawn.unlink()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
