"""docs/extending.md, and what it promises of a user's own likelihood, prior and method."""

import dataclasses
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import optimize, stats

import tfp_cpe as cpe
from tests.problems import assert_same_results
from tfp_cpe.cli.main import main

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
CLASSES = "\n".join(re.sub(r"(?ms)^\w+ = cpe\.(sweep|load).*", "", example) for example in EXAMPLES[:4])


@pytest.fixture(scope="module")
def own():
    """The page's data and classes, without its sweeps."""
    exec(CLASSES, namespace := {"__name__": "__main__"})
    return SimpleNamespace(**namespace)


@dataclasses.dataclass(frozen=True)
class ByTensor(cpe.priors.Prior):
    """The page's prior with Normal kernels, so that it has closed forms."""

    gain: float

    def for_weight(self, weight):
        return cpe.priors.Normal(self.gain / np.sqrt(weight.fan_in) if weight.role == "kernel" else 1.0)


def poisson_mode(x, y, scales, lam=1.0):
    """The mode of a Poisson regression with its bias last, and the covariance of the Laplace approximation there."""
    features = np.c_[x, np.ones(len(x))]

    def energy(w):
        return lam * (np.exp(features @ w) - y * (features @ w)).sum() + ((w / scales) ** 2).sum() / 2

    mode = optimize.minimize(energy, np.zeros(len(scales))).x
    return mode, np.linalg.inv(lam * features.T * np.exp(features @ mode) @ features + np.diag(np.power(scales, -2.0)))


@pytest.mark.slow
def test_the_examples_run_through_sweep_predict_and_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in EXAMPLES:
        assert example.count("\n") < 40
        exec(example, namespace)
    x = namespace["test"][0]
    for name, scales in {"counts": [1.0] * 4, "scaled": [3**-0.5] * 3 + [1], "modes": [1.0] * 4}.items():
        assert namespace[name].table["converged"].all()
        mode, covariance = poisson_mode(*namespace["train"], np.array(scales))
        features, posterior = np.c_[x, np.ones(len(x))], namespace[name].posterior(1)
        prediction, sd = posterior.predict(x), np.sqrt(np.einsum("ni,ij,nj->n", features, covariance, features))
        # A mean over 32 draws has a Monte Carlo error of sd/√32.
        assert (abs(np.log(prediction.mean[:, 0]) - features @ mode) < 5 * sd / np.sqrt(32)).all()
        posterior.export(name)
        served = (loaded := tf.saved_model.load(name)).serve(x)
        assert loaded.signatures
        for field in ("mean", "aleatoric", "epistemic"):
            np.testing.assert_allclose(served[field], getattr(prediction, field), rtol=1e-4, atol=1e-6)


def test_two_draws_of_a_poisson(own):
    draws = [[np.zeros((1, 1)), np.log([rate])] for rate in (1, 3)]
    posterior, x = cpe.Samples.from_weights(cpe.models.linear((1,), 1), own.Poisson(), draws), np.zeros((2, 1))
    prediction = posterior.predict(x)
    np.testing.assert_allclose(
        [prediction.mean[0], prediction.aleatoric[0], prediction.epistemic[0]], [[2], [2], [1]], 1e-6
    )
    assert cpe.metrics.bayes_loss(posterior.log_likelihoods((x, [2, 2]))).value == pytest.approx(1.58968, abs=1e-5)
    below = stats.poisson.cdf(np.arange(20)[:, None], [1, 3]).mean(axis=1)
    assert [end[0, 0] for end in posterior.interval(x)] == list(np.searchsorted(below, [0.025, 0.975]))
    with pytest.raises(cpe.InputError, match="whole numbers from 0"):
        posterior.log_likelihoods((x, [2, 0.5]))


def test_a_likelihood_with_two_outputs_for_a_target_gets_a_network_of_that_width(own):
    class Heteroscedastic(cpe.likelihoods.Likelihood):
        outputs_per_target = 2

        def distribution(self, outputs):
            return tfp.distributions.Normal(outputs[:, :1], tf.nn.softplus(outputs[:, 1:]))

    options = {"lams": [1], "epochs": 3, "point_fit": False, "method": own.Ensemble(1), "verbose": False}
    study = cpe.sweep(cpe.models.linear, own.train, own.test, likelihood=Heteroscedastic(), **options)
    mean, raw = study.posterior(1).draw(0)(own.test[0]).T
    expected = -stats.norm.logpdf(own.test[1], mean, np.logaddexp(0, raw)).mean()
    assert study.table["bayes_test"][0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_laplace_simulates_the_curvature_and_takes_each_tensors_prior(own, tmp_path):
    scales = np.array([0.05 / 3**0.5] * 3 + [1])
    mode, _ = poisson_mode(*own.train, scales)
    (model := cpe.models.linear((3,), 1)).set_weights([mode[:3, None], mode[3:]])
    cpe.laplace(model, own.train, own.Poisson(), prior=ByTensor(0.05)).save(tmp_path / "file")
    posterior = cpe.load_posterior(tmp_path / "file", custom_objects={"Poisson": own.Poisson})
    draws = [np.concatenate([np.ravel(part) for part in posterior.sample(index, 0)]) for index in range(1000)]
    features = np.c_[own.train[0], np.ones(100)]
    expected = 1 / (np.exp(features @ mode) @ features**2 + scales**-2)
    np.testing.assert_allclose(np.var(draws, axis=0), expected, rtol=4 * np.sqrt(2 / 1000 + 3 / 6400))


def test_a_prior_for_each_tensor_gives_the_closed_form(own):
    (x, y), prior, scales = own.train, ByTensor(0.1), np.array([0.1 / 3**0.5] * 3 + [1])
    options = {"lams": [2], "method": "exact", "prior": prior, "likelihood": cpe.likelihoods.Gaussian(1.0)}
    found = cpe.sweep(cpe.models.linear, own.train, own.test, **options).posterior(2).distribution()
    features = np.c_[x, np.ones(len(x))]
    covariance = np.linalg.inv(2 * features.T @ features + np.diag(scales**-2))
    np.testing.assert_allclose(found.covariance()[0], covariance, atol=1e-9)
    np.testing.assert_allclose(found.mean()[0], covariance @ (2 * features.T @ y), rtol=1e-5)

    model = cpe.to_variational(cpe.models.linear((3,), 1), prior=prior, initial_scale=0.02)
    means = np.concatenate([np.ravel(part) for part in cpe.to_plain(model).get_weights()])
    kl = np.log(scales / 0.02) + (0.02**2 + means**2) / (2 * scales**2) - 0.5
    assert float(cpe.kl_divergence(model)) == pytest.approx(kl.sum(), rel=1e-5)


@dataclasses.dataclass(frozen=True)
class Jitter(cpe.Method):
    scale: float = 0.1

    def fit(self, model, target, training, run):
        return cpe.Fit(Jittered(model, target.likelihood, np.array(self.scale)), trouble="It never trains.")


class Jittered(cpe.Posterior):
    def __init__(self, model, likelihood, scale):
        super().__init__(model, likelihood)
        self.scale = scale

    def sample(self, index, seed):
        return [weight + np.float32(self.scale * index) for weight in self.weights]

    def arrays(self):
        return {"scale": lambda: self.scale}


def test_a_posterior_of_ones_own_is_saved_and_its_methods_trouble_is_reported(own, tmp_path):
    def run(method):
        options = {"lams": [1], "likelihood": own.Poisson(), "point_fit": False, "out": tmp_path}
        return cpe.sweep(cpe.models.linear, own.train, own.test, method=method, **options)

    study = run(Jitter(0.01))
    assert study.table[["method", "status", "trouble"]].values.tolist() == [
        ["Jitter:scale=0.01", "other", "It never trains."]
    ]
    loaded = cpe.metrics.bayes_loss(study.posterior(1).log_likelihoods(own.test))
    assert loaded.value == pytest.approx(study.table["bayes_test"][0])
    with pytest.raises(cpe.InputError, match=r"scale=0\.02"):
        run(Jitter(0.02))


@pytest.mark.slow
def test_they_work_in_workers_and_in_tune_and_compare(own):
    data = cpe.models.linear, own.train, own.test
    shared = {"likelihood": own.Poisson(), "prior": own.HeavyTailed(), "epochs": 10, "seeds": 2}
    alone, spread = (cpe.compare(*data, methods=[own.Ensemble(2)], workers=count, **shared) for count in (1, 2))
    assert_same_results(alone, spread)
    tuning = cpe.tune(*data, method=own.Ensemble(2), bounds=(1, 2), workers=1, **shared | {"seeds": 1})
    assert tuning.table.set_index("lam")["bayes_validation"][1] == pytest.approx(alone.table["nll"][0])


@pytest.mark.slow
def test_the_command_line_finds_them_by_import(own, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("extensions.py").write_text(CLASSES, encoding="utf-8")
    pd.DataFrame(own.x, columns=list("abc")).assign(y=own.y + 0.5).to_csv("table.csv", index=False)
    fit = "--data table.csv --target y --model linear --task regression --noise-scale 2 --lambda 1 --epochs 5"
    assert main(f"sweep {fit} --import extensions.py --method Ensemble:members=2 --out run".split()) == 0
    assert cpe.Study("run").table[["method", "steps"]].values.tolist() == [["Ensemble:members=2", 10]]

    table = pd.read_csv("table.csv").drop(columns="y")
    options = {"lams": [1], "epochs": 5, "method": own.Ensemble(2), "likelihood": own.Poisson(), "out": "counts"}
    study = cpe.sweep(cpe.models.linear, (table[:100], own.y[:100]), (table[100:], own.y[100:]), **options)
    assert (
        main(
            [
                "predict",
                "counts",
                "--lambda",
                "1",
                "--data",
                "table.csv",
                "--import",
                "extensions.py",
                "--out",
                "counts.csv",
            ]
        )
        == 0
    )
    np.testing.assert_allclose(
        pd.read_csv("counts.csv")["prediction"], study.posterior(1).predict(table).mean[:, 0], 1e-5
    )
