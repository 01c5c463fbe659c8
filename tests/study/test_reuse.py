"""What makes small fits quick changes no result: one trace for many fits, and steps and draws taken in blocks."""

import keras
import numpy as np
import pytest

import tfp_cpe as cpe
from tests.problems import planned
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.methods.mfvi.method import use_local_noise
from tfp_cpe.study.options import DEFAULT_LAMS, SweepOptions
from tfp_cpe.study.placement import place
from tfp_cpe.training import reuse
from tfp_cpe.training.batches import endless_batches
from tfp_cpe.training.method import Target
from tfp_cpe.training.trainer import Trainer

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3)).astype(np.float32)
Y = RNG.poisson(np.exp(X[:, 0])).astype(np.float32)


def variational(likelihood):
    keras.utils.set_random_seed(0)
    model = cpe.to_variational(cpe.models.mlp((3,), 1))
    use_local_noise(model, train := Examples(X, Y))
    return model, Target(train, cpe.priors.Normal(), likelihood, 2.0)


@pytest.mark.slow
@pytest.mark.parametrize("is_long", [False, True])
def test_a_block_of_steps_gives_the_fit_of_stock_keras(is_long):
    (ours, target), (stock, _) = (variational(cpe.likelihoods.Gaussian(1.0)) for _ in range(2))
    start = ours.get_weights()
    Trainer(ours, cpe.ScaledAdam(), target, 100, 5, is_long).fit(
        target, [cpe.TemperedELBO(120, 2)], num_epochs=2, seed=0
    )
    stock.compile(cpe.ScaledAdam(), target.likelihood, jit_compile=is_long)
    stock.fit(endless_batches(target, 100, 0), steps_per_epoch=10, callbacks=[cpe.TemperedELBO(120, 2)], verbose=0)
    assert np.abs(ours.get_weights()[0] - start[0]).max() > 0.01
    for own, theirs in zip(ours.get_weights(), stock.get_weights(), strict=True):
        np.testing.assert_allclose(own, theirs, atol=1e-4)


@pytest.mark.slow
def test_a_chain_is_the_same_after_others_as_alone():
    def last_fit(scales, lams):
        options = {"likelihood": list(map(cpe.likelihoods.Gaussian, scales)), "lams": lams, "point_fit": False}
        options |= {"method": ("mclmc", {"chains": 1}), "epochs": 300, "num_draws": 4, "workers": 1, "verbose": False}
        table = cpe.sweep(cpe.models.linear, (X, Y), (X + 1, Y), **options).table
        return table.query("lam == 1").iloc[-1][["gibbs_train", "bayes_test"]].tolist()

    assert last_fit([0.5, 2.0], [1, 4]) == last_fit([2.0], [1])


@pytest.mark.slow
@pytest.mark.parametrize("kind", [cpe.likelihoods.Gaussian, cpe.likelihoods.NegativeBinomial])
def test_a_fit_is_the_same_after_others_as_alone(kind, monkeypatch):
    traces = []
    monkeypatch.setattr("tfp_cpe.methods.mfvi.method.Trainer", lambda *args: traces.append(1) or Trainer(*args))

    def last_fit(likelihoods, lams, seeds):
        options = {"likelihood": likelihoods, "lams": lams, "seeds": seeds, "epochs": 4, "point_fit": False}
        study = cpe.sweep(cpe.models.linear, (X, Y), (X + 1, Y), **options, num_draws=4, workers=1, verbose=False)
        row = study.table.query("lam == 1 and seed == 1").iloc[-1]
        posterior = cpe.load_posterior(study.path / row["posterior"])
        return [*row[["gibbs_train", "bayes_test", "kl"]], *posterior.predict(X[:2]).total.ravel()]

    after = last_fit([kind(0.5), kind(2.0)], [1, 4], [0, 1])
    assert (len(traces), reuse._shelf.kept) == (1, {})
    assert after == last_fit(kind(2.0), [1], [1])


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", [cpe.likelihoods.Gaussian(0.5), cpe.likelihoods.Bernoulli()])
def test_all_draws_at_once_give_what_each_gives_alone(likelihood, monkeypatch):
    model, data = cpe.to_variational(cpe.models.mlp((3,), 1), initial_scale=0.2), (X, Y > 0)

    def results(posterior):
        prediction = posterior.predict(X, batch_size=50)
        found = [posterior.log_likelihoods(data), posterior.predict_draws(X, seed=1), prediction.mean, prediction.total]
        return found, posterior._stack is not None

    together = results(cpe.MeanField(model, likelihood))
    monkeypatch.setattr("tfp_cpe.posteriors.stacked.MOST_WEIGHTS", 0)
    alone = results(cpe.MeanField(model, likelihood))
    assert (together[1], alone[1]) == (True, False)
    for own, expected in zip(together[0], alone[0], strict=True):
        np.testing.assert_allclose(own, expected, rtol=1e-4, atol=1e-5)


def test_a_few_quick_fits_start_no_workers(monkeypatch):
    monkeypatch.setattr("tfp_cpe.study.placement.affordable_workers", lambda data_bytes, most: 8)
    arguments = cpe.models.linear, (X, Y), (X + 1, Y)
    settings = planned(*arguments, likelihood=cpe.likelihoods.Gaussian(1.0), epochs=1)
    assert place(SweepOptions(*arguments), settings, num_lams=len(DEFAULT_LAMS)).workers == 1
