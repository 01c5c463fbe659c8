"""The kinds of file that release 0.2 added. `python -m tests.formats.stored_0_2 FOLDER` wrote them.

That was under Keras 3.12, the oldest allowed, since no Keras is sure to read the files of a newer one.
"""

import json
import sys
from pathlib import Path

import keras
import pandas as pd

import tfp_cpe as cpe
from tests.formats.stored import LIKELIHOOD, ROWS, SETTINGS, TABLE, X, Y, network, predict, train_on
from tfp_cpe.layers.noise_scale import NoiseScale

UNTIDY = TABLE.assign(area=TABLE["area"].where(ROWS % 6 > 0), day=pd.date_range("2024-01-01", periods=24))
METHODS = {
    "mixture": ("mfvi-ensemble", {"members": 2}),
    "dropout": "mc-dropout",
    "scaled": "temperature-scaling",
}
LIKELIHOODS = {
    "student-t": cpe.likelihoods.StudentT(0.5),
    "heteroscedastic": cpe.likelihoods.Heteroscedastic(),
    "heteroscedastic-student-t": cpe.likelihoods.HeteroscedasticStudentT(),
    "poisson": cpe.likelihoods.Poisson(),
    "negative-binomial": cpe.likelihoods.NegativeBinomial(0.5),
}
_LINEAR = {"likelihood": LIKELIHOOD, "method": "exact", "workers": 1, "verbose": False}
_PARTS = {"train": (X[:12], Y[:12]), "validation": (X[12:18], Y[12:18]), "test": (X[18:], Y[18:])}


def fit(out):
    return cpe.fit(cpe.models.linear, (UNTIDY[:18], Y[:18]), (UNTIDY[18:], Y[18:]), out=out, **_LINEAR)


def explain(out):
    options = {"prior": cpe.priors.Normal(0.1), "standardise": False, "minutes": 1e-6}
    return cpe.explain(cpe.models.linear, **_PARTS, out=out, **options, **_LINEAR)


def in_temperature(out):
    return cpe.sweep(cpe.models.linear, **_PARTS, temperatures=[0.5, 1, 2], out=out, **_LINEAR, **SETTINGS)


def write(folder):
    keras.utils.set_random_seed(0)
    expected = {
        "selection": predict(fit(folder / "selection").posterior(), UNTIDY[:3]),
        "explanation": predict(explain(folder / "explanation").posterior(), X[:3]),
        "temperature": predict(in_temperature(folder / "temperature").posterior(), X[:3]),
    }
    options = {"likelihood": LIKELIHOOD, "epochs": 20, "num_draws": 4, "workers": 1}
    comparison = cpe.compare(network, **_PARTS, methods=METHODS, **options)
    posteriors = {name: comparison.posterior(name) for name in METHODS}
    for name, likelihood in LIKELIHOODS.items():
        model = cpe.to_variational(cpe.models.linear((2,), likelihood.outputs_per_target), prior=cpe.priors.FanIn())
        posteriors[name] = cpe.MeanField(model, likelihood)
    model = keras.Sequential([keras.Input((2,)), cpe.layers.VariationalDense(1), NoiseScale()])
    posteriors["noise-scale"] = cpe.MeanField(model, cpe.likelihoods.Heteroscedastic())
    for name, posterior in posteriors.items():
        posterior.save(folder / f"{name}.posterior")
        expected[f"{name}.posterior"] = predict(posterior, X[:3])

    model = cpe.to_variational(cpe.models.mlp((2,), 1, hidden=[2]), prior=cpe.priors.Learned())
    model.compile(cpe.ScaledAdam(), LIKELIHOODS["student-t"])
    train_on(model)
    model.save(folder / "learned.keras")
    expected["learned.keras"] = train_on(model)
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    for drawn in [*folder.rglob("*.png"), *folder.rglob("*.html")]:
        drawn.unlink()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
