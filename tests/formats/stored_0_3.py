"""The kinds of file that release 0.3 added. `python -m tests.formats.stored_0_3 FOLDER` wrote them.

That was under Keras 3.12, the oldest allowed, since no Keras is sure to read the files of a newer one.
"""

import json
import sys
from pathlib import Path

import keras
import numpy as np

import tfp_cpe as cpe
from tests.formats.stored import LIKELIHOOD, X, Y, predict, train_on
from tests.formats.stored_0_2 import UNTIDY
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.methods.baselines.learners import Boosting, Linear
from tfp_cpe.methods.baselines.scikit_learn import ScikitLearn

LIKELIHOODS = {
    "log-normal": cpe.likelihoods.LogNormal(0.5),
    "normal-mixture": cpe.likelihoods.NormalMixture(),
    "log-mixture": cpe.likelihoods.NormalMixture(log_scale=True),
}
_LINEAR = {"likelihood": LIKELIHOOD, "method": "exact", "workers": 1, "verbose": False}


def fit(out):
    return cpe.fit(cpe.models.linear, (UNTIDY[:18], Y[:18]), (UNTIDY[18:], Y[18:]), out=out, **_LINEAR)


def explain(out):
    options = {"prior": cpe.priors.Normal(0.1), "standardise": False, "minutes": 1e-6}
    return cpe.explain(cpe.models.linear, (X[:12], Y[:12]), (X[12:], Y[12:]), out=out, **options, **_LINEAR)


def tied_around_trained_weights():
    layers = keras.layers.Dense(3, name="body"), keras.layers.BatchNormalization(), keras.layers.Dense(1, name="head")
    model = keras.Sequential([keras.Input((2,)), *layers])
    model.compile("adam", LIKELIHOOD)
    model.fit(X, Y, epochs=2, verbose=0)
    return cpe.to_variational(model, scales="tied", prior={"body": cpe.priors.Pretrained(), "*": cpe.priors.FanIn()})


def baseline(learner):
    x = np.random.default_rng(0).normal(size=(120, 2)).astype("float32")
    target = cpe.Target(Examples(x, np.sign(x[:, 0]) + x[:, 1]), cpe.priors.FanIn(), cpe.likelihoods.Gaussian(), 1.0)
    run = cpe.Run(0, 1, lambda _: None, None)
    return ScikitLearn(learner, is_deployed=True).fit(cpe.models.linear((2,), 1), target, cpe.Training(), run).posterior


def write(folder):
    keras.utils.set_random_seed(0)
    expected = {
        "selection": predict(fit(folder / "selection").posterior(), UNTIDY[:3]),
        "explanation": predict(explain(folder / "explanation").posterior(), X[:3]),
    }
    posteriors = {"boosting": baseline(Boosting()), "ridge": baseline(Linear())}
    for name, likelihood in LIKELIHOODS.items():
        networks = [cpe.models.tabular((2,), likelihood.outputs_per_target, hidden=[2]) for _ in range(4)]
        posteriors[name] = cpe.Samples.from_weights(networks[0], likelihood, [net.get_weights() for net in networks])

    optimizers = {"paced-sgd": cpe.PacedSGD(num_steps=100), "fine-tuning": cpe.ScaledAdam(fine_tuning=True)}
    for name, optimizer in optimizers.items():
        model = tied_around_trained_weights()
        model.compile(optimizer, LIKELIHOOD)
        train_on(model)
        model.save(folder / f"{name}.keras")
        expected[f"{name}.keras"] = train_on(model)
    posteriors["tied"] = cpe.MeanField(model, LIKELIHOOD, train=X)
    for name, posterior in posteriors.items():
        posterior.save(folder / f"{name}.posterior")
        expected[f"{name}.posterior"] = predict(posterior, X[:3])
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    for drawn in [*folder.rglob("*.png"), *folder.rglob("*.html")]:
        drawn.unlink()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
